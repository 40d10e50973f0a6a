//! Breakers alone.

use std::time::Duration;

use failsafe::failure_policy::{consecutive_failures, success_rate_over_time_window};
use failsafe::{CircuitBreaker, FailurePolicy, StateMachine, backoff};
use layered::{Execute, Service as _, Stack};
use recloser::Recloser;
use seatbelt::{RecoveryInfo, ResilienceContext};
use withstand::{Breaker, BreakerBuilder, Policy, Window};

use crate::harness::{Case, Contender, Field, asynchronous, blocking};
use crate::work::{Answer, Busy, COOL_DOWN, answer};

pub fn cases() -> Vec<Case> {
    vec![
        Case::new("breaker, consecutive", || consecutive(false)).aiming_at(2.0, 8.0),
        Case::new("breaker, last 100 calls", || last_calls(false)).aiming_at(2.0, 8.0),
        Case::new("breaker, time window", || time_window(false)).aiming_at(2.0, 5.0),
        Case::new("breaker, open", || open(false)).aiming_at(1.0, 1.0),
        Case::new("breaker, open, under a policy", || open(true)),
        Case::new("breaker, consecutive, 10% failures", || consecutive(true)),
        Case::new("breaker, last 100 calls, 10% failures", || last_calls(true)),
        Case::new("breaker, time window, 10% failures", || time_window(true)),
    ]
}

fn withstand(breaker: Breaker, flaky: bool) -> Contender {
    blocking("withstand", breaker, move |breaker, n| {
        breaker.acquire().map(|permit| {
            let answer = answer(n, flaky);
            if answer.is_ok() {
                permit.success()
            } else {
                permit.failure()
            }
            answer
        })
    })
}

fn built(builder: BreakerBuilder) -> Breaker {
    builder.cool_down(COOL_DOWN).build().unwrap()
}

fn failsafe<P: FailurePolicy + Send + Sync + 'static>(
    breaker: StateMachine<P, ()>,
    flaky: bool,
) -> Contender {
    blocking("failsafe", breaker, move |breaker, n| breaker.call(|| answer(n, flaky)))
}

/// Opens after 50 failures in a row, which many tasks that fail one time in ten never reach.
pub fn failsafe_consecutive() -> StateMachine<impl FailurePolicy + Send + Sync + use<>, ()> {
    let rule = consecutive_failures(50, backoff::constant(COOL_DOWN));
    failsafe::Config::new().failure_policy(rule).build()
}

fn recloser(breaker: Recloser, flaky: bool) -> Contender {
    blocking("recloser", breaker, move |breaker, n| breaker.call(|| answer(n, flaky)))
}

fn recloser_of_100() -> Recloser {
    Recloser::custom().closed_len(100).error_rate(0.5).open_wait(COOL_DOWN).build()
}

pub fn recovery(answer: &Answer) -> RecoveryInfo {
    if answer.is_ok() { RecoveryInfo::never() } else { RecoveryInfo::retry() }
}

/// Seatbelt's breaker is async only, and has a time window.
fn seatbelt(answer: impl Fn(u64) -> Answer + Clone + Send + Sync + 'static) -> Contender {
    let context = ResilienceContext::new(tick::Clock::new_tokio());
    let breaker = seatbelt::breaker::Breaker::layer("bench", &context)
        .recovery_with(|answer: &Answer, _| recovery(answer))
        .rejected_input_error(|_, _| Busy)
        .failure_threshold(0.5)
        .break_duration(COOL_DOWN);
    let service = (breaker, Execute::new(move |n| std::future::ready(answer(n)))).into_service();
    asynchronous!("seatbelt", service, |service, n| service.execute(n))
}

fn consecutive(flaky: bool) -> Field {
    let withstand = withstand(built(Breaker::builder().consecutive(50)), flaky);
    Field { bare: None, withstand, peers: vec![failsafe(failsafe_consecutive(), flaky)] }
}

fn last_calls(flaky: bool) -> Field {
    let breaker = built(Breaker::builder().failure_rate(0.5).window(Window::Calls(100)));
    let peers = vec![recloser(recloser_of_100(), flaky)];
    Field { bare: None, withstand: withstand(breaker, flaky), peers }
}

fn time_window(flaky: bool) -> Field {
    let span = Duration::from_secs(10);
    let breaker = built(Breaker::builder().failure_rate(0.5).window(Window::rolling(span)));
    let rule = success_rate_over_time_window(0.5, 20, span, backoff::constant(COOL_DOWN));
    let peers = vec![
        failsafe(failsafe::Config::new().failure_policy(rule).build(), flaky),
        seatbelt(move |n| answer(n, flaky)),
    ];
    Field { bare: None, withstand: withstand(breaker, flaky), peers }
}

fn open(under_policy: bool) -> Field {
    let (ours, first, second) =
        (built(Breaker::builder()), failsafe_consecutive(), recloser_of_100());
    ours.trip();
    for _ in 0..200 {
        let _ = first.call(|| Err::<(), _>(Busy));
        let _ = second.call(|| Err::<(), _>(Busy));
    }
    assert!(!first.is_call_permitted() && second.call(|| Ok::<_, Busy>(())).is_err());
    let withstand = if under_policy {
        let policy = Policy::builder("bench").breaker(ours).build().unwrap();
        blocking("withstand", policy, |policy, n| {
            policy.retry_all().call_blocking(|| answer(n, false))
        })
    } else {
        withstand(ours, false)
    };
    // Seatbelt's opens during the warm-up.
    let peers = vec![failsafe(first, false), recloser(second, false), seatbelt(|_| Err(Busy))];
    Field { bare: None, withstand, peers }
}
