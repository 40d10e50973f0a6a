//! The layer and its settings.

use std::fmt;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use http::{Request, Response};
use http_body::Body;
use tokio::sync::watch;
use tower::{Layer, Service};

use super::ResponseBody;
use super::keeper::Keeper;
use super::key::Callers;
use super::store::KeyStore;
use crate::BoxError;

/// A response extension by which a handler says that it did nothing. The response is not stored,
/// and the key is free for another try.
///
/// ```
/// use axum::{Extension, http::StatusCode, response::IntoResponse};
/// use withstand_http::idempotency::NoEffect;
///
/// async fn busy() -> impl IntoResponse {
///     (StatusCode::SERVICE_UNAVAILABLE, Extension(NoEffect), "try again")
/// }
/// ```
#[derive(Clone, Copy, Debug)]
pub struct NoEffect;

/// Runs each request with an `Idempotency-Key` once. POST and PATCH must have a key, safe methods
/// pass untouched, and other methods may have one. Clones share their store.
///
/// Put it inside authentication: a replay does not reach the layers within.
#[must_use]
pub struct IdempotencyLayer<K> {
    pub(super) keeper: Arc<Keeper<K>>,
    pub(super) callers: Callers,
    pub(super) settings: Settings,
    /// Each claim that is not yet settled holds a receiver.
    pub(super) unsettled: watch::Sender<()>,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Settings {
    pub(super) key_is_optional: bool,
    pub(super) reruns_interrupted: bool,
    pub(super) lease: Duration,
    pub(super) keep: Duration,
    pub(super) max_request: usize,
    pub(super) max_response: usize,
}

/// Far enough off to mean "never", and near enough for every clock.
const CENTURY: Duration = Duration::from_secs(100 * 365 * 24 * 3600);

impl<K: KeyStore> IdempotencyLayer<K> {
    /// Keeps keys in `store`, apart for each of `callers`.
    pub fn new(store: K, callers: Callers) -> Self {
        let settings = Settings {
            key_is_optional: false,
            reruns_interrupted: false,
            lease: Duration::from_secs(30),
            keep: Duration::from_secs(24 * 3600),
            max_request: 2 << 20,
            max_response: 1 << 20,
        };
        let keeper = Arc::new(Keeper::new(store));
        Self { keeper, callers, settings, unsettled: watch::Sender::default() }
    }

    /// Lets a POST or PATCH without a key run, unprotected.
    pub fn optional(mut self) -> Self {
        self.settings.key_is_optional = true;
        self
    }

    /// Runs a request again if its handler panicked or its process died. Use this only if the
    /// handlers make their own work happen once, keyed by the request's
    /// [`Operation`](super::Operation).
    pub fn rerun_interrupted(mut self) -> Self {
        self.settings.reruns_interrupted = true;
        self
    }

    /// How long after a process dies its requests still count as running. The lease is renewed while
    /// a handler runs. The default is 30 seconds, and the least is one.
    pub fn lease(mut self, lease: Duration) -> Self {
        self.settings.lease = lease.clamp(Duration::from_secs(1), CENTURY);
        self
    }

    /// How long a key is remembered after its request has ended. The default is 24 hours.
    pub fn keep(mut self, keep: Duration) -> Self {
        self.settings.keep = keep.min(CENTURY);
        self
    }

    /// The largest body of a request with a key. The default is 2 MiB.
    pub fn max_request(mut self, bytes: usize) -> Self {
        self.settings.max_request = bytes;
        self
    }

    /// The largest body of a response that is stored. The default is 1 MiB.
    pub fn max_response(mut self, bytes: usize) -> Self {
        self.settings.max_response = bytes;
        self
    }

    /// Waits until no handler is running and every response is stored. Await it before the process
    /// exits: a server's own shutdown does not wait for handlers whose clients have gone.
    pub async fn drain(&self) {
        self.unsettled.closed().await;
    }
}

impl<K> Clone for IdempotencyLayer<K> {
    fn clone(&self) -> Self {
        Self {
            keeper: Arc::clone(&self.keeper),
            callers: self.callers.clone(),
            settings: self.settings,
            unsettled: self.unsettled.clone(),
        }
    }
}

impl<K> fmt::Debug for IdempotencyLayer<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("IdempotencyLayer").field(&self.settings).finish()
    }
}

impl<S, K> Layer<S> for IdempotencyLayer<K> {
    type Service = IdempotencyService<S, K>;

    fn layer(&self, inner: S) -> Self::Service {
        IdempotencyService { inner, layer: Arc::new(self.clone()) }
    }
}

/// A server under an [`IdempotencyLayer`].
#[derive(Debug)]
pub struct IdempotencyService<S, K> {
    inner: S,
    layer: Arc<IdempotencyLayer<K>>,
}

impl<S: Clone, K> Clone for IdempotencyService<S, K> {
    fn clone(&self) -> Self {
        Self { inner: self.inner.clone(), layer: Arc::clone(&self.layer) }
    }
}

impl<S, K, B, R> Service<Request<B>> for IdempotencyService<S, K>
where
    S: Service<Request<B>, Response = Response<R>, Error: Send, Future: Send>,
    S: Clone + Send + 'static,
    K: KeyStore,
    B: Body<Data: Send, Error: Into<BoxError>> + From<Bytes> + Send + 'static,
    R: Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
{
    type Response = Response<ResponseBody>;
    type Error = S::Error;
    type Future = BoxFuture<'static, Result<Self::Response, S::Error>>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.inner.poll_ready(cx)
    }

    fn call(&mut self, request: Request<B>) -> Self::Future {
        // The one that is ready goes with the request.
        let unready = self.inner.clone();
        let mut inner = std::mem::replace(&mut self.inner, unready);
        let boxed = |response: Response<R>| response.map(super::serving::boxed);
        let handler = move |request| futures_util::TryFutureExt::map_ok(inner.call(request), boxed);
        Box::pin(Arc::clone(&self.layer).serve(request, handler))
    }
}
