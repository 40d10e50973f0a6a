use std::task::{Context, Poll};

use super::alarm::Alarm;
use crate::decision::{Decision, Wait};
use crate::drivers::tokens::Tokens;
use crate::parts::scope::frame::{self, WATCHED};

/// Watches the time and the tokens while a call is pending. It is set up at the first `Pending`, so
/// an operation that is ready at once costs no timer.
pub(super) enum Vigil {
    Unset,
    /// There is nothing to watch.
    Idle,
    Timer(Alarm),
    Cancellable(Option<Alarm>, Tokens),
}

impl Vigil {
    #[inline(always)]
    pub(super) fn clear(&mut self) {
        if !matches!(self, Self::Unset) {
            *self = Self::Unset;
        }
    }

    /// Ready when the attempt or the hook must be cut off.
    pub(super) fn poll_cut_off(
        &mut self,
        decision: &Decision<'_>,
        cx: &mut Context<'_>,
    ) -> Poll<()> {
        if matches!(self, Self::Unset) {
            let enclosing = answers_for_enclosing();
            let at = if enclosing { decision.cut_off_at() } else { decision.own_cut_off() };
            let alarm = at.map(|at| Alarm::at(decision.plan().clock(), at));
            *self = Self::new(decision, alarm);
        }
        self.poll(cx)
    }

    /// Ready when the wait is over or the call is cancelled.
    pub(super) fn poll_wait(
        &mut self,
        decision: &Decision<'_>,
        wait: Wait,
        cx: &mut Context<'_>,
    ) -> Poll<()> {
        if wait.queued && decision.has_place(cx.waker()) {
            return Poll::Ready(());
        }
        if wait.delay.is_zero() {
            // Yields once. A timer would cost a millisecond.
            if matches!(std::mem::replace(self, Self::Idle), Self::Idle) {
                return Poll::Ready(());
            }
            cx.waker().wake_by_ref();
            return Poll::Pending;
        }
        if matches!(self, Self::Unset) {
            *self = Self::new(decision, Some(Alarm::after(decision.plan().clock(), wait)));
        }
        self.poll(cx)
    }

    #[inline]
    fn new(decision: &Decision<'_>, alarm: Option<Alarm>) -> Self {
        let enclosing = answers_for_enclosing();
        if enclosing || decision.terms.cancel.is_some() {
            return Self::Cancellable(alarm, Tokens::of(decision, enclosing));
        }
        alarm.map_or(Self::Idle, Self::Timer)
    }

    #[inline]
    fn poll(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        match self {
            Self::Unset | Self::Idle => Poll::Pending,
            Self::Timer(alarm) => alarm.poll(cx),
            Self::Cancellable(alarm, tokens) => match tokens.any_cancelled(cx.waker()) {
                true => Poll::Ready(()),
                false => alarm.as_mut().map_or(Poll::Pending, |alarm| alarm.poll(cx)),
            },
        }
    }
}

/// Whether enclosing calls have limits or tokens that no driver above is watching.
#[inline]
fn answers_for_enclosing() -> bool {
    let head = frame::head();
    head.is_restricted() && !head.has(WATCHED)
}
