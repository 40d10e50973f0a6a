//! Whether and when a slow attempt gets another copy.
//!
//! The copies of an attempt share its time limit, and the breaker counts them together.

use std::time::{Duration, Instant};

use super::Decision;
use super::limits::PLACE;
use super::terms::{CANNOT_RESEND, MAY_HEDGE, NOT_IDEMPOTENT, SENDS_ONCE};
use crate::parts::clock::after;
use crate::parts::event::EventKind;
use crate::parts::scope::frame::{Head, NO_EFFECTS, SUPPRESSED, WATCHED};
use crate::parts::stop::Stop;

impl Decision<'_> {
    /// When the next copy is due, if there can be one.
    pub(crate) fn next_hedge_at(&self) -> Option<Instant> {
        let hedging = self.plan.hedging()?;
        let hedges = self.hedges();
        let allowed = self.terms.has(MAY_HEDGE) && !self.terms.has(NOT_IDEMPOTENT);
        if !allowed || hedges >= hedging.hedge.copies || self.is_last_attempt() {
            return None;
        }
        Some(after(self.frame.started.get()?, hedging.delay()?.saturating_mul(hedges + 1)))
    }

    /// Starts a copy if nothing forbids it, and returns its attempt number.
    pub(crate) fn hedge(&mut self) -> Option<u32> {
        if let Err(reason) = self.pay_for_hedge() {
            self.plan.report(EventKind::HedgeDenied { reason });
            return None;
        }
        let history = self.history();
        history.hedges += 1;
        // Only one copy's fault is seen, and that cannot speak for the others.
        history.may_have_run = true;
        self.mark_possible_effect();
        self.mark_retry();
        self.plan.report(EventKind::Hedging { attempt: self.attempts() });
        Some(self.attempts())
    }

    fn pay_for_hedge(&mut self) -> Result<(), Stop> {
        let now = self.now();
        let deny = |denied: bool, reason| if denied { Err(reason) } else { Ok(()) };
        deny(self.must_not_repeat(), Stop::NotIdempotent)?;
        deny(self.terms.has(CANNOT_RESEND | SENDS_ONCE), Stop::CannotResend)?;
        deny(self.is_suppressed(), Stop::Suppressed)?;
        deny(self.plan.circuit().is_some_and(|circuit| !circuit.is_closed()), Stop::BreakerOpen)?;
        self.too_late(Some(now), Duration::ZERO).map_or(Ok(()), |(reason, _)| Err(reason))?;
        self.spend_token(now).map_err(|barrier| barrier.reason)?;
        self.pass_limits_at_once().inspect_err(|_| {
            if let Some(budget) = &self.plan.budget {
                budget.refund();
            }
        })
    }

    fn pass_limits_at_once(&mut self) -> Result<(), Stop> {
        if let Some(limit) = self.plan.rate_limit() {
            limit.try_acquire().map_err(|_| Stop::RateLimited)?;
        }
        if let Some(bulkhead) = self.plan.bulkhead() {
            if !bulkhead.try_enter() {
                return Err(Stop::BulkheadFull);
            }
            self.holds += PLACE;
        }
        Ok(())
    }

    /// A copy has failed, and others may still be running.
    pub(crate) fn copy_failed(&mut self, hint: Option<Duration>) {
        if let Some(bulkhead) = self.plan.bulkhead().filter(|_| self.holds >= 2 * PLACE) {
            bulkhead.leave();
            self.holds -= PLACE;
        }
        let history = self.history();
        history.hedge_hint = history.hedge_hint.max(hint);
    }

    /// Runs a step of a copy. The first copy may yet make a call that is not idempotent, so the
    /// others must not; and what runs beneath a hedge does not retry or hedge again.
    pub(crate) fn run_hedge<R>(&mut self, attempt: u32, step: impl FnOnce() -> R) -> R {
        if attempt == self.frame.head.attempt() {
            return self.run_with(WATCHED, step);
        }
        let first = std::mem::replace(&mut self.frame.head, Head::of(attempt));
        let result = self.run_with(WATCHED | NO_EFFECTS | SUPPRESSED, step);
        self.frame.head = first;
        result
    }
}
