//! The policy as a tower layer.

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use http::request::Parts;
use http::uri::Scheme;
use http::{Extensions, HeaderMap, Method, Request, Response, StatusCode, Uri, Version};
use http_body::{Body as HttpBody, Frame};
use pin_project_lite::pin_project;
use tower::{Layer, Service};
use withstand::Progress;
use withstand::layer::Sending;

use crate::client::{Body, Error, Exchange, Exchanging, Failed, Replay, Reply, ResponseBody};
use crate::client::{Transport, poll_bytes};
use crate::rules::{Repeat, Rules};
use crate::{BoxError, HttpPolicy};

impl<S> Layer<S> for HttpPolicy {
    type Service = HttpService<S>;

    fn layer(&self, inner: S) -> HttpService<S> {
        HttpService { inner, policy: self.clone(), target: None }
    }
}

/// An HTTP client under an [`HttpPolicy`]. It takes requests with any body.
///
/// It is always ready: each attempt waits for a clone of the client, within the time limits.
///
/// ```
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// use tower::ServiceBuilder;
///
/// let app = axum::Router::new().fallback(|| async { "hello" });
/// let client = ServiceBuilder::new().layer(withstand_http::HttpPolicy::new("app")).service(app);
/// let response = client.request(http::Request::new(String::new())).await?;
/// assert_eq!(response.status(), 200);
/// # Ok(())
/// # }
/// ```
#[derive(Clone, Debug)]
pub struct HttpService<S> {
    inner: S,
    policy: HttpPolicy,
    /// The host of a client that has only one, and whose requests do not name it.
    pub(crate) target: Option<Arc<Uri>>,
}

/// What the layer can wrap: a tower service that can be cloned, from a request with this crate's
/// [`Body`] to a response. It is implemented for all of those.
pub trait Client: Clone + Service<Request<Body>, Response = Response<Self::Body>> {
    /// The body of its responses.
    type Body: HttpBody<Error: Into<BoxError>> + Unpin;

    /// Boxes its error.
    fn box_error(error: Self::Error) -> BoxError;
}

impl<S, B> Client for S
where
    S: Clone + Service<Request<Body>, Response = Response<B>, Error: Into<BoxError>>,
    B: HttpBody<Error: Into<BoxError>> + Unpin,
{
    type Body = B;

    fn box_error(error: Self::Error) -> BoxError {
        error.into()
    }
}

impl<S: Client> HttpService<S> {
    /// Sends a request, as `Service::call` does.
    #[inline(always)]
    pub fn request<B>(&self, request: Request<B>) -> ResponseFuture<S>
    where
        B: HttpBody<Error: Into<BoxError>> + Send + Unpin + 'static,
    {
        let (Parts { method, uri, version, mut headers, extensions, .. }, body) =
            request.into_parts();
        let rules = Arc::clone(&self.policy.rules);
        let target = self.target.as_deref().unwrap_or(&uri);
        let origin =
            (target.scheme_str().unwrap_or(""), target.authority().map_or("", |it| it.as_str()));
        let policy = self.policy.policy_for(origin, || host(target), &extensions);
        let kind = rules.admit(&method, || uri.path(), &mut headers, extensions.get());
        let body = Replay::new(body, &rules, kind.repeat == Repeat::IfUnsent);
        let (silence, transport) =
            (rules.silence, Tower { client: self.inner.clone(), method, uri, version, extensions });
        let call = Exchange::begin(&policy, rules, transport, kind, headers, body);
        ResponseFuture { call, silence }
    }
}

#[inline(always)]
fn host(uri: &Uri) -> Option<(&str, u16)> {
    let usual_port = || if uri.scheme() == Some(&Scheme::HTTPS) { 443 } else { 80 };
    Some((uri.host()?, uri.port_u16().unwrap_or_else(usual_port)))
}

impl<S: Client, B> Service<Request<B>> for HttpService<S>
where
    B: HttpBody<Error: Into<BoxError>> + Send + Unpin + 'static,
{
    type Response = Response<ResponseBody<S::Body>>;
    type Error = Error;
    type Future = ResponseFuture<S>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Error>> {
        Poll::Ready(Ok(()))
    }

    #[inline(always)]
    fn call(&mut self, request: Request<B>) -> ResponseFuture<S> {
        self.request(request)
    }
}

pin_project! {
    /// The future of an [`HttpService`].
    pub struct ResponseFuture<S: Client> {
        #[pin]
        call: Exchanging<Tower<S>, Arc<Rules>>,
        silence: Option<Duration>,
    }
}

impl<S: Client> Future for ResponseFuture<S> {
    type Output = Result<Response<ResponseBody<S::Body>>, Error>;

    #[inline(always)]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.project();
        let (response, remainder) = ready!(this.call.poll(cx))?.choose();
        Poll::Ready(Ok(response.map(|body| remainder.around(body, *this.silence))))
    }
}

impl<S: Client> fmt::Debug for ResponseFuture<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ResponseFuture").finish_non_exhaustive()
    }
}

struct Tower<S> {
    client: S,
    method: Method,
    uri: Uri,
    version: Version,
    extensions: Extensions,
}

impl<S: Client> Transport for Tower<S> {
    type Reply = Response<S::Body>;
    type Sent = Sent<S>;

    #[inline(always)]
    fn send(&mut self, headers: HeaderMap, body: Body) -> Sent<S> {
        let mut request = Request::new(body);
        *request.method_mut() = self.method.clone();
        *request.uri_mut() = self.uri.clone();
        *request.version_mut() = self.version;
        *request.extensions_mut() = self.extensions.clone();
        *request.headers_mut() = headers;
        Sent { sending: Sending::new(&mut self.client, request) }
    }

    #[inline(always)]
    fn progress(sent: &Sent<S>) -> Progress {
        sent.sending.progress()
    }
}

pin_project! {
    struct Sent<S: Client> {
        #[pin]
        sending: Sending<S, Request<Body>>,
    }
}

impl<S: Client> Future for Sent<S> {
    type Output = Result<Response<S::Body>, Failed>;

    #[inline(always)]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let failed = |error| Failed { error: S::box_error(error), is_direct: true };
        self.project().sending.poll(cx).map_err(failed)
    }
}

impl<B: HttpBody<Error: Into<BoxError>> + Unpin> Reply for Response<B> {
    fn status(&self) -> StatusCode {
        self.status()
    }

    fn headers(&self) -> &HeaderMap {
        self.headers()
    }

    fn poll_frame(&mut self, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        poll_bytes(self.body_mut(), cx)
    }
}
