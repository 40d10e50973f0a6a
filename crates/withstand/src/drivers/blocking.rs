//! The driver that waits by parking its thread.

use std::sync::Arc;
use std::task::{Context, Wake, Waker};
use std::thread::{self, Thread};
use std::time::Instant;

use super::call::Call;
use super::hook::BlockingHook;
use super::run::{Run, Setback, by_field};
use super::tokens::Tokens;
use crate::decision::{Decision, Next, Wait};
use crate::parts::classify::{Classifier, Classify};
use crate::parts::clock::after;
use crate::parts::error::Error;
use crate::parts::fault::Fault;
use crate::policy::Policy;

impl Policy {
    /// Runs `operation` on this thread until it succeeds or the policy stops. It must be safe to
    /// repeat; otherwise use [`not_idempotent`](Call::not_idempotent).
    ///
    /// An attempt is never interrupted or abandoned: one that ends after a time limit still gives
    /// its result. It can read [`scope::remaining`](crate::scope::remaining).
    #[inline]
    pub fn call_blocking<T, E: Classify>(
        &self,
        operation: impl FnMut() -> Result<T, E>,
    ) -> Result<T, Error<E>> {
        Call::new(self).call_blocking(operation)
    }
}

impl<C, H> Call<'_, C, H> {
    /// [`Policy::call_blocking`], with these options.
    #[inline]
    pub fn call_blocking<T, E>(
        self,
        mut operation: impl FnMut() -> Result<T, E>,
    ) -> Result<T, Error<E>>
    where
        C: Classifier<T, E>,
        H: BlockingHook<E>,
    {
        let mut run = Run::new(self);
        if !run.decision.start_plainly()
            && let Some(result) = start(&mut run, None)
        {
            return by_field(result);
        }
        loop {
            run.count_attempt();
            let result = run.decision.run(&mut operation);
            match run.accept(result) {
                Ok(value) => return Ok(value),
                Err((result, fault)) => {
                    if let Some(result) = recover(&mut run, result, fault) {
                        return by_field(result);
                    }
                }
            }
        }
    }
}

/// Leads from a failed attempt to the start of the next, or to the call's result.
#[cold]
fn recover<T, E, C: Classifier<T, E>, H: BlockingHook<E>>(
    run: &mut Run<'_, E, C, H>,
    result: Result<T, E>,
    fault: Fault,
) -> Option<Result<T, Error<E>>> {
    let mut setback = run.fail(result, fault);
    if let Next::Wait(wait) = setback.next
        && let Err(error) = run.with_retry(wait, H::run)
    {
        setback = run.hook_failed(error);
    }
    start(run, Some(setback))
}

/// Waits until an attempt has started, or returns the call's result.
#[cold]
fn start<T, E, C: Classifier<T, E>, H>(
    run: &mut Run<'_, E, C, H>,
    mut setback: Option<Setback<T>>,
) -> Option<Result<T, Error<E>>> {
    loop {
        let held = match setback.map(|setback| run.resolve(setback)) {
            None => None,
            Some(Err(result)) => return Some(result),
            Some(Ok((wait, held))) => {
                sleep(&run.decision, wait);
                held
            }
        };
        setback = Some(Setback { next: run.decision.start_with_checks().err()?, held });
    }
}

/// Returns when the wait is over or the call is cancelled.
fn sleep(decision: &Decision<'_>, wait: Wait) {
    if wait.delay.is_zero() {
        return;
    }
    let waker = Waker::from(Arc::new(Unpark(thread::current())));
    let mut tokens = Tokens::of(decision, true);
    let plan = decision.plan();
    if let Some(clock) = plan.clock() {
        let (mut sleep, mut cx) = (clock.sleep_until(wait.until), Context::from_waker(&waker));
        while !tokens.any_cancelled(&waker) && sleep.as_mut().poll(&mut cx).is_pending() {
            thread::park();
        }
        return;
    }
    // Real time, even under a paused tokio clock, which cannot move while this thread is parked.
    let left = wait.until.saturating_duration_since(plan.now()).min(wait.delay);
    let end = after(Instant::now(), left);
    while !tokens.any_cancelled(&waker)
        && let Some(left) = end.checked_duration_since(Instant::now())
    {
        thread::park_timeout(left);
    }
}

struct Unpark(Thread);

impl Wake for Unpark {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}
