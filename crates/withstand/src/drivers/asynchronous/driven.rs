//! A call that owns its policy and its operation, for adapters to other libraries.

use std::fmt;
use std::future::Ready;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use pin_project_lite::pin_project;

use super::step::Step;
use crate::decision::Decision;
use crate::decision::terms::{
    BLAMELESS, CANCEL_SAFE, CANNOT_RESEND, MAY_HEDGE, REVERSIBLE, SENDS_ONCE, Terms,
};
use crate::drivers::call::Call;
use crate::drivers::hook::NoHook;
use crate::drivers::run::Run;
use crate::parts::classify::Classifier;
use crate::parts::error::Error;
use crate::policy::{PlanRef, Policy};

/// An operation as a type, which can say more of itself than a closure can. See [`Call::drive`].
pub trait Operation {
    /// What an attempt gives.
    type Value;
    /// What an attempt fails with.
    type Error;
    /// One attempt.
    type Attempt: Future<Output = Result<Self::Value, Self::Error>>;

    /// Whether copies of an attempt may run side by side.
    const MAY_HEDGE: bool = true;

    /// Makes an attempt. This runs in the attempt's [scope](crate::scope).
    fn attempt(&mut self) -> Self::Attempt;

    /// Whether a further attempt can be made. A call that is denied one stops with
    /// [`Stop::CannotResend`](crate::Stop::CannotResend).
    fn resend(&self) -> Resend {
        Resend::Freely
    }

    /// How far `attempt` has got, which says what it means if its time runs out now.
    fn progress(&self, _attempt: &Self::Attempt) -> Progress {
        Progress::Sent
    }
}

/// Whether an [`Operation`] can make a further attempt.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Resend {
    /// Yes.
    Freely,
    /// Only while every attempt has had no effect.
    IfUnsent,
    /// No, as when a stream has been used up.
    Never,
}

/// How far an attempt of an [`Operation`] has got.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Progress {
    /// It is waiting for its turn in this process. It has had no effect, and says nothing of the
    /// service.
    Queued,
    /// It has reached the service, but dropping it undoes it, as with an open transaction.
    Reversible,
    /// It may have had an effect, but it is waiting for its own caller, not for the service.
    Starved,
    /// It may have had an effect.
    Sent,
}

impl<C> Call<'_, C, NoHook> {
    /// As `call`, with a future that borrows nothing and has a name.
    ///
    /// ```
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() {
    /// use std::future::{Ready, ready};
    /// use withstand::{Operation, Policy, Resend, Stop};
    ///
    /// struct Upload(Option<Vec<u8>>);
    ///
    /// impl Operation for Upload {
    ///     type Value = ();
    ///     type Error = &'static str;
    ///     type Attempt = Ready<Result<(), &'static str>>;
    ///
    ///     fn attempt(&mut self) -> Self::Attempt {
    ///         let _sent = self.0.take();
    ///         ready(Err("busy"))
    ///     }
    ///
    ///     fn resend(&self) -> Resend {
    ///         if self.0.is_some() { Resend::Freely } else { Resend::Never }
    ///     }
    /// }
    ///
    /// let call = Policy::new("store").retry_all().drive(Upload(Some(vec![1, 2, 3])));
    /// assert_eq!(call.await.unwrap_err().reason(), Stop::CannotResend);
    /// # }
    /// ```
    #[inline(always)]
    pub fn drive<O: Operation>(self, operation: O) -> Driven<O, C> {
        Driven::new(self.policy, self.terms, self.classifier, operation)
    }
}

pin_project! {
    /// The future of [`Call::drive`].
    #[must_use = "nothing runs until it is awaited"]
    pub struct Driven<O: Operation, C> {
        #[pin]
        step: Step<O::Attempt, Ready<()>, O::Value, O::Error>,
        run: Run<'static, O::Error, C, NoHook>,
        operation: O,
    }
}

impl<O: Operation, C> Driven<O, C> {
    #[inline(always)]
    pub(super) fn new(policy: &Policy, mut terms: Terms, classifier: C, operation: O) -> Self {
        terms.flags |= CANCEL_SAFE | if O::MAY_HEDGE { MAY_HEDGE } else { 0 };
        let decision = Decision::new(PlanRef::owned(policy), terms);
        Self { step: Step::new(), run: Run::of(decision, classifier, NoHook, None), operation }
    }
}

impl<O: Operation, C: Classifier<O::Value, O::Error>> Future for Driven<O, C> {
    type Output = Result<O::Value, Error<O::Error>>;

    #[inline(always)]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let mut this = self.project();
        let decision = &mut this.run.decision;
        decision.terms.flags |= match this.operation.resend() {
            Resend::Freely => 0,
            Resend::IfUnsent => SENDS_ONCE,
            Resend::Never => CANNOT_RESEND,
        };
        let progress = this.step.only_operation(decision).map(|it| this.operation.progress(it));
        let harmless = match progress {
            Some(Progress::Queued) => BLAMELESS | REVERSIBLE,
            Some(Progress::Starved) => BLAMELESS,
            Some(Progress::Reversible) => REVERSIBLE,
            Some(Progress::Sent) | None => 0,
        };
        if harmless != 0 && decision.cut_off_at().is_some_and(|end| decision.plan().now() >= end) {
            decision.terms.flags |= harmless;
            let outcome = this.step.as_mut().poll_setback(this.run, None, cx);
            this.run.decision.terms.flags &= !harmless;
            if let Some(result) = ready!(outcome) {
                return Poll::Ready(result);
            }
        }
        this.step.poll_call(this.run, || this.operation.attempt(), cx)
    }
}

impl<O: Operation, C> fmt::Debug for Driven<O, C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Driven").finish_non_exhaustive()
    }
}
