//! A policy as a tower layer, for any service. No future is boxed.
//!
//! ```
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> std::io::Result<()> {
//! use tower::{ServiceBuilder, ServiceExt};
//!
//! let service = ServiceBuilder::new()
//!     .layer(withstand::Policy::new("sizes").layer())
//!     .service_fn(|name: String| async move { std::io::Result::Ok(name.len()) });
//! assert_eq!(service.oneshot("four".to_owned()).await?, 4);
//! # Ok(())
//! # }
//! ```

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use pin_project_lite::pin_project;
use tower_layer::Layer;
use tower_service::Service;

use super::driven::{Driven, Operation};
use crate::decision::terms::{NOT_IDEMPOTENT, Terms};
use crate::drivers::call::Call;
use crate::drivers::hook::NoHook;
use crate::parts::classify::{AskError, Classifier};
use crate::parts::error::Error;
use crate::policy::Policy;

impl Policy {
    /// A layer that runs each request as a call, which means that it must be safe to repeat. For a
    /// classifier or other options, start from them: `policy.when(...).layer()`.
    pub fn layer(&self) -> PolicyLayer {
        Call::new(self).layer()
    }
}

impl<C> Call<'_, C, NoHook> {
    /// [`Policy::layer`], with these options for every request.
    pub fn layer(self) -> PolicyLayer<C> {
        PolicyLayer {
            policy: self.policy.clone(),
            terms: self.terms,
            classifier: self.classifier,
            repeat: Always,
        }
    }
}

/// Tells which requests are safe to repeat. A closure from `&R` to `bool` does.
pub trait Idempotence<R> {
    /// Whether `request` is safe to repeat.
    fn is_idempotent(&self, request: &R) -> bool;
}

/// Every request is safe to repeat.
#[derive(Clone, Copy, Debug)]
pub struct Always;

impl<R> Idempotence<R> for Always {
    fn is_idempotent(&self, _: &R) -> bool {
        true
    }
}

impl<R, F: Fn(&R) -> bool> Idempotence<R> for F {
    fn is_idempotent(&self, request: &R) -> bool {
        self(request)
    }
}

/// Puts a policy around a service. See [`Policy::layer`].
#[derive(Clone, Debug)]
pub struct PolicyLayer<C = AskError, I = Always> {
    policy: Policy,
    terms: Terms,
    classifier: C,
    repeat: I,
}

impl<C> PolicyLayer<C> {
    /// Treats the requests for which `is_idempotent` is false as
    /// [`not_idempotent`](Call::not_idempotent).
    pub fn idempotent_if<R, F: Fn(&R) -> bool>(self, is_idempotent: F) -> PolicyLayer<C, F> {
        let Self { policy, terms, classifier, .. } = self;
        PolicyLayer { policy, terms, classifier, repeat: is_idempotent }
    }
}

impl<S, C: Clone, I: Clone> Layer<S> for PolicyLayer<C, I> {
    type Service = PolicyService<S, C, I>;

    fn layer(&self, inner: S) -> Self::Service {
        PolicyService { inner, layer: self.clone() }
    }
}

/// A service under a policy.
///
/// It is always ready. Each attempt clones the inner service and the request, and waits for that
/// clone to be ready, within the time limits. So an open breaker answers at once, and a wait
/// between attempts holds none of the inner service's capacity. To bound how many requests wait,
/// give the policy a bulkhead.
///
/// With a classifier for `BoxError`, `oneshot` in a spawned `async` block meets a
/// fault of the compiler ("not general enough"). Use `call(request)` there.
#[derive(Clone, Debug)]
pub struct PolicyService<S, C = AskError, I = Always> {
    inner: S,
    layer: PolicyLayer<C, I>,
}

impl<R, S, C, I> Service<R> for PolicyService<S, C, I>
where
    R: Clone,
    S: Service<R> + Clone,
    C: Classifier<S::Response, S::Error> + Clone,
    I: Idempotence<R>,
{
    type Response = S::Response;
    type Error = Error<S::Error>;
    type Future = Driven<Resending<S, R>, C>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Self::Error>> {
        Poll::Ready(Ok(()))
    }

    #[inline]
    fn call(&mut self, request: R) -> Self::Future {
        let PolicyLayer { policy, terms, classifier, repeat } = &self.layer;
        let mut terms = terms.clone();
        terms.flags |= if repeat.is_idempotent(&request) { 0 } else { NOT_IDEMPOTENT };
        let operation = Resending { service: self.inner.clone(), request };
        Driven::new(policy, terms, classifier.clone(), operation)
    }
}

/// The operation of a [`PolicyService`]: a clone of the request, to a clone of the service.
#[derive(Debug)]
pub struct Resending<S, R> {
    service: S,
    request: R,
}

impl<S: Service<R> + Clone, R: Clone> Operation for Resending<S, R> {
    type Value = S::Response;
    type Error = S::Error;
    type Attempt = Sending<S, R, S::Future>;

    #[inline]
    fn attempt(&mut self) -> Self::Attempt {
        Sending::new(self.service.clone(), self.request.clone())
    }

    fn is_queued(attempt: &Self::Attempt) -> bool {
        attempt.is_queued()
    }
}

pin_project! {
    /// One attempt on a tower service: it waits for the service to be ready, and calls it.
    #[derive(Debug)]
    pub struct Sending<S, R, F> {
        unready: Option<(S, R)>,
        #[pin]
        response: Option<F>,
    }
}

impl<S, R, F> Sending<S, R, F> {
    /// Nothing is sent until it is polled.
    #[inline]
    pub fn new(service: S, request: R) -> Self {
        Self { unready: Some((service, request)), response: None }
    }

    /// Whether the service has yet to take the request.
    #[inline]
    pub fn is_queued(&self) -> bool {
        self.unready.is_some()
    }
}

impl<S: Service<R, Future = F>, R, F> Future for Sending<S, R, F>
where
    F: Future<Output = Result<S::Response, S::Error>>,
{
    type Output = F::Output;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let mut this = self.project();
        if let Some((service, _)) = this.unready {
            ready!(service.poll_ready(cx))?;
            let call = |(mut service, request): (S, R)| service.call(request);
            this.response.set(this.unready.take().map(call));
        }
        this.response.as_pin_mut().map_or(Poll::Pending, |response| response.poll(cx))
    }
}
