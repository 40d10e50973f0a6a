//! The policy as a `reqwest-middleware` middleware.

use std::pin::Pin;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use bytes::Bytes;
use http::Extensions;
use reqwest::{Request, Response, ResponseBuilderExt, Url};
use reqwest_middleware::{ClientWithMiddleware, Error as MiddlewareError, Middleware, Next};
use withstand::Stop;

use super::hops;
use super::transport::{SendWith, Shared};
use crate::HttpPolicy;
use crate::client::{Error, Exchange, Remainder, Replay};

type Handled = Result<Response, MiddlewareError>;

impl HttpPolicy {
    /// A reqwest client with this policy.
    ///
    /// ```no_run
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// let client = withstand_http::HttpPolicy::new("inventory").client()?;
    /// let stock = client.get("http://127.0.0.1:8080/stock").send().await?.text().await?;
    /// # Ok(())
    /// # }
    /// ```
    pub fn client(&self) -> reqwest::Result<ClientWithMiddleware> {
        self.client_from(reqwest::Client::builder())
    }

    /// [`client`](Self::client), with your own settings for reqwest. To add other middleware, use
    /// [`prepare`](Self::prepare).
    pub fn client_from(
        &self,
        builder: reqwest::ClientBuilder,
    ) -> reqwest::Result<ClientWithMiddleware> {
        let client = self.prepare(builder).build()?;
        Ok(reqwest_middleware::ClientBuilder::new(client).with(self.clone()).build())
    }

    /// Gives reqwest this policy's [`connect_timeout`](Self::connect_timeout), turns off its own
    /// retries, and lets the middleware see its redirects. On a client that was not prepared, a
    /// POST that fails to connect is not retried, since a redirect may have come first.
    ///
    /// ```
    /// let policy = withstand_http::HttpPolicy::new("inventory");
    /// let inner = policy.prepare(reqwest::Client::builder().user_agent("shop")).build()?;
    /// let client = reqwest_middleware::ClientBuilder::new(inner).with(policy).build();
    /// # Ok::<(), reqwest::Error>(())
    /// ```
    pub fn prepare(&self, builder: reqwest::ClientBuilder) -> reqwest::ClientBuilder {
        let builder = builder.retry(hops::counter());
        self.rules.connect_timeout.into_iter().fold(builder, |it, limit| it.connect_timeout(limit))
    }

    async fn exchange(
        &self,
        mut request: Request,
        extensions: &mut Extensions,
        next: Next<'_>,
    ) -> Handled {
        let rules = &*self.rules;
        let mut headers = std::mem::take(request.headers_mut());
        let url = request.url().clone();
        let policy = self.policy_for(
            (url.scheme(), url.authority()),
            || url.host_str().zip(url.port_or_known_default()),
            extensions,
        );
        let kind = rules.admit(request.method(), || url.path(), &mut headers, extensions.get());
        let body = request.body_mut().take();
        let (method, version) = (request.method().clone(), request.version());
        let (has_body, timeout) = (body.is_some(), request.timeout().copied());
        let retried_unseen = AtomicBool::new(false);
        let shared = Shared { url: &url, extensions, next, retried_unseen: &retried_unseen };
        let mut original = Some(request);
        let send = |headers, body| {
            let mut request = original.take().unwrap_or_else(|| {
                let mut request = Request::new(method.clone(), url.clone());
                (*request.version_mut(), *request.timeout_mut()) = (version, timeout);
                request
            });
            *request.headers_mut() = headers;
            let is_streamed = shared.set_body(&mut request, body, has_body);
            shared.send(request, is_streamed)
        };
        let body = match body {
            Some(body) => Replay::new(body, rules, false),
            None => Replay::whole(Bytes::new(), 0),
        };
        let call = Exchange::begin(&policy, rules, SendWith(send), kind, headers, body);
        let (reply, remainder) = call.await.map_err(to_middleware_error)?.choose();
        *extensions = reply.extensions;
        Ok(watched(reply.response, url, remainder, rules.silence))
    }
}

impl Middleware for HttpPolicy {
    // As `async_trait` would write it, without a second future around ours.
    fn handle<'policy, 'extensions, 'next, 'call>(
        &'policy self,
        request: Request,
        extensions: &'extensions mut Extensions,
        next: Next<'next>,
    ) -> Pin<Box<dyn Future<Output = Handled> + Send + 'call>>
    where
        'policy: 'call,
        'extensions: 'call,
        'next: 'call,
    {
        Box::pin(self.exchange(request, extensions, next))
    }
}

/// Puts back what was read ahead, and the limit on silence. reqwest's own `read_timeout` cannot be
/// that limit, since it also ends a long upload.
#[inline]
fn watched(response: Response, url: Url, rest: Remainder, silence: Option<Duration>) -> Response {
    if rest.is_empty() && (silence.is_none() || response.content_length() == Some(0)) {
        return response;
    }
    let url = if *response.url() == url { url } else { response.url().clone() };
    let mut response = http::Response::from(response);
    // The URL survives the conversion only in an extension that nothing but a builder can set.
    let mut builder = http::Response::builder();
    if let Some(extensions) = builder.extensions_mut() {
        std::mem::swap(extensions, response.extensions_mut());
    }
    builder = builder.url(url);
    if let Some(extensions) = builder.extensions_mut() {
        std::mem::swap(extensions, response.extensions_mut());
    }
    response.map(|body| reqwest::Body::wrap(rest.around(body, silence))).into()
}

/// Another middleware's own error is passed on as it was.
fn to_middleware_error(error: Error) -> MiddlewareError {
    let cause = error.last().and_then(std::error::Error::source);
    let is_foreign = cause.is_some_and(|cause| cause.is::<MiddlewareError>());
    if error.reason() != Stop::Declined || error.attempts() > 1 || !is_foreign {
        return MiddlewareError::middleware(error);
    }
    match error.into_last().map(|last| last.cause.downcast()) {
        Some(Ok(foreign)) => *foreign,
        _ => unreachable!("it was found above"),
    }
}

/// The failure inside an error of the middleware, which tells why the call stopped and whether the
/// request may have run.
///
/// ```
/// fn needs_checking(error: &reqwest_middleware::Error) -> bool {
///     withstand_http::failure_in(error).is_some_and(|failure| failure.may_have_run())
/// }
/// ```
pub fn failure_in(error: &MiddlewareError) -> Option<&Error> {
    match error {
        MiddlewareError::Middleware(error) => error.downcast_ref(),
        MiddlewareError::Reqwest(_) => None,
    }
}
