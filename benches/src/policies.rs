//! The whole policy: deadline, breaker, retry and attempt timeout.

use std::time::Duration;

use backon::{ConstantBuilder, Retryable};
use failsafe::futures::CircuitBreaker;
use layered::{Execute, Service as _, Stack};
use seatbelt::ResilienceContext;
use seatbelt::timeout::Timeout;
use tokio::time::timeout;
use tower::{ServiceBuilder, ServiceExt};
use tower_resilience::circuitbreaker::CircuitBreakerLayer;
use tower_resilience::retry::RetryLayer;
use tower_resilience::timelimiter::TimeLimiterLayer;
use withstand::Policy;

use crate::breakers::{failsafe_consecutive, recovery};
use crate::harness::{Case, Contender, Field, asynchronous};
use crate::work::{ATTEMPT_TIMEOUT, Answer, Busy, DEADLINE, Service, yield_once};

pub fn cases() -> Vec<Case> {
    let flaky = Service { flaky: true, ..Service::PENDING_ONCE };
    let case = |title, service| Case::new(title, move || field(service));
    vec![
        case("whole policy, pending once (the headline)", Service::PENDING_ONCE)
            .aiming_at(2.0, 4.0),
        case("whole policy, ready", Service::READY).aiming_at(2.5, 6.0),
        case("whole policy, pending once, 10% failures", flaky),
        Case {
            tasks: Some(1000),
            ..case("whole policy, pending once, 1,000 tasks", Service::PENDING_ONCE)
        },
    ]
}

fn field(service: Service) -> Field {
    let bare = asynchronous!("the bare future", service, |service, n| service.call(n));
    let mut peers = vec![glued(service)];
    // These two cannot be given a sleeper, so with failures tokio's timer would be all we timed.
    if !service.flaky {
        peers.extend([seatbelt(service), tower_resilience(service)]);
    }
    Field { bare: Some(bare), withstand: withstand(service), peers }
}

fn withstand(service: Service) -> Contender {
    let mut policy = Policy::builder("bench").deadline(DEADLINE).attempt_timeout(ATTEMPT_TIMEOUT);
    if service.flaky {
        policy = policy.backoff(Duration::ZERO);
    }
    asynchronous!("withstand", (policy.build().unwrap(), service), |(policy, service), n| {
        policy.retry_all().call(|| service.call(n))
    })
}

fn glued(service: Service) -> Contender {
    let shared =
        (failsafe_consecutive(), ConstantBuilder::new().with_delay(Duration::ZERO), service);
    asynchronous!("backon + failsafe + tokio", shared, |(breaker, backoff, service), n| {
        let attempt = move || async move {
            timeout(ATTEMPT_TIMEOUT, service.call(n)).await.unwrap_or(Err(Busy))
        };
        timeout(DEADLINE, breaker.call(attempt.retry(*backoff).sleep(yield_once)))
    })
}

fn seatbelt(service: Service) -> Contender {
    let context = ResilienceContext::new(tick::Clock::new_tokio());
    let limit = |name, limit| Timeout::layer(name, &context).timeout_error(|_| Busy).timeout(limit);
    let stack = (
        limit("deadline", DEADLINE),
        seatbelt::breaker::Breaker::layer("breaker", &context)
            .recovery_with(|answer: &Answer, _| recovery(answer))
            .rejected_input_error(|_, _| Busy),
        seatbelt::retry::Retry::layer("retry", &context)
            .clone_input()
            .recovery_with(|answer: &Answer, _| recovery(answer)),
        limit("attempt", ATTEMPT_TIMEOUT),
        Execute::new(move |n| service.call(n)),
    );
    asynchronous!("seatbelt", stack.into_service(), |stack, n| stack.execute(n))
}

fn tower_resilience(service: Service) -> Contender {
    let limit = |limit| TimeLimiterLayer::builder().timeout_duration(limit).build();
    let stack = ServiceBuilder::new()
        .layer(limit(DEADLINE))
        .layer(CircuitBreakerLayer::builder().build().unwrap())
        .layer(RetryLayer::builder().max_attempts(4).build())
        .layer(limit(ATTEMPT_TIMEOUT))
        .service_fn(move |n| service.call(n));
    crate::harness::spawning("tower-resilience", stack, |stack, calls| {
        let mut stack = (*stack).clone();
        async move {
            for n in 0..calls {
                crate::harness::consume((&mut stack).oneshot(n).await.is_ok());
            }
        }
    })
}
