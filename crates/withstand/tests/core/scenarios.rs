//! The default policy in five failures, through the public API in paused time.
//!
//! Each test runs one seed and leaves room for its noise. With `WITHSTAND_SEEDS=20` and
//! `--nocapture`, it prints the means and holds them to the exact targets.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use fastrand::Rng;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, sleep_until};
use withstand::Policy;

use crate::support::*;

const FAULT_BEGINS: f64 = 30.0;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Trouble {
    Flaky(f64),
    Outage,
    Overload,
    Stall,
}

#[derive(Clone, Copy)]
struct Scenario {
    trouble: Trouble,
    fault_lasts: f64,
    clients: usize,
    calls_per_second: f64,
}

impl Scenario {
    fn of(trouble: Trouble) -> Self {
        let fault_lasts = if trouble == Trouble::Stall { 10.0 } else { 30.0 };
        Self { trouble, fault_lasts, clients: 10, calls_per_second: 800.0 }
    }

    fn fault_ends(&self) -> f64 {
        FAULT_BEGINS + self.fault_lasts
    }

    fn is_faulty(&self, time: f64) -> bool {
        (FAULT_BEGINS..self.fault_ends()).contains(&time)
    }
}

struct Service {
    scenario: Scenario,
    rng: Rng,
    /// When the queue will be empty.
    busy_until: f64,
    attempts_in_fault: u32,
}

impl Service {
    /// When an attempt that arrives at `now` is answered, and whether it succeeds.
    fn answer(&mut self, now: f64) -> (f64, bool) {
        let faulty = self.scenario.is_faulty(now);
        self.attempts_in_fault += u32::from(faulty);
        let turn = self.busy_until.max(now);
        match self.scenario.trouble {
            Trouble::Stall => {
                let stalled = self.scenario.is_faulty(turn);
                self.busy_until = if stalled { self.scenario.fault_ends() } else { turn } + 0.001;
                (self.busy_until, true)
            }
            _ if !faulty => (now + 0.01, true),
            Trouble::Flaky(share) => (now + 0.01, self.rng.f64() >= share),
            Trouble::Overload if turn - now <= 0.05 => {
                self.busy_until = turn + 1.0 / 560.0;
                (self.busy_until + 0.01, true)
            }
            Trouble::Outage | Trouble::Overload => (now + 0.01, false),
        }
    }
}

#[derive(Debug, Default)]
struct Figures {
    /// The share of calls begun during the fault that succeed.
    success: f64,
    /// Attempts during the fault, per call begun during it.
    load: f64,
    attempts_per_client: f64,
    /// Failed calls begun after the fault, in seconds of traffic.
    loss_after: f64,
}

async fn simulate(scenario: Scenario, seed: u64) -> Figures {
    let mut rng = Rng::with_seed(seed);
    let timeout = (scenario.trouble == Trouble::Stall).then_some(secs(1));
    let client = |_| Policy::builder("client").attempt_timeout(timeout).seed(rng.u64(..)).build();
    let clients: Vec<_> = (0..scenario.clients).map(client).map(Result::unwrap).collect();
    let service = Service { scenario, rng: rng.fork(), busy_until: 0.0, attempts_in_fault: 0 };
    let (service, start) = (Arc::new(Mutex::new(service)), Instant::now());
    let at = move |seconds| start + Duration::from_secs_f64(seconds);
    let (mut calls, mut begun) = (JoinSet::new(), 0.0);
    while begun < scenario.fault_ends().max(60.0) + 90.0 {
        sleep_until(at(begun)).await;
        let (policy, service) = (rng.choice(&clients).unwrap().clone(), Arc::clone(&service));
        calls.spawn(async move {
            let attempt = || {
                let (when, good) = service.lock().unwrap().answer(start.elapsed().as_secs_f64());
                after(at(when) - Instant::now(), if good { Ok(()) } else { transient() })
            };
            (begun, policy.call(attempt).await.is_ok())
        });
        begun -= (1.0 - rng.f64()).ln() / scenario.calls_per_second;
    }
    let calls = calls.join_all().await;
    let count = |counts: &dyn Fn(f64, bool) -> bool| {
        calls.iter().filter(|(begun, good)| counts(*begun, *good)).count() as f64
    };
    let in_fault = count(&|begun, _| scenario.is_faulty(begun));
    let attempts = f64::from(service.lock().unwrap().attempts_in_fault);
    let lost = count(&|begun, good| begun >= scenario.fault_ends() && !good);
    Figures {
        success: count(&|begun, good| scenario.is_faulty(begun) && good) / in_fault,
        load: attempts / in_fault,
        attempts_per_client: attempts / scenario.clients as f64,
        loss_after: lost / scenario.calls_per_second,
    }
}

