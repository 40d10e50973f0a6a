//! Writes events to `metrics`. The only labels are the policy's name and words from fixed lists.

use std::sync::OnceLock;

use metrics::{Counter, Histogram, SharedString, Unit, counter, gauge, histogram};

use super::event::{Event, EventKind};
use super::fault::Verdict;
use super::report::Listen;
use super::state::State;
use super::stop::Stop;
use super::sync::Mutex;

const CALLS: &str = "withstand_calls_total";
const ATTEMPTS: &str = "withstand_attempts_total";
const RETRIES: &str = "withstand_retries_total";
const DENIED: &str = "withstand_retries_denied_total";
const FALLBACKS: &str = "withstand_fallbacks_total";
const DURATION: &str = "withstand_call_duration_seconds";
const STATE: &str = "withstand_breaker_state";
const CHANGES: &str = "withstand_breaker_changes_total";

/// The metrics of one policy, its clones and its variants.
pub(crate) struct Meter {
    policy: SharedString,
    /// Registered at the first event, so the policy may be older than the program's recorder.
    common: OnceLock<Common>,
    /// The state that this policy's breaker is counted in.
    state: Mutex<Option<State>>,
}

/// What a healthy call writes, kept so that it need not be looked up.
struct Common {
    successes: Counter,
    attempts: Counter,
    duration: Histogram,
}

impl Meter {
    pub(crate) fn new(policy: &str, state: Option<State>) -> Self {
        let policy = SharedString::from_shared(policy.into());
        Self { policy, common: OnceLock::new(), state: Mutex::new(state) }
    }
}

impl Listen for Meter {
    fn retire(&self) {
        let counted = self.state.lock().take().filter(|_| self.common.get().is_some());
        self.count_breaker(counted, -1.0);
    }

    fn hear(&self, event: &Event<'_>) {
        let common = self.common.get_or_init(|| self.register());
        match event.kind {
            EventKind::Succeeded { attempts, elapsed } => {
                common.successes.increment(1);
                common.attempts.increment(attempts.into());
                common.duration.record(elapsed);
            }
            EventKind::Stopped { stopped, elapsed, falls_back, .. } => {
                let reason = stopped.reason();
                self.count(CALLS, "outcome", label(reason));
                common.attempts.increment(stopped.attempts().into());
                if stopped.attempts() > 0 {
                    common.duration.record(elapsed);
                }
                let verdict = stopped.fault().map(|fault| fault.verdict());
                if matches!(verdict, Some(Verdict::Rare | Verdict::Transient | Verdict::Pending)) {
                    self.count(DENIED, "reason", label(reason));
                }
                if falls_back {
                    self.count(FALLBACKS, "reason", label(reason));
                }
            }
            EventKind::Abandoned { attempts } => {
                self.count(CALLS, "outcome", "abandoned");
                common.attempts.increment(attempts.into());
            }
            EventKind::Retrying { fault, .. } => {
                let pending = fault.verdict() == Verdict::Pending;
                self.count(RETRIES, "kind", if pending { "poll" } else { "retry" });
            }
            EventKind::Hedging { .. } => self.count(RETRIES, "kind", "hedge"),
            EventKind::HedgeDenied { reason } => self.count(DENIED, "reason", label(reason)),
            EventKind::StateChanged { to, .. } => {
                self.count(CHANGES, "to", state_label(to));
                let from = self.state.lock().replace(to);
                self.count_breaker(from, -1.0);
                self.count_breaker(Some(to), 1.0);
            }
            EventKind::Waiting { .. } => {}
        }
    }
}

impl Meter {
    fn count(&self, metric: &'static str, key: &'static str, value: &'static str) {
        counter!(metric, "policy" => self.policy.clone(), key => value).increment(1);
    }

    /// The gauge counts breakers, because a keyed policy has many under one name.
    fn count_breaker(&self, state: Option<State>, change: f64) {
        if let Some(state) = state.map(state_label) {
            gauge!(STATE, "policy" => self.policy.clone(), "state" => state).increment(change);
        }
    }

    fn register(&self) -> Common {
        metrics::describe_counter!(CALLS, "Calls that have ended, by outcome");
        metrics::describe_counter!(ATTEMPTS, "Attempts of the calls that have ended");
        metrics::describe_counter!(RETRIES, "Retries, polls and hedges that were decided on");
        metrics::describe_counter!(DENIED, "Retries and hedges that were not made, by reason");
        metrics::describe_counter!(FALLBACKS, "Calls that fell back, by reason");
        metrics::describe_counter!(CHANGES, "Changes of a breaker's state");
        metrics::describe_gauge!(STATE, "Breakers in each state");
        metrics::describe_histogram!(DURATION, Unit::Seconds, "Calls' time, with their waits");
        self.count_breaker(*self.state.lock(), 1.0);
        let policy = || self.policy.clone();
        Common {
            successes: counter!(CALLS, "policy" => policy(), "outcome" => "success"),
            attempts: counter!(ATTEMPTS, "policy" => policy()),
            duration: histogram!(DURATION, "policy" => policy()),
        }
    }
}

impl Drop for Meter {
    fn drop(&mut self) {
        self.retire();
    }
}

fn state_label(state: State) -> &'static str {
    match state {
        State::Closed => "closed",
        State::Open => "open",
        State::HalfOpen => "half_open",
    }
}

fn label(reason: Stop) -> &'static str {
    match reason {
        Stop::Permanent => "permanent",
        Stop::Declined => "declined",
        Stop::Attempts => "attempts",
        Stop::Deadline => "deadline",
        Stop::AttemptTimeout => "attempt_timeout",
        Stop::RetryFor => "retry_for",
        Stop::Budget => "budget",
        Stop::BreakerOpen => "breaker_open",
        Stop::BreakerHalfOpen => "breaker_half_open",
        Stop::RateLimited => "rate_limited",
        Stop::BulkheadFull => "bulkhead_full",
        Stop::HintTooLong => "hint_too_long",
        Stop::NotIdempotent => "not_idempotent",
        Stop::CannotResend => "cannot_resend",
        Stop::Suppressed => "suppressed",
        Stop::Cancelled => "cancelled",
        Stop::Hook => "hook",
    }
}
