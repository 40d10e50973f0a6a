//! Shares the state machine among threads: the lock, the paths around it, and the listeners.

use std::sync::{Arc, Weak};
use std::time::Duration;

use smol_str::{SmolStr, ToSmolStr};

use super::board::Board;
use super::counts::Outcome;
use super::machine::{Change, Machine, Phase, Setup, Ticket};
use super::rejected::Rejected;
use super::rules::Rules;
use super::window::Window;
use crate::parts::clock::{Clock, PartClock, Span};
use crate::parts::event::EventKind;
use crate::parts::fault::Health;
use crate::parts::report::{Listen, Listener, report, shielded};
use crate::parts::state::State;
use crate::parts::sync::{Mutex, MutexGuard, Ordering};

#[derive(Debug)]
pub(crate) struct Circuit {
    board: Board,
    pub(super) clock: PartClock,
    guarded: Mutex<Guarded>,
}

#[derive(Debug)]
struct Guarded {
    machine: Machine,
    rules: Rules,
    audience: Audience,
    seeded: bool,
    /// Some thread is telling the audience of changes, and will tell it of any new ones too.
    announcing: bool,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Audience {
    pub(super) name: SmolStr,
    pub(super) own: Option<Listener>,
    /// Weak, so that a breaker does not collect the listeners of short-lived policies.
    policies: Vec<Weak<dyn Listen>>,
}

/// Names one half-open period of one breaker.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Trial {
    circuit: usize,
    generation: u64,
}

impl Circuit {
    pub(super) fn new(
        rules: Rules,
        clock: PartClock,
        audience: Audience,
        seed: Option<u64>,
    ) -> Self {
        let mut machine = Machine::new(Setup { rules: &rules, clock: &clock });
        if let Some(seed) = seed {
            machine.cool_down.rng.seed(seed);
        }
        let board = Board::new(&machine, &rules, clock.now());
        let seeded = seed.is_some();
        let guarded = Mutex::new(Guarded { machine, rules, audience, seeded, announcing: false });
        Self { board, clock, guarded }
    }

    /// The same settings and listeners, with new state.
    pub(super) fn fresh(&self) -> Self {
        let mut guarded = self.guarded.lock();
        let seed = guarded.seeded.then(|| guarded.machine.cool_down.rng.u64(..));
        let Audience { name, own, .. } = &guarded.audience;
        let audience = Audience { name: name.clone(), own: own.clone(), policies: Vec::new() };
        Self::new(guarded.rules.clone(), self.clock.clone(), audience, seed)
    }

    pub(crate) fn rules(&self) -> Rules {
        self.guarded.lock().rules.clone()
    }

    /// The state stays. So do the counts, unless they were taken over another window.
    pub(super) fn set_rules(&self, rules: Rules) {
        let mut guarded = self.guarded.lock();
        let old = std::mem::replace(&mut guarded.rules, rules);
        self.board.post(&guarded.rules);
        if old.window() != guarded.rules.window() {
            self.restart_window(&mut guarded);
        }
    }

    fn restart_window(&self, Guarded { machine, rules, .. }: &mut Guarded) {
        if machine.state() == State::Closed {
            self.board.drain(machine);
            machine.close(Setup { rules, clock: &self.clock });
            self.board.publish(machine);
        }
    }

