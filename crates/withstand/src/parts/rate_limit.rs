//! A limit on how often calls start: a token bucket, kept as the time at which it is full again.

use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{fmt, io};

use super::build_error::{BuildError, require};
use super::clock::{Clock, PartClock, Span, nanos, offset};
use super::part::Part;
use super::sync::{AtomicI64, Mutex, Ordering};

/// Limits how often calls start. Clones share the allowance.
///
/// Calls are spaced evenly, after a burst that unused allowance has saved up. In a policy each
/// attempt counts, retries and hedges too.
///
/// ```
/// use std::time::Duration;
///
/// let limit = withstand::RateLimit::builder(60, Duration::from_secs(3600)).burst(2).build()?;
/// assert!(limit.try_acquire().is_ok() && limit.try_acquire().is_ok());
/// assert!(limit.try_acquire().unwrap_err().retry_after() <= Duration::from_secs(60));
/// # Ok::<(), withstand::BuildError>(())
/// ```
#[derive(Clone, Debug)]
pub struct RateLimit(Arc<Shared>);

/// Times are nanoseconds, from `origin` where they are instants.
#[derive(Debug)]
struct Shared {
    /// Tokens already taken from the bucket, which calls use without reading the clock.
    stash: AtomicI64,
    full_at: AtomicI64,
    interval: AtomicI64,
    /// What the bucket holds, in time. With a full stash that makes the burst.
    depth: AtomicI64,
    stash_size: AtomicI64,
    origin: Instant,
    clock: PartClock,
    settings: Mutex<Pace>,
}

/// A rate limit's settings as plain data.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Pace {
    pub(crate) calls: u32,
    pub(crate) per: Duration,
    pub(crate) burst: u32,
    pub(crate) max_wait: Duration,
}

impl Pace {
    fn interval(&self) -> i64 {
        nanos(self.per).div_ceil(self.calls.into()) as i64
    }

    /// Reading the clock is most of a call's cost, which matters only at very high rates. There,
    /// tokens are fetched in batches worth at most 100 µs and a 64th of the burst.
    fn stash_size(&self) -> i64 {
        (100_000 / self.interval()).min(i64::from(self.burst / 64)).min(64)
    }
}

/// The settings of a [`RateLimit`].
#[derive(Clone, Debug)]
#[must_use]
pub struct RateLimitBuilder {
    pace: Pace,
    clock: PartClock,
}

impl RateLimitBuilder {
    /// How many calls may start at once after a quiet time. The default is one period's calls; so
    /// a period can see twice that many. With 1, no period sees more than its calls.
    pub fn burst(mut self, calls: u32) -> Self {
        self.pace.burst = calls;
        self
    }

    /// How long a call may wait for its turn. One that would wait longer, or past its deadline, is
    /// refused at once. The default is no wait. A turn is not given back if its call is dropped.
    pub fn max_wait(mut self, longest: Duration) -> Self {
        self.pace.max_wait = longest;
        self
    }

    /// Replaces the clock. Without this, the limit follows the clock of its policy.
    pub fn clock(mut self, clock: impl Clock) -> Self {
        self.clock = PartClock::of(clock);
        self
    }

    /// Checks the settings and makes the limit.
    pub fn build(self) -> Result<RateLimit, BuildError> {
        const YEAR: Duration = Duration::from_secs(366 * 24 * 3600);
        let Pace { calls, per, burst, .. } = self.pace;
        let example = "RateLimit::builder(100, Duration::from_secs(1))";
        require(calls > 0, "rate_limit.calls", "must be at least 1", example)?;
        let rule = "must be from a nanosecond a call up to a year";
        require(nanos(per) >= calls.into() && per <= YEAR, "rate_limit.per", rule, example)?;
        let fills = burst > 0 && (per / calls).saturating_mul(burst) <= YEAR * 10;
        let rule = "must be at least 1, and take under ten years to save up";
        require(fills, "rate_limit.burst", rule, ".burst(10)")?;
        Ok(RateLimit::with(self.pace, self.clock))
    }
}

impl RateLimit {
    /// Starts a limit of `calls` in each period of length `per`.
    pub fn builder(calls: u32, per: Duration) -> RateLimitBuilder {
        let pace = Pace { calls, per, burst: calls, max_wait: Duration::ZERO };
        RateLimitBuilder { pace, clock: PartClock::default() }
    }

    fn with(pace: Pace, clock: PartClock) -> Self {
        let limit = Self(Arc::new(Shared {
            stash: AtomicI64::new(pace.stash_size()),
            full_at: AtomicI64::new(i64::MIN),
            interval: AtomicI64::new(0),
            depth: AtomicI64::new(0),
            stash_size: AtomicI64::new(0),
            origin: clock.now(),
            clock,
            settings: Mutex::new(pace),
        }));
        limit.set(pace);
        limit
    }

