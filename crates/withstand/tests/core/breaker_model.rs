//! The breaker against a model that keeps every call and counts them afresh each time.

use proptest::prelude::*;
use withstand::{Breaker, Health, State, Window};

use crate::support::{ms, on_manual_clock, seeded};

const COOL_DOWN: u64 = 50;
const PROBE_TIMEOUT: u64 = 70;
const SLOW_AFTER: u64 = 25;
const MIN_CALLS: usize = 3;

#[derive(Clone, Copy, Debug)]
struct Setup {
    window: Window,
    consecutive: usize,
    failure_rate: f64,
    slow_rate: Option<f64>,
    probes: usize,
}

#[derive(Clone, Copy, Debug)]
enum Step {
    Call(Health),
    Acquire,
    Finish(usize, Health),
    Drop(usize),
    Advance(u64),
    Look,
    Reset,
}

#[derive(Clone, Copy, PartialEq)]
struct Pass {
    id: usize,
    generation: u32,
    issued: u64,
}

struct Ended {
    at: u64,
    health: Health,
    slow: bool,
}

struct Model {
    setup: Setup,
    now: u64,
    state: State,
    since: u64,
    generation: u32,
    ended: Vec<Ended>,
    running: Vec<Pass>,
}

impl Model {
    fn enter(&mut self, state: State) {
        (self.state, self.since, self.generation) = (state, self.now, self.generation + 1);
        self.ended.clear();
        self.running.clear();
    }

    fn state(&mut self) -> State {
        if self.state == State::Open && self.now >= self.since + COOL_DOWN {
            self.enter(State::HalfOpen);
        }
        self.state
    }

    /// The successes and failures in the window.
    fn window(&self) -> Vec<&Ended> {
        let judged = self.ended.iter().filter(|call| call.health != Health::Excluded);
        match self.setup.window {
            _ if self.state != State::Closed => judged.collect(),
            Window::Calls(size) => {
                let old = judged.clone().count().saturating_sub(size as usize);
                judged.skip(old).collect()
            }
            Window::Time { span, buckets } => {
                let bucket = |at| (at - self.since) / (span / buckets).as_millis() as u64;
                judged.filter(|call| bucket(self.now) - bucket(call.at) < buckets.into()).collect()
            }
            _ => judged.collect(),
        }
    }

    fn count(&self, matches: impl Fn(&Ended) -> bool) -> usize {
        self.window().into_iter().filter(|call| matches(call)).count()
    }

    fn failures_in_a_row(&self) -> usize {
        let calls = match self.setup.window {
            Window::Calls(_) => {
                self.ended.iter().filter(|c| c.health != Health::Excluded).collect()
            }
            _ => self.window(),
        };
        calls.iter().rev().take_while(|call| call.health == Health::Failure).count()
    }

    fn acquire(&mut self, id: usize) -> Option<Pass> {
        let state = self.state();
        let holding = self.running.iter().filter(|pass| self.now < pass.issued + PROBE_TIMEOUT);
        let room = holding.count() + self.window().len() < self.setup.probes;
        let pass = Pass { id, generation: self.generation, issued: self.now };
        (state == State::Closed || (state == State::HalfOpen && room)).then(|| {
            self.running.push(pass);
            pass
        })
    }

    fn finish(&mut self, pass: Pass, health: Option<Health>) {
        let state = self.state();
        if pass.generation != self.generation {
            return;
        }
        let late = self.now - pass.issued > SLOW_AFTER;
        let health = health.unwrap_or(if late { Health::Failure } else { Health::Excluded });
        let slow = late && health != Health::Excluded;
        self.running.retain(|other| *other != pass);
        self.ended.push(Ended { at: self.now, health, slow });
        let bad = health == Health::Failure || (slow && self.setup.slow_rate.is_some());
        let size = self.window().len();
        let over = |count: usize, rate| size >= MIN_CALLS && count as f64 / size as f64 >= rate;
        let trips = self.failures_in_a_row() >= self.setup.consecutive
            || over(self.count(|call| call.health == Health::Failure), self.setup.failure_rate)
            || self.setup.slow_rate.is_some_and(|rate| over(self.count(|call| call.slow), rate));
        if bad && (trips || state == State::HalfOpen) {
            self.enter(State::Open);
        } else if state == State::HalfOpen && size >= self.setup.probes {
            self.enter(State::Closed);
        }
    }
}

