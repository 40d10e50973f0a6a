//! A routed call's way from endpoint to endpoint. Their breakers take the place of the policy's.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::Decision;
use crate::parts::breaker::{Circuit, Rejected};
use crate::parts::fault::Fault;
use crate::parts::route::{self, Ending, Visit};

impl Decision<'_> {
    /// The policy's breaker, if it applies to this call.
    pub(super) fn circuit(&self) -> Option<&Circuit> {
        self.plan.circuit().filter(|_| self.terms.routing.is_none())
    }

    pub(super) fn all_endpoints_cooling_down(&self) -> Option<Rejected> {
        route::rejection(&self.terms.routing.as_ref()?.table().nodes)
    }

    /// Chooses the endpoint of the next attempt, unless that has been done.
    pub(super) fn take_endpoint(&mut self, now: Option<Instant>) -> Result<(), Rejected> {
        let has_one = |this: &Self| this.visits().iter().any(Visit::is_running);
        if self.terms.routing.is_some() && !has_one(self) {
            let visit = self.choose_endpoint(now.unwrap_or_else(|| self.now()))?;
            self.frame.layer.get_or_insert_default().endpoint =
                visit.as_ref().map(|visit| Arc::clone(&visit.node));
            self.add_visit(visit);
        }
        Ok(())
    }

    pub(super) fn choose_endpoint(&mut self, now: Instant) -> Result<Option<Visit>, Rejected> {
        let Some(table) = self.terms.routing.as_ref().map(|it| it.table()) else { return Ok(None) };
        let history = self.history();
        route::choose(&table.nodes, &history.visits, now, &mut history.backoff.rng).map(Some)
    }

    /// Makes `visit` that of the attempt that is about to start.
    pub(super) fn add_visit(&mut self, visit: Option<Visit>) {
        let Some(mut visit) = visit else { return };
        visit.attempt = self.attempts().saturating_add(1);
        let visits = &mut self.history().visits;
        visits.retain(|old| old.is_running() || !old.is_to(&visit.node));
        visits.push(visit);
    }

    pub(super) fn visits(&self) -> &[Visit] {
        self.history.as_ref().map_or(&[], |history| &history.visits)
    }

    /// Ends the visits that are running, each as `ending` says for its attempt number.
    pub(super) fn end_visits(&mut self, ending: impl Fn(u32) -> Option<Ending>) {
        if self.visits().iter().any(Visit::is_running) {
            let now = self.now();
            for visit in &mut self.history().visits {
                ending(visit.attempt).into_iter().for_each(|ending| visit.end(now, ending));
            }
        }
    }

    /// Whether the next attempt can go to an endpoint that the call has not tried.
    pub(super) fn can_move(&self) -> bool {
        let routing = self.terms.routing.as_ref().filter(|_| !self.visits().is_empty());
        routing.is_some_and(|routing| route::has_untried(&routing.table().nodes, self.visits()))
    }

    /// Whether this move needs no token: it is the call's first, and off an endpoint that is dead.
    /// When a region goes, every call in flight must move, however many that is.
    pub(super) fn take_free_move(&mut self) -> bool {
        let is_unreached = |fault: &Fault| !fault.may_have_run();
        let history = self.history();
        let is_dead = history.visits.last().is_some_and(|visit| visit.node.is_dead())
            || history.fault.as_ref().is_some_and(is_unreached);
        is_dead && !std::mem::replace(&mut history.moved_freely, true)
    }

    /// The shortest wait that the endpoints have asked for, if all have.
    pub(super) fn endpoints_hint(&self) -> Option<Duration> {
        let soonest = self.visits().iter().map(|visit| visit.not_before).min()??;
        Some(soonest.saturating_duration_since(self.now()))
    }
}
