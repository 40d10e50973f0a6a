//! One policy in one scenario, with one seed.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};
use rand_distr::Exp1;

use crate::clock::{self, Nanos};
use crate::tally::{POINTS, Tally};
use crate::tasks::Tasks;
use crate::world::World;
use crate::{Candidate, Error, Scenario};

const MOST_IN_FLIGHT: usize = 1_000_000;
const MOST_ATTEMPTS_PER_CALL: f64 = 200.0;
/// Any run may make so many.
const FREE_ATTEMPTS: f64 = 1e7;
/// A call that has not ended so long after the last one began counts as failed.
const AFTERMATH: Duration = Duration::from_secs(600);

/// Adds [`POINTS`] to `progress` as it goes.
pub fn run(
    scenario: &Scenario,
    candidate: &Candidate,
    seed: u64,
    progress: &AtomicU64,
) -> Result<Tally, Error> {
    clock::reset();
    let world = World::new(scenario, candidate, seed)?;
    let result = drive(&world, scenario, seed, progress);
    clock::reset();
    result.map_err(|limit| {
        Error(format!("{:?} in {:?} {limit}", candidate.name(), scenario.name()))
    })?;
    Ok(world.tally.into_inner())
}

fn drive(
    world: &World<'_>,
    scenario: &Scenario,
    seed: u64,
    progress: &AtomicU64,
) -> Result<(), &'static str> {
    let table = &scenario.table;
    let most_attempts = (FREE_ATTEMPTS + MOST_ATTEMPTS_PER_CALL * table.calls()) as u64;
    let mut calls = Calls { running: Tasks::new(), world, most_attempts };
    let mut arrivals = arrivals(scenario, seed).peekable();
    for point in 1..=POINTS as Nanos {
        let end = table.duration.0 * point / POINTS as Nanos;
        while let Some((at, client)) = arrivals.next_if(|(at, _)| *at < end) {
            calls.run_until(at)?;
            world.tally.borrow_mut().begin();
            calls.start(world.call(client))?;
        }
        calls.run_until(end)?;
        world.tally.borrow_mut().sample(world.open_share(), world.backlog());
        progress.fetch_add(1, Ordering::Relaxed);
    }
    calls.run_until(table.duration.0 + clock::nanos(AFTERMATH))
}

/// When each call begins, and whose it is. They have their own randomness, so that every policy meets
/// the same traffic.
fn arrivals(scenario: &Scenario, seed: u64) -> impl Iterator<Item = (Nanos, usize)> {
    let (table, mut rng, mut seconds) = (&scenario.table, SmallRng::seed_from_u64(!seed), 0.0);
    let together =
        (0..table.clients as usize).filter(|_| table.start_together).map(|client| (0, client));
    let steady = std::iter::repeat_with(move || {
        seconds += rng.sample::<f64, _>(Exp1) / table.rate;
        ((seconds * 1e9) as Nanos, rng.random_range(0..table.clients) as usize)
    });
    together.chain(steady.take_while(|_| table.rate > 0.0))
}

struct Calls<'a, F> {
    running: Tasks<F>,
    world: &'a World<'a>,
    most_attempts: u64,
}

impl<F: Future<Output = ()>> Calls<'_, F> {
    fn start(&mut self, call: F) -> Result<(), &'static str> {
        if self.running.in_flight() >= MOST_IN_FLIGHT {
            return Err("passes the limit of a million calls in flight; lower the rate");
        }
        self.running.start(call);
        Ok(())
    }

    fn run_until(&mut self, time: Nanos) -> Result<(), &'static str> {
        while let Some(task) = clock::ring_next(time) {
            self.running.resume(task);
            if self.world.tally.borrow().all_attempts > self.most_attempts {
                return Err(
                    "passes the limit of 200 attempts for each call; limit its attempts or lengthen its backoff",
                );
            }
        }
        clock::move_to(time);
        Ok(())
    }
}
