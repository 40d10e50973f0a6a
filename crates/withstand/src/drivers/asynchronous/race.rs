//! The extra copies of a hedged attempt.

use std::pin::Pin;
use std::task::{Context, Poll};

use super::alarm::Alarm;
use crate::decision::Wait;
use crate::drivers::run::{Failure, Run};
use crate::parts::classify::Classifier;
use crate::parts::fault::Verdict;

pub(super) struct Race<F, T, E> {
    /// Set while another copy may be started.
    next_copy: Option<Alarm>,
    /// Each with its attempt number.
    copies: Vec<(u32, Pin<Box<F>>)>,
    /// Whether there is a first copy outside `copies`.
    first_is_running: bool,
    /// Chaos holds the first copy back until this rings. Then it joins the others.
    late_first: Option<(u32, Alarm)>,
    /// What the attempt reports if no copy succeeds.
    failure: Option<Box<Failure<T, E>>>,
}

impl<F: Future<Output = Result<T, E>>, T, E> Race<F, T, E> {
    pub(super) fn new<C, H>(run: &Run<'_, E, C, H>) -> Self {
        let next_copy = Self::alarm(run);
        Self {
            next_copy,
            copies: Vec::new(),
            first_is_running: true,
            late_first: None,
            failure: None,
        }
    }

    /// A race whose first copy starts after `delay` or, without one, hangs.
    pub(super) fn meddled<C, H>(run: &Run<'_, E, C, H>, delay: Option<Wait>) -> Self {
        let late = |wait: Wait| Alarm::at(run.decision.plan().clock(), wait.until);
        Self {
            late_first: delay.map(|wait| (run.decision.attempts(), late(wait))),
            ..Self::new(run)
        }
    }

    fn alarm<C, H>(run: &Run<'_, E, C, H>) -> Option<Alarm> {
        Some(Alarm::at(run.decision.plan().clock(), run.decision.next_hedge_at()?))
    }

    /// Takes the state of the first copy, and polls and starts the others. Ready with the first
    /// success, or with a failure once nothing is left to hope for.
    pub(super) fn poll<C: Classifier<T, E>, H>(
        &mut self,
        run: &mut Run<'_, E, C, H>,
        first: Poll<Result<T, E>>,
        mut operation: impl FnMut() -> F,
        cx: &mut Context<'_>,
    ) -> Poll<Result<T, Failure<T, E>>> {
        if let Poll::Ready(result) = first {
            match judge(run, run.decision.attempts() - run.decision.hedges(), result) {
                Err(failure) if !is_final(&failure) => self.lose(run, failure),
                answer => return Poll::Ready(answer),
            }
            self.first_is_running = false;
        }
        let mut start = |run: &mut Run<'_, E, C, H>, attempt| {
            (attempt, Box::pin(run.decision.run_hedge(attempt, &mut operation)))
        };
        if let Some((attempt, _)) = self.late_first.take_if(|late| late.1.poll(cx).is_ready()) {
            self.copies.push(start(run, attempt));
            self.first_is_running = false;
        }
        while self.next_copy.as_mut().is_some_and(|alarm| alarm.poll(cx).is_ready()) {
            self.next_copy = run.decision.hedge().and_then(|attempt| {
                run.count_attempt();
                self.copies.push(start(run, attempt));
                Self::alarm(run)
            });
        }
        let mut position = 0;
        while let Some((attempt, copy)) = self.copies.get_mut(position) {
            match run
                .decision
                .run_hedge(*attempt, || copy.as_mut().poll(cx))
                .map(|it| judge(run, *attempt, it))
            {
                Poll::Pending => position += 1,
                Poll::Ready(Ok(value)) => return Poll::Ready(Ok(value)),
                Poll::Ready(Err(failure)) => {
                    drop(self.copies.remove(position));
                    self.lose(run, failure);
                }
            }
        }
        let over = !self.first_is_running && self.copies.is_empty();
        self.failure.take_if(|_| over).map_or(Poll::Pending, |failure| Poll::Ready(Err(*failure)))
    }

    /// A service that fails gets no more copies. Of the failures, one that can be retried is kept
    /// over one that cannot, since a copy may have failed only for being a copy; then the one with
    /// the longest hint.
    fn lose<C, H>(&mut self, run: &mut Run<'_, E, C, H>, failure: Failure<T, E>) {
        run.decision.copy_failed(failure.1.hint());
        self.next_copy = None;
        let rank = |failure: &Failure<T, E>| (!is_final(failure), failure.1.hint());
        if self.failure.as_ref().is_none_or(|kept| rank(&failure) >= rank(kept)) {
            self.failure = Some(Box::new(failure));
        }
    }

    /// The error of a copy that failed, for when the others are cut off.
    pub(super) fn take_error(&mut self) -> Option<E> {
        self.failure.take()?.0.err()
    }
}

fn is_final<T, E>((_, fault): &Failure<T, E>) -> bool {
    matches!(fault.verdict(), Verdict::Permanent | Verdict::Declined)
}

fn judge<T, E, C: Classifier<T, E>, H>(
    run: &mut Run<'_, E, C, H>,
    copy: u32,
    result: Result<T, E>,
) -> Result<T, Failure<T, E>> {
    let judged = run.judge(result);
    run.decision.copy_ended(copy, judged.as_ref().err().map(|(_, fault)| fault));
    judged
}
