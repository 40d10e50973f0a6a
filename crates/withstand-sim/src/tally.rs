//! What happened in one run, in a fixed amount of memory.

use std::ops::Range;

use hdrhistogram::Histogram;

use crate::Scenario;
use crate::clock::{Nanos, now, seconds};

/// In a timeline.
pub const POINTS: usize = 150;
const SLICES_PER_POINT: usize = 10;
const SLICES: usize = POINTS * SLICES_PER_POINT;

/// The calls that began in some span of time, and the attempts that arrived in it.
#[derive(Clone, Copy, Default)]
pub struct Counts {
    pub begun: u64,
    pub ended: u64,
    pub succeeded: u64,
    /// How long those that ended took, in all.
    pub seconds: f64,
    pub attempts: u64,
}

impl Counts {
    pub fn failed(&self) -> f64 {
        (self.begun - self.succeeded) as f64
    }

    pub fn mean_ms(&self) -> f64 {
        self.seconds * 1e3 / self.ended.max(1) as f64
    }

    pub fn sum(all: &[Self]) -> Self {
        all.iter().fold(Self::default(), |sum, it| Self {
            begun: sum.begun + it.begun,
            ended: sum.ended + it.ended,
            succeeded: sum.succeeded + it.succeeded,
            seconds: sum.seconds + it.seconds,
            attempts: sum.attempts + it.attempts,
        })
    }
}

pub struct Tally {
    watched: Range<Nanos>,
    has_fault: bool,
    slices_per_nano: f64,
    /// The last one has the attempts that came after the end.
    slices: Vec<Counts>,
    pub before: Counts,
    pub during: Counts,
    pub after: Counts,
    /// In microseconds, of the calls `during`.
    pub latencies: Histogram<u64>,
    /// For each point, the share of clients with a breaker open.
    pub open: Vec<f64>,
    /// At the end.
    pub backlog: Nanos,
    pub last_answer: Nanos,
    /// At any service.
    pub all_attempts: u64,
}

impl Tally {
    pub fn new(scenario: &Scenario) -> Self {
        let (before, during, after) = Default::default();
        Self {
            watched: scenario.watched(),
            has_fault: scenario.fault().is_some(),
            slices_per_nano: SLICES as f64 / scenario.table.duration.0 as f64,
            slices: vec![Counts::default(); SLICES + 1],
            before,
            during,
            after,
            latencies: Histogram::new(2).expect("two digits are allowed"),
            open: Vec::new(),
            backlog: 0,
            last_answer: 0,
            all_attempts: 0,
        }
    }

    fn slice_at(&self, time: Nanos) -> usize {
        SLICES.min((time as f64 * self.slices_per_nano) as usize)
    }

    fn count(&mut self, time: Nanos, count: impl Fn(&mut Counts)) {
        let slice = self.slice_at(time);
        count(&mut self.slices[slice]);
        count(match time {
            _ if time < self.watched.start => &mut self.before,
            _ if time < self.watched.end || !self.has_fault => &mut self.during,
            _ => &mut self.after,
        });
    }

    pub fn begin(&mut self) {
        self.count(now(), |counts| counts.begun += 1);
    }

    /// Load is what reaches the last service.
    pub fn attempt(&mut self, is_last_service: bool) {
        self.all_attempts += 1;
        self.count(now(), |counts| counts.attempts += u64::from(is_last_service));
    }

    pub fn end(&mut self, began: Nanos, succeeded: bool) {
        self.last_answer = now();
        let took = self.last_answer - began;
        self.count(began, |counts| {
            counts.ended += 1;
            counts.succeeded += u64::from(succeeded);
            counts.seconds += seconds(took);
        });
        if self.watched.contains(&began) {
            self.latencies.record(took / 1000).expect("the histogram grows");
        }
    }

    pub fn sample(&mut self, open: f64, backlog: Nanos) {
        self.open.push(open);
        self.backlog = backlog;
    }

    pub fn point(&self, point: usize) -> Counts {
        Counts::sum(&self.slices[point * SLICES_PER_POINT..][..SLICES_PER_POINT])
    }

    /// The last twentieth of the run.
    pub fn ending(&self) -> Counts {
        Counts::sum(&self.slices[SLICES - SLICES / 20..SLICES])
    }

    /// The seconds from the end of the fault until calls stop failing, if they do. That is where
    /// failures have run furthest ahead of a tolerance, so that a stray one later does not count.
    pub fn recovery(&self) -> Option<f64> {
        let usual = self.before.failed() / self.before.begun.max(1) as f64;
        let tolerance = 0.01 + (2.0 * usual).min(0.25);
        let first = self.slice_at(self.watched.end + (0.5 / self.slices_per_nano) as Nanos);
        let (mut excess, mut peak, mut length) = (0.0, 0.0, 0);
        for (index, slice) in self.slices[first..SLICES].iter().enumerate() {
            excess += slice.failed() - tolerance * slice.begun as f64;
            if excess > peak {
                (peak, length) = (excess, index + 1);
            }
        }
        let rest = Counts::sum(&self.slices[first + length..SLICES]);
        let has_lasted = rest.begun > 0 && SLICES - first - length >= (SLICES - first) / 20;
        (length == 0 || has_lasted).then(|| length as f64 / self.slices_per_nano / 1e9)
    }
}
