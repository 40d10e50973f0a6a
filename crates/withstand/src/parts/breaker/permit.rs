use std::borrow::Cow;
use std::time::Instant;

use super::counts::Outcome;
use super::machine::Ticket;
use super::{Breaker, Rejected};
use crate::parts::fault::Health;

/// Leave to make one call, from [`Breaker::acquire`]. Report the call's outcome on it.
///
/// A permit that is dropped counts neither way and frees its probe place. If it is dropped by a
/// panic, or past the slow-call threshold, it counts as a failure. A permit from before the
/// breaker's last change of state is ignored.
#[derive(Debug)]
#[must_use = "report the outcome with `success` or `failure`"]
pub struct Permit<'a> {
    breaker: Cow<'a, Breaker>,
    ticket: Option<Ticket>,
    /// Read only if the breaker has a slow-call threshold.
    issued: Option<Instant>,
}

impl<'a> Permit<'a> {
    #[inline]
    pub(super) fn acquire(breaker: &'a Breaker) -> Result<Self, Rejected> {
        let ticket = Some(breaker.0.admit()?);
        let issued = breaker.0.slow_after().map(|_| breaker.0.setup.clock.now());
        Ok(Self { breaker: Cow::Borrowed(breaker), ticket, issued })
    }

    /// The service answered.
    #[inline]
    pub fn success(self) {
        self.record(Health::Success);
    }

    /// The service failed.
    #[inline]
    pub fn failure(self) {
        self.record(Health::Failure);
    }

    /// Reports an outcome that a classifier has judged.
    #[inline]
    pub fn record(mut self, health: Health) {
        self.settle(|slow| Outcome { health, slow: slow && health != Health::Excluded });
    }

    /// The same permit, free to move into another task or thread.
    pub fn into_owned(mut self) -> Permit<'static> {
        let breaker = Cow::Owned(self.breaker.as_ref().clone());
        Permit { breaker, ticket: self.ticket.take(), issued: self.issued }
    }

    #[inline]
    fn settle(&mut self, outcome: impl FnOnce(bool) -> Outcome) {
        let Some(ticket) = self.ticket.take() else { return };
        let circuit = &self.breaker.0;
        let slow = self.issued.is_some_and(|issued| {
            Some(circuit.setup.clock.now().saturating_duration_since(issued)) > circuit.slow_after()
        });
        circuit.record(ticket, outcome(slow));
    }
}

impl Drop for Permit<'_> {
    #[inline]
    fn drop(&mut self) {
        self.settle(|slow| match std::thread::panicking() {
            true => Outcome { health: Health::Failure, slow },
            false => Outcome::abandoned(slow),
        });
    }
}
