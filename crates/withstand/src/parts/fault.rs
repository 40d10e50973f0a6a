use std::fmt;
use std::time::Duration;

use smol_str::{SmolStr, ToSmolStr};

/// What to do about a [`Fault`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Verdict {
    /// Stop: another attempt would fail in the same way.
    Permanent,
    /// Stop: the classifier does not know this error.
    Declined,
    /// Retry at once. A repeat backs off.
    Rare,
    /// Retry after the backoff, or after the server's hint if that is longer.
    Transient,
    /// Not ready yet: retry after the backoff, spending no budget.
    Pending,
}

/// What an outcome says about the service, which is what a breaker counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Health {
    /// The service answered.
    Success,
    /// The service failed.
    Failure,
    /// Nothing: the outcome counts neither way.
    Excluded,
}

/// A classifier's judgement of an attempt that did not succeed.
///
/// ```
/// use std::time::Duration;
/// use withstand::{Fault, Verdict};
///
/// let throttled = Fault::transient()
///     .retry_after(Duration::from_secs(2))
///     .no_effect()
///     .describe("status 429");
/// assert_eq!(throttled.verdict(), Verdict::Transient);
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub struct Fault(Box<Judgement>);

/// Boxed, so that "no fault" is one word on the path of a healthy call.
#[derive(Clone, Debug, PartialEq, Eq)]
struct Judgement {
    verdict: Verdict,
    health: Health,
    may_have_run: bool,
    /// It is the failure of an inner call that must not be repeated.
    forbids_repeat: bool,
    inner_timeout: bool,
    hint: Option<Duration>,
    replaces_backoff: bool,
    keeps_value: bool,
    description: SmolStr,
}

impl Fault {
    #[cold]
    fn new(verdict: Verdict, health: Health, description: &'static str) -> Self {
        let description = SmolStr::new_static(description);
        Self(Box::new(Judgement {
            verdict,
            health,
            may_have_run: true,
            forbids_repeat: false,
            inner_timeout: false,
            hint: None,
            replaces_backoff: false,
            keeps_value: verdict != Verdict::Pending,
            description,
        }))
    }

    /// Stop. For the breaker, the service answered.
    pub fn permanent() -> Self {
        Self::new(Verdict::Permanent, Health::Success, "permanent error")
    }

    /// Stop, and count neither way.
    pub fn declined() -> Self {
        Self::new(Verdict::Declined, Health::Excluded, "unrecognised error")
    }

    /// Retry at once, as after a stale connection. A repeat backs off.
    pub fn rare() -> Self {
        Self::new(Verdict::Rare, Health::Failure, "rare error")
    }

    /// Retry after the backoff.
    pub fn transient() -> Self {
        Self::new(Verdict::Transient, Health::Failure, "transient error")
    }

    /// Not ready yet, or a write conflict: retry after the backoff, spending no budget. For the
    /// breaker, the service answered.
    pub fn pending() -> Self {
        Self::new(Verdict::Pending, Health::Success, "not ready")
    }

    /// Adds the server's hint: the next attempt comes no sooner than this.
    pub fn retry_after(mut self, hint: impl Into<Option<Duration>>) -> Self {
        self.0.hint = hint.into();
        self
    }

    /// A hint that is obeyed even if the backoff is longer. The backoff then starts again.
    pub fn instead_of_backoff(mut self, hint: Duration) -> Self {
        (self.0.hint, self.0.replaces_backoff) = (Some(hint), true);
        self
    }

    /// If retrying stops on this [pending](Self::pending) fault in a value, the caller gets that
    /// value, as with other verdicts.
    pub fn keep_value(mut self) -> Self {
        self.0.keeps_value = true;
        self
    }

    /// Declares that the attempt had no effect, so that even a call that is not idempotent may be
    /// repeated. Only code that saw the whole attempt can know this.
    pub fn no_effect(mut self) -> Self {
        self.0.may_have_run = false;
        self
    }

    /// Takes back [`no_effect`](Self::no_effect), for code that did more around what failed.
    pub fn possible_effect(mut self) -> Self {
        self.0.may_have_run = true;
        self
    }

    /// Changes what the breaker counts.
    pub fn counts_as(mut self, health: Health) -> Self {
        self.0.health = health;
        self
    }

    /// Sets the words for this fault in logs and error messages: an error kind or a status. Leave
    /// out anything that may hold a secret, such as a URL.
    pub fn describe(mut self, description: impl fmt::Display) -> Self {
        self.0.description = description.to_smolstr();
        self
    }

    /// [`describe`](Self::describe), without the cost of formatting.
    pub(crate) fn named(mut self, description: &'static str) -> Self {
        self.0.description = SmolStr::new_static(description);
        self
    }

    pub(crate) fn with_verdict(mut self, verdict: Verdict) -> Self {
        self.0.verdict = verdict;
        self
    }

    /// This fault as an outer call sees it. The inner call did not see what the outer attempt did
    /// around it, so it cannot say that there was no effect.
    pub(crate) fn of_inner_call(mut self, forbids_repeat: bool, timed_out: bool) -> Self {
        (self.0.may_have_run, self.0.forbids_repeat) = (true, forbids_repeat);
        (self.0.inner_timeout, self.0.replaces_backoff) = (timed_out, false);
        self
    }

    pub(crate) fn replaces_backoff(&self) -> bool {
        self.0.replaces_backoff
    }

    pub(crate) fn keeps_value(&self) -> bool {
        self.0.keeps_value
    }

    pub(crate) fn forbids_repeat(&self) -> bool {
        self.0.forbids_repeat
    }

    pub(crate) fn is_inner_timeout(&self) -> bool {
        self.0.inner_timeout
    }

    pub(crate) fn verdict_if_repeatable(&self) -> Verdict {
        self.0.verdict
    }

    /// What to do next.
    pub fn verdict(&self) -> Verdict {
        if self.0.forbids_repeat { Verdict::Permanent } else { self.0.verdict }
    }

    /// What the breaker counts.
    pub fn health(&self) -> Health {
        self.0.health
    }

    /// The server's hint, if it gave one.
    pub fn hint(&self) -> Option<Duration> {
        self.0.hint
    }

    /// Whether the attempt could have had an effect.
    pub fn may_have_run(&self) -> bool {
        self.0.may_have_run
    }

    /// The classifier's words for this fault.
    pub fn description(&self) -> &str {
        &self.0.description
    }
}
