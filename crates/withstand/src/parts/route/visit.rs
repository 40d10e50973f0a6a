use std::sync::Arc;
use std::time::{Duration, Instant};

use super::Node;
use crate::parts::breaker::{Outcome, Ticket};
use crate::parts::clock::after;
use crate::parts::fault::Health;

/// A call's latest attempt on one endpoint.
#[derive(Debug)]
pub(crate) struct Visit {
    pub(crate) node: Arc<Node>,
    pub(crate) attempt: u32,
    /// How many of the call's attempts the endpoint has had.
    pub(crate) times: u32,
    /// The end of the wait that the endpoint asked for.
    pub(crate) not_before: Option<Instant>,
    running: Option<(Instant, Option<Ticket>)>,
}

/// How an attempt ended, as far as its endpoint is concerned.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Ending {
    Judged(Health, Option<Duration>),
    /// A copy that started later answered first.
    #[cfg_attr(not(any(feature = "tokio", feature = "futures-timer")), allow(dead_code))]
    Overtaken,
}

impl Ending {
    pub(crate) const DROPPED: Self = Self::Judged(Health::Excluded, None);
}

impl Visit {
    pub(super) fn new(node: Arc<Node>, ticket: Option<Ticket>, times: u32, now: Instant) -> Self {
        node.vitals.lock().in_flight += 1;
        Self { node, attempt: 0, times, not_before: None, running: Some((now, ticket)) }
    }

    pub(crate) fn is_to(&self, node: &Node) -> bool {
        self.node.is(node)
    }

    pub(crate) fn is_running(&self) -> bool {
        self.running.is_some()
    }

    /// Tells the endpoint and its breaker, unless that has been done.
    pub(crate) fn end(&mut self, now: Instant, ending: Ending) {
        let Some((started, ticket)) = self.running.take() else { return };
        let took = now.saturating_duration_since(started);
        let mut vitals = self.node.vitals.lock();
        // With only a hedge and no timeout, this is the one sign of an endpoint that hangs.
        let (health, hint) = match ending {
            Ending::Judged(health, hint) => (health, hint),
            Ending::Overtaken if vitals.has_stopped_answering() => (Health::Failure, None),
            Ending::Overtaken => (Health::Excluded, None),
        };
        vitals.in_flight -= 1;
        vitals.measure(
            now,
            took,
            (health != Health::Excluded).then_some(health == Health::Failure),
        );
        drop(vitals);
        self.not_before = hint.map(|hint| after(now, hint));
        if let Some((circuit, ticket)) = self.node.circuit().zip(ticket) {
            let slow = circuit.slow_after().is_some_and(|threshold| took > threshold);
            circuit.record(ticket, Outcome::new(health, slow));
        }
    }
}

impl Drop for Visit {
    fn drop(&mut self) {
        if let Some((started, _)) = self.running {
            self.end(started, Ending::DROPPED);
        }
    }
}
