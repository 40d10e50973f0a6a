//! How an outer policy judges the failure of an inner one.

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
                Stop::RateLimited | Stop::BulkheadFull => "rejected by a limit",
                Stop::NotIdempotent => "not idempotent",
                Stop::Cancelled => "cancelled",
                _ => "out of time",
            };
            Fault::transient().counts_as(Health::Excluded).named(description)
        };
        let fault = self.fault().cloned().unwrap_or_else(no_attempt);
        let fault = fault.of_inner_call(self.is_unsafe_to_repeat(), self.is_timeout());
        let fault = fault.retry_after(self.retry_after());
        match self.reason() {
            Stop::Cancelled => fault.with_verdict(Verdict::Permanent).counts_as(Health::Excluded),
            Stop::Hook => fault.with_verdict(Verdict::Permanent),
            Stop::NotIdempotent if self.attempts() == 0 => fault.with_verdict(Verdict::Permanent),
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
