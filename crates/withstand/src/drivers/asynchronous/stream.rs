//! Long-lived async work.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use futures_core::Stream;
use pin_project_lite::pin_project;

use super::step::Step;
use crate::decision::terms::{CANCEL_SAFE, MAY_HEDGE};
use crate::drivers::hook::{Hook, HookResult};
use crate::drivers::resume::{Flow, Place, Resume};
use crate::drivers::run::{Run, Setback};
use crate::drivers::tokens::Tokens;
use crate::parts::classify::Classifier;
use crate::parts::error::Error;

impl<K, A, C, H> Resume<K, A, C, H> {
    /// The items, from async sources that `open` makes.
    pub fn stream<S, T, E, F, W>(
        self,
        open: impl FnMut(K) -> F,
    ) -> impl Stream<Item = Result<T, Error<E>>>
    where
        K: Clone,
        A: FnMut(&mut K, &T),
        F: Future<Output = Result<S, E>>,
        S: Stream<Item = Result<T, E>>,
        C: Classifier<S, E>,
        H: Hook<E, Future = W>,
        W: Future<Output: HookResult<E>>,
    {
        let ((run, place), tokens) = (self.start(CANCEL_SAFE | MAY_HEDGE), Tokens::default());
        Resuming { run, place, open, step: Step::new(), source: None, tokens, ended: false }
    }
}

pin_project! {
    struct Resuming<'a, K, A, O, F, W, S, E, C, H> {
        #[pin]
        step: Step<F, W, S, E>,
        #[pin]
        source: Option<S>,
        run: Run<'a, E, C, H>,
        place: Place<K, A>,
        open: O,
        tokens: Tokens,
        ended: bool,
    }
}

impl<K, A, O, F, W, S, T, E, C, H> Stream for Resuming<'_, K, A, O, F, W, S, E, C, H>
where
    K: Clone,
    A: FnMut(&mut K, &T),
    O: FnMut(K) -> F,
    F: Future<Output = Result<S, E>>,
    S: Stream<Item = Result<T, E>>,
    C: Classifier<S, E>,
    H: Hook<E, Future = W>,
    W: Future<Output: HookResult<E>>,
{
    type Item = Result<T, Error<E>>;

    fn poll_next(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        let mut this = self.project();
        while !*this.ended {
            let outcome = if let Some(source) = this.source.as_mut().as_pin_mut() {
                let next = match this.run.decision.cancelled_while_open() {
                    Some(stop) => stop,
                    None => {
                        let Poll::Ready(item) = source.poll_next(cx) else {
                            if this.tokens.any_cancelled(cx.waker()) {
                                cx.waker().wake_by_ref();
                            }
                            return Poll::Pending;
                        };
                        match this.place.take(this.run, item) {
                            Flow::Item(item) => return Poll::Ready(Some(Ok(item))),
                            Flow::Ended => break,
                            Flow::Broke(next) => next,
                        }
                    }
                };
                this.source.set(None);
                this.step.as_mut().poll_after(this.run, Setback { next, held: None }, cx)
            } else {
                this.step.as_mut().poll(this.run, || (this.open)(this.place.cursor.clone()), cx)
            };
            match ready!(outcome) {
                Some(Ok(source)) => {
                    this.source.set(Some(source));
                    *this.tokens = Tokens::of(&this.run.decision, false);
                }
                Some(Err(error)) => {
                    *this.ended = true;
                    return Poll::Ready(Some(Err(error)));
                }
                None => {}
            }
        }
        *this.ended = true;
        this.source.set(None);
        Poll::Ready(None)
    }
}