    /// Takes from a policy whatever the breaker was not given itself.
    pub(crate) fn join_policy<'a>(
        &self,
        name: &SmolStr,
        clock: Option<&Arc<dyn Clock>>,
        seed: Option<u64>,
        listeners: impl Iterator<Item = &'a Listener>,
    ) {
        let mut guarded = self.guarded.lock();
        let Guarded { machine, rules, audience, seeded, .. } = &mut *guarded;
        if audience.name.is_empty() {
            audience.name = name.clone();
        }
        if let Some(seed) = seed.filter(|_| !*seeded) {
            machine.cool_down.rng.seed(seed);
            *seeded = true;
        }
        for listener in listeners.map(Arc::downgrade) {
            audience.policies.retain(|other| other.strong_count() > 0 && !other.ptr_eq(&listener));
            audience.policies.push(listener);
        }
        let new_clock = clock.is_some_and(|clock| self.clock.adopt(clock));
        if new_clock && matches!(rules.window(), Window::Time { .. }) {
            // The buckets were laid out on the old clock.
            self.restart_window(&mut guarded);
        }
    }

    /// Stops telling these listeners, whose policy has new settings.
    pub(crate) fn leave_policy<'a>(&self, listeners: impl Iterator<Item = &'a Listener>) {
        let policies = &mut self.guarded.lock().audience.policies;
        listeners.map(Arc::downgrade).for_each(|gone| policies.retain(|it| !it.ptr_eq(&gone)));
    }

    pub(crate) fn rename(&self, name: impl std::fmt::Display) {
        self.guarded.lock().audience.name = name.to_smolstr();
    }

    #[inline]
    pub(crate) fn is_closed(&self) -> bool {
        self.board.status().is_closed()
    }

    /// Admits a call if the breaker is closed.
    #[inline(always)]
    pub(crate) fn admit_if_closed(&self) -> Option<Ticket> {
        let status = self.board.status();
        if !status.is_closed() {
            return None;
        }
        if self.board.counts_running() {
            self.board.stripe().admitted.fetch_add(1, Ordering::Relaxed);
        }
        Some(Ticket { generation: status.generation(), probe: None })
    }

    #[inline(always)]
    pub(crate) fn admit(&self) -> Result<Ticket, Rejected> {
        if let Some(ticket) = self.admit_if_closed() {
            return Ok(ticket);
        }
        let Some(rejected) = self.cooling_down() else { return self.admit_locked() };
        self.board.stripe().rejected.fetch_add(1, Ordering::Relaxed);
        Err(rejected)
    }

    #[cold]
    fn admit_locked(&self) -> Result<Ticket, Rejected> {
        self.update(|machine, setup| {
            machine.admit(setup).ok_or_else(|| match machine.phase {
                Phase::Open { until } => Rejected::open(
                    until
                        .map(|until| Span::new(until.saturating_duration_since(setup.clock.now()))),
                ),
                _ => Rejected::HALF_OPEN,
            })
        })
    }

    /// The rejection that a call would get now because the breaker is open.
    #[inline(always)]
    pub(crate) fn cooling_down(&self) -> Option<Rejected> {
        let status = self.board.status();
        if !status.is_open() {
            return None;
        }
        let left = self.board.time_left(|| self.clock.now());
        // The horizon belongs to this state only if the state has not changed since.
        let still_open = left.is_none_or(|left| left > 0) && self.board.status() == status;
        still_open.then(|| Rejected::open(left.map(|left| Span::from_nanos(left as u64))))
    }

    pub(crate) fn is_current(&self, ticket: Ticket) -> bool {
        let status = self.board.status();
        let current = status.is_closed() && status.generation() == ticket.generation;
        current || self.update(|machine, _| machine.generation == ticket.generation)
    }

    /// The half-open period that `ticket` probes or, without one, the latest generation.
    pub(crate) fn trial(&self, ticket: Option<Ticket>) -> Trial {
        let generation = ticket.map_or_else(|| self.board.status().generation(), |t| t.generation);
        Trial { circuit: std::ptr::from_ref(self).addr(), generation }
    }

    #[inline]
    pub(crate) fn slow_after(&self) -> Option<Duration> {
        self.board.slow_after()
    }

    #[inline(always)]
    pub(crate) fn record(&self, ticket: Ticket, outcome: Outcome) {
        if outcome != Outcome::Success {
            self.record_locked(ticket, outcome);
        } else if !self.board.status().is_saturated() {
            self.record_success(ticket);
        }
    }

    #[inline(never)]
    fn record_success(&self, ticket: Ticket) {
        if !self.count_success(ticket) {
            self.record_locked(ticket, Outcome::Success);
        }
    }

    /// Counts a quick success without the lock, if it can. The next holder of the lock collects
    /// it before anything else, so its order among failures is kept.
    #[inline]
    fn count_success(&self, ticket: Ticket) -> bool {
        let status = self.board.status();
        if !status.is_closed()
            || status.generation() != ticket.generation
            || self.board.time_left(|| self.clock.now()).is_some_and(|left| left <= 0)
        {
            return false;
        }
        let waiting = self.board.stripe().succeeded.fetch_add(1, Ordering::Relaxed) + 1;
        if self.board.fills_window(waiting) {
            self.collect();
        }
        true
    }

    /// Lets the machine see that its window is full of successes.
    #[cold]
    fn collect(&self) {
        self.update(|_, _| ());
    }

    #[inline(never)]
    fn record_locked(&self, ticket: Ticket, outcome: Outcome) {
        let to_ask = self.update(|machine, setup| {
            machine.record(setup, ticket, outcome);
            let failed_while_closed =
                outcome.health() == Health::Failure && machine.generation == ticket.generation;
            let predicate = setup.rules.predicate.as_ref().filter(|_| failed_while_closed);
            predicate.map(|ask| (ask.clone(), machine.counts(setup)))
        });
        if to_ask.is_some_and(|(ask, counts)| shielded(|| ask.0(&counts)) == Some(true)) {
            self.update(|machine, setup| {
                if machine.generation == ticket.generation {
                    machine.trip(setup);
                }
            });
        }
    }

    /// Brings the machine up to date, lets `change` act on it, and makes the result known.
    #[inline]
    pub(super) fn update<R>(&self, change: impl FnOnce(&mut Machine, Setup<'_>) -> R) -> R {
        let mut guarded = self.guarded.lock();
        let Guarded { machine, rules, .. } = &mut *guarded;
        let setup = Setup { rules, clock: &self.clock };
        self.board.drain(machine);
        machine.catch_up(setup);
        let result = change(machine, setup);
        self.board.publish(machine);
        if !guarded.machine.changes.is_empty() && !guarded.announcing {
            self.announce(guarded);
        }
        result
    }

    /// Tells the audience of each change in order, outside the lock.
    #[cold]
    fn announce<'a>(&'a self, mut guarded: MutexGuard<'a, Guarded>) {
        guarded.announcing = true;
        while let Some(Change { from, to, rejected }) = guarded.machine.changes.pop_front() {
            let Audience { name, own, policies } = guarded.audience.clone();
            drop(guarded);
            shielded(|| {
                let listeners: Vec<_> =
                    own.into_iter().chain(policies.iter().filter_map(Weak::upgrade)).collect();
                report(&name, EventKind::StateChanged { from, to, rejected }, &listeners);
            });
            guarded = self.guarded.lock();
        }
        guarded.machine.changes.shrink_to_fit();
        guarded.announcing = false;
    }
}