    fn set(&self, pace: Pace) {
        let depth = (i64::from(pace.burst) - pace.stash_size()) * pace.interval();
        self.0.interval.store(pace.interval(), Ordering::Relaxed);
        self.0.depth.store(depth, Ordering::Relaxed);
        self.0.stash_size.store(pace.stash_size(), Ordering::Relaxed);
    }

    /// Lets one call start now, if the limit allows.
    #[inline]
    pub fn try_acquire(&self) -> Result<(), RateLimited> {
        self.reserve(|_| false).map(drop)
    }

    /// How many calls could start now.
    pub fn available(&self) -> u64 {
        let room = self.0.depth.load(Ordering::Relaxed) - self.debt(self.now());
        let tokens = room.max(0) / self.0.interval.load(Ordering::Relaxed);
        (tokens + self.0.stash.load(Ordering::Relaxed)) as u64
    }

    pub(crate) fn pace(&self) -> Pace {
        *self.0.settings.lock()
    }

    pub(crate) fn clock(&self) -> &PartClock {
        &self.0.clock
    }

    /// Takes the next turn if it is now, or if `can_wait` accepts the wait, which is returned.
    #[inline]
    pub(crate) fn reserve(
        &self,
        can_wait: impl Fn(Duration) -> bool,
    ) -> Result<Duration, RateLimited> {
        let take = |left| (left > 0).then_some(left - 1);
        match self.0.stash.fetch_update(Ordering::Relaxed, Ordering::Relaxed, take) {
            Ok(_) => Ok(Duration::ZERO),
            Err(_) => self.reserve_from_bucket(can_wait),
        }
    }

    fn reserve_from_bucket(
        &self,
        can_wait: impl Fn(Duration) -> bool,
    ) -> Result<Duration, RateLimited> {
        let Shared { stash, full_at, interval, depth, stash_size, .. } = &*self.0;
        let [interval, depth, stash_size] =
            [interval, depth, stash_size].map(|value| value.load(Ordering::Relaxed));
        let now = self.now();
        let (mut wait, mut spare) = (Duration::ZERO, 0);
        let taken = full_at.fetch_update(Ordering::Relaxed, Ordering::Relaxed, |full_at| {
            let after_one = full_at.max(now).checked_add(interval)?;
            let room = depth - after_one.saturating_sub(now);
            wait = Duration::from_nanos(room.min(0).unsigned_abs());
            spare = if room >= stash_size * interval { stash_size } else { 0 };
            (room >= 0 || can_wait(wait)).then(|| after_one + spare * interval)
        });
        taken.map_err(|_| RateLimited(Span::new(wait)))?;
        if spare > 0
            && stash.compare_exchange(0, spare, Ordering::Relaxed, Ordering::Relaxed).is_err()
        {
            full_at.fetch_sub(spare * interval, Ordering::Relaxed);
        }
        Ok(wait)
    }

    #[inline]
    fn now(&self) -> i64 {
        offset(self.0.origin, self.0.clock.now())
    }

    fn debt(&self, now: i64) -> i64 {
        self.0.full_at.load(Ordering::Relaxed).saturating_sub(now).max(0)
    }
}

impl Part for RateLimit {
    fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    fn fresh(&self) -> Self {
        Self::with(self.pace(), self.0.clock.clone())
    }

    /// The tokens that were spent stay spent, up to a bucket of the new size and the turns that
    /// waiting calls were promised.
    fn take_settings(&self, other: &Self) {
        let new = other.pace();
        let mut pace = self.0.settings.lock();
        let old = std::mem::replace(&mut *pace, new);
        if (old.interval(), old.burst) != (new.interval(), new.burst) {
            let now = self.now();
            let spent = self.debt(now) as f64 / old.interval() as f64;
            let promised = (spent - f64::from(old.burst)).max(0.0);
            let spent = spent.min(f64::from(new.burst) + promised);
            let debt = (spent * new.interval() as f64) as i64;
            self.0.full_at.store(now.saturating_add(debt), Ordering::Relaxed);
            self.0.stash.store(0, Ordering::Relaxed);
            self.set(new);
        }
    }
}

/// A [`RateLimit`] refused a call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RateLimited(Span);

impl RateLimited {
    /// How long until a call could start.
    pub fn retry_after(&self) -> Duration {
        self.0.get()
    }
}

impl fmt::Display for RateLimited {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the rate limit allows no call for {:.1?}", self.retry_after())
    }
}

impl std::error::Error for RateLimited {}

impl From<RateLimited> for io::Error {
    fn from(error: RateLimited) -> Self {
        io::Error::new(io::ErrorKind::ResourceBusy, error)
    }
}
