//! Long-lived work. Opening a source is an attempt, which succeeds when the source makes progress.

use std::time::Duration;

use super::{Decision, Next, Phase};
use crate::parts::breaker::Outcome;
use crate::parts::clock::{Stamp, after};
use crate::parts::fault::Health;
use crate::parts::route::Ending;
use crate::parts::scope::frame::Head;
use crate::parts::scope::marks::Marks;
use crate::policy::{PlanRef, Policy};

impl Decision<'_> {
    /// The source is open. It may be quiet for long, so it must not hold a place or a probe.
    #[cold]
    pub(super) fn opened(&mut self) {
        self.phase = Phase::Between;
        self.release_places();
        self.measure_latency();
        self.end_visits(|_| Some(Ending::Judged(Health::Success, None)));
        if self.ticket.is_some_and(|ticket| ticket.is_probe()) {
            self.tell_breaker(Outcome::Success);
        }
        // This keeps when the call began.
        self.history();
        self.frame.started = Stamp::At(self.now());
    }

    /// The source has given an item, or has ended well.
    #[inline]
    pub(crate) fn progressed(&mut self) {
        if self.phase != Phase::Finished {
            // Time spent open does not make the call slow.
            self.frame.started = Stamp::Unread;
            self.complete();
        }
    }

    /// The open source has stopped, and is to be reported with [`failed`](Self::failed) as the
    /// running attempt. After progress, that is the first attempt of a new call.
    pub(crate) fn source_stopped(&mut self, policy: &Policy, cleanly: bool) {
        let now = self.now();
        let open_for = self.attempt_age(now).unwrap_or_default();
        let healthy = self.plan.settings.healthy_after().unwrap_or(Duration::from_secs(60));
        if open_for >= if cleanly { healthy.min(Duration::from_secs(1)) } else { healthy } {
            self.progressed();
        }
        if self.phase == Phase::Finished {
            let had_effect = self.frame.marks().has_effect();
            self.plan = PlanRef::owned(policy);
            self.restart();
            self.frame.head = Head::of(1);
            if had_effect {
                // Opening the source again would repeat what the last opening did.
                self.frame.mark_here_and_above(Marks::EFFECT);
            }
        } else {
            // Nor does time spent open count towards the time limits.
            let history = self.history();
            history.began = history.began.map(|began| after(began, open_for));
        }
        self.frame.started = Stamp::At(now);
        self.phase = Phase::Running;
    }

    /// Ends the work if it has been cancelled.
    pub(crate) fn cancelled_while_open(&mut self) -> Option<Next> {
        self.is_cancelled().then(|| {
            if self.phase == Phase::Finished {
                self.restart();
            }
            self.cancel()
        })
    }
}
