use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::Instant;

#[cfg(feature = "tokio")]
use super::timer_pool::PooledTimer;
use crate::decision::Wait;
use crate::parts::clock::{Clock, Sleep};

/// A timer, of whichever kind the policy and the executor call for.
pub(super) enum Alarm {
    #[cfg(feature = "tokio")]
    Tokio(PooledTimer),
    Replaced(Sleep),
}

impl Alarm {
    /// For a time limit.
    #[inline]
    pub(super) fn at(clock: Option<&Arc<dyn Clock>>, at: Instant) -> Self {
        clock.map_or_else(|| Self::system(at), |clock| Self::Replaced(clock.wake_at(at)))
    }

    /// For a wait.
    pub(super) fn after(clock: Option<&Arc<dyn Clock>>, wait: Wait) -> Self {
        clock.map_or_else(|| Self::system(wait.until), |clock| Self::Replaced(wait.on(&**clock)))
    }

    #[cfg(not(feature = "futures-timer"))]
    #[inline]
    fn system(at: Instant) -> Self {
        Self::Tokio(PooledTimer::new(at))
    }

    #[cfg(feature = "futures-timer")]
    fn system(at: Instant) -> Self {
        // Cargo unites features, so a program may have both and run on either.
        #[cfg(feature = "tokio")]
        if tokio::runtime::Handle::try_current().is_ok() {
            return Self::Tokio(PooledTimer::new(at));
        }
        let delay = at.saturating_duration_since(Instant::now());
        Self::Replaced(Box::pin(futures_timer::Delay::new(delay)))
    }

    #[inline]
    pub(super) fn poll(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        match self {
            #[cfg(feature = "tokio")]
            Self::Tokio(timer) => timer.poll(cx),
            Self::Replaced(sleep) => sleep.as_mut().poll(cx),
        }
    }
}

/// Waits until the wait, if any, is over, or until `ends_early` says so. That is asked each time its waker
/// is woken.
pub(crate) async fn pause(
    clock: Option<&Arc<dyn Clock>>,
    wait: Option<Wait>,
    mut ends_early: impl FnMut(&Waker) -> bool,
) {
    let mut alarm = wait.map(|wait| Alarm::after(clock, wait));
    poll_fn(|cx| {
        if ends_early(cx.waker()) {
            Poll::Ready(())
        } else {
            alarm.as_mut().map_or(Poll::Pending, |alarm| alarm.poll(cx))
        }
    })
    .await;
}
