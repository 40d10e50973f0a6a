use crate::parts::cancel::CancelToken;
use crate::parts::clock::Span;
use crate::policy::Routing;

/// The operation is not safe to repeat.
pub(crate) const NOT_IDEMPOTENT: usize = 1;
/// It is safe under a key that was made for this call, and that an enclosing retry would replace.
pub(crate) const FRESH_KEY: usize = 2;
/// Repeat even if a call inside is not idempotent.
pub(crate) const REPEAT_ANYWAY: usize = 4;
/// Another attempt may follow one that was cut off.
pub(crate) const CANCEL_SAFE: usize = 8;
/// The driver can run copies of the operation side by side.
#[cfg(any(feature = "tokio", feature = "futures-timer"))]
pub(crate) const MAY_HEDGE: usize = 16;
/// A fallback runs if the service is unavailable.
pub(crate) const FALLBACK: usize = 32;
/// It runs after any failure but a cancellation.
pub(crate) const FALLBACK_ALWAYS: usize = 64;
/// The operation opens a long-lived source.
pub(crate) const OPENS_SOURCE: usize = 128;
/// If the running attempt is cut off, that is not the service's doing.
pub(crate) const BLAMELESS: usize = 256;
/// If the running attempt is cut off, it has had no effect.
pub(crate) const REVERSIBLE: usize = 1024;
/// The operation cannot make another attempt.
pub(crate) const CANNOT_RESEND: usize = 512;
/// It cannot once an attempt may have reached the service.
pub(crate) const SENDS_ONCE: usize = 2048;

/// What one call asks for, beyond its policy. Each field is one word: the compiler copies smaller
/// ones in overlapping pieces, which stalls the processor for longer than a healthy call takes.
#[derive(Clone, Debug, Default)]
pub(crate) struct Terms {
    pub(crate) flags: usize,
    pub(crate) deadline: Option<Span>,
    pub(crate) cancel: Option<CancelToken>,
    pub(crate) routing: Option<Routing>,
}

impl Terms {
    #[inline]
    pub(crate) fn has(&self, any_of: usize) -> bool {
        self.flags & any_of != 0
    }

    /// Whether enclosing attempts must not repeat this call.
    #[inline]
    pub(super) fn marks_enclosing(&self) -> bool {
        self.has(NOT_IDEMPOTENT | FRESH_KEY)
    }

    /// Whether the first attempt needs nothing special.
    #[inline]
    pub(super) fn are_plain(&self) -> bool {
        !self.marks_enclosing()
            && self.deadline.is_none()
            && self.cancel.is_none()
            && self.routing.is_none()
    }
}
