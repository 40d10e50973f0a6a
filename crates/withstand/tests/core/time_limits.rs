use std::future::ready;
use std::time::Duration;

use withstand::{Backoff, Fault, ManualClock, Policy, Stop, scope};

use crate::support::*;

#[tokio::test(start_paused = true)]
async fn the_deadline_cuts_off_a_long_attempt() {
    let policy = plain(3).deadline(secs(10)).build().unwrap();
    let (result, took) = timed(policy.call(|| after(secs(15), Ok(())))).await;
    let error = result.unwrap_err();
    assert_eq!((error.reason(), error.attempts(), took), (Stop::Deadline, 1, secs(10)));
    assert!(error.is_timeout() && error.may_have_run());
}

#[tokio::test(start_paused = true)]
async fn the_deadline_covers_work_and_waits_and_keeps_the_last_error() {
    let policy = plain(9).backoff(secs(1)).deadline(secs(10)).build().unwrap();
    let (result, took) = timed(policy.call(|| after(secs(3), transient()))).await;
    let error = result.unwrap_err();
    assert_eq!((error.reason(), error.attempts(), took), (Stop::Deadline, 3, secs(10)));
    assert_eq!(error.into_last(), transient().err());
}

#[tokio::test(start_paused = true)]
async fn a_call_does_not_sleep_only_to_give_up() {
    let policy = plain(9).backoff(secs(4)).deadline(secs(10)).build().unwrap();
    let (result, took) = timed(policy.call(|| ready(transient()))).await;
    assert_eq!((ending(result), took), ((Stop::Deadline, 3), secs(8)));
}

#[tokio::test(start_paused = true)]
async fn the_deadline_covers_the_hook() {
    let policy = plain(3).deadline(secs(1)).build().unwrap();
    let (result, took) =
        timed(policy.before_retry_async(|_| hang()).call(|| ready(transient()))).await;
    assert_eq!((ending(result), took), ((Stop::Deadline, 1), secs(1)));
}

