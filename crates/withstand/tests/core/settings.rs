use std::time::Duration;

use withstand::{
    Backoff, Breaker, Budget, Bulkhead, Chaos, Hedge, Keyed, Policy, RateLimit, Window,
};

use crate::support::{ms, secs};

#[test]
fn nonsense_is_refused_with_the_settings_name_and_an_example() {
    let (policy, breaker, budget) = (|| Policy::builder("t"), Breaker::builder, Budget::builder);
    let zero = Duration::ZERO;
    let refusals = [
        ("attempts", policy().attempts(0).build().err()),
        ("deadline", policy().deadline(zero).build().err()),
        ("attempt_timeout", policy().attempt_timeout(zero).build().err()),
        ("retry_for", policy().retry_for(zero).build().err()),
        ("healthy_after", policy().healthy_after(zero).build().err()),
        ("backoff", policy().backoff(Backoff::exponential_by(ms(1), 0.5)).build().err()),
        ("backoff", policy().backoff(Backoff::exponential_by(ms(1), f64::NAN)).build().err()),
        ("backoff", policy().backoff(Backoff::sequence([])).build().err()),
        ("breaker_per_attempt", policy().breaker_per_attempt().no_breaker().build().err()),
        ("breaker.consecutive", breaker().consecutive(0).build().err()),
        ("breaker.probes", breaker().probes(0).build().err()),
        ("breaker.failure_rate", breaker().failure_rate(50.0).build().err()),
        ("breaker.failure_rate", breaker().failure_rate(0.0).build().err()),
        ("breaker.failure_rate", breaker().failure_rate(f64::NAN).build().err()),
        ("breaker.slow_rate", breaker().slow_rate(0.5).build().err()),
        ("breaker.slow_after", breaker().slow_after(zero).build().err()),
        ("breaker.min_calls", breaker().min_calls(0).build().err()),
        ("breaker.min_calls", breaker().min_calls(33).build().err()),
        ("breaker.window", breaker().window(Window::Calls(0)).build().err()),
        ("breaker.window", breaker().window(Window::Calls(u32::MAX)).build().err()),
        ("breaker.window", breaker().window(Window::rolling(zero)).build().err()),
        (
            "breaker.window",
            breaker().window(Window::Time { span: secs(1), buckets: 0 }).build().err(),
        ),
        ("breaker.cool_down", breaker().cool_down(zero).build().err()),
        ("breaker.probe_timeout", breaker().probe_timeout(zero).build().err()),
        ("hedge", policy().attempts(1).hedge(Hedge::after(ms(1))).build().err()),
        ("hedge", policy().deadline(secs(1)).hedge(Hedge::after(secs(1))).build().err()),
        ("hedge.quantile", policy().hedge(Hedge::at_quantile(95.0)).build().err()),
        ("hedge.copies", policy().hedge(Hedge::after(ms(1)).copies(0)).build().err()),
        ("bulkhead.limit", Bulkhead::builder(0).build().err()),
        ("bulkhead.max_wait", Bulkhead::builder(1).max_wait(secs(1)).build().err()),
        ("rate_limit.calls", RateLimit::builder(0, secs(1)).build().err()),
        ("rate_limit.per", RateLimit::builder(1, zero).build().err()),
        ("rate_limit.per", RateLimit::builder(1, Duration::MAX).build().err()),
        ("rate_limit.burst", RateLimit::builder(1, secs(9)).burst(u32::MAX).build().err()),
        ("chaos.errors", Chaos::builder(0).errors(f64::NAN).build().err()),
        ("chaos", Chaos::builder(0).errors(0.6).hangs(0.6).build().err()),
        ("max_keys", Keyed::<u8>::new(Policy::new("t"), 0).err()),
        ("budget.tokens", budget().tokens(0).build().err()),
        ("budget.earn", budget().earn(-1.0).build().err()),
        ("budget.trickle", budget().trickle(f64::INFINITY).build().err()),
    ];
    for (setting, refusal) in refusals {
        let refusal = refusal.unwrap_or_else(|| panic!("{setting} was accepted"));
        assert_eq!(refusal.setting(), setting);
        let message = refusal.to_string();
        assert!(
            message.starts_with(&format!("`{setting}` ")) && message.contains("; for example `")
        );
    }
}

#[test]
fn the_largest_settings_work() {
    let budget =
        Budget::builder().tokens(u32::MAX).earn(f64::MAX).trickle(f64::MAX).build().unwrap();
    assert!(budget.try_spend());
    budget.earn();
    assert_eq!(budget.available(), f64::from(u32::MAX));

    let window = Window::Time { span: Duration::MAX, buckets: 10_000 };
    let builder = Breaker::builder().window(window).probes(u32::MAX).consecutive(u32::MAX);
    let breaker = builder.build().unwrap();
    breaker.acquire().unwrap().success();
    assert_eq!(breaker.counts().successes, 1);
}
