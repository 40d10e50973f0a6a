//! A hyper client under the layer.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use http::Uri;
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::Connect;
use hyper_util::rt::{TokioExecutor, TokioTimer};
use tower::{Layer, Service};

use crate::{Body, BoxError, HttpPolicy, HttpService};

impl HttpPolicy {
    /// A hyper client with this policy. `connector` is an `HttpConnector`, or one that adds TLS.
    ///
    /// ```
    /// use hyper_util::client::legacy::connect::HttpConnector;
    ///
    /// let client = withstand_http::HttpPolicy::new("inventory").hyper_client(HttpConnector::new());
    /// ```
    pub fn hyper_client<C>(&self, connector: C) -> HttpService<Client<Connector<C>, Body>>
    where
        Connector<C>: Connect + Clone,
    {
        let mut builder = Client::builder(TokioExecutor::new());
        self.layer(builder.pool_timer(TokioTimer::new()).build(self.connector(connector)))
    }

    /// Puts the [`connect_timeout`](Self::connect_timeout) on `connector`, for a hyper client that
    /// you build and wrap in the layer yourself.
    pub fn connector<C>(&self, connector: C) -> Connector<C> {
        Connector { inner: connector, limit: self.rules.connect_timeout.unwrap_or(Duration::MAX) }
    }
}

/// A connector with a time limit. See [`HttpPolicy::connector`].
#[derive(Clone, Debug)]
pub struct Connector<C> {
    inner: C,
    limit: Duration,
}

impl<C: Service<Uri, Error: Into<BoxError>, Future: Send + 'static>> Service<Uri> for Connector<C> {
    type Response = C::Response;
    type Error = BoxError;
    type Future = Pin<Box<dyn Future<Output = Result<C::Response, BoxError>> + Send>>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        self.inner.poll_ready(cx).map_err(Into::into)
    }

    fn call(&mut self, uri: Uri) -> Self::Future {
        let connecting = tokio::time::timeout(self.limit, self.inner.call(uri));
        Box::pin(async { connecting.await.map_err(io::Error::from)?.map_err(Into::into) })
    }
}
