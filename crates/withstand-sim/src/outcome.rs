//! The runs of one policy in one scenario, put together.

use std::ops::Range;

use serde::Serialize;

use crate::clock::seconds;
use crate::tally::{Counts, POINTS, Tally};
use crate::{Candidate, Scenario};

/// How one policy did in one scenario. Figures are means over the seeds. With no fault in the
/// scenario, "during the fault" is the whole run.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Outcome {
    /// The scenario's name.
    pub scenario: String,
    /// The candidate's name.
    pub policy: String,
    /// The share of calls begun during the fault that succeed.
    pub success: f64,
    /// Attempts that reach the last service during the fault, for each call begun during it.
    pub load: f64,
    /// Failed calls begun after the fault, in seconds of traffic.
    pub loss_after_s: f64,
    /// From the end of the fault until calls stop failing. `None` if with some seed they never do.
    pub recovery_s: Option<f64>,
    /// Of the calls begun during the fault, failed ones too.
    #[serde(flatten)]
    pub latency: Latency,
    /// When the last call ended.
    pub last_answer_s: f64,
    /// Attempts in the whole run, at any service.
    pub attempts: f64,
    /// How far the seeds differ.
    pub spread: Spread,
    /// How many runs there were.
    pub seeds: usize,
    /// The result in plain words.
    pub verdict: String,
    /// The scenario in plain words.
    pub assumptions: String,
    /// When the fault was, in seconds.
    #[serde(skip)]
    pub fault: Option<Range<f64>>,
    /// The course of the run.
    #[serde(skip)]
    pub timeline: Vec<Point>,
}

/// Quantiles of the time that calls took, with all seeds together, in milliseconds, to within 1%.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Latency {
    /// The median.
    pub p50_ms: f64,
    /// The 99th percentile.
    pub p99_ms: f64,
    /// The 99.9th percentile.
    pub p999_ms: f64,
}

/// Standard deviations over the seeds.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Spread {
    /// Of [`Outcome::success`].
    pub success: f64,
    /// Of [`Outcome::load`].
    pub load: f64,
    /// Of [`Outcome::loss_after_s`].
    pub loss_after_s: f64,
}

/// A short span of a run.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Point {
    /// Its middle, in seconds.
    pub time: f64,
    /// Calls a second that began in it and succeeded.
    pub goodput: f64,
    /// Attempts a second at the last service.
    pub load: f64,
    /// The mean time that its calls took.
    pub latency_ms: f64,
    /// The share of clients with a breaker that is not closed.
    pub breakers_open: f64,
}

struct Runs<'a>(Vec<&'a Tally>);

impl Runs<'_> {
    fn mean(&self, figure: impl Fn(&Tally) -> f64) -> f64 {
        self.0.iter().map(|run| figure(run)).sum::<f64>() / self.0.len() as f64
    }

    fn deviation(&self, figure: impl Fn(&Tally) -> f64) -> f64 {
        let (mean, count) = (self.mean(&figure), self.0.len() as f64);
        (self.mean(|run| (figure(run) - mean).powi(2)) * count / (count - 1.0).max(1.0)).sqrt()
    }

    fn point(&self, point: usize, span: f64) -> Point {
        let counts: Vec<_> = self.0.iter().map(|run| run.point(point)).collect();
        let (sum, seconds) = (Counts::sum(&counts), span * counts.len() as f64);
        Point {
            time: span * (point as f64 + 0.5),
            goodput: sum.succeeded as f64 / seconds,
            load: sum.attempts as f64 / seconds,
            latency_ms: sum.mean_ms(),
            breakers_open: self.mean(|run| run.open[point]),
        }
    }

    fn why_it_never_recovers(&self) -> &'static str {
        let is_queued = self.mean(|run| seconds(run.backlog)) > 0.01;
        let is_amplified = self.mean(|run| per_call(run.ending().attempts, run.ending())) > 1.1;
        match (is_queued, is_amplified) {
            (true, true) => "retries keep the queue full",
            _ if self.mean(|run| run.open[POINTS - 1]) > 0.0 => "breakers are still open",
            (true, false) => "the queue stays full",
            (false, _) => "calls still fail",
        }
    }
}

/// A name from a file must not steer a terminal, or break an image.
fn printable(name: &str) -> String {
    name.chars()
        .map(|it| if it.is_control() { it.escape_default().to_string() } else { it.into() })
        .collect()
}

fn time(millis: f64) -> String {
    match millis {
        ..9.95 => format!("{millis:.1} ms"),
        ..999.5 => format!("{millis:.0} ms"),
        _ => format!("{:.1} s", millis / 1e3),
    }
}

fn per_call(count: u64, counts: Counts) -> f64 {
    count as f64 / counts.begun.max(1) as f64
}

