//! What the drivers share: classifying results, and keeping the last one for the caller.

use super::call::Call;
use super::hook::Retry;
use crate::decision::{Decision, Next, Wait};
use crate::parts::classify::Classifier;
use crate::parts::error::Error;
use crate::parts::fault::Fault;
use crate::policy::PlanRef;

#[derive(Debug)]
pub(super) struct Run<'a, E, C, H> {
    pub(super) decision: Decision<'a>,
    pub(super) hook: H,
    classifier: C,
    count: Option<&'a mut u32>,
    last: Option<E>,
    /// `last` came from the latest attempt.
    last_is_fresh: bool,
}

/// The result of an attempt that did not succeed, and its fault.
pub(super) type Failure<T, E> = (Result<T, E>, Fault);

/// What follows an attempt that did not succeed.
pub(super) struct Setback<T> {
    pub(super) next: Next,
    /// An `Ok` value with a fault, which the caller gets if no other attempt starts.
    pub(super) held: Option<T>,
}

impl<'a, E, C, H> Run<'a, E, C, H> {
    #[inline(always)]
    pub(super) fn new(call: Call<'a, C, H>) -> Self {
        let Call { policy, terms, classifier, hook, count } = call;
        Self::of(Decision::new(PlanRef::Borrowed(&policy.0), terms), classifier, hook, count)
    }

    #[inline(always)]
    pub(super) fn of(
        decision: Decision<'a>,
        classifier: C,
        hook: H,
        count: Option<&'a mut u32>,
    ) -> Self {
        Self { decision, hook, classifier, count, last: None, last_is_fresh: false }
    }

    /// Call when an attempt has started.
    #[inline(always)]
    pub(super) fn count_attempt(&mut self) {
        self.last_is_fresh = false;
        if let Some(count) = &mut self.count {
            **count = self.decision.attempts();
        }
    }

    #[inline(always)]
    pub(super) fn judge<T>(&mut self, result: Result<T, E>) -> Result<T, Failure<T, E>>
    where
        C: Classifier<T, E>,
    {
        judge(&mut self.classifier, result)
    }

    #[inline(always)]
    pub(super) fn succeed<T>(&mut self, value: T) -> T {
        self.decision.succeeded();
        value
    }

    /// Keeps an error that did not end the latest attempt.
    #[cfg(any(feature = "tokio", feature = "futures-timer"))]
    pub(super) fn remember(&mut self, error: E) {
        self.last = Some(error);
    }

    pub(super) fn fail<T>(&mut self, result: Result<T, E>, fault: Fault) -> Setback<T> {
        let held = match result {
            Ok(value) => fault.keeps_value().then_some(value),
            Err(error) => {
                (self.last, self.last_is_fresh) = (Some(error), true);
                None
            }
        };
        Setback { next: self.decision.failed(fault), held }
    }

    /// Gives the hook what it is told of a retry.
    pub(super) fn with_retry<R>(
        &mut self,
        wait: Wait,
        run: impl FnOnce(&mut H, Retry<'_, E>) -> R,
    ) -> R {
        let error = self.last.as_ref().filter(|_| self.last_is_fresh);
        let retry = Retry { attempt: self.decision.attempts(), delay: wait.delay, error };
        self.decision.run_between(|| run(&mut self.hook, retry))
    }

    pub(super) fn forget_last(&mut self) {
        (self.last, self.last_is_fresh) = (None, false);
    }

    pub(super) fn hook_failed<T>(&mut self, error: E) -> Setback<T> {
        (self.last, self.last_is_fresh) = (Some(error), true);
        Setback { next: self.decision.stop_for_hook(), held: None }
    }

    /// The wait to make, or what the caller gets.
    pub(super) fn resolve<T>(
        &mut self,
        Setback { next, held }: Setback<T>,
    ) -> Result<(Wait, Option<T>), Result<T, Error<E>>>
    where
        C: Classifier<T, E>,
    {
        match next {
            Next::Wait(wait) => Ok((wait, held)),
            Next::Stop(stopped) => {
                let (last, held) = (self.last.take(), held.filter(|_| !stopped.0.falls_back));
                let as_error = self.classifier.as_error();
                Err(held.ok_or_else(|| Error::new(stopped, last, self.last_is_fresh, as_error)))
            }
        }
    }
}

/// The value of an attempt that succeeded, or else its failure.
#[inline(always)]
pub(super) fn judge<T, E>(
    classifier: &mut impl Classifier<T, E>,
    mut result: Result<T, E>,
) -> Result<T, Failure<T, E>> {
    if let Err(error) = &mut result {
        classifier.scrub(error);
    }
    match (classifier.classify(&result), result) {
        (None, Ok(value)) => Ok(value),
        (fault, result) => Err((result, fault.unwrap_or_else(Fault::declined))),
    }
}

/// Takes apart a result from a cold function and builds it again. Otherwise the compiler passes the
/// healthy call's result through the same place in memory, and the processor stalls reading it.
#[inline(always)]
#[expect(clippy::needless_match, reason = "the match is the point")]
pub(super) fn by_field<T, E>(result: Result<T, Error<E>>) -> Result<T, Error<E>> {
    match result {
        Ok(value) => Ok(value),
        Err(error) => Err(error),
    }
}
