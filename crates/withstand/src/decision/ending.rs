//! The ways that a call ends. Each settles with the breaker and the budget, and reports once.

use super::admission::Barrier;
use super::history::Token;
use super::terms::Repeat;
use super::time::Cause;
use super::{Decision, Next, Phase};
use crate::parts::breaker::Outcome;
use crate::parts::event::EventKind;
use crate::parts::fault::{Fault, Health};
use crate::parts::scope::frame;
use crate::parts::scope::marks::Marks;
use crate::parts::stop::{Detail, Stop, Stopped};

impl Decision<'_> {
    /// The attempt succeeded, which ends the call.
    #[inline(always)]
    pub fn succeeded(&mut self) {
        self.phase = Phase::Finished;
        if self.ticket.is_some() {
            self.tell_breaker(Outcome { health: Health::Success, slow: self.attempt_is_slow() });
        }
        self.credit_budget();
        if self.history.is_some() || self.plan.listener.is_some() {
            self.report_success();
        }
    }

    #[inline(never)]
    fn report_success(&self) {
        if self.history.as_ref().is_some_and(|history| history.marked_retry) {
            frame::mark(-Marks::VAIN_RETRY);
        }
        self.plan.report(EventKind::Succeeded { attempts: self.attempts() });
    }

    #[inline(always)]
    pub(super) fn tell_breaker(&mut self, outcome: Outcome) {
        if let Some((circuit, ticket)) = self.plan.circuit().zip(self.ticket.take()) {
            circuit.record(ticket, outcome);
        }
    }

    /// The service answered.
    #[inline(always)]
    pub(super) fn credit_budget(&mut self) {
        if self.attempts() > 1 {
            self.refund_token();
        } else if let Some(budget) = &self.plan.budget {
            budget.earn();
        }
    }

    fn refund_token(&mut self) {
        if let Some((budget, history)) = self.plan.budget.as_ref().zip(self.history.as_mut())
            && std::mem::replace(&mut history.token, Token::Free) == Token::Paid
        {
            budget.refund();
        }
    }

    pub(super) fn cancel(&mut self) -> Next {
        self.abandon_carried_work();
        self.stop((Stop::Cancelled, None))
    }

    pub(crate) fn stop_for_hook(&mut self) -> Next {
        self.stop((Stop::Hook, None))
    }

    pub(super) fn stop_at(&mut self, barrier: Barrier) -> Next {
        let mut stopped = self.finish((barrier.reason, None));
        stopped.retry_after = stopped.retry_after.max(barrier.retry_after);
        self.report_stop(stopped)
    }

    pub(super) fn stop(&mut self, cause: Cause) -> Next {
        let stopped = self.finish(cause);
        self.report_stop(stopped)
    }

    fn report_stop(&self, stopped: Stopped) -> Next {
        let nested = frame::head().attempt != 0;
        self.plan.report(EventKind::Stopped { stopped: &stopped, nested });
        Next::Stop(stopped)
    }

    fn finish(&mut self, (reason, limit): Cause) -> Stopped {
        let cut_off = matches!(self.phase, Phase::Running | Phase::Executing);
        self.settle();
        let detail = (self.attempts() > 0 || limit.is_some()).then(|| {
            let inner_effect = self.frame.marks().has_effect();
            let (repeat, history) = (self.terms.repeat, self.history());
            let may_have_run = history.may_have_run || cut_off;
            Box::new(Detail {
                fault: history.fault.take(),
                limit,
                may_have_run: may_have_run || inner_effect,
                unsafe_to_repeat: (may_have_run && repeat != Repeat::Safe) || inner_effect,
                timed_out: history.timed_out,
            })
        });
        let fault = detail.as_ref().and_then(|detail| detail.fault.as_ref());
        Stopped {
            policy: self.plan.name.clone(),
            reason,
            attempts: self.attempts(),
            retry_after: fault.and_then(Fault::hint),
            detail,
        }
    }

    /// Gives the breaker the last evidence, and the budget a token that was not used.
    fn settle(&mut self) {
        let phase = std::mem::replace(&mut self.phase, Phase::Finished);
        let earlier = self.history.as_ref().map_or(Outcome::EXCLUDED, |history| history.evidence);
        let outcome = match phase {
            Phase::Executing => Outcome { health: Health::Failure, slow: self.attempt_is_slow() },
            Phase::Running if self.attempt_is_slow() => Outcome::abandoned(true),
            Phase::Running => earlier,
            _ => {
                self.refund_token();
                earlier
            }
        };
        self.tell_breaker(outcome);
    }

    fn abandon_carried_work(&self) {
        self.frame.link().into_iter().for_each(|link| link.abandoned.cancel());
    }

    #[cold]
    fn abandon(&mut self) {
        self.abandon_carried_work();
        self.settle();
        self.plan.report(EventKind::Abandoned { attempts: self.attempts() });
    }
}

impl Drop for Decision<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        if !matches!(self.phase, Phase::New | Phase::Finished) {
            self.abandon();
        }
    }
}
