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
use withstand::{Bulkhead, Endpoint, Endpoints, Hedge, Policy, PolicyBuilder, RateLimit};

use crate::breakers::{failsafe_consecutive, recovery};
use crate::harness::{Case, Contender, Field, asynchronous, consume, spawning};
use crate::work::{ATTEMPT_TIMEOUT, Answer, Busy, DEADLINE, Service, yield_once};

pub fn cases() -> Vec<Case> {
    let flaky = Service { flaky: true, ..Service::PENDING_ONCE };
    let case = |title, service| Case::new(title, move || field(service));
    vec![
        case("whole policy, pending once (the headline)", Service::PENDING_ONCE)
            .aiming_at(2.0, 4.0),
        case("whole policy, ready", Service::READY).aiming_at(2.5, 6.0),
        case("whole policy, pending once, 10% failures", flaky),
        variation("whole policy, metrics on", |policy| policy.metrics(true).build().unwrap()),
        variation("whole policy, after a reload", |policy| {
            let reloaded = Policy::new("bench");
            reloaded.reconfigure(&policy.build().unwrap());
            reloaded
        }),
        variation("whole policy, with a hedge", |policy| {
            policy.hedge(Hedge::after(ATTEMPT_TIMEOUT / 2)).build().unwrap()
        }),
        variation("whole policy, with a rate limit and a bulkhead", |policy| {
            let rate = RateLimit::builder(1_000_000_000, Duration::from_secs(1)).build().unwrap();
            policy
                .rate_limit(rate)
                .bulkhead(Bulkhead::builder(64).build().unwrap())
                .build()
                .unwrap()
        }),
        Case::new("whole policy, routed among three endpoints", || {
            let service = Service::PENDING_ONCE;
            let endpoints = ["eu", "us", "ap"].map(|name| Endpoint::new(name, service));
            let regions = Endpoints::new(&timed().build().unwrap(), endpoints).unwrap();
            let withstand = asynchronous!("withstand", regions, |regions, n| {
                regions.policy().retry_all().route(regions).call(|| regions.current().call(n))
            });
            Field { bare: Some(bare(service)), withstand, peers: vec![glued(service)] }
        }),
        Case::new("whole policy, as a tower layer", || {
            let service = Service::PENDING_ONCE;
            let layer = timed().build().unwrap().retry_all().layer();
            let stack = ServiceBuilder::new().layer(layer).service_fn(move |n| service.call(n));
            let peers = vec![seatbelt(service), tower_resilience(service)];
            Field { bare: Some(bare(service)), withstand: tower("withstand", stack), peers }
        }),
        Case {
            tasks: Some(1000),
            ..case("whole policy, pending once, 1,000 tasks", Service::PENDING_ONCE)
        },
    ]
}

/// The headline with something added to Withstand alone. The peer stays as it was.
fn variation(title: &'static str, build: fn(PolicyBuilder) -> Policy) -> Case {
    let service = Service::PENDING_ONCE;
    Case::new(title, move || Field {
        bare: Some(bare(service)),
        withstand: under("withstand", build(timed()), service),
        peers: vec![glued(service)],
    })
}

pub fn timed() -> PolicyBuilder {
    Policy::builder("bench").deadline(DEADLINE).attempt_timeout(ATTEMPT_TIMEOUT)
}

pub fn bare(service: Service) -> Contender {
    asynchronous!("the bare future", service, |service, n| service.call(n))
}

fn field(service: Service) -> Field {
    let policy = if service.flaky { timed().backoff(Duration::ZERO) } else { timed() };
    let mut peers = vec![glued(service)];
    // These two cannot be given a sleeper, so with failures tokio's timer would be all we timed.
    if !service.flaky {
        peers.extend([seatbelt(service), tower_resilience(service)]);
    }
    Field {
        bare: Some(bare(service)),
        withstand: under("withstand", policy.build().unwrap(), service),
        peers,
    }
}

pub fn under(name: &'static str, policy: Policy, service: Service) -> Contender {
    asynchronous!(name, (policy, service), |(policy, service), n| {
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
    tower("tower-resilience", stack)
}

fn tower<S>(name: &'static str, stack: S) -> Contender
where
    S: tower::Service<u64, Future: Send> + Clone + Send + 'static,
{
    spawning(name, stack, |stack, calls| {
        let mut stack = (*stack).clone();
        async move {
            for n in 0..calls {
                consume((&mut stack).oneshot(n).await.is_ok());
            }
        }
    })
}
