//! The rest of a middleware stack, as a way to send one attempt.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll};

use bytes::Bytes;
use http::{Extensions, HeaderMap, StatusCode};
use http_body::Frame;
use reqwest::{Request, Response, Url};
use reqwest_middleware::{Error as MiddlewareError, Next};

use super::{hops, scrub};
use crate::BoxError;
use crate::client::{Body, Failed, Reply, Transport};
use crate::rules::transport::{self, Reached};

/// What the attempts of one request have in common.
pub(super) struct Shared<'a> {
    pub(super) url: &'a Url,
    pub(super) extensions: &'a Extensions,
    pub(super) next: Next<'a>,
    /// The client has its own retries, and has used them.
    pub(super) retried_unseen: &'a AtomicBool,
}

impl Shared<'_> {
    /// Returns whether the body is streamed.
    #[inline]
    pub(super) fn set_body(&self, request: &mut Request, body: Body, has_body: bool) -> bool {
        let body = match body.into_whole() {
            // reqwest does not retry a stream, so from here on our attempts add to its own.
            Ok(data) if self.retried_unseen.load(Ordering::Relaxed) => {
                reqwest::Body::wrap(reqwest::Body::from(data))
            }
            Ok(data) => {
                *request.body_mut() = has_body.then(|| data.into());
                return false;
            }
            Err(stream) => reqwest::Body::wrap(stream),
        };
        *request.body_mut() = Some(body);
        true
    }

    pub(super) async fn send(
        &self,
        request: Request,
        is_streamed: bool,
    ) -> Result<Replied, Failed> {
        // Each attempt has its own, so that hedges can run side by side.
        let mut extensions = self.extensions.clone();
        let mut hops = usize::from(is_streamed);
        let result = {
            let mut sent = self.next.clone().run(request, &mut extensions);
            poll_fn(|cx| hops::count(&mut hops, || sent.as_mut().poll(cx))).await
        };
        match result {
            Ok(response) => {
                let is_redirected = hops > 1 || !same_resource(response.url(), self.url);
                Ok(Replied { response, extensions, is_redirected })
            }
            // Its source can hold the URL that was not followed, where that cannot be taken out.
            Err(MiddlewareError::Reqwest(error)) if hides_a_url(&error) => {
                Err(Failed { error: "a redirect was not followed".into(), is_direct: false })
            }
            Err(MiddlewareError::Reqwest(mut error)) => {
                scrub(&mut error);
                if hops == 0
                    && matches!(transport::judge(&error).1, Reached::Refusal | Reached::GoAway)
                {
                    self.retried_unseen.store(true, Ordering::Relaxed);
                }
                Err(Failed { error: error.into(), is_direct: hops == 1 && !is_streamed })
            }
            Err(error) => Err(Failed { error: error.into(), is_direct: false }),
        }
    }
}

fn hides_a_url(error: &reqwest::Error) -> bool {
    let inner = std::error::Error::source(error).and_then(transport::find::<reqwest::Error>);
    error.is_redirect() && inner.is_some_and(|inner| inner.url().is_some())
}

/// A response's URL has no fragment.
#[inline]
fn same_resource(response: &Url, request: &Url) -> bool {
    let rest = request.as_str().strip_prefix(response.as_str());
    rest.is_some_and(|rest| rest.is_empty() || rest.starts_with('#'))
}

pub(super) struct SendWith<F>(pub(super) F);

impl<F, S> Transport for SendWith<F>
where
    F: FnMut(HeaderMap, Body) -> S,
    S: Future<Output = Result<Replied, Failed>>,
{
    type Reply = Replied;
    type Sent = S;

    #[inline]
    fn send(&mut self, headers: HeaderMap, body: Body) -> S {
        self.0(headers, body)
    }
}

pub(super) struct Replied {
    pub(super) response: Response,
    pub(super) extensions: Extensions,
    is_redirected: bool,
}

impl Reply for Replied {
    fn status(&self) -> StatusCode {
        self.response.status()
    }

    fn headers(&self) -> &HeaderMap {
        self.response.headers()
    }

    fn poll_frame(&mut self, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        let chunk = pin!(self.response.chunk()).poll(cx);
        chunk.map(|chunk| chunk.map(|data| data.map(Frame::data)).map_err(Into::into).transpose())
    }

    fn is_redirected(&self) -> bool {
        self.is_redirected
    }
}
