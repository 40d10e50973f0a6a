//! Results that others have published or proved.

use withstand_sim::Scale;

use crate::*;

fn gap(ours: f64, theirs: f64) -> f64 {
    (ours / theirs - 1.0).abs()
}

/// The writes and milliseconds are those of AWS's backoff simulator (aws-samples/aws-arch-backoff-simulator,
/// commit 66cb169), for 10, 50, 100 and 190 clients.
#[test]
fn contention_matches_the_aws_backoff_simulator() {
    let backoff =
        |first, jitter| format!("{{ first = '{first}ms', max = '2s', jitter = '{jitter}' }}");
    let published = [
        ("'0s'".into(), [(49, 376), (687, 1135), (2428, 2028), (8008, 3538)]),
        (backoff(10, "none"), [(51, 3539), (618, 35830), (1846, 62820), (5162, 101_295)]),
        (backoff(10, "equal"), [(42, 719), (347, 4190), (811, 6639), (1761, 9385)]),
        (backoff(10, "full"), [(39, 451), (332, 2967), (796, 5064), (1770, 7459)]),
        (backoff(5, "decorrelated"), [(37, 426), (375, 2218), (1000, 4758), (2425, 7973)]),
    ];
    let mut worst = (0.0, 0.0);
    for (backoff, row) in published {
        let patient = policy(&format!(
            "preset = 'retry'\nattempts = 'unlimited'\nhealthy_after = '1h'\nbackoff = {backoff}"
        ));
        for (clients, (writes, millis)) in [10, 50, 100, 190].into_iter().zip(row) {
            let scale = Scale { clients: Some(clients), ..Scale::default() };
            let outcome = run(
                built_in("contention").scaled(&scale).unwrap(),
                patient.clone(),
                10_000 / clients,
            );
            let ours = (outcome.load * f64::from(clients), outcome.last_answer_s * 1e3);
            println!("{backoff}, {clients}: {ours:.0?} for {writes}, {millis}");
            worst =
                (gap(ours.0, writes.into()).max(worst.0), gap(ours.1, millis.into()).max(worst.1));
        }
    }
    println!("the widest gaps: {worst:.3?}");
    assert!(worst.0 <= 0.05 && worst.1 <= 0.10);
}

/// In M/M/1, the time in the system is exponential, with the spare capacity as its rate.
#[test]
fn a_queue_matches_mm1_theory() {
    for rate in [200, 500, 800] {
        let queue = format!(
            "rate = {rate}\nduration = '10 min'\nservice = [{{ p50 = '0s', capacity = 1000, uneven = true }}]"
        );
        let latency = run(scenario(&queue), preset("no-retries"), 4).latency;
        let theory = |quantile: f64| -(1.0 - quantile).ln() * 1e3 / f64::from(1000 - rate);
        let gaps = [gap(latency.p50_ms, theory(0.5)), gap(latency.p99_ms, theory(0.99))];
        println!("{rate}: {gaps:.3?}");
        assert!(gaps.iter().all(|gap| *gap < 0.04));
    }
}

#[test]
fn independent_failures_follow_their_powers() {
    let outcome = run(built_in("flaky-30"), preset("naive-retries"), 3);
    assert!(gap(1.0 - outcome.success, 0.3_f64.powi(4)) < 0.1);
    assert!(gap(outcome.load, 1.0 + 0.3 + 0.09 + 0.027) < 0.01);
}
