//! What the default policy must achieve, as means over 20 seeds.

use crate::*;

fn default_in(name: &str) -> Outcome {
    run(built_in(name), preset("default"), 20)
}

#[test]
fn flaky() {
    assert!(default_in("flaky-10").success >= 0.9998);
    assert!(default_in("flaky-30").success >= 0.99);
}

#[test]
fn outage() {
    let outcome = default_in("outage");
    assert!(outcome.load <= 0.06 && outcome.loss_after_s <= 1.0, "{:?}", outcome.cells());
}

#[test]
fn overload() {
    let outcome = default_in("overload");
    assert!(outcome.success >= 0.69 && outcome.load <= 1.40, "{:?}", outcome.cells());
}

#[test]
fn stall() {
    let outcome = default_in("stall");
    assert!(outcome.loss_after_s <= 2.4, "{:?}", outcome.cells());
}

#[test]
fn a_lost_region_fails_no_call() {
    assert_eq!(run(built_in("region-loss"), preset("default"), 2).success, 1.0);
}

#[test]
fn a_client_sends_at_most_90_attempts_into_an_outage_plus_one_a_second() {
    for (clients, rate, lasts) in
        [(1, 800, 5), (1, 1, 300), (3, 30, 10), (100, 400, 60), (2, 100, 600)]
    {
        let outage = scenario(&format!(
            "clients = {clients}\nrate = {rate}\nduration = '{}s'\n\
             service = [{{ p50 = '10ms', fault = [{{ at = '30s', for = '{lasts}s', fail = 1 }}] }}]",
            lasts + 40
        ));
        let attempts = run(outage, preset("default"), 2).load * f64::from(rate * lasts);
        assert!(attempts / f64::from(clients) <= f64::from(90 + lasts), "{clients}: {attempts}");
    }
}
