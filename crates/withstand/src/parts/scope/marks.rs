//! What inner calls tell the attempts around them.

use std::ops::{Add, Sub};
use std::sync::Arc;

use crate::parts::cancel::CancelToken;
use crate::parts::sync::Mutex;

/// Counters, not flags: a call adds its mark before it runs and takes it back if that proves
/// needless. So a call that is dropped, or is still running elsewhere, has already left its mark.
///
/// From the low end of the word, 28 bits count effects, 18 vain retries, 10 cut-off attempts and 8
/// calls that were cut short.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Marks(i64);

impl Marks {
    pub(crate) const NONE: Self = Self(0);
    /// An attempt that must not be repeated may have run.
    pub(crate) const EFFECT: Self = Self(1);
    /// A call has retried, and has not succeeded.
    pub(crate) const VAIN_RETRY: Self = Self(1 << 28);
    /// An attempt that was not safe to cancel has been cut off.
    pub(crate) const CUT_OFF: Self = Self(1 << 46);
    /// A remote caller's limits have ended a call that might have succeeded.
    pub(crate) const CUT_SHORT: Self = Self(1 << 56);

    /// The counters below `limit`.
    fn below(self, limit: Self) -> Self {
        let above = limit.0.leading_zeros() + 1;
        Self(self.0 << above >> above)
    }

    fn only_effects(self) -> Self {
        self.below(Self::VAIN_RETRY)
    }

    pub(crate) fn only_vain_retries(self) -> Self {
        self.below(Self::CUT_OFF) - self.only_effects()
    }

    pub(crate) fn has_effect(self) -> bool {
        self.only_effects() != Self::NONE
    }

    pub(crate) fn has_vain_retry(self) -> bool {
        self.only_vain_retries().0 > 0
    }

    pub(crate) fn has_cut_off(self) -> bool {
        self.below(Self::CUT_SHORT) != self.below(Self::CUT_OFF)
    }

    pub(crate) fn has_cut_short(self) -> bool {
        self != self.below(Self::CUT_SHORT)
    }

    /// Takes this mark back.
    pub(crate) fn undone(self) -> Self {
        Self::NONE - self
    }
}

impl Add for Marks {
    type Output = Self;

    #[inline]
    fn add(self, other: Self) -> Self {
        Self(self.0.wrapping_add(other.0))
    }
}

impl Sub for Marks {
    type Output = Self;

    #[inline]
    fn sub(self, other: Self) -> Self {
        Self(self.0.wrapping_sub(other.0))
    }
}

/// Joins a call to the tasks that its scope was carried into.
#[derive(Debug, Default)]
pub(crate) struct Link {
    /// Cancelled when the attempt fails, or the call is dropped or cancelled, so that those tasks stop too.
    pub(crate) abandoned: CancelToken,
    heard: Mutex<Heard>,
}

#[derive(Debug, Default)]
struct Heard {
    marks: Marks,
    enclosing: Option<Arc<Link>>,
}

impl Link {
    pub(super) fn marks(&self) -> Marks {
        self.heard.lock().marks
    }

    pub(super) fn mark(&self, marks: Marks) {
        let mut heard = self.heard.lock();
        heard.marks = heard.marks + marks;
        if let Some(enclosing) = &heard.enclosing {
            enclosing.mark(marks);
        }
    }

    /// Passes all marks on to an enclosing call, and ends with it. Only the first use counts.
    pub(super) fn attach(&self, enclosing: impl FnOnce() -> Option<Arc<Link>>) {
        let mut heard = self.heard.lock();
        if heard.enclosing.is_none()
            && let Some(enclosing) = enclosing()
        {
            enclosing.mark(heard.marks);
            self.abandoned.follow(&enclosing.abandoned);
            heard.enclosing = Some(enclosing);
        }
    }
}
