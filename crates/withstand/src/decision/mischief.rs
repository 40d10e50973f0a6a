//! What chaos does to an attempt that has started, before its operation runs.

use super::{Decision, Next, Wait};
use crate::parts::chaos::Mischief;
use crate::parts::clock::after;
use crate::parts::fault::Fault;

impl Decision<'_> {
    /// The mischief for this attempt, if any, and the wait before it is [suffered](Self::suffer).
    pub(crate) fn mischief(&self) -> Option<(Mischief, Wait)> {
        let mischief = self.plan.chaos()?.draw()?;
        let (now, cut_off) = (self.now(), self.cut_off_at());
        let (mischief, until) = match mischief {
            Mischief::Fail => (mischief, Some(now)),
            Mischief::Delay(delay) if cut_off.is_none_or(|end| after(now, delay) < end) => {
                (mischief, Some(after(now, delay)))
            }
            Mischief::Delay(_) | Mischief::Hang => (Mischief::Hang, cut_off),
        };
        // A test clock must not jump to the end of a hang that has none.
        Some((mischief, Wait::ending_at(now, until, until.is_none())))
    }

    /// What follows, or `None` if the operation is to run after all.
    pub(crate) fn suffer(&mut self, mischief: Mischief, wait: Wait) -> Option<Next> {
        if self.is_cancelled() {
            return Some(self.cancel());
        }
        self.history().wake = Some(wait.until);
        match mischief {
            Mischief::Fail => Some(self.failed(Fault::transient().no_effect().named("chaos"))),
            Mischief::Hang => Some(self.interrupted()),
            Mischief::Delay(_) => None,
        }
    }
}
