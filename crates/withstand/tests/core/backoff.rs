use std::collections::HashSet;
use std::time::Duration;

use proptest::prelude::*;
use withstand::{Backoff, Jitter};

use crate::support::{ms, secs, seeded};

const JITTERS: [Jitter; 4] = [Jitter::None, Jitter::Full, Jitter::Equal, Jitter::Decorrelated];

fn exact(backoff: Backoff, count: usize) -> Vec<u128> {
    backoff.jitter(Jitter::None).into_iter().take(count).map(|delay| delay.as_millis()).collect()
}

#[test]
fn each_shape_starts_at_its_first_delay() {
    assert_eq!(exact(Backoff::exponential(ms(50)), 3), [50, 100, 200]);
    assert_eq!(exact(Backoff::exponential_by(ms(100), 1.5), 3), [100, 150, 225]);
    assert_eq!(exact(Backoff::constant(ms(50)), 3), [50, 50, 50]);
    assert_eq!(exact(Backoff::linear(ms(50)), 3), [50, 100, 150]);
    assert_eq!(exact(Backoff::fibonacci(ms(10)), 6), [10, 10, 20, 30, 50, 80]);
    assert_eq!(exact(Backoff::sequence([ms(7), ms(1), ms(9)]), 5), [7, 1, 9, 9, 9]);
    assert_eq!(exact(Backoff::from_fn(|n| ms(1) * n * n).max(ms(10)), 4), [1, 4, 9, 10]);
}

#[test]
fn a_cap_below_the_first_delay_holds_for_100_retries() {
    assert_eq!(exact(Backoff::exponential(secs(1)).max(ms(10)), 100), [10; 100]);
}

#[test]
fn growth_has_a_cap_by_default() {
    assert_eq!(exact(Backoff::exponential(ms(100)), 500)[499], 60_000);
    assert_eq!(exact(Backoff::exponential(secs(60)), 500)[499], 32 * 60_000);
    let wandering = Backoff::constant(secs(1)).jitter(Jitter::Decorrelated);
    assert!(wandering.delays().seed(1).take(500).all(|delay| delay <= secs(60)));
}

#[test]
fn jitter_stays_under_the_cap_and_is_still_spread_out_there() {
    for jitter in &JITTERS[1..] {
        let backoff = Backoff::exponential(ms(100)).max(ms(500)).jitter(*jitter);
        let late: Vec<_> = backoff.delays().seed(1).skip(20).take(1000).collect();
        assert!(late.iter().all(|delay| *delay <= ms(500)), "{jitter:?}");
        let distinct: HashSet<_> = late.iter().map(Duration::as_micros).collect();
        assert!(distinct.len() > 950, "{jitter:?} bunches up: {}", distinct.len());
    }
}

#[test]
fn growing_delays_are_jittered_by_default_and_constant_ones_are_not() {
    let mean: Duration = (0..1000)
        .map(|seed| Backoff::exponential(ms(100)).delays().seed(seed).next_delay() / 1000)
        .sum();
    assert!((ms(45)..ms(55)).contains(&mean), "{mean:?}");
    assert_eq!(Backoff::constant(ms(100)).delays().next_delay(), ms(100));
}

fn any_duration() -> impl Strategy<Value = Duration> {
    prop_oneof![
        Just(Duration::ZERO),
        Just(Duration::MAX),
        (0..10_000u64).prop_map(ms),
        any::<u64>().prop_map(Duration::from_nanos),
        any::<u64>().prop_map(secs),
    ]
}

fn any_shape() -> impl Strategy<Value = Backoff> {
    prop_oneof![
        any_duration().prop_map(Backoff::constant),
        any_duration().prop_map(Backoff::linear),
        any_duration().prop_map(Backoff::fibonacci),
        (any_duration(), proptest::num::f64::ANY).prop_map(|(d, f)| Backoff::exponential_by(d, f)),
        prop::collection::vec(any_duration(), 0..4).prop_map(Backoff::sequence),
    ]
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn no_setting_overflows_or_passes_the_cap(shape in any_shape(), cap in any_duration()) {
        for jitter in JITTERS {
            let mut delays = shape.clone().max(cap).jitter(jitter).delays().seed(3).take(1100);
            prop_assert!(delays.all(|delay| delay <= cap));
        }
    }

    #[test]
    fn full_and_equal_jitter_only_shorten(shape in any_shape(), seed: u64) {
        let with = |jitter| shape.clone().jitter(jitter).delays().seed(seed).take(40);
        for ((exact, full), equal) in with(Jitter::None).zip(with(Jitter::Full)).zip(with(Jitter::Equal)) {
            prop_assert!(full <= exact);
            prop_assert!(exact / 2 <= equal && equal <= exact);
        }
    }

    #[test]
    fn decorrelated_jitter_is_between_the_first_and_thrice_the_last(first in 1..1000u64, seed: u64) {
        let backoff = Backoff::exponential(ms(first)).jitter(Jitter::Decorrelated);
        let mut last = ms(first);
        for delay in backoff.delays().seed(seed).take(40) {
            prop_assert!(ms(first) <= delay && delay <= last * 3);
            last = delay;
        }
    }

    #[test]
    fn growing_shapes_never_shrink(first in any_duration(), factor in 1.0..1e9f64) {
        for shape in [Backoff::linear(first), Backoff::fibonacci(first), Backoff::exponential_by(first, factor)] {
            prop_assert!(shape.max(Duration::MAX).jitter(Jitter::None).delays().take(200).is_sorted());
        }
    }

    #[test]
    fn reset_starts_from_the_first_delay(shape in any_shape(), taken in 0..50usize) {
        let mut delays = shape.jitter(Jitter::None).delays();
        let fresh: Vec<_> = delays.clone().take(5).collect();
        delays.by_ref().take(taken).for_each(drop);
        delays.reset();
        prop_assert_eq!(delays.take(5).collect::<Vec<_>>(), fresh);
    }
}
