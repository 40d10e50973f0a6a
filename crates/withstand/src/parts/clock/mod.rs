//! Monotonic time, and arithmetic on it that cannot overflow.

mod manual;

use std::fmt;
use std::num::NonZeroU64;
use std::pin::Pin;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

pub use manual::ManualClock;

/// A future from a [`Clock`], which completes at a given time.
pub type Sleep = Pin<Box<dyn Future<Output = ()> + Send>>;

/// A source of time and of waits, in place of the system's.
///
/// Blocking calls use the same futures, and park their thread on them.
pub trait Clock: Send + Sync + 'static {
    /// The current time. It never goes back.
    fn now(&self) -> Instant;

    /// Completes once the time is `at` or later. It times attempts out.
    fn wake_at(&self, at: Instant) -> Sleep;

    /// The wait between two attempts. Nothing else of the call is running, so a test clock can
    /// jump ahead here.
    fn sleep_until(&self, at: Instant) -> Sleep {
        self.wake_at(at)
    }
}

impl fmt::Debug for dyn Clock {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Clock")
    }
}

/// The system's time, which follows `tokio::time::pause`.
#[inline]
pub(crate) fn system_now() -> Instant {
    #[cfg(feature = "tokio")]
    return tokio::time::Instant::now().into_std();
    #[cfg(not(feature = "tokio"))]
    return Instant::now();
}

/// The clock of a shared part: its own if it was given one, else that of the first policy that has
/// one, else the system's.
#[derive(Clone, Debug, Default)]
pub(crate) struct PartClock(OnceLock<Arc<dyn Clock>>);

impl PartClock {
    pub(crate) fn of(clock: impl Clock) -> Self {
        Self(OnceLock::from(Arc::new(clock) as Arc<dyn Clock>))
    }

    /// Returns whether the clock was taken.
    pub(crate) fn adopt(&self, clock: &Arc<dyn Clock>) -> bool {
        self.0.set(Arc::clone(clock)).is_ok()
    }

    pub(crate) fn replaced(&self) -> Option<&Arc<dyn Clock>> {
        self.0.get()
    }

    #[inline]
    pub(crate) fn now(&self) -> Instant {
        self.now_or(system_now)
    }

    #[inline]
    pub(crate) fn now_or(&self, system: impl FnOnce() -> Instant) -> Instant {
        self.0.get().map_or_else(system, |clock| clock.now())
    }
}

/// Stands for "never". Some platforms cannot represent instants much further off.
const FOREVER: Duration = Duration::from_secs(30 * 365 * 24 * 3600);

#[inline]
pub(crate) fn after(start: Instant, span: Duration) -> Instant {
    start.checked_add(span.min(FOREVER)).unwrap_or(start)
}

#[inline]
pub(crate) fn nanos(span: Duration) -> u64 {
    span.as_secs().saturating_mul(1_000_000_000).saturating_add(span.subsec_nanos().into())
}

/// Nanoseconds from `origin`, for an atomic. A replaced or paused clock can be behind it.
#[inline]
pub(crate) fn offset(origin: Instant, time: Instant) -> i64 {
    let signed = |span| nanos(span).try_into().unwrap_or(i64::MAX - 1);
    time.checked_duration_since(origin).map_or_else(|| -signed(origin - time), signed)
}

/// The lesser of two limits, either of which may be absent.
#[inline]
pub(crate) fn tighter<T: Ord>(a: Option<T>, b: Option<T>) -> Option<T> {
    match (a, b) {
        (Some(a), Some(b)) => Some(a.min(b)),
        (a, b) => a.or(b),
    }
}

/// A duration in one word, also as an `Option`, which keeps calls and policies small.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Span(NonZeroU64);

impl Span {
    #[inline]
    pub(crate) fn new(duration: Duration) -> Self {
        Self::from_nanos(nanos(duration))
    }

    #[inline]
    pub(crate) fn from_nanos(nanos: u64) -> Self {
        Self(NonZeroU64::MIN.saturating_add(nanos))
    }

    #[inline]
    pub(crate) fn get(self) -> Duration {
        Duration::from_nanos(self.0.get() - 1)
    }
}

impl fmt::Debug for Span {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.get().fmt(f)
    }
}

/// An `Option<Instant>` whose tag is a whole word. The standard one hides its tag in the
/// nanoseconds, and the overlapping copies that follow stall the processor.
#[derive(Clone, Copy, Debug, Default)]
#[repr(usize)]
pub(crate) enum Stamp {
    #[default]
    Unread,
    At(Instant),
}

impl Stamp {
    #[inline(always)]
    pub(crate) fn get(self) -> Option<Instant> {
        match self {
            Self::Unread => None,
            Self::At(time) => Some(time),
        }
    }
}

impl From<Option<Instant>> for Stamp {
    #[inline(always)]
    fn from(time: Option<Instant>) -> Self {
        time.map_or(Self::Unread, Self::At)
    }
}
