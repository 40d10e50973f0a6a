use metrics_exporter_prometheus::PrometheusBuilder;
use withstand::{Fault, Keyed, ManualClock, Policy, PolicyBuilder};

use crate::support::*;

/// The lines that Prometheus would get after `work`, whose result is kept until then.
fn exported<R>(work: impl FnOnce() -> R) -> Vec<String> {
    let recorder = PrometheusBuilder::new().build_recorder();
    let _kept = ::metrics::with_local_recorder(&recorder, work);
    let text = recorder.handle().render();
    let lines =
        text.lines().filter(|line| line.starts_with("withstand_") && !line.contains("quantile"));
    let mut lines: Vec<_> =
        lines.map(|line| line["withstand_".len()..].replace("policy=\"test\",", "")).collect();
    lines.sort();
    lines
}

fn metered() -> PolicyBuilder {
    plain(2)
        .backoff(secs(1))
        .breaker(consecutive(1).build().unwrap())
        .clock(ManualClock::new())
        .metrics(true)
}

#[test]
fn calls_attempts_denials_state_and_latency_are_reported() {
    // Older than the recorder, as a policy in a static would be.
    let policy = metered().build().unwrap();
    let lines = exported(|| {
        policy.call_blocking(|| Answer::Ok(())).unwrap();
        policy.call_blocking(|| fail(Fault::permanent().describe("unbounded text"))).unwrap_err();
        policy.call_blocking(transient).unwrap_err();
        policy.fallback(drop).call_blocking(transient).unwrap();
    });
    assert_eq!(
        lines,
        [
            r#"attempts_total{policy="test"} 4"#,
            r#"breaker_changes_total{to="open"} 1"#,
            r#"breaker_state{state="closed"} 0"#,
            r#"breaker_state{state="open"} 1"#,
            r#"call_duration_seconds_count{policy="test"} 3"#,
            r#"call_duration_seconds_sum{policy="test"} 1"#,
            r#"calls_total{outcome="attempts"} 1"#,
            r#"calls_total{outcome="breaker_open"} 1"#,
            r#"calls_total{outcome="permanent"} 1"#,
            r#"calls_total{outcome="success"} 1"#,
            r#"fallbacks_total{reason="breaker_open"} 1"#,
            r#"retries_denied_total{reason="attempts"} 1"#,
            r#"retries_total{kind="retry"} 1"#,
        ]
    );
}

#[test]
fn they_are_off_unless_asked_for() {
    assert!(exported(|| Policy::new("test").call_blocking(|| Answer::Ok(()))).is_empty());
}

#[test]
fn keys_add_no_labels_and_the_gauge_counts_the_breakers_that_are_left() {
    let lines = exported(|| {
        let hosts = Keyed::<u32>::new(metered().build().unwrap(), 4).unwrap();
        (0..100).for_each(|key| assert!(hosts.get(&key).call_blocking(transient).is_err()));
        hosts
    });
    assert!(
        lines.len() < 12 && lines.contains(&r#"breaker_state{state="open"} 4"#.into()),
        "{lines:?}"
    );
}

#[test]
fn new_settings_do_not_count_a_breaker_twice() {
    let lines = exported(|| {
        let policy = metered().build().unwrap();
        for on in [true, false, true, true] {
            policy.call_blocking(|| Answer::Ok(())).unwrap();
            policy.reconfigure(&metered().metrics(on).build().unwrap());
        }
        policy.breaker().unwrap().open();
        policy
    });
    let about_the_breaker: Vec<_> =
        lines.iter().filter(|line| line.starts_with("breaker")).collect();
    assert_eq!(
        about_the_breaker.iter().map(|line| &line[line.len() - 1..]).collect::<String>(),
        "101"
    );
}
