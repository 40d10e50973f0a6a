//! One attempt, with the waits before and after it.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use pin_project_lite::pin_project;

use super::vigil::Vigil;
use crate::decision::{Decision, Next, Wait};
use crate::drivers::hook::{Hook, HookResult};
use crate::drivers::run::{self, Run, Setback};
use crate::parts::classify::Classifier;
use crate::parts::error::Error;
use crate::parts::fault::Fault;
use crate::parts::scope::frame::WATCHED;

pin_project! {
    pub(super) struct Step<F, W, T> {
        #[pin]
        stage: Stage<F, W, T>,
        vigil: Vigil,
    }
}

pin_project! {
    #[project = Staged]
    enum Stage<F, W, T> {
        Idle,
        Running { #[pin] operation: F },
        Hook { #[pin] hook: W, wait: Wait, held: Option<T> },
        // `attempted` tells the wait after this step's attempt from one before it.
        Waiting { wait: Wait, held: Option<T>, attempted: bool },
    }
}

/// The call's result, or `None` when it is time for another step.
type Outcome<T, E> = Option<Result<T, Error<E>>>;

impl<F, W, T> Step<F, W, T> {
    #[inline(always)]
    pub(super) fn new() -> Self {
        Self { stage: Stage::Idle, vigil: Vigil::Unset }
    }

    /// The step after one that was dropped, which may have left a wait unfinished.
    pub(super) fn resuming(decision: &Decision<'_>) -> Self {
        let waiting = |wait| Stage::Waiting { wait, held: None, attempted: false };
        Self { stage: decision.rest_of_wait().map_or(Stage::Idle, waiting), vigil: Vigil::Unset }
    }

    /// Calls `operation` at most once before it is ready.
    #[inline(always)]
    pub(super) fn poll<E, C, H>(
        mut self: Pin<&mut Self>,
        run: &mut Run<'_, E, C, H>,
        operation: impl FnOnce() -> F,
        cx: &mut Context<'_>,
    ) -> Poll<Outcome<T, E>>
    where
        F: Future<Output = Result<T, E>>,
        W: Future<Output: HookResult<E>>,
        C: Classifier<T, E>,
        H: Hook<E, Future = W>,
    {
        let running = matches!(self.stage, Stage::Running { .. });
        if !running {
            let started = matches!(self.stage, Stage::Idle) && run.decision.start_plainly();
            if !started && let Some(outcome) = ready!(self.as_mut().poll_between(run, None, cx)) {
                return by_field(Poll::Ready(outcome));
            }
            run.count_attempt();
        }
        let mut this = self.as_mut().project();
        let polled = run.decision.run_with(WATCHED, || {
            if !running {
                this.stage.set(Stage::Running { operation: operation() });
            }
            match this.stage.as_mut().project() {
                Staged::Running { operation } => operation.poll(cx),
                _ => unreachable!("an attempt is running"),
            }
        });
        let Poll::Ready(result) = polled else {
            ready!(this.vigil.poll_cut_off(&run.decision, cx));
            return by_field(self.poll_setback(run, None, cx));
        };
        this.stage.set(Stage::Idle);
        this.vigil.clear();
        match run.accept(result) {
            Ok(value) => Poll::Ready(Some(Ok(value))),
            Err(failure) => by_field(self.poll_setback(run, Some(failure), cx)),
        }
    }

    /// Goes on after an attempt that failed or, without a `failure`, was cut off.
    #[cold]
    fn poll_setback<E, C, H>(
        mut self: Pin<&mut Self>,
        run: &mut Run<'_, E, C, H>,
        failure: Option<(Result<T, E>, Fault)>,
        cx: &mut Context<'_>,
    ) -> Poll<Outcome<T, E>>
    where
        W: Future<Output: HookResult<E>>,
        C: Classifier<T, E>,
        H: Hook<E, Future = W>,
    {
        self.as_mut().enter(Stage::Idle);
        let Setback { next, held } = match failure {
            Some((result, fault)) => run.fail(result, fault),
            None => Setback { next: run.decision.interrupted(), held: None },
        };
        let stop = match next {
            Next::Wait(wait) => {
                let hook = run.with_retry(wait, H::start);
                self.as_mut().enter(Stage::Hook { hook, wait, held });
                None
            }
            next => Some(Setback { next, held }),
        };
        self.poll_between(run, stop, cx).map(Option::flatten)
    }

    /// Goes through the hook and the waits. Ready with `None` once this step's attempt has started.
    #[cold]
    fn poll_between<E, C, H>(
        mut self: Pin<&mut Self>,
        run: &mut Run<'_, E, C, H>,
        mut setback: Option<Setback<T>>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Outcome<T, E>>>
    where
        W: Future<Output: HookResult<E>>,
        C: Classifier<T, E>,
    {
        let mut attempted = false;
        loop {
            match setback.take().map(|setback| run.resolve(setback)) {
                Some(Ok((wait, held))) => {
                    self.as_mut().enter(Stage::Waiting { wait, held, attempted });
                }
                Some(Err(result)) => {
                    self.enter(Stage::Idle);
                    return Poll::Ready(Some(Some(result)));
                }
                None => {}
            }
            let this = self.as_mut().project();
            setback = match this.stage.project() {
                Staged::Idle | Staged::Running { .. } => match run.decision.start_with_checks() {
                    Ok(()) => return Poll::Ready(None),
                    Err(next) => Some(Setback { next, held: None }),
                },
                Staged::Hook { hook, wait, held } => {
                    attempted = true;
                    Some(match hook.poll(cx).map(HookResult::into_result) {
                        Poll::Ready(Ok(())) => {
                            Setback { next: Next::Wait(*wait), held: held.take() }
                        }
                        Poll::Ready(Err(error)) => run.hook_failed(error),
                        Poll::Pending => {
                            ready!(this.vigil.poll_cut_off(&run.decision, cx));
                            Setback { next: run.decision.interrupted(), held: held.take() }
                        }
                    })
                }
                Staged::Waiting { wait, held, attempted: after_attempt } => {
                    ready!(this.vigil.poll_wait(&run.decision, *wait, cx));
                    attempted = *after_attempt;
                    // A held value lives no longer than this step, so learn now whether the next
                    // attempt may start.
                    let refused = held.take().and_then(|value| {
                        Some(Setback { next: run.decision.admit().err()?, held: Some(value) })
                    });
                    self.as_mut().enter(Stage::Idle);
                    if attempted && refused.is_none() {
                        return Poll::Ready(Some(None));
                    }
                    refused
                }
            };
        }
    }

    fn enter(self: Pin<&mut Self>, stage: Stage<F, W, T>) {
        let mut this = self.project();
        this.stage.set(stage);
        this.vigil.clear();
    }
}

#[inline(always)]
fn by_field<T, E>(outcome: Poll<Outcome<T, E>>) -> Poll<Outcome<T, E>> {
    outcome.map(|outcome| outcome.map(run::by_field))
}
