use crate::parts::fault::Health;

/// What a [`Breaker`](crate::Breaker) has seen in its [`Window`](crate::Window) since it last
/// changed state.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct Counts {
    /// Calls that have ended. While half-open, or if the breaker has a
    /// [`trip_when`](crate::BreakerBuilder::trip_when), those still running are included.
    pub requests: u64,
    /// Calls that the service answered.
    pub successes: u64,
    /// Calls that failed.
    pub failures: u64,
    /// Calls that counted neither way.
    pub exclusions: u64,
    /// Successes and failures that took longer than the slow-call threshold.
    pub slow: u64,
    /// Successes since the last failure.
    pub consecutive_successes: u64,
    /// Failures since the last success.
    pub consecutive_failures: u64,
}

/// How one call ended, in a byte.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Outcome {
    Success,
    SlowSuccess,
    Failure,
    SlowFailure,
    Excluded,
}

impl Outcome {
    #[inline(always)]
    pub(crate) fn new(health: Health, slow: bool) -> Self {
        match (health, slow) {
            (Health::Success, false) => Self::Success,
            (Health::Success, true) => Self::SlowSuccess,
            (Health::Failure, false) => Self::Failure,
            (Health::Failure, true) => Self::SlowFailure,
            (Health::Excluded, _) => Self::Excluded,
        }
    }

    pub(super) fn health(self) -> Health {
        match self {
            Self::Success | Self::SlowSuccess => Health::Success,
            Self::Failure | Self::SlowFailure => Health::Failure,
            Self::Excluded => Health::Excluded,
        }
    }

    pub(super) fn is_slow(self) -> bool {
        matches!(self, Self::SlowSuccess | Self::SlowFailure)
    }
}

impl Counts {
    /// The share of successes and failures that were failures, from 0 to 1.
    pub fn failure_rate(&self) -> f64 {
        self.failures as f64 / self.judged().max(1) as f64
    }

    /// The share of successes and failures that were slow, from 0 to 1.
    pub fn slow_rate(&self) -> f64 {
        self.slow as f64 / self.judged().max(1) as f64
    }

    pub(super) fn judged(&self) -> u64 {
        self.successes + self.failures
    }

    pub(super) fn add(&mut self, outcome: Outcome, times: u64) {
        match outcome.health() {
            Health::Success => {
                self.successes += times;
                self.consecutive_successes += times;
                self.consecutive_failures = 0;
            }
            Health::Failure => {
                self.failures += times;
                self.consecutive_failures += times;
                self.consecutive_successes = 0;
            }
            Health::Excluded => return self.exclusions += times,
        }
        self.slow += if outcome.is_slow() { times } else { 0 };
    }

    /// Takes out calls that have left the window.
    pub(super) fn forget(&mut self, gone: &Self) {
        self.successes -= gone.successes;
        self.failures -= gone.failures;
        self.exclusions -= gone.exclusions;
        self.slow -= gone.slow;
        self.consecutive_successes = self.consecutive_successes.min(self.successes);
    }

    /// Fills in `requests`.
    pub(super) fn with_running(mut self, running: u64) -> Self {
        self.requests = self.judged() + self.exclusions + running;
        self
    }
}
