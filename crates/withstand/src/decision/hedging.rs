//! Whether and when a slow attempt gets another copy.
//!
//! The copies of an attempt share its time limit, and the breaker counts them together.

use std::cmp::Ordering;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::Decision;
use super::limits::PLACE;
use super::retry::health_of;
use super::terms::{CANNOT_RESEND, MAY_HEDGE, NOT_IDEMPOTENT, SENDS_ONCE};
use crate::parts::clock::after;
use crate::parts::event::EventKind;
use crate::parts::fault::{Fault, Health};
use crate::parts::route::{Ending, Node, Visit};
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
        self.visits().last().inspect(|overdue| overdue.node.vitals.lock().missed());
        let paid = self.pay_for_hedge();
        let visit =
            paid.map_err(|reason| self.plan.report(EventKind::HedgeDenied { reason })).ok()?;
        self.add_visit(visit);
        let history = self.history();
        history.hedges += 1;
        // Only one copy's fault is seen, and that cannot speak for the others.
        history.may_have_run = true;
        self.mark_possible_effect();
        self.mark_retry();
        self.plan.report(EventKind::Hedging { attempt: self.attempts() });
        Some(self.attempts())
    }

    fn pay_for_hedge(&mut self) -> Result<Option<Visit>, Stop> {
        let now = self.now();
        let deny = |denied: bool, reason| if denied { Err(reason) } else { Ok(()) };
        deny(self.must_not_repeat(), Stop::NotIdempotent)?;
        deny(self.terms.has(CANNOT_RESEND | SENDS_ONCE), Stop::CannotResend)?;
        deny(self.is_suppressed(), Stop::Suppressed)?;
        deny(self.circuit().is_some_and(|circuit| !circuit.is_closed()), Stop::BreakerOpen)?;
        self.too_late(Some(now), Duration::ZERO).map_or(Ok(()), |(reason, _)| Err(reason))?;
        let is_free = self.can_move() && self.take_free_move();
        let visit = self.choose_endpoint(now).map_err(|_| Stop::BreakerOpen)?;
        if !is_free {
            self.spend_token(now).map_err(|barrier| barrier.reason)?;
        }
        self.pass_limits_at_once().map(|()| visit).inspect_err(|_| {
            if let Some(budget) = self.plan.budget.as_ref().filter(|_| !is_free) {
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

    /// Tells the endpoints how a copy ended, and which it overtook if it succeeded.
    pub(crate) fn copy_ended(&mut self, copy: u32, fault: Option<&Fault>) {
        let own =
            Ending::Judged(fault.map_or(Health::Success, health_of), fault.and_then(Fault::hint));
        self.end_visits(|attempt| match attempt.cmp(&copy) {
            Ordering::Equal => Some(own),
            _ if fault.is_some() => None,
            Ordering::Less => Some(Ending::Overtaken),
            Ordering::Greater => Some(Ending::DROPPED),
        });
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
        let own = self.visits().iter().find(|visit| visit.attempt == attempt);
        let mut endpoint = own.map(|visit| Arc::clone(&visit.node));
        self.swap_endpoint(&mut endpoint);
        let result = self.run_with(WATCHED | NO_EFFECTS | SUPPRESSED, step);
        self.swap_endpoint(&mut endpoint);
        self.frame.head = first;
        result
    }

    fn swap_endpoint(&mut self, other: &mut Option<Arc<Node>>) {
        if let Some(layer) = &mut self.frame.layer {
            std::mem::swap(&mut layer.endpoint, other);
        }
    }
}
