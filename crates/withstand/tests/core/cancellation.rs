use std::future::ready;

use tokio::time::{sleep, timeout};
use withstand::{CancelToken, Fault, ManualClock, Policy, Stop, scope};

use crate::support::*;

fn cancelled_after(delay: std::time::Duration) -> CancelToken {
    let token = CancelToken::new();
    let clone = token.clone();
    tokio::spawn(async move {
        sleep(delay).await;
        clone.cancel();
    });
    token
}

#[tokio::test(start_paused = true)]
async fn a_token_ends_an_attempt() {
    let (policy, token) = (Policy::new("t"), cancelled_after(secs(1)));
    let (result, took) = timed(policy.cancel_on(&token).call(hang)).await;
    assert_eq!((ending(result), took), ((Stop::Cancelled, 1), secs(1)));
    assert_eq!(ending(policy.cancel_on(&token).call(hang).await), (Stop::Cancelled, 0));
}

#[tokio::test(start_paused = true)]
async fn cancelled_between_attempts_the_error_holds_the_last_real_error() {
    let policy = plain(3).backoff(secs(60)).build().unwrap();
    let token = cancelled_after(secs(1));
    let (result, took) = timed(policy.cancel_on(&token).call(|| ready(transient()))).await;
    let error = result.unwrap_err();
    assert_eq!((error.reason(), took), (Stop::Cancelled, secs(1)));
    assert_eq!(error.into_last(), transient().err());
}

#[tokio::test(start_paused = true)]
async fn cancelled_between_attempts_the_caller_gets_the_last_value() {
    let policy = plain(3).backoff(secs(60)).build().unwrap();
    let call = policy.on_value(|_| Some(Fault::transient())).cancel_on(&cancelled_after(secs(1)));
    assert_eq!(call.call(|| ready(Ok::<_, Failure>(503))).await.unwrap(), 503);
}

#[test]
fn a_token_wakes_a_blocking_wait_also_of_an_inner_call() {
    let inner = plain(2).backoff(secs(86_400)).build().unwrap();
    let (outer, token, tries) = (Policy::new("outer"), CancelToken::new(), Tries::default());
    let operation = || {
        tries.next();
        transient()
    };
    std::thread::scope(|threads| {
        let own = threads.spawn(|| inner.cancel_on(&token).call_blocking(operation));
        let nested = threads
            .spawn(|| outer.cancel_on(&token).call_blocking(|| inner.call_blocking(operation)));
        wait_for(|| tries.count() == 2);
        token.cancel();
        assert_eq!(ending(own.join().unwrap()), (Stop::Cancelled, 1));
        let inner_error = nested.join().unwrap().unwrap_err().into_last().unwrap();
        assert_eq!(inner_error.reason(), Stop::Cancelled);
    });
}

#[test]
fn a_token_wakes_a_thread_that_is_already_parked() {
    let (clock, token) = (ManualClock::frozen(), CancelToken::new());
    let policy = plain(2).clock(clock.clone()).build().unwrap();
    std::thread::scope(|threads| {
        let call = threads.spawn(|| policy.cancel_on(&token).call_blocking(transient));
        wait_for(|| clock.sleepers() == 1);
        token.cancel();
        assert_eq!(ending(call.join().unwrap()), (Stop::Cancelled, 1));
    });
}

#[test]
fn a_blocking_attempt_can_see_that_it_is_cancelled() {
    let token = CancelToken::new();
    let seen = Policy::new("t").cancel_on(&token).call_blocking(|| {
        let before = scope::is_cancelled();
        token.cancel();
        Ok::<_, Failure>((before, scope::is_cancelled()))
    });
    assert_eq!((seen.unwrap(), scope::is_cancelled()), ((false, true), false));
}

#[tokio::test(start_paused = true)]
async fn dropping_the_future_stops_the_retries_and_returns_the_token() {
    let budget = withstand::Budget::builder().trickle(0.0).build().unwrap();
    let policy = plain(9).backoff(secs(10)).budget(budget.clone()).build().unwrap();
    let tries = Tries::default();
    timeout(secs(15), policy.call(|| tries.give(transient()))).await.unwrap_err();
    sleep(secs(100)).await;
    assert_eq!((tries.count(), budget.available()), (2, 39.0));
}

#[tokio::test(start_paused = true)]
async fn under_begin_an_attempt_that_was_dropped_ends_the_call() {
    let policy = Policy::new("t");
    let mut call = policy.begin();
    timeout(secs(1), call.attempt(hang)).await.unwrap_err();
    let error = call.attempt(|| ready(Ok(()))).await.unwrap().unwrap_err();
    assert_eq!((error.reason(), error.may_have_run()), (Stop::Cancelled, true));
}

#[tokio::test(start_paused = true)]
async fn under_begin_a_hook_that_was_dropped_is_not_skipped() {
    let policy = Policy::new("t");
    let mut call = policy.before_retry_async(|_| hang()).begin();
    timeout(secs(1), call.attempt(|| ready(transient()))).await.unwrap_err();
    assert_eq!(ending(call.attempt(|| ready(Ok(()))).await.unwrap()), (Stop::Cancelled, 1));
}

#[tokio::test(start_paused = true)]
async fn either_of_two_tokens_cancels() {
    let policy = Policy::new("t");
    for delays in [[1, 9], [9, 1]] {
        let [first, second] = delays.map(secs).map(cancelled_after);
        assert_eq!(timed(policy.cancel_on(&first).cancel_on(&second).call(hang)).await.1, secs(1));
    }
}

#[tokio::test]
async fn a_wait_on_a_manual_clock_lets_other_tasks_run() {
    let policy = plain(1000).clock(ManualClock::new()).build().unwrap();
    let token = CancelToken::new();
    let (result, ()) = tokio::join!(biased; policy.cancel_on(&token).call(|| ready(transient())), async { token.cancel() });
    assert_eq!(ending(result), (Stop::Cancelled, 1));
}
