//! When to start another copy of an attempt that is slow.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering};
use std::time::Duration;

use super::build_error::{BuildError, require};
use super::clock::nanos;

/// Starts another copy of an async attempt that is slow. The first success wins, and the other
/// copies are dropped.
///
/// A hedge is an attempt: it counts towards `attempts`, and is paid from the retry budget. Calls
/// that are blocking, not idempotent or made under `begin` are not hedged.
///
/// ```
/// let search = withstand::Policy::builder("search")
///     .hedge(withstand::Hedge::at_quantile(0.95))
///     .build()?;
/// # Ok::<(), withstand::BuildError>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq)]
#[must_use]
pub struct Hedge {
    pub(crate) trigger: Trigger,
    pub(crate) copies: u32,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Trigger {
    After(Duration),
    Quantile(f64),
}

impl Hedge {
    /// Hedges an attempt that has run for `delay`.
    pub fn after(delay: Duration) -> Self {
        Self { trigger: Trigger::After(delay), copies: 1 }
    }

    /// Hedges an attempt that is slower than this share of recent successes, 0.95 say. Nothing is
    /// hedged until 32 have been measured.
    pub fn at_quantile(quantile: f64) -> Self {
        Self { trigger: Trigger::Quantile(quantile), copies: 1 }
    }

    /// The most extra copies of one attempt, each a delay after the last. The default is 1.
    pub fn copies(mut self, copies: u32) -> Self {
        self.copies = copies;
        self
    }

    pub(crate) fn validate(&self) -> Result<(), BuildError> {
        let copies = (1..=100).contains(&self.copies);
        require(copies, "hedge.copies", "must be from 1 to 100", ".copies(2)")?;
        require(
            !matches!(self.trigger, Trigger::Quantile(share) if !(0.5..1.0).contains(&share)),
            "hedge.quantile",
            "must be from 0.5 to under 1, not a percentage",
            "Hedge::at_quantile(0.95)",
        )
    }
}

/// A policy's hedge, with the latencies that it has measured.
#[derive(Clone, Debug)]
pub(crate) struct Hedging {
    pub(crate) hedge: Hedge,
    latencies: Option<Arc<Latencies>>,
}

impl Hedging {
    /// Keeps what `old` has measured.
    pub(crate) fn new(hedge: Hedge, old: Option<&Self>) -> Self {
        let measures = matches!(hedge.trigger, Trigger::Quantile(_));
        let latencies = || old.and_then(|old| old.latencies.clone()).unwrap_or_default();
        Self { hedge, latencies: measures.then(latencies) }
    }

    pub(crate) fn delay(&self) -> Option<Duration> {
        if let Trigger::After(delay) = self.hedge.trigger {
            return Some(delay);
        }
        let estimate = self.latencies.as_ref()?.estimate.load(Ordering::Relaxed);
        (estimate > 0).then(|| Duration::from_micros(estimate))
    }

    pub(crate) fn measure(&self, latency: impl FnOnce() -> Option<Duration>) {
        if let (Trigger::Quantile(share), Some(latencies)) = (self.hedge.trigger, &self.latencies)
            && let Some(latency) = latency()
        {
            latencies.add(nanos(latency) / 1000, share);
        }
    }
}

/// A histogram in microseconds, with four buckets to each doubling, up to two hours. Old samples
/// fade, so that it follows the service. A lost update does no harm, so it takes no lock.
#[derive(Debug)]
struct Latencies {
    buckets: [AtomicU32; 128],
    samples: AtomicU32,
    /// The upper edge of the quantile's bucket, or 0 before there is one.
    estimate: AtomicU64,
}

impl Default for Latencies {
    fn default() -> Self {
        Self { buckets: [0; 128].map(AtomicU32::new), samples: 0.into(), estimate: 0.into() }
    }
}

impl Latencies {
    const ESTIMATE_EVERY: u32 = 32;
    const HALVE_EVERY: u32 = 1024;

    fn add(&self, micros: u64, share: f64) {
        let doublings = micros.max(4).ilog2() - 2;
        let bucket = (u64::from(doublings) * 4 + (micros >> doublings)).min(127);
        self.buckets[bucket as usize].fetch_add(1, Ordering::Relaxed);
        let samples = self.samples.fetch_add(1, Ordering::Relaxed).wrapping_add(1);
        if samples.is_multiple_of(Self::ESTIMATE_EVERY) {
            self.estimate(share, samples.is_multiple_of(Self::HALVE_EVERY));
        }
    }

    #[cold]
    fn estimate(&self, share: f64, halve: bool) {
        let counts = self.buckets.each_ref().map(|bucket| bucket.load(Ordering::Relaxed));
        let mut left = f64::from(counts.iter().sum::<u32>()) * share;
        let reached = |count: &u32| {
            left -= f64::from(*count);
            left <= 0.0
        };
        let next = counts.iter().position(reached).unwrap_or(127) as u64 + 1;
        let edge = if next < 8 { next } else { (4 + next % 4) << (next / 4 - 1) };
        self.estimate.store(edge, Ordering::Relaxed);
        if halve {
            for (bucket, count) in self.buckets.iter().zip(counts) {
                bucket.store(count / 2, Ordering::Relaxed);
            }
        }
    }
}