fn any_setup() -> impl Strategy<Value = Setup> {
    let window = prop_oneof![
        (3..9u32).prop_map(Window::Calls),
        (1..5u32).prop_map(|buckets| Window::Time { span: ms(20) * buckets, buckets }),
        Just(Window::All),
    ];
    (window, 1..12usize, 0.3..=1.0, prop::option::of(0.3..=1.0), 1..4usize).prop_map(
        |(window, consecutive, failure_rate, slow_rate, probes)| Setup {
            window,
            consecutive,
            failure_rate,
            slow_rate,
            probes,
        },
    )
}

fn any_step() -> impl Strategy<Value = Step> {
    let health = || prop_oneof![6 => Just(Health::Success), 3 => Just(Health::Failure), 1 => Just(Health::Excluded)];
    prop_oneof![
        40 => health().prop_map(Step::Call),
        10 => Just(Step::Acquire),
        8 => (0..99usize, health()).prop_map(|(which, health)| Step::Finish(which, health)),
        2 => (0..99usize).prop_map(Step::Drop),
        15 => (0..40u64).prop_map(Step::Advance),
        8 => Just(Step::Look),
        1 => Just(Step::Reset),
    ]
}

fn check(setup: Setup, steps: Vec<Step>) {
    let mut builder = Breaker::builder()
        .window(setup.window)
        .min_calls(MIN_CALLS as u32)
        .consecutive(setup.consecutive as u32)
        .failure_rate(setup.failure_rate)
        .slow_after(ms(SLOW_AFTER))
        .cool_down(ms(COOL_DOWN))
        .probes(setup.probes as u32)
        .probe_timeout(ms(PROBE_TIMEOUT));
    if let Some(rate) = setup.slow_rate {
        builder = builder.slow_rate(rate);
    }
    let (breaker, clock) = on_manual_clock(builder);
    let (ended, running) = (Vec::new(), Vec::new());
    let mut model =
        Model { setup, now: 0, state: State::Closed, since: 0, generation: 0, ended, running };
    let mut held = Vec::new();
    for (id, step) in steps.into_iter().chain([Step::Look]).enumerate() {
        if matches!(step, Step::Acquire | Step::Call(_)) {
            let (permit, pass) = (breaker.acquire().ok(), model.acquire(id));
            assert_eq!(permit.is_some(), pass.is_some(), "step {id}");
            held.extend(permit.zip(pass));
        }
        let (which, health) = match step {
            Step::Call(health) => (held.len().saturating_sub(1), Some(health)),
            Step::Finish(which, health) => (which, Some(health)),
            Step::Drop(which) => (which, None),
            Step::Acquire => continue,
            Step::Advance(millis) => {
                clock.advance(ms(millis));
                model.now += millis;
                continue;
            }
            Step::Reset => {
                breaker.reset();
                model.enter(State::Closed);
                continue;
            }
            Step::Look => {
                assert_eq!(breaker.state(), model.state(), "step {id}");
                let counts = breaker.counts();
                let modelled = [
                    model.count(|call| call.health == Health::Success),
                    model.count(|call| call.health == Health::Failure),
                    model.count(|call| call.slow),
                    model.failures_in_a_row(),
                ];
                let real =
                    [counts.successes, counts.failures, counts.slow, counts.consecutive_failures];
                assert_eq!(real, modelled.map(|count| count as u64), "step {id}");
                continue;
            }
        };
        if !held.is_empty() {
            let (permit, pass) = held.remove(which % held.len());
            match health {
                Some(health) => permit.record(health),
                None => drop(permit),
            }
            model.finish(pass, health);
        }
    }
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn the_breaker_agrees_with_the_model(
        setup in any_setup(),
        steps in prop::collection::vec(any_step(), 0..400),
    ) {
        check(setup, steps);
    }
}
