use std::time::Duration;
use std::{fmt, io};

use crate::parts::clock::Span;
use crate::parts::state::State;

/// A [`Breaker`](crate::Breaker) refused a call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rejected {
    half_open: bool,
    retry_after: Option<Span>,
}

impl Rejected {
    pub(crate) const HALF_OPEN: Self = Self { half_open: true, retry_after: None };

    #[inline]
    pub(super) fn open(retry_after: Option<Span>) -> Self {
        Self { half_open: false, retry_after }
    }

    /// [`State::Open`], or [`State::HalfOpen`] if the breaker has all the probes that it admits.
    pub fn state(&self) -> State {
        if self.half_open { State::HalfOpen } else { State::Open }
    }

    /// What is left of the cool-down. `None` while half-open, or held open by hand.
    pub fn retry_after(&self) -> Option<Duration> {
        self.retry_after.map(Span::get)
    }
}

impl fmt::Display for Rejected {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the breaker is {}", self.state())?;
        self.retry_after().map_or(Ok(()), |left| write!(f, " for another {left:.1?}"))
    }
}

impl std::error::Error for Rejected {}

impl From<Rejected> for io::Error {
    fn from(error: Rejected) -> Self {
        io::Error::new(io::ErrorKind::ResourceBusy, error)
    }
}
