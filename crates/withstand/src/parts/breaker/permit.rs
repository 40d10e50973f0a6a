use std::borrow::Cow;

use super::counts::Outcome;
use super::machine::Ticket;
use super::{Breaker, Circuit, Rejected};
use crate::parts::clock::Stamp;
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
    issued: Stamp,
}

impl<'a> Permit<'a> {
    #[inline(always)]
    pub(super) fn acquire(breaker: &'a Breaker) -> Result<Self, Rejected> {
        let ticket = Some(breaker.0.admit()?);
        let issued = breaker.0.slow_after().map(|_| breaker.0.clock.now()).into();
        Ok(Self { breaker: Cow::Borrowed(breaker), ticket, issued })
    }

    /// The service answered.
    #[inline(always)]
    pub fn success(self) {
        self.record(Health::Success);
    }

    /// The service failed.
    #[inline(always)]
    pub fn failure(self) {
        self.record(Health::Failure);
    }

    /// Reports an outcome that a classifier has judged.
    #[inline(always)]
    pub fn record(mut self, health: Health) {
        if let Some(ticket) = self.ticket.take() {
            let circuit = &self.breaker.0;
            circuit.record(ticket, Outcome::new(health, is_slow(circuit, self.issued)));
        }
    }

    /// The same permit, free to move into another task or thread.
    pub fn into_owned(mut self) -> Permit<'static> {
        let breaker = Cow::Owned(self.breaker.as_ref().clone());
        Permit { breaker, ticket: self.ticket.take(), issued: self.issued }
    }
}

impl Drop for Permit<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        if let Some(ticket) = self.ticket {
            abandon(&self.breaker.0, ticket, self.issued);
        }
    }
}

#[inline(always)]
fn is_slow(circuit: &Circuit, issued: Stamp) -> bool {
    issued.get().is_some_and(|issued| {
        Some(circuit.clock.now().saturating_duration_since(issued)) > circuit.slow_after()
    })
}

#[cold]
fn abandon(circuit: &Circuit, ticket: Ticket, issued: Stamp) {
    let slow = is_slow(circuit, issued);
    let failed = slow || std::thread::panicking();
    circuit.record(
        ticket,
        Outcome::new(if failed { Health::Failure } else { Health::Excluded }, slow),
    );
}
