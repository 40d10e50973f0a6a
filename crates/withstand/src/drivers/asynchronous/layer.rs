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
use std::pin::Pin;
use std::task::{Context, Poll, Waker, ready};

use pin_project_lite::pin_project;
use tower_layer::Layer;
use tower_service::Service;

use super::driven::{Driven, Operation, Progress};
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
/// It is always ready. Each call clones the inner service, and each attempt clones the request and waits
/// for the service to be ready, within the time limits. So an open breaker answers at once, and a wait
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
    type Attempt = Sending<S, R>;

    #[inline]
    fn attempt(&mut self) -> Self::Attempt {
        Sending::new(&mut self.service, self.request.clone())
    }

    fn progress(&self, attempt: &Self::Attempt) -> Progress {
        attempt.progress()
    }
}

pin_project! {
    /// One attempt on a tower service: it waits for the service to be ready, and calls it.
    pub struct Sending<S: Service<R>, R> {
        // Boxed, because a request is large and seldom has to wait.
        unsent: Option<Box<Result<(S, R), S::Error>>>,
        #[pin]
        response: Option<S::Future>,
    }
}

impl<S: Service<R>, R> Sending<S, R> {
    /// Calls the service now if it is ready. Otherwise it takes the service, and leaves a clone.
    #[inline(always)]
    pub fn new(service: &mut S, request: R) -> Self
    where
        S: Clone,
    {
        let unsent = match service.poll_ready(&mut Context::from_waker(Waker::noop())) {
            Poll::Ready(Ok(())) => {
                return Self { unsent: None, response: Some(service.call(request)) };
            }
            // The one that was polled may hold a place in a queue.
            polled => {
                let service = std::mem::replace(service, service.clone());
                if let Poll::Ready(Err(error)) = polled {
                    Err(error)
                } else {
                    Ok((service, request))
                }
            }
        };
        Self { unsent: Some(Box::new(unsent)), response: None }
    }

    /// Whether the service has taken the request.
    #[inline]
    pub fn progress(&self) -> Progress {
        if self.unsent.is_some() { Progress::Queued } else { Progress::Sent }
    }

    #[cold]
    fn poll_call(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        let mut this = self.project();
        if let Some(Ok((service, _))) = this.unsent.as_deref_mut() {
            ready!(service.poll_ready(cx))?;
        }
        let unsent = this.unsent.take().map(|unsent| *unsent).transpose()?;
        this.response.set(unsent.map(|(mut service, request)| service.call(request)));
        Poll::Ready(Ok(()))
    }
}

impl<S: Service<R>, R> Future for Sending<S, R> {
    type Output = Result<S::Response, S::Error>;

    #[inline(always)]
    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        if self.unsent.is_some() {
            ready!(self.as_mut().poll_call(cx))?;
        }
        self.project().response.as_pin_mut().map_or(Poll::Pending, |response| response.poll(cx))
    }
}

impl<S: Service<R>, R> fmt::Debug for Sending<S, R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Sending").finish_non_exhaustive()
    }
}
