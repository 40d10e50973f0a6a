//! What calls read and count without taking the breaker's lock.

use std::sync::atomic::AtomicUsize;
use std::time::{Duration, Instant};

use super::machine::{Machine, Phase};
use super::rules::Rules;
use super::window::Window;
use crate::parts::clock::{nanos, offset};
use crate::parts::sync::{AtomicBool, AtomicI64, AtomicU32, AtomicU64, Ordering};

/// The generation and the state in one word, so that one load sees both.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Status(u64);

impl Status {
    const CLOSED: u64 = 1;
    const OPEN: u64 = 2;
    const SATURATED: u64 = 4;
    const FLAG_BITS: u32 = 3;

    #[inline]
    pub(super) fn generation(self) -> u64 {
        self.0 >> Self::FLAG_BITS
    }

    #[inline]
    pub(super) fn is_closed(self) -> bool {
        self.0 & Self::CLOSED != 0
    }

    #[inline]
    pub(super) fn is_open(self) -> bool {
        self.0 & Self::OPEN != 0
    }

    /// Closed, with a window full of quick successes: one more need not be written down.
    #[inline]
    pub(super) fn is_saturated(self) -> bool {
        self.0 & Self::SATURATED != 0
    }
}

/// One cache line of counters. Threads are spread over several, so that they do not contend.
#[derive(Debug, Default)]
#[repr(align(64))]
pub(super) struct Stripe {
    pub(super) admitted: AtomicU64,
    pub(super) succeeded: AtomicU64,
    pub(super) rejected: AtomicU64,
}

/// As many as fit in a policy of 1 KiB.
const STRIPES: usize = 3;

#[derive(Debug)]
pub(super) struct Board {
    status: AtomicU64,
    /// When the cool-down or the current bucket ends, in nanoseconds from `origin`.
    horizon: AtomicI64,
    origin: Instant,
    stripes: Box<[Stripe; STRIPES]>,
    // Copies of the rules that calls need. Zero stands for none.
    slow_after: AtomicU64,
    window_calls: AtomicU32,
    counts_running: AtomicBool,
}

impl Board {
    const NO_HORIZON: i64 = i64::MAX;

    pub(super) fn new(machine: &Machine, rules: &Rules, origin: Instant) -> Self {
        let board = Self {
            status: AtomicU64::new(0),
            horizon: AtomicI64::new(Self::NO_HORIZON),
            origin,
            stripes: Box::default(),
            slow_after: AtomicU64::new(0),
            window_calls: AtomicU32::new(0),
            counts_running: AtomicBool::new(false),
        };
        board.post(rules);
        board.publish(machine);
        board
    }

    pub(super) fn post(&self, rules: &Rules) {
        let slow_after = rules.slow_after.map_or(0, |span| nanos(span.get()));
        let window_calls = if let Window::Calls(size) = rules.window() { size } else { 0 };
        self.slow_after.store(slow_after, Ordering::Relaxed);
        self.window_calls.store(window_calls, Ordering::Relaxed);
        self.counts_running.store(rules.counts_running_calls(), Ordering::Relaxed);
    }

    #[inline(always)]
    pub(super) fn slow_after(&self) -> Option<Duration> {
        let nanos = self.slow_after.load(Ordering::Relaxed);
        (nanos != 0).then(|| Duration::from_nanos(nanos))
    }

    /// Whether this many successes would fill a window of calls.
    #[inline]
    pub(super) fn fills_window(&self, successes: u64) -> bool {
        (1..=successes).contains(&self.window_calls.load(Ordering::Relaxed).into())
    }

    #[inline(always)]
    pub(super) fn counts_running(&self) -> bool {
        self.counts_running.load(Ordering::Relaxed)
    }

    #[inline]
    pub(super) fn status(&self) -> Status {
        Status(self.status.load(Ordering::Acquire))
    }

    /// Nanoseconds until the horizon, negative once it has passed. `None` if there is none.
    #[inline]
    pub(super) fn time_left(&self, now: impl FnOnce() -> Instant) -> Option<i64> {
        let horizon = self.horizon.load(Ordering::Acquire);
        (horizon != Self::NO_HORIZON).then(|| horizon.saturating_sub(offset(self.origin, now())))
    }

    #[inline]
    pub(super) fn stripe(&self) -> &Stripe {
        static THREADS: AtomicUsize = AtomicUsize::new(0);
        thread_local!(static STRIPE: usize = THREADS.fetch_add(1, Ordering::Relaxed) % STRIPES);
        &self.stripes[STRIPE.with(|stripe| *stripe)]
    }

    /// Moves the stripes' counts into the machine.
    pub(super) fn drain(&self, machine: &mut Machine) {
        let take = |counter: &AtomicU64| match counter.load(Ordering::Relaxed) {
            0 => 0,
            _ => counter.swap(0, Ordering::Relaxed),
        };
        let (mut admitted, mut succeeded, mut rejected) = (0, 0, 0);
        for stripe in self.stripes.iter() {
            admitted += take(&stripe.admitted);
            succeeded += take(&stripe.succeeded);
            rejected += take(&stripe.rejected);
        }
        machine.collect(admitted, succeeded, rejected);
    }

    /// Call under the lock, after every change to the machine.
    pub(super) fn publish(&self, machine: &Machine) {
        let (flags, horizon) = match &machine.phase {
            // A counted admission must be matched by a counted outcome.
            _ if !self.counts_running() && machine.is_saturated() => {
                (Status::CLOSED | Status::SATURATED, None)
            }
            Phase::Closed { tally, .. } => (Status::CLOSED, tally.bucket_end()),
            Phase::Open { until } => (Status::OPEN, *until),
            Phase::HalfOpen { .. } => (0, None),
        };
        let horizon = horizon.map_or(Self::NO_HORIZON, |end| offset(self.origin, end));
        let status = machine.generation << Status::FLAG_BITS | flags;
        // Unchanged values are not written, which keeps their cache line shared among readers.
        if self.horizon.load(Ordering::Relaxed) != horizon {
            // While the horizon changes, a blank status sends every reader to the lock.
            self.status.store(0, Ordering::Release);
            self.horizon.store(horizon, Ordering::Release);
        }
        if self.status.load(Ordering::Relaxed) != status {
            self.status.store(status, Ordering::Release);
        }
    }
}
