//! What the model does, and how it is judged.

use std::time::Duration;

use withstand::Policy;
use withstand_sim::{Scale, Thresholds};

use crate::*;

fn at_rate(name: &str, rate: f64) -> Scenario {
    built_in(name).scaled(&Scale { rate: Some(rate), ..Scale::default() }).unwrap()
}

#[test]
fn the_same_seed_gives_the_same_result_with_every_stage() {
    let stages = "deadline = '2s'\nhedge = { quantile = 0.9 }\nbulkhead = { limit = 2, queue = 4 }\n\
                  rate_limit = { calls = 5, per = '1s', max_wait = '100ms' }";
    let study = |seed| {
        let presets = ["default"].iter().chain(&Candidate::MODELS).map(|name| preset(name));
        let scenarios = Scenario::BUILT_IN.map(|name| at_rate(name, 40.0));
        Study::new(scenarios, presets.chain([policy(stages)])).seeds(seed, 1).run().unwrap()
    };
    let first = study(7);
    for (first, again) in first.iter().zip(study(7)) {
        assert!(*first == again, "{} in {}", again.policy, again.scenario);
    }
    assert!(first != study(8));
}

#[test]
fn verdicts_name_the_cause() {
    let verdict = |scenario, policy| run(at_rate(scenario, 200.0), preset(policy), 1).verdict;
    assert_eq!(verdict("stall", "naive-retries"), "never recovers: retries keep the queue full");
    assert_eq!(verdict("outage", "no-retries"), "loses all calls, recovers at once");
    assert!(
        verdict("outage", "default")
            .starts_with("loses all calls, spares the service, recovers in ")
    );
    assert_eq!(verdict("flaky-10", "default"), "rides it out");
    let stubborn = policy("breaker = { cool_down = '1h' }");
    assert_eq!(
        run(at_rate("outage", 200.0), stubborn, 1).verdict,
        "never recovers: breakers are still open"
    );
}

#[test]
fn failures_that_were_there_before_the_fault_do_not_hide_a_recovery() {
    let scale =
        Scale { rate: Some(200.0), p99: Some(Duration::from_millis(100)), ..Scale::default() };
    let hasty = policy("preset = 'retry'\nattempts = 1\nattempt_timeout = '50ms'");
    let outcome = run(built_in("outage").scaled(&scale).unwrap(), hasty, 3);
    assert!(outcome.loss_after_s > 1.0 && outcome.recovery_s.is_some_and(|time| time < 1.0));
}

#[test]
fn in_a_chain_naive_retries_multiply_and_ours_add() {
    let load = |policy| run(at_rate("chain", 50.0), policy, 1).load;
    assert!((60.0..=66.0).contains(&load(preset("naive-retries"))));
    assert!(
        (9.0..=10.5).contains(&load(policy("preset = 'retry'\nattempts = 4\nbackoff = '1ms'")))
    );
}

#[test]
fn a_hedge_cuts_the_slow_tail() {
    let tail = |keys| run(at_rate("slow-tail", 400.0), policy(keys), 1).latency.p999_ms;
    assert!(tail("") > 990.0 && tail("hedge = { after = '20ms' }") < 31.0);
}

#[test]
fn scaling_gives_the_users_figures_and_keeps_the_faults_proportions() {
    let [p50, p99] = [400, 3000].map(|millis| Some(Duration::from_millis(millis)));
    let scale = Scale { rate: Some(200.0), clients: Some(3), p50, p99 };
    let scaled = |name| run(built_in(name).scaled(&scale).unwrap(), preset("no-retries"), 5);
    let latency = scaled("flaky-10").latency;
    assert!((385.0..415.0).contains(&latency.p50_ms) && (2800.0..3200.0).contains(&latency.p99_ms));
    assert!((0.65..0.72).contains(&scaled("overload").success));
    let stall = scaled("stall");
    assert!(
        stall.assumptions.starts_with("3 clients make 200 calls")
            && stall.assumptions.ends_with("one of 9s.")
    );
    assert!(stall.timeline[10].goodput > 180.0, "a healthy service must not time out");
}

#[test]
fn a_key_can_be_varied() {
    let load = |key, value| {
        run(at_rate("outage", 50.0), preset("naive-retries").with(key, value).unwrap(), 1).load
    };
    assert_eq!([load("attempts", "2"), load("attempts", "7")].map(f64::round), [2.0, 7.0]);
    assert!(load("breaker.consecutive", "1") < 1.0);
    assert!(load("deadline", "15ms") < 2.1);
}

#[test]
fn a_call_that_never_ends_has_failed() {
    let stop = "rate = 10\nduration = '1h'\nservice = [{ p50 = '1ms', capacity = 1, fault = [{ at = '59 min', for = '1s' }] }]";
    assert_eq!(run(scenario(stop), preset("default"), 1).success, 0.0);
}

#[test]
fn thresholds_name_each_miss() {
    let single = Candidate::new("single", || Policy::builder("p").attempts(1).no_breaker());
    let outcome = run(at_rate("stall", 200.0), single, 1);
    let strict = Thresholds {
        min_success: Some(0.5),
        max_load: Some(0.5),
        max_recovery: Some(Duration::from_secs(5)),
    };
    assert_eq!(strict.misses(&outcome).len(), 3);
    assert_eq!(strict.misses(&outcome)[1], r#""single" in "stall": load is 1.000, over 0.5"#);
    let lax = Thresholds {
        min_success: Some(0.0),
        max_load: Some(1.0),
        max_recovery: Some(Duration::from_secs(60)),
    };
    assert_eq!(lax.misses(&outcome), [""; 0]);
}

#[test]
fn memory_does_not_grow_with_the_calls() {
    let pool = rayon::ThreadPoolBuilder::new().num_threads(1).build().unwrap();
    let peak = |seconds| {
        let flaky = format!(
            "duration = '{seconds}s'\nservice = [{{ p50 = '10ms', fault = [{{ at = '1s', for = '{}s', fail = 0.1 }}] }}]",
            seconds - 2
        );
        pool.install(|| {
            allocation_counter::measure(|| _ = run(scenario(&flaky), preset("default"), 1))
                .bytes_max
        })
    };
    let (short, long) = (peak(50), peak(500));
    assert!(long < short + short / 4, "{short} and {long}");
}
