//! The delays between attempts, and between a breaker's probes.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;

use super::build_error::{BuildError, require};
use super::clock::nanos;

/// How delays are randomised, so that clients that failed together do not return together.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Jitter {
    /// The exact delay.
    None,
    /// Between zero and the delay.
    Full,
    /// Between half the delay and the delay.
    Equal,
    /// Between the first delay and three times the previous one. It replaces the backoff's growth.
    Decorrelated,
}

/// A schedule of delays.
///
/// The growing schedules start with [`Jitter::Full`] and a cap of one minute, or of 32 times the
/// first delay if that is longer. The others are exact until given a jitter or a cap.
///
/// ```
/// use std::time::Duration;
/// use withstand::{Backoff, Jitter};
///
/// let backoff = Backoff::exponential(Duration::from_millis(50)).jitter(Jitter::None);
/// let millis: Vec<_> = backoff.delays().take(3).map(|delay| delay.as_millis()).collect();
/// assert_eq!(millis, [50, 100, 200]);
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Backoff {
    shape: Shape,
    max: u64,
    jitter: Jitter,
}

/// Durations here are nanoseconds, which saturate at 584 years.
#[derive(Clone, Debug)]
enum Shape {
    Constant(u64),
    Linear(u64),
    Exponential { first: u64, factor: f64 },
    Fibonacci(u64),
    Sequence(Arc<[Duration]>),
    Function(Function),
}

#[derive(Clone)]
struct Function(Arc<dyn Fn(u32) -> Duration + Send + Sync>);

impl fmt::Debug for Function {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("..")
    }
}

impl Backoff {
    /// The same delay every time.
    pub fn constant(delay: Duration) -> Self {
        Self::exact(Shape::Constant(nanos(delay)))
    }

    /// `first` times 1, 2, 3, 4 and so on.
    pub fn linear(first: Duration) -> Self {
        Self::growing(first, Shape::Linear)
    }

    /// `first` times 1, 2, 4, 8 and so on.
    pub fn exponential(first: Duration) -> Self {
        Self::exponential_by(first, 2.0)
    }

    /// `first`, multiplied each time by `factor`, which is at least 1.
    pub fn exponential_by(first: Duration, factor: f64) -> Self {
        Self::growing(first, |first| Shape::Exponential { first, factor })
    }

    /// `first` times 1, 1, 2, 3, 5 and so on.
    pub fn fibonacci(first: Duration) -> Self {
        Self::growing(first, Shape::Fibonacci)
    }

    /// Your own list of delays, of which the last repeats. For a sequence without end, use
    /// [`from_fn`](Self::from_fn).
    pub fn sequence(delays: impl AsRef<[Duration]>) -> Self {
        Self::exact(Shape::Sequence(delays.as_ref().into()))
    }

    /// Your own formula. It is given the number of the delay, counted from 1.
    pub fn from_fn(delay: impl Fn(u32) -> Duration + Send + Sync + 'static) -> Self {
        Self::exact(Shape::Function(Function(Arc::new(delay))))
    }

    fn exact(shape: Shape) -> Self {
        Self { shape, max: u64::MAX, jitter: Jitter::None }
    }

    fn growing(first: Duration, shape: impl FnOnce(u64) -> Shape) -> Self {
        Self { shape: shape(nanos(first)), max: default_cap(nanos(first)), jitter: Jitter::Full }
    }

    /// Sets the cap. No delay is longer, with jitter or without.
    pub fn max(mut self, longest: Duration) -> Self {
        self.max = nanos(longest);
        self
    }

    /// Sets the jitter.
    pub fn jitter(mut self, jitter: Jitter) -> Self {
        self.jitter = jitter;
        self
    }

    /// The delays, without end.
    pub fn delays(&self) -> Delays {
        self.clone().into_iter()
    }

    pub(crate) fn validate(&self, setting: &'static str) -> Result<(), BuildError> {
        match &self.shape {
            Shape::Exponential { factor, .. } => require(
                factor.is_finite() && *factor >= 1.0,
                setting,
                "needs a finite factor of at least 1",
                "Backoff::exponential_by(Duration::from_millis(100), 1.5)",
            ),
            Shape::Sequence(delays) => require(
                !delays.is_empty(),
                setting,
                "needs at least one delay in its sequence",
                "Backoff::sequence([Duration::from_secs(1), Duration::from_secs(5)])",
            ),
            _ => Ok(()),
        }
    }

    /// The first delay, before jitter.
    pub(crate) fn first(&self) -> Duration {
        Duration::from_nanos(self.capped(0))
    }

    /// The shortest and the longest that a delay can be.
    pub(crate) fn range(&self, step: u32) -> (Duration, Duration) {
        let delay = self.capped(step);
        let (least, most) = match self.jitter {
            Jitter::None => (delay, delay),
            Jitter::Full => (0, delay),
            Jitter::Equal => (delay - delay / 2, delay),
            Jitter::Decorrelated => {
                let (first, max) = self.decorrelated_bounds();
                let growth = 3u64.saturating_pow(step.saturating_add(1));
                (first.min(max - max / 4), first.saturating_mul(growth).min(max))
            }
        };
        (Duration::from_nanos(least), Duration::from_nanos(most))
    }