impl Outcome {
    pub(crate) fn new(
        scenario: &Scenario,
        candidate: &Candidate,
        runs: &[Tally],
    ) -> Result<Self, crate::Error> {
        // A run with no call during the fault says nothing about it.
        let runs = Runs(runs.iter().filter(|run| run.during.begun > 0).collect());
        if runs.0.is_empty() {
            return Err(crate::Error(format!(
                "in {:?} no call begins during the fault; raise the rate",
                scenario.name()
            )));
        }
        let success = |run: &Tally| per_call(run.during.succeeded, run.during);
        let load = |run: &Tally| per_call(run.during.attempts, run.during);
        let loss = |run: &Tally| run.after.failed() / scenario.table.rate.max(f64::MIN_POSITIVE);
        let recovery: Option<f64> = runs.0.iter().map(|run| run.recovery()).sum();
        let mut latencies = runs.0[0].latencies.clone();
        runs.0[1..].iter().for_each(|run| latencies += &run.latencies);
        let quantile = |quantile| latencies.value_at_quantile(quantile) as f64 / 1e3;
        let span = seconds(scenario.table.duration.0) / POINTS as f64;
        let mut outcome = Self {
            scenario: printable(scenario.name()),
            policy: printable(candidate.name()),
            success: runs.mean(success),
            load: runs.mean(load),
            loss_after_s: runs.mean(loss),
            recovery_s: recovery.map(|sum| sum / runs.0.len() as f64),
            latency: Latency {
                p50_ms: quantile(0.5),
                p99_ms: quantile(0.99),
                p999_ms: quantile(0.999),
            },
            last_answer_s: runs.mean(|run| seconds(run.last_answer)),
            attempts: runs.mean(|run| run.all_attempts as f64),
            spread: Spread {
                success: runs.deviation(success),
                load: runs.deviation(load),
                loss_after_s: runs.deviation(loss),
            },
            seeds: runs.0.len(),
            verdict: String::new(),
            assumptions: scenario.assumptions(),
            fault: scenario.fault().map(|fault| seconds(fault.start)..seconds(fault.end)),
            timeline: (0..POINTS).map(|point| runs.point(point, span)).collect(),
        };
        outcome.verdict = outcome.judge(&runs);
        Ok(outcome)
    }

    fn judge(&self, runs: &Runs<'_>) -> String {
        let Some(recovery) = self.recovery_s else {
            return format!("never recovers: {}", runs.why_it_never_recovers());
        };
        let before = Counts::sum(&runs.0.iter().map(|run| run.before).collect::<Vec<_>>());
        let usual_ms = if before.ended > 0 { before.mean_ms() } else { self.latency.p50_ms };
        let calls = match 1.0 - self.success {
            ..0.001 if self.latency.p999_ms > 50.0 * usual_ms => {
                format!("rides it out, but 1 call in 1,000 takes {}", time(self.latency.p999_ms))
            }
            ..0.001 => "rides it out".to_owned(),
            0.995.. => "loses all calls".to_owned(),
            lost @ ..0.0995 => format!("loses {:.1}% of calls", lost * 100.0),
            lost => format!("loses {:.0}% of calls", lost * 100.0),
        };
        let load = match self.load {
            ..0.5 => Some("spares the service".to_owned()),
            2.0.. => Some(format!("sends {:.0} times the load", self.load)),
            _ => None,
        };
        let recovery = match recovery {
            _ if self.fault.is_none() || (self.success > 0.999 && recovery < 0.05) => None,
            ..0.05 => Some("recovers at once".to_owned()),
            ..9.95 => Some(format!("recovers in {recovery:.1} s")),
            _ => Some(format!("recovers in {recovery:.0} s")),
        };
        [Some(calls), load, recovery].into_iter().flatten().collect::<Vec<_>>().join(", ")
    }

    /// The headings of [`cells`](Self::cells).
    pub const HEADINGS: [&str; 8] =
        ["policy", "success", "load", "loss after", "p50", "p99", "p99.9", "verdict"];

    /// The outcome as a row of a table.
    pub fn cells(&self) -> [String; 8] {
        [
            self.policy.clone(),
            format!("{:.2}% ±{:.2}", self.success * 100.0, self.spread.success * 100.0),
            format!("{:.2} ±{:.2}", self.load, self.spread.load),
            format!("{:.1} s ±{:.1}", self.loss_after_s, self.spread.loss_after_s),
            time(self.latency.p50_ms),
            time(self.latency.p99_ms),
            time(self.latency.p999_ms),
            self.verdict.clone(),
        ]
    }

    /// What the cells mean.
    pub fn legend(&self) -> String {
        format!(
            "Means over the seeds ({}), ± their standard deviation. Success and latency are of the calls begun during the \
             fault. Load is the attempts that reach the last service for each of those. Loss after is the failed \
             calls begun later, in seconds of traffic.",
            self.seeds
        )
    }
}
