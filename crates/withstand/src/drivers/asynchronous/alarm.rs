use std::task::{Context, Poll};
use std::time::Instant;

#[cfg(feature = "tokio")]
use super::timer_pool::PooledTimer;
use crate::parts::clock::Sleep;

/// A timer, of whichever kind the policy and the executor call for.
pub(super) enum Alarm {
    #[cfg(feature = "tokio")]
    Tokio(PooledTimer),
    Replaced(Sleep),
}

impl Alarm {
    #[cfg(not(feature = "futures-timer"))]
    #[inline]
    pub(super) fn system(at: Instant) -> Self {
        Self::Tokio(PooledTimer::new(at))
    }

    #[cfg(feature = "futures-timer")]
    pub(super) fn system(at: Instant) -> Self {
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
