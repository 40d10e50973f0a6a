//! Which of the calls to a closed breaker it counts.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use super::counts::{Counts, Outcome};
use crate::parts::build_error::{BuildError, require};
use crate::parts::clock::{PartClock, after, nanos};

/// The calls that a closed [`Breaker`](crate::Breaker) counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Window {
    /// The last so many calls, up to a million. A run of failures is counted whole, even if it is
    /// longer than the window.
    Calls(u32),
    /// The calls that ended in the last `span`, which rolls on by one of its `buckets` at a time.
    /// With one bucket the counts are cleared each `span`.
    Time {
        /// How far back the window reaches.
        span: Duration,
        /// How many parts it has, up to 10,000.
        buckets: u32,
    },
    /// Every call since the breaker closed.
    All,
}

impl Window {
    /// The last `span`, rolling on by tenths.
    pub fn rolling(span: Duration) -> Self {
        Self::Time { span, buckets: 10 }
    }

    /// Counts that are cleared each `span`.
    pub fn interval(span: Duration) -> Self {
        Self::Time { span, buckets: 1 }
    }

    pub(super) fn validate(self) -> Result<(), BuildError> {
        match self {
            Self::Calls(calls) => require(
                (1..=1_000_000).contains(&calls),
                "breaker.window",
                "must hold from 1 to 1,000,000 calls",
                ".window(Window::Calls(32))",
            ),
            Self::Time { span, buckets } => require(
                (1..=10_000).contains(&buckets) && span / buckets >= Duration::from_millis(1),
                "breaker.window",
                "must have from 1 to 10,000 buckets, each of a millisecond or more",
                ".window(Window::rolling(Duration::from_secs(10)))",
            ),
            Self::All => Ok(()),
        }
    }
}

/// The counts, and what is needed to take old calls out of them.
#[derive(Debug)]
pub(super) struct Tally {
    pub(super) counts: Counts,
    memory: Memory,
}

#[derive(Debug)]
enum Memory {
    Calls { size: usize, calls: VecDeque<Outcome> },
    Time(Box<Buckets>),
    All,
}

/// Only buckets that hold a call are kept, so a long silence costs nothing to roll over.
#[derive(Debug)]
struct Buckets {
    width: u64,
    count: u64,
    start: Instant,
    current: u64,
    /// Each with its number, oldest first.
    held: VecDeque<(u64, Counts)>,
}

impl Tally {
    pub(super) fn new(window: Window, clock: &PartClock) -> Self {
        let memory = match window {
            Window::Calls(size) => {
                let size = size as usize;
                Memory::Calls { size, calls: VecDeque::with_capacity(size.min(128)) }
            }
            Window::Time { span, buckets } => Memory::Time(Box::new(Buckets {
                width: nanos(span / buckets),
                count: buckets.into(),
                start: clock.now(),
                current: 0,
                held: VecDeque::with_capacity(buckets.min(16) as usize),
            })),
            Window::All => Memory::All,
        };
        Self { counts: Counts::default(), memory }
    }

    pub(super) fn add(&mut self, outcome: Outcome, times: u64) {
        self.counts.add(outcome, times);
        match &mut self.memory {
            // Exclusions age with the calls around them, but push none out. Past the window's
            // size, more of them are not kept.
            Memory::Calls { size, calls } if outcome == Outcome::Excluded => {
                match self.counts.exclusions <= *size as u64 {
                    true => calls.push_back(outcome),
                    false => self.counts.exclusions -= times,
                }
            }
            Memory::Calls { size, calls } => {
                let kept = times.min(*size as u64);
                let mut gone = Counts::default();
                gone.add(outcome, times - kept);
                let mut judged = calls.len() - self.counts.exclusions as usize;
                for _ in 0..kept {
                    while judged == *size
                        && let Some(oldest) = calls.pop_front()
                    {
                        gone.add(oldest, 1);
                        judged -= usize::from(oldest != Outcome::Excluded);
                    }
                    calls.push_back(outcome);
                    judged += 1;
                }
                self.counts.forget(&gone);
            }
            Memory::Time(buckets) => {
                let number = buckets.current;
                if buckets.held.back().is_none_or(|newest| newest.0 != number) {
                    buckets.held.push_back((number, Counts::default()));
                }
                if let Some((_, newest)) = buckets.held.back_mut() {
                    newest.add(outcome, times);
                }
            }
            Memory::All => {}
        }
    }

    /// Takes out the calls that time has moved past.
    pub(super) fn roll(&mut self, clock: &PartClock) {
        let Memory::Time(buckets) = &mut self.memory else { return };
        let age = nanos(clock.now().saturating_duration_since(buckets.start));
        buckets.current = buckets.current.max(age / buckets.width);
        let oldest_kept = (buckets.current + 1).saturating_sub(buckets.count);
        let counts = &mut self.counts;
        while let Some((_, gone)) = buckets.held.pop_front_if(|bucket| bucket.0 < oldest_kept) {
            counts.forget(&gone);
            counts.consecutive_failures = counts.consecutive_failures.min(counts.failures);
        }
    }

    /// When the current bucket ends, in a window of time.
    pub(super) fn bucket_end(&self) -> Option<Instant> {
        let Memory::Time(buckets) = &self.memory else { return None };
        let age = (buckets.current + 1).saturating_mul(buckets.width);
        Some(after(buckets.start, Duration::from_nanos(age)))
    }

    /// Whether one more quick success would change nothing.
    pub(super) fn is_saturated(&self) -> bool {
        let Counts { successes, slow, exclusions, .. } = self.counts;
        matches!(self.memory, Memory::Calls { size, .. } if successes == size as u64 && slow + exclusions == 0)
    }
}
