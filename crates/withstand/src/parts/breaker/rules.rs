//! A breaker's settings as plain data, and when they say to open.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use super::counts::Counts;
use super::window::Window;
use crate::parts::backoff::{Backoff, Jitter};
use crate::parts::build_error::{BuildError, require, require_nonzero};
use crate::parts::clock::Span;

#[derive(Clone, Debug)]
pub(crate) struct Rules {
    pub(crate) consecutive: Option<u32>,
    pub(crate) failure_rate: Option<f64>,
    pub(crate) slow_rate: Option<f64>,
    pub(crate) predicate: Option<Predicate>,
    pub(crate) min_calls: Option<u32>,
    pub(crate) slow_after: Option<Span>,
    pub(crate) window: Option<Window>,
    pub(crate) cool_down: Backoff,
    pub(crate) probes: u32,
    pub(crate) probe_timeout: Option<Span>,
}

#[derive(Clone)]
pub(crate) struct Predicate(pub(crate) Arc<Box<Ask>>);

/// Boxed twice, which takes a word off every breaker.
type Ask = dyn Fn(&Counts) -> bool + Send + Sync;

impl fmt::Debug for Predicate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Predicate")
    }
}

impl Default for Rules {
    fn default() -> Self {
        Self {
            consecutive: None,
            failure_rate: None,
            slow_rate: None,
            predicate: None,
            min_calls: None,
            slow_after: None,
            window: None,
            cool_down: Backoff::exponential(Duration::from_millis(500))
                .max(Duration::from_secs(2))
                .jitter(Jitter::Equal),
            probes: 1,
            probe_timeout: None,
        }
    }
}

impl Rules {
    #[inline]
    pub(crate) fn window(&self) -> Window {
        self.window.unwrap_or(match self.predicate {
            Some(_) => Window::All,
            None => Window::Calls(32),
        })
    }

    /// Counting admissions doubles what a call writes, and only a predicate can act on them.
    #[inline]
    pub(crate) fn counts_running_calls(&self) -> bool {
        self.predicate.is_some()
    }

    pub(crate) fn min_calls(&self) -> u32 {
        self.min_calls.unwrap_or(match self.window() {
            Window::Calls(size) => size.min(20),
            _ => 20,
        })
    }

    pub(crate) fn failure_rate(&self) -> Option<f64> {
        let other_rule =
            self.consecutive.is_some() || self.slow_rate.is_some() || self.predicate.is_some();
        self.failure_rate.or((!other_rule).then_some(0.9))
    }

    pub(crate) fn probe_timeout(&self) -> Duration {
        let default = || self.cool_down.first().max(Duration::from_secs(5));
        self.probe_timeout.map_or_else(default, Span::get)
    }

    /// Leaves out the user's predicate, which must not run under the lock.
    pub(crate) fn trips(&self, counts: &Counts) -> bool {
        let reached = |limit: Option<f64>, rate: fn(&Counts) -> f64| {
            limit.is_some_and(|limit| {
                counts.judged() >= self.min_calls().into() && rate(counts) >= limit
            })
        };
        self.consecutive.is_some_and(|limit| counts.consecutive_failures >= limit.into())
            || reached(self.failure_rate(), Counts::failure_rate)
            || reached(self.slow_rate, Counts::slow_rate)
    }

    pub(crate) fn validate(&self) -> Result<(), BuildError> {
        let at_least_one = |count: Option<u32>, setting, example| {
            require(count != Some(0), setting, "must be at least 1", example)
        };
        let share = |rate: Option<f64>, setting, example| {
            let valid = rate.is_none_or(|rate| rate > 0.0 && rate <= 1.0);
            require(valid, setting, "must be over 0 and at most 1, not a percentage", example)
        };
        at_least_one(self.consecutive, "breaker.consecutive", ".consecutive(5)")?;
        at_least_one(self.min_calls, "breaker.min_calls", ".min_calls(20)")?;
        at_least_one(Some(self.probes), "breaker.probes", ".probes(3)")?;
        share(self.failure_rate, "breaker.failure_rate", ".failure_rate(0.5)")?;
        share(self.slow_rate, "breaker.slow_rate", ".slow_rate(0.5)")?;
        let slow_after = ".slow_after(Duration::from_secs(2))";
        require_nonzero(self.slow_after, "breaker.slow_after", slow_after)?;
        require(
            self.slow_rate.is_none() || self.slow_after.is_some(),
            "breaker.slow_rate",
            "needs `slow_after`, to tell which calls are slow",
            ".slow_after(Duration::from_secs(2)).slow_rate(0.5)",
        )?;
        self.window().validate()?;
        require(
            !matches!(self.window(), Window::Calls(size) if size < self.min_calls()),
            "breaker.min_calls",
            "cannot be more than the window holds",
            ".window(Window::Calls(100)).min_calls(50)",
        )?;
        self.cool_down.validate("breaker.cool_down")?;
        let cool_down = ".cool_down(Duration::from_secs(30))";
        require_nonzero(Some(Span::new(self.cool_down.first())), "breaker.cool_down", cool_down)?;
        let probe_timeout = ".probe_timeout(Duration::from_secs(10))";
        require_nonzero(self.probe_timeout, "breaker.probe_timeout", probe_timeout)
    }
}
