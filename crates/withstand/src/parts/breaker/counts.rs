use crate::parts::fault::Health;

/// What a [`Breaker`](crate::Breaker) has seen in its [`Window`](crate::Window) since it last
/// changed state.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Counts {
    /// Calls admitted, those still running included. A window of the last N calls counts only
    /// finished ones.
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

/// How one call ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Outcome {
    pub(crate) health: Health,
    pub(crate) slow: bool,
}

impl Outcome {
    pub(crate) const SUCCESS: Self = Self { health: Health::Success, slow: false };
    pub(crate) const EXCLUDED: Self = Self { health: Health::Excluded, slow: false };

    /// A call that was given up says nothing of the service, unless it was slow by then.
    pub(crate) fn abandoned(slow: bool) -> Self {
        if slow { Self { health: Health::Failure, slow } } else { Self::EXCLUDED }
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
        match outcome.health {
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
        self.slow += if outcome.slow { times } else { 0 };
    }

    /// Fills in `requests`.
    pub(super) fn with_running(mut self, running: u64) -> Self {
        self.requests = self.judged() + self.exclusions + running;
        self
    }
}
