use std::sync::Arc;
use std::time::Duration;

use smol_str::SmolStr;

use super::Breaker;
use super::circuit::{Audience, Circuit};
use super::counts::Counts;
use super::rules::{Predicate, Rules};
use super::window::Window;
use crate::parts::backoff::Backoff;
use crate::parts::build_error::BuildError;
use crate::parts::clock::{Clock, PartClock, Span};
use crate::parts::event::{Event, EventKind};
use crate::parts::report::join;
use crate::parts::state::State;

/// The settings of a [`Breaker`].
///
/// There are four rules for opening: [`consecutive`](Self::consecutive),
/// [`failure_rate`](Self::failure_rate), [`slow_rate`](Self::slow_rate) and
/// [`trip_when`](Self::trip_when). The breaker opens on any of those that you set. With none set,
/// it opens at a failure rate of 90%.
///
/// ```
/// use std::time::Duration;
/// use withstand::{Breaker, Window};
///
/// let breaker = Breaker::builder()
///     .failure_rate(0.5)
///     .window(Window::rolling(Duration::from_secs(10)))
///     .cool_down(Duration::from_secs(30))
///     .probes(3)
///     .on_state_change(|name, from, to| eprintln!("{name}: {from} -> {to}"))
///     .build()?;
/// # Ok::<(), withstand::BuildError>(())
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct BreakerBuilder {
    rules: Rules,
    audience: Audience,
    clock: PartClock,
    seed: Option<u64>,
}

impl BreakerBuilder {
    /// The name in logs and for listeners. Without this, the breaker takes its first policy's.
    pub fn name(mut self, name: impl AsRef<str>) -> Self {
        self.audience.name = SmolStr::new(name);
        self
    }

    /// Opens after this many failures in a row.
    pub fn consecutive(mut self, failures: u32) -> Self {
        self.rules.consecutive = Some(failures);
        self
    }

    /// Opens when at least this share of the window, over 0 and up to 1, has failed.
    pub fn failure_rate(mut self, share: f64) -> Self {
        self.rules.failure_rate = Some(share);
        self
    }

    /// The slow-call threshold. A call that is given up after this long counts as a failure. Under
    /// a policy it applies to an attempt, so waits do not make a call slow.
    pub fn slow_after(mut self, threshold: Duration) -> Self {
        self.rules.slow_after = Some(Span::new(threshold));
        self
    }

    /// Opens when at least this share of the window took longer than
    /// [`slow_after`](Self::slow_after). A slow probe then opens the breaker again.
    pub fn slow_rate(mut self, share: f64) -> Self {
        self.rules.slow_rate = Some(share);
        self
    }

    /// Opens when `predicate` says so. It is asked after each failure while closed, outside every
    /// lock. If it panics, the answer is no.
    pub fn trip_when(
        mut self,
        predicate: impl Fn(&Counts) -> bool + Send + Sync + 'static,
    ) -> Self {
        self.rules.predicate = Some(Predicate(Arc::new(Box::new(predicate))));
        self
    }

    /// The calls that are counted. The default is the last 32, or [`Window::All`] with
    /// [`trip_when`](Self::trip_when).
    pub fn window(mut self, window: Window) -> Self {
        self.rules.window = Some(window);
        self
    }

    /// How many calls the window must hold before a rate can open the breaker. The default is 20,
    /// or the whole of a smaller window.
    pub fn min_calls(mut self, calls: u32) -> Self {
        self.rules.min_calls = Some(calls);
        self
    }

    /// How long the breaker stays open: a duration, or a [`Backoff`] that grows with each failed
    /// probe. The default doubles from 0.5 s to 2 s, shortened at random by up to half.
    pub fn cool_down(mut self, cool_down: impl Into<Backoff>) -> Self {
        self.rules.cool_down = cool_down.into();
        self
    }

    /// How many calls are admitted while half-open. That many successes close the breaker, and any
    /// failure opens it. The default is 1.
    pub fn probes(mut self, probes: u32) -> Self {
        self.rules.probes = probes;
        self
    }

    /// How long a probe holds its place. After that another is admitted; the first is not
    /// interrupted. The default is the first cool-down, or 5 s if that is longer.
    pub fn probe_timeout(mut self, timeout: Duration) -> Self {
        self.rules.probe_timeout = Some(Span::new(timeout));
        self
    }

    /// Adds a listener, which gets the breaker's name, the old state and the new. Listeners hear
    /// changes in order and outside every lock, and a panic in one goes no further.
    pub fn on_state_change(
        mut self,
        listener: impl Fn(&str, State, State) + Send + Sync + 'static,
    ) -> Self {
        self.audience.own = Some(join(self.audience.own, move |event: &Event<'_>| {
            if let EventKind::StateChanged { from, to, .. } = event.kind {
                listener(event.name, from, to);
            }
        }));
        self
    }

    /// Replaces the clock. Without this, the breaker follows the clock of its policy.
    pub fn clock(mut self, clock: impl Clock) -> Self {
        self.clock = PartClock::of(clock);
        self
    }

    /// Fixes the random seed of the cool-down. Without this, the breaker takes its policy's.
    pub fn seed(mut self, seed: u64) -> Self {
        self.seed = Some(seed);
        self
    }

    /// Checks the settings and makes the breaker.
    pub fn build(self) -> Result<Breaker, BuildError> {
        self.rules.validate()?;
        Ok(self.build_unchecked())
    }

    #[cfg(feature = "settings")]
    pub(crate) fn cool_down_so_far(&self) -> &Backoff {
        &self.rules.cool_down
    }

    pub(super) fn build_unchecked(self) -> Breaker {
        Breaker(Arc::new(Circuit::new(self.rules, self.clock, self.audience, self.seed)))
    }
}
