//! How an outer policy judges the failure of an inner one.

use std::error::Error as StdError;
use std::fmt::{Debug, Display};

use super::Classify;
use crate::parts::error::Error;
use crate::parts::fault::{Fault, Health, Verdict};
use crate::parts::stop::{Stop, Stopped};

/// The inner call's last fault stands, with its hint. A call that was cancelled, or that may have
/// run and is not idempotent, is permanent. A rejection is transient and counts neither way.
impl Classify for Stopped {
    fn classify(&self) -> Fault {
        let no_attempt = || {
            let description = match self.reason() {
                Stop::BreakerOpen | Stop::BreakerHalfOpen => "rejected by a breaker",
                Stop::Cancelled => "cancelled",
                _ => "out of time",
            };
            Fault::transient().counts_as(Health::Excluded).named(description)
        };
        let fault = self.fault().cloned().unwrap_or_else(no_attempt);
        // The inner call did not see what the outer attempt did around it.
        let fault = fault.with_possible_effect().retry_after(self.retry_after());
        match self.reason() {
            Stop::Cancelled => fault.with_verdict(Verdict::Permanent).counts_as(Health::Excluded),
            Stop::Declined => fault,
            Stop::Hook => fault.with_verdict(Verdict::Permanent),
            _ if self.is_unsafe_to_repeat() => fault.with_verdict(Verdict::Permanent),
            _ if fault.verdict() == Verdict::Rare => fault.with_verdict(Verdict::Transient),
            _ => fault,
        }
    }
}

/// Judged as its [`Stopped`] is.
impl<E: Debug + Display + 'static> Classify for Error<E> {
    fn classify(&self) -> Fault {
        self.stopped().classify()
    }
}

/// Judges one link of a source chain, if it is the failure of a call whose operation fails with `E`.
pub(super) fn inner_call<E: Debug + Display + 'static>(
    link: &(dyn StdError + 'static),
) -> Option<Fault> {
    let stopped = link.downcast_ref::<Error<E>>().map(Error::stopped);
    stopped.or_else(|| link.downcast_ref()).map(Stopped::classify)
}
