//! The waiting that a bulkhead, a rate limit and chaos need when they are used without a policy.

use std::task::Waker;
use std::time::Duration;

#[cfg(any(feature = "tokio", feature = "futures-timer"))]
use super::asynchronous::pause;
use super::park::park;
use crate::decision::Wait;
use crate::parts::bulkhead::{Bulkhead, BulkheadFull, BulkheadPlace, Turn};
use crate::parts::chaos::{Chaos, Mischief};
use crate::parts::clock::system_now;
use crate::parts::rate_limit::{RateLimit, RateLimited};

impl Bulkhead {
    /// Takes a place, waiting in the queue if there is room in it. Dropping the future leaves the
    /// queue.
    #[cfg(any(feature = "tokio", feature = "futures-timer"))]
    pub async fn acquire(&self) -> Result<BulkheadPlace<'_>, BulkheadFull> {
        let Some((turn, max_wait)) = self.enter_or_queue()? else {
            return Ok(BulkheadPlace::of(self));
        };
        let queued = Queued { bulkhead: self, turn: Some(turn) };
        let wait = max_wait.map(|longest| Wait::new(system_now(), longest));
        pause(None, wait, |waker| self.has_place(turn, waker)).await;
        queued.finish()
    }

    /// Takes a place, parking this thread in the queue if there is room in it.
    pub fn acquire_blocking(&self) -> Result<BulkheadPlace<'_>, BulkheadFull> {
        let Some((turn, max_wait)) = self.enter_or_queue()? else {
            return Ok(BulkheadPlace::of(self));
        };
        let queued = Queued { bulkhead: self, turn: Some(turn) };
        let wait = Wait::new(system_now(), max_wait.unwrap_or(Duration::MAX));
        park(None, wait, |waker| self.has_place(turn, waker));
        queued.finish()
    }
}

/// Gives up its turn when dropped.
struct Queued<'a> {
    bulkhead: &'a Bulkhead,
    turn: Option<Turn>,
}

impl<'a> Queued<'a> {
    fn finish(mut self) -> Result<BulkheadPlace<'a>, BulkheadFull> {
        self.turn
            .take_if(|turn| self.bulkhead.has_place(*turn, Waker::noop()))
            .ok_or(BulkheadFull)?;
        Ok(BulkheadPlace::of(self.bulkhead))
    }
}

impl Drop for Queued<'_> {
    fn drop(&mut self) {
        if let Some(turn) = self.turn {
            self.bulkhead.give_up(turn);
        }
    }
}

impl RateLimit {
    /// Waits for a turn, if one comes within [`max_wait`](crate::RateLimitBuilder::max_wait).
    #[cfg(any(feature = "tokio", feature = "futures-timer"))]
    pub async fn acquire(&self) -> Result<(), RateLimited> {
        if let Some(wait) = self.next_turn()? {
            pause(self.clock().replaced(), Some(wait), |_| false).await;
        }
        Ok(())
    }

    /// Parks this thread until a turn, if one comes within
    /// [`max_wait`](crate::RateLimitBuilder::max_wait).
    pub fn acquire_blocking(&self) -> Result<(), RateLimited> {
        if let Some(wait) = self.next_turn()? {
            park(self.clock().replaced(), wait, |_| false);
        }
        Ok(())
    }

    fn next_turn(&self) -> Result<Option<Wait>, RateLimited> {
        let delay = self.reserve(|wait| wait <= self.pace().max_wait)?;
        Ok((!delay.is_zero()).then(|| Wait::new(self.clock().now(), delay)))
    }
}

impl Chaos {
    /// Draws for one operation, without a policy: waits or hangs, or returns the error that `error`
    /// makes. Call it before the operation.
    #[cfg(any(feature = "tokio", feature = "futures-timer"))]
    pub async fn strike<E>(&self, error: impl FnOnce() -> E) -> Result<(), E> {
        match self.draw() {
            Some(Mischief::Fail) => return Err(error()),
            Some(Mischief::Hang) => std::future::pending().await,
            Some(Mischief::Delay(delay)) => {
                pause(None, Some(Wait::new(system_now(), delay)), |_| false).await
            }
            None => {}
        }
        Ok(())
    }

    /// Draws for one blocking operation, without a policy: sleeps, or returns the error that
    /// `error` makes. A hang lasts for the scope's remaining time, and then gives that error.
    pub fn strike_blocking<E>(&self, error: impl FnOnce() -> E) -> Result<(), E> {
        let (delay, fails) = match self.draw() {
            Some(Mischief::Fail) => (Duration::ZERO, true),
            Some(Mischief::Hang) => {
                (crate::parts::scope::remaining().unwrap_or(Duration::MAX), true)
            }
            Some(Mischief::Delay(delay)) => (delay, false),
            None => return Ok(()),
        };
        park(None, Wait::new(system_now(), delay), |_| false);
        if fails { Err(error()) } else { Ok(()) }
    }
}
