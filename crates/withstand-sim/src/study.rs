use std::sync::atomic::{AtomicU64, Ordering};

use rayon::prelude::*;

use crate::run::run;
use crate::tally::POINTS;
use crate::{Candidate, Error, Outcome, Scenario};

const MOST_CALLS: f64 = 2e9;
const MOST_SEEDS: u32 = 1000;
const MOST_RUNS: usize = 100_000;

/// Each candidate in each scenario, with several seeds.
#[derive(Debug)]
pub struct Study {
    scenarios: Vec<Scenario>,
    candidates: Vec<Candidate>,
    first_seed: u64,
    seeds: u32,
    points_done: AtomicU64,
}

impl Study {
    /// With five seeds.
    pub fn new(
        scenarios: impl IntoIterator<Item = Scenario>,
        candidates: impl IntoIterator<Item = Candidate>,
    ) -> Self {
        let (scenarios, candidates) =
            (scenarios.into_iter().collect(), candidates.into_iter().collect());
        Self { scenarios, candidates, first_seed: 0, seeds: 5, points_done: 0.into() }
    }

    /// Uses `count` seeds, from `first` on.
    #[must_use]
    pub fn seeds(self, first: u64, count: u32) -> Self {
        Self { first_seed: first, seeds: count, ..self }
    }

    /// Runs it on every core. The outcomes are in the order of the scenarios, and then of the candidates.
    pub fn run(&self) -> Result<Vec<Outcome>, Error> {
        self.check()?;
        self.points_done.store(0, Ordering::Relaxed);
        let pairs: Vec<_> = self
            .scenarios
            .iter()
            .flat_map(|scenario| self.candidates.iter().map(move |it| (scenario, it)))
            .collect();
        let outcome = |(scenario, candidate): (&Scenario, &Candidate)| {
            let seeds =
                (0..self.seeds).into_par_iter().map(|nth| self.first_seed.wrapping_add(nth.into()));
            let runs = seeds.map(|seed| run(scenario, candidate, seed, &self.points_done));
            Outcome::new(scenario, candidate, &runs.collect::<Result<Vec<_>, _>>()?)
        };
        pairs.into_par_iter().with_max_len(1).map(outcome).collect()
    }

    /// How far [`run`](Self::run) has come, from 0 to 1. Ask from another thread.
    pub fn progress(&self) -> f64 {
        self.points_done.load(Ordering::Relaxed) as f64 / (self.runs() * POINTS).max(1) as f64
    }

    fn runs(&self) -> usize {
        self.scenarios.len() * self.candidates.len() * self.seeds as usize
    }

    fn check(&self) -> Result<(), Error> {
        let work = |it: &Scenario| it.table.calls() + f64::from(it.table.clients);
        let calls = self.scenarios.iter().map(work).sum::<f64>()
            * self.candidates.len() as f64
            * f64::from(self.seeds);
        let less = "take fewer scenarios, policies or seeds";
        Err(Error(if !(1..=MOST_SEEDS).contains(&self.seeds) {
            "the seeds must be from 1 to 1,000".into()
        } else if self.runs() > MOST_RUNS {
            format!("that is {} runs, and the limit is 100,000; {less}", self.runs())
        } else if calls > MOST_CALLS {
            format!(
                "that is {calls:.0} calls in all, and the limit is 2 billion; {less}, or a lower rate"
            )
        } else {
            return Ok(());
        }))
    }
}
