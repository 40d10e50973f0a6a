//! tonic's channel as a client that the layer can wrap.

use std::io;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll};

use http::Request;
use http_body_util::{BodyStream, StreamBody};
use tokio::sync::Notify;
use tower::Service;

use super::TonicRequest;
use crate::rules::transport::{self, Reached};
use crate::{Body, BoxError};

#[derive(Clone, Debug)]
pub struct Adapted<S> {
    pub(super) inner: S,
    /// For a channel to one server, tells of each connect timeout. tonic fails only one waiting
    /// request for each, so the hundredth would wait for a hundred.
    pub(super) failures: Option<Arc<Notify>>,
}

impl<S> Service<Request<Body>> for Adapted<S>
where
    S: Service<TonicRequest, Response: Send, Error: Into<BoxError>, Future: Send + 'static>,
{
    type Response = S::Response;
    type Error = BoxError;
    type Future = Pin<Box<dyn Future<Output = Result<S::Response, BoxError>> + Send>>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        self.inner.poll_ready(cx).map_err(Into::into)
    }

    fn call(&mut self, request: Request<Body>) -> Self::Future {
        let (withdraw, failures) = (request.body().withdrawal(), self.failures.clone());
        // tonic would ask the body whether it has ended, which only a connection may do: that is how
        // we know that a request was not sent.
        let adapt = |body| tonic::body::Body::new(StreamBody::new(BodyStream::new(body)));
        let response = self.inner.call(request.map(adapt));
        Box::pin(async move {
            let mut response = pin!(async { response.await.map_err(Into::into) });
            let Some(failures) = failures else { return response.await };
            let result = tokio::select! {
                biased;
                result = &mut response => result,
                () = failures.notified() => match withdraw() {
                    true => return Err(tonic::ConnectError(timed_out().into()).into()),
                    false => response.await,
                },
            };
            result.inspect_err(|error| {
                let is_timeout = transport::find(&**error).is_some_and(is_timeout);
                if is_timeout && transport::judge(&**error).1 == Reached::Nothing {
                    failures.notify_waiters();
                }
            })
        })
    }
}

fn timed_out() -> io::Error {
    io::ErrorKind::TimedOut.into()
}

fn is_timeout(error: &io::Error) -> bool {
    error.kind() == timed_out().kind()
}
