use std::time::Duration;

use crate::parts::cancel::CancelToken;

/// Whether an operation may be run again.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Repeat {
    #[default]
    Safe,
    /// Safe under a key that was made for this call, and that an enclosing retry would replace.
    UnderFreshKey,
    Never,
}

/// What one call asks for, beyond its policy.
#[derive(Clone, Debug, Default)]
pub(crate) struct Terms {
    pub(crate) repeat: Repeat,
    /// Repeat even if a call inside is not idempotent.
    pub(crate) repeat_anyway: bool,
    /// Another attempt may follow one that was cut off.
    pub(crate) cancel_safe: bool,
    pub(crate) deadline: Option<Duration>,
    pub(crate) cancel: Option<CancelToken>,
}

impl Terms {
    /// Whether the first attempt needs nothing special.
    #[inline]
    pub(super) fn are_plain(&self) -> bool {
        self.repeat == Repeat::Safe && self.deadline.is_none() && self.cancel.is_none()
    }
}