fn seeds() -> u64 {
    std::env::var("WITHSTAND_SEEDS").map_or(1, |seeds| seeds.parse().unwrap())
}

/// The target for a mean over many seeds, or the looser one for a single seed.
fn target(mean: f64, single: f64) -> f64 {
    if seeds() >= 20 { mean } else { single }
}

async fn mean(trouble: Trouble) -> Figures {
    let mut mean = Figures::default();
    for seed in 0..seeds() {
        let figures = simulate(Scenario::of(trouble), seed).await;
        mean.success += figures.success / seeds() as f64;
        mean.load += figures.load / seeds() as f64;
        mean.attempts_per_client += figures.attempts_per_client / seeds() as f64;
        mean.loss_after += figures.loss_after / seeds() as f64;
    }
    println!("{trouble:?}: {mean:.5?}");
    mean
}

#[tokio::test(start_paused = true)]
async fn flaky_10() {
    assert!(mean(Trouble::Flaky(0.1)).await.success >= target(0.9998, 0.9997));
}

#[tokio::test(start_paused = true)]
async fn flaky_30() {
    assert!(mean(Trouble::Flaky(0.3)).await.success >= target(0.99, 0.989));
}

#[tokio::test(start_paused = true)]
async fn outage() {
    let figures = mean(Trouble::Outage).await;
    assert!(figures.load <= 0.06 && figures.loss_after <= target(1.0, 1.3));
}

#[tokio::test(start_paused = true)]
async fn overload() {
    let figures = mean(Trouble::Overload).await;
    assert!(figures.success >= 0.69 && figures.load <= 1.40);
}

#[tokio::test(start_paused = true)]
async fn stall() {
    assert!(mean(Trouble::Stall).await.loss_after <= target(2.4, 2.7));
}

#[tokio::test(start_paused = true)]
async fn a_client_sends_at_most_90_attempts_into_an_outage_plus_one_a_second() {
    let fleets =
        [(1, 800.0, 5.0), (1, 1.0, 300.0), (3, 30.0, 10.0), (100, 400.0, 60.0), (2, 100.0, 600.0)];
    for (clients, calls_per_second, fault_lasts) in fleets {
        let scenario =
            Scenario { trouble: Trouble::Outage, fault_lasts, clients, calls_per_second };
        let attempts = simulate(scenario, 1).await.attempts_per_client;
        println!("{clients} clients, {calls_per_second}/s, {fault_lasts} s: {attempts}");
        assert!(attempts <= 90.0 + fault_lasts);
    }
}

#[tokio::test(start_paused = true)]
async fn a_lone_slow_client_gets_its_retries_and_its_breaker_opens_within_a_minute() {
    let policy = Policy::builder("lone").seed(1).build().unwrap();
    for _ in 0..600 {
        let tries = Tries::default();
        tokio::join!(policy.call(|| tries.succeed_at(2)), sleep(secs(1))).0.unwrap();
    }
    let outage = async {
        while policy.call(|| after(ms(10), transient())).await.unwrap_err().attempts() > 0 {
            if policy.breaker().unwrap().state() == withstand::State::Open {
                break;
            }
            sleep(secs(1)).await;
        }
    };
    assert!(timed(outage).await.1 <= secs(60));
}
