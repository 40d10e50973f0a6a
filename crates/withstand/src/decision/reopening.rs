//! Long-lived work: a call that succeeds in opening a source, and goes on when that breaks.

use std::time::Duration;

use super::{Decision, Next, Phase};
use crate::parts::clock::Stamp;
use crate::parts::scope::frame::Head;

impl Decision<'_> {
    /// The source has just been opened.
    pub(crate) fn opened(&mut self) {
        self.frame.started = Stamp::At(self.plan.now());
    }

    /// The open source broke. Begins a call whose running attempt is that source, to be reported
    /// with [`failed`](Self::failed). Without progress, the attempts and the backoff go on.
    pub(crate) fn reopen(&mut self, progressed: bool) {
        let now = self.now();
        let healthy = self.plan.settings.healthy_after().unwrap_or(Duration::from_secs(60));
        let progressed = progressed || self.attempt_age(now) >= Some(healthy);
        let attempts = if progressed { 1 } else { self.attempts() };
        let before = self.history.take().filter(|_| !progressed);
        self.restart();
        self.frame.head = Head::of(attempts);
        self.frame.started = Stamp::At(now);
        self.phase = Phase::Running;
        if let Some(before) = before {
            let history = self.history();
            (history.backoff, history.retried_at_once) = (before.backoff, before.retried_at_once);
        }
    }

    /// Ends the work if it has been cancelled.
    pub(crate) fn cancelled_while_open(&mut self) -> Option<Next> {
        self.is_cancelled().then(|| {
            self.restart();
            self.cancel()
        })
    }
}
