use std::fmt;
use std::time::Duration;

use crate::parts::state::State;

/// A [`Breaker`](crate::Breaker) refused a call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rejected {
    state: State,
    retry_after: Option<Duration>,
}

impl Rejected {
    pub(crate) const HALF_OPEN: Self = Self { state: State::HalfOpen, retry_after: None };

    #[inline]
    pub(super) fn open(retry_after: Option<Duration>) -> Self {
        Self { state: State::Open, retry_after }
    }

    /// [`State::Open`], or [`State::HalfOpen`] if the breaker has all the probes that it admits.
    pub fn state(&self) -> State {
        self.state
    }

    /// What is left of the cool-down. `None` while half-open, or held open by hand.
    pub fn retry_after(&self) -> Option<Duration> {
        self.retry_after
    }
}

impl fmt::Display for Rejected {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the breaker is {}", self.state)?;
        self.retry_after.map_or(Ok(()), |left| write!(f, " for another {left:.1?}"))
    }
}

impl std::error::Error for Rejected {}