    /// Takes the jitter of `other`, and its cap if that leaves room to grow.
    #[cfg(feature = "settings")]
    pub(crate) fn bounded_like(self, other: &Self) -> Self {
        Self {
            max: if other.max > self.capped(0) { other.max } else { self.max },
            jitter: other.jitter,
            ..self
        }
    }

    fn decorrelated_bounds(&self) -> (u64, u64) {
        let first = self.capped(0);
        // This jitter makes any shape grow, so it needs a cap where the shape did not.
        (first, if self.max == u64::MAX { default_cap(first) } else { self.max })
    }

    fn capped(&self, step: u32) -> u64 {
        let number = step.saturating_add(1);
        let delay = match &self.shape {
            Shape::Constant(delay) => *delay,
            Shape::Linear(first) => first.saturating_mul(number.into()),
            Shape::Exponential { first, factor } => {
                let growth = factor.powi(step.try_into().unwrap_or(i32::MAX));
                (*first as f64 * growth).round() as u64
            }
            Shape::Fibonacci(first) => {
                // By the hundredth step any delay but zero has saturated.
                let grow = |(now, next): (u64, u64), _| (next, now.saturating_add(next));
                (0..step.min(100)).fold((*first, *first), grow).0
            }
            Shape::Sequence(delays) => {
                delays.get(step as usize).or(delays.last()).copied().map_or(0, nanos)
            }
            Shape::Function(function) => nanos(function.0(number)),
        };
        delay.min(self.max)
    }
}

fn default_cap(first: u64) -> u64 {
    first.saturating_mul(32).max(nanos(Duration::from_secs(60)))
}

/// A constant delay, so that a setting can take either a duration or a backoff.
impl From<Duration> for Backoff {
    fn from(delay: Duration) -> Self {
        Self::constant(delay)
    }
}

impl IntoIterator for Backoff {
    type Item = Duration;
    type IntoIter = Delays;

    fn into_iter(self) -> Delays {
        Delays { backoff: self, cursor: Cursor::new(Rng::new()) }
    }
}

/// The delays of a [`Backoff`], for a loop of your own. It never ends.
///
/// ```
/// # use std::time::Duration;
/// # use withstand::{Backoff, Jitter};
/// let mut delays = Backoff::linear(Duration::from_secs(1)).jitter(Jitter::None).delays();
/// assert_eq!(delays.next_delay(), Duration::from_secs(1));
/// assert_eq!(delays.next_delay(), Duration::from_secs(2));
/// delays.reset(); // connected again
/// assert_eq!(delays.next_delay(), Duration::from_secs(1));
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Delays {
    backoff: Backoff,
    cursor: Cursor,
}

impl Delays {
    /// Fixes the jitter's random seed, for tests.
    pub fn seed(mut self, seed: u64) -> Self {
        self.cursor.rng.seed(seed);
        self
    }

    /// The next delay.
    pub fn next_delay(&mut self) -> Duration {
        self.cursor.next(&self.backoff)
    }

    /// Starts again from the first delay.
    pub fn reset(&mut self) {
        self.cursor.reset();
    }
}

impl Iterator for Delays {
    type Item = Duration;

    fn next(&mut self) -> Option<Duration> {
        Some(self.next_delay())
    }
}

/// A position in a backoff that is kept elsewhere.
#[derive(Clone, Debug)]
pub(crate) struct Cursor {
    step: u32,
    previous: u64,
    pub(crate) rng: Rng,
}

impl Cursor {
    pub(crate) fn new(rng: Rng) -> Self {
        Self { step: 0, previous: 0, rng }
    }

    pub(crate) fn reset(&mut self) {
        self.step = 0;
        self.previous = 0;
    }

    pub(crate) fn next(&mut self, backoff: &Backoff) -> Duration {
        let delay = backoff.capped(self.step);
        self.previous = match backoff.jitter {
            Jitter::None => delay,
            Jitter::Full => self.rng.u64(..=delay),
            Jitter::Equal => self.rng.u64(delay - delay / 2..=delay),
            Jitter::Decorrelated => self.decorrelated(backoff),
        };
        self.step = self.step.saturating_add(1);
        Duration::from_nanos(self.previous)
    }

    fn decorrelated(&mut self, backoff: &Backoff) -> u64 {
        let (first, max) = backoff.decorrelated_bounds();
        let delay = self.rng.u64(first..=self.previous.max(first).saturating_mul(3));
        // Clamping would line clients up on the cap itself.
        if delay < max { delay } else { self.rng.u64(max - max / 4..=max) }
    }

    /// Lengthens a wait that others may have been told too, by up to a tenth.
    pub(crate) fn spread(&mut self, wait: Duration) -> Duration {
        wait.saturating_add(Duration::from_nanos(self.rng.u64(..=nanos(wait) / 10)))
    }
}
