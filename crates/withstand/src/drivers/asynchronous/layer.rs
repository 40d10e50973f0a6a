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

use std::fmt;
use std::future::Ready;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use pin_project_lite::pin_project;
use tower_layer::Layer;
use tower_service::Service;

use super::step::Step;
use crate::decision::Decision;
use crate::decision::terms::{CANCEL_SAFE, MAY_HEDGE, NOT_IDEMPOTENT, Terms, UNSENT};
use crate::drivers::call::Call;
use crate::drivers::hook::NoHook;
use crate::drivers::run::Run;
use crate::parts::classify::{AskError, Classifier};
use crate::parts::error::Error;
use crate::policy::{PlanRef, Policy};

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
        let terms = Terms { flags: self.terms.flags | CANCEL_SAFE | MAY_HEDGE, ..self.terms };
        PolicyLayer {
            policy: self.policy.clone(),
            terms,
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
    type Future = ResponseFuture<S, R, S::Future, S::Response, S::Error, C>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Self::Error>> {
        Poll::Ready(Ok(()))
    }

    #[inline]
    fn call(&mut self, request: R) -> Self::Future {
        let PolicyLayer { policy, terms, classifier, repeat } = &self.layer;
        let mut terms = terms.clone();
        terms.flags |= if repeat.is_idempotent(&request) { 0 } else { NOT_IDEMPOTENT };
        let decision = Decision::new(PlanRef::owned(policy), terms);
        let run = Run::of(decision, classifier.clone(), NoHook, None);
        ResponseFuture { step: Step::new(), run, service: self.inner.clone(), request }
    }
}

pin_project! {
    /// The future of a [`PolicyService`].
    pub struct ResponseFuture<S, R, F, T, E, C> {
        #[pin]
        step: Step<Attempt<S, R, F>, Ready<()>, T, E>,
        run: Run<'static, E, C, NoHook>,
        service: S,
        request: R,
    }
}

impl<S, R, F, T, E, C> Future for ResponseFuture<S, R, F, T, E, C>
where
    R: Clone,
    S: Service<R, Future = F> + Clone,
    S::Error: Into<E>,
    F: Future<Output = Result<T, E>>,
    C: Classifier<T, E>,
{
    type Output = Result<T, Error<E>>;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let mut this = self.project();
        let decision = &mut this.run.decision;
        // Time that ran out while the service was not ready says nothing of what is behind it.
        if matches!(this.step.only_operation(decision), Some(Attempt::Unready { .. }))
            && decision.cut_off_at().is_some_and(|end| decision.plan().now() >= end)
        {
            decision.terms.flags |= UNSENT;
            let outcome = this.step.as_mut().poll_setback(this.run, None, cx);
            this.run.decision.terms.flags &= !UNSENT;
            if let Some(result) = ready!(outcome) {
                return Poll::Ready(result);
            }
        }
        let attempt = || Attempt::Unready {
            service: this.service.clone(),
            request: Some(this.request.clone()),
        };
        this.step.poll_call(this.run, attempt, cx)
    }
}

impl<S, R, F, T, E, C> fmt::Debug for ResponseFuture<S, R, F, T, E, C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ResponseFuture").finish_non_exhaustive()
    }
}

pin_project! {
    #[project = Attempting]
    enum Attempt<S, R, F> {
        Unready { service: S, request: Option<R> },
        Called { #[pin] response: F },
    }
}

impl<S, R, F, T, E> Future for Attempt<S, R, F>
where
    S: Service<R, Future = F>,
    S::Error: Into<E>,
    F: Future<Output = Result<T, E>>,
{
    type Output = Result<T, E>;

    #[inline]
    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        loop {
            let response = match self.as_mut().project() {
                Attempting::Called { response } => return response.poll(cx),
                Attempting::Unready { service, request } => {
                    ready!(service.poll_ready(cx)).map_err(Into::into)?;
                    service.call(request.take().expect("polled after completion"))
                }
            };
            self.set(Self::Called { response });
        }
    }
}