#[tokio::test(start_paused = true)]
async fn the_deadline_starts_at_the_first_poll() {
    let policy = plain(1).deadline(secs(1)).build().unwrap();
    let call = policy.call(|| after(ms(900), Ok(())));
    tokio::time::sleep(secs(5)).await;
    call.await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_caller_can_shorten_the_deadline_but_not_lengthen_it() {
    let policy = plain(3).deadline(secs(5)).build().unwrap();
    assert_eq!(timed(policy.within(secs(1)).call(hang)).await.1, secs(1));
    assert_eq!(timed(policy.within(secs(9)).call(hang)).await.1, secs(5));
    assert_eq!(ending(policy.within(ms(0)).call(hang).await), (Stop::Deadline, 0));
}

#[tokio::test(start_paused = true)]
async fn an_attempt_that_times_out_is_retried() {
    let policy = plain(3).attempt_timeout(secs(1)).build().unwrap();
    let (result, took) = timed(policy.call(hang)).await;
    let error = result.unwrap_err();
    assert_eq!((error.reason(), error.attempts(), took), (Stop::Attempts, 3, ms(3200)));
    assert!(error.is_timeout() && error.last().is_none());
    assert!(error.to_string().contains("attempt_timeout = 1s"), "{error}");
}

#[tokio::test(start_paused = true)]
async fn under_begin_a_timeout_ends_the_call_unless_it_is_cancel_safe() {
    let policy = plain(3).attempt_timeout(secs(1)).build().unwrap();
    assert_eq!(ending(policy.begin().attempt(hang).await.unwrap()), (Stop::AttemptTimeout, 1));
    assert!(policy.cancel_safe().begin().attempt(hang).await.is_none());
}

#[tokio::test(start_paused = true)]
async fn nothing_is_interrupted_by_default() {
    for policy in [Policy::new("t"), Policy::retry("t"), Policy::batch("t")] {
        policy.call(|| after(secs(86_400), Ok(()))).await.unwrap();
    }
}

#[tokio::test(start_paused = true)]
async fn retry_for_starts_no_late_attempt_and_interrupts_none() {
    let policy = plain(99).backoff(secs(1)).retry_for(secs(10)).build().unwrap();
    let (result, took) = timed(policy.call(|| after(secs(7), transient()))).await;
    assert_eq!((ending(result), took), ((Stop::RetryFor, 2), secs(15)));
    policy.call(|| ready(scope::remaining().map_or(Ok(()), |_| transient()))).await.unwrap();
}

#[test]
fn a_blocking_attempt_reads_its_time_and_is_never_abandoned() {
    let clock = ManualClock::new();
    let builder = plain(9).backoff(secs(1)).deadline(secs(10)).attempt_timeout(secs(4));
    let policy = builder.clock(clock.clone()).build().unwrap();
    let mut seen = Vec::new();
    let late_success = policy.call_blocking(|| {
        seen.push((scope::attempt().unwrap(), scope::remaining().unwrap()));
        clock.advance(secs(6));
        if seen.len() == 1 { transient() } else { Ok(()) }
    });
    assert!(late_success.is_ok());
    assert_eq!(seen, [(1, secs(4)), (2, secs(3))]);
}

#[tokio::test(start_paused = true)]
async fn a_blocking_call_reaches_its_deadline_under_a_paused_clock() {
    let policy = plain(1).unlimited_attempts().backoff(ms(1)).deadline(ms(5)).build().unwrap();
    assert_eq!(ending(policy.call_blocking(transient)), (Stop::Deadline, 5));
}

#[tokio::test(start_paused = true)]
async fn the_longest_durations_do_not_overflow() {
    let most = Duration::MAX;
    let breaker = consecutive(1).cool_down(most).slow_after(most).probe_timeout(most);
    let builder = plain(2).deadline(most).attempt_timeout(most).retry_for(most).max_hint(most);
    let builder = builder.breaker(breaker.build().unwrap()).healthy_after(most);
    let policy = builder.backoff(Backoff::exponential(most)).build().unwrap();
    policy.within(most).call(|| after(secs(1), Ok(()))).await.unwrap();
    let hinted = policy.call(|| ready(fail(Fault::transient().retry_after(most)))).await;
    assert_eq!(ending(hinted), (Stop::Deadline, 1));
    assert!(policy.call(hang).await.unwrap_err().retry_after() > Some(secs(86_400 * 365)));

    let clock = ManualClock::new();
    clock.advance(most);
    let policy = plain(3).backoff(most).clock(clock).build().unwrap();
    assert_eq!(ending(policy.call_blocking(transient)), (Stop::Attempts, 3));
}

#[tokio::test(start_paused = true)]
async fn an_inner_timeout_under_begin_ends_an_outer_begin_but_not_an_outer_call() {
    for inner in [plain(3).attempt_timeout(secs(1)), plain(3).deadline(secs(1))] {
        let (outer, inner) = (plain(3).build().unwrap(), inner.build().unwrap());
        let operation = || async { inner.begin().attempt(hang).await.unwrap() };
        let error = outer.begin().attempt(operation).await.unwrap().unwrap_err();
        assert!(error.reason() == Stop::AttemptTimeout && error.is_timeout());
        assert_eq!(ending(outer.call(operation).await), (Stop::Attempts, 3));
    }
}

#[test]
fn a_policy_inside_a_hook_keeps_to_the_deadline_and_may_be_not_idempotent() {
    let clock = ManualClock::new();
    let outer = plain(2).deadline(secs(1)).clock(clock.clone()).build().unwrap();
    let inner = plain(9).backoff(secs(30)).clock(clock.clone()).build().unwrap();
    let hook = outer.before_retry(|_| {
        assert_eq!(ending(inner.call_blocking(transient)), (Stop::Deadline, 1));
        inner.not_idempotent().call_blocking(|| Answer::Ok(())).unwrap();
    });
    assert_eq!(
        (ending(hook.call_blocking(transient)), clock.elapsed()),
        ((Stop::Attempts, 2), ms(100))
    );
}
