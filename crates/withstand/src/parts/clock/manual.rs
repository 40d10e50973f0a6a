use std::collections::BTreeMap;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};

use super::{Clock, Sleep, after, system_now};
use crate::parts::sync::Mutex;

/// A clock for tests, which never takes real time. Clones share one time.
///
/// ```
/// use std::{io, time::Duration};
/// use withstand::{ManualClock, Policy};
///
/// let clock = ManualClock::new();
/// let policy = Policy::builder("test")
///     .attempts(3)
///     .backoff(Duration::from_secs(60))
///     .clock(clock.clone())
///     .build()?;
/// let result = policy.call_blocking(|| Err::<(), _>(io::Error::from(io::ErrorKind::TimedOut)));
/// assert_eq!(result.unwrap_err().attempts(), 3);
/// assert_eq!(clock.elapsed(), Duration::from_secs(120));
/// # Ok::<(), withstand::BuildError>(())
/// ```
#[derive(Clone, Debug)]
pub struct ManualClock {
    start: Instant,
    skips_waits: bool,
    timeline: Arc<Mutex<Timeline>>,
}

#[derive(Debug)]
struct Timeline {
    now: Instant,
    sleeps_made: u64,
    sleepers: BTreeMap<(Instant, u64), Waker>,
}

impl ManualClock {
    /// A clock that moves when it is [advanced](Self::advance), and jumps over each wait between
    /// attempts. An attempt times out only when the clock is moved past its limit.
    pub fn new() -> Self {
        let start = system_now();
        let timeline = Timeline { now: start, sleeps_made: 0, sleepers: BTreeMap::new() };
        Self { start, skips_waits: true, timeline: Arc::new(Mutex::new(timeline)) }
    }

    /// A clock that moves only when it is [advanced](Self::advance): waits last until then.
    pub fn frozen() -> Self {
        Self { skips_waits: false, ..Self::new() }
    }

    /// Moves the time on, and wakes whatever is due.
    pub fn advance(&self, by: Duration) {
        self.move_to(|now| after(now, by));
    }

    /// How far the time has moved.
    pub fn elapsed(&self) -> Duration {
        self.now() - self.start
    }

    /// How many waits and time limits are waiting for the clock.
    pub fn sleepers(&self) -> usize {
        self.timeline.lock().sleepers.len()
    }

    fn move_to(&self, target: impl FnOnce(Instant) -> Instant) {
        let mut timeline = self.timeline.lock();
        let now = target(timeline.now).max(timeline.now);
        timeline.now = now;
        let later = timeline.sleepers.split_off(&(now, u64::MAX));
        let due = std::mem::replace(&mut timeline.sleepers, later);
        drop(timeline);
        due.into_values().for_each(Waker::wake);
    }
}

impl Default for ManualClock {
    fn default() -> Self {
        Self::new()
    }
}

impl Clock for ManualClock {
    fn now(&self) -> Instant {
        self.timeline.lock().now
    }

    fn wake_at(&self, at: Instant) -> Sleep {
        let mut timeline = self.timeline.lock();
        timeline.sleeps_made += 1;
        let key = (at, timeline.sleeps_made);
        Box::pin(Sleeper { timeline: Arc::clone(&self.timeline), key })
    }

    fn sleep_until(&self, at: Instant) -> Sleep {
        if !self.skips_waits {
            return self.wake_at(at);
        }
        self.move_to(|_| at);
        // It still yields once, as a real wait would, so that other tasks get their turn.
        let mut yielded = false;
        Box::pin(std::future::poll_fn(move |cx| {
            if std::mem::replace(&mut yielded, true) {
                return Poll::Ready(());
            }
            cx.waker().wake_by_ref();
            Poll::Pending
        }))
    }
}

struct Sleeper {
    timeline: Arc<Mutex<Timeline>>,
    key: (Instant, u64),
}

impl Future for Sleeper {
    type Output = ();

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        let mut timeline = self.timeline.lock();
        if timeline.now >= self.key.0 {
            return Poll::Ready(());
        }
        timeline.sleepers.insert(self.key, cx.waker().clone());
        Poll::Pending
    }
}

impl Drop for Sleeper {
    fn drop(&mut self) {
        // Bound, so that the waker is dropped after the lock is released.
        let _waker = self.timeline.lock().sleepers.remove(&self.key);
    }
}
