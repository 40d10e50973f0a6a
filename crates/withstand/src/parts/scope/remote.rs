//! The scope of a request that came over a network.

use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use pin_project_lite::pin_project;

use super::frame::{self, Frame, Head, REMOTE, SERVING, SUPPRESSED};
use super::marks::Marks;
use crate::parts::clock::{Span, Stamp, system_now};

/// What a caller in another process has said of its attempt.
///
/// It is not trusted. It can only shorten the work of its own request: a call that it cuts short
/// does not count against any breaker.
///
/// ```
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() {
/// use withstand::{Policy, Stop, scope};
///
/// let stock = Policy::new("stock");
/// let caller = scope::Remote { retried: true, time_left: None };
/// let failed = caller.serve(|| stock.retry_all().call(|| async { Err::<(), _>("busy") })).await;
/// assert_eq!(failed.unwrap_err().reason(), Stop::Suppressed);
/// # }
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Remote {
    /// The caller does the retrying, so each call makes one attempt.
    pub retried: bool,
    /// How long the caller will wait.
    pub time_left: Option<Duration>,
}

impl Remote {
    /// Makes a future and runs it in this scope, whose time starts now. The calls inside keep to it,
    /// but the future is not cut off. If it is dropped unfinished, what it [carried](super::carry) to other
    /// tasks is cancelled.
    pub fn serve<F: Future>(self, start: impl FnOnce() -> F) -> Serving<F> {
        let suppressed = if self.retried { SUPPRESSED } else { 0 };
        let remote = if self == Self::default() { 0 } else { REMOTE };
        let mut frame = Frame::default();
        frame.head = Head::of(0).with(SERVING | suppressed | remote);
        frame.span = self.time_left.map(Span::new);
        frame.started = Stamp::from(frame.span.map(|_| system_now()));
        let work = frame.run(0, None, start);
        Serving { scope: Unfinished(frame), work }
    }
}

/// Records that a remote caller's limits have ended a call that might have succeeded, as when the
/// next service says so. Returns false, and does nothing, if no remote caller has set any.
pub fn note_cut_short() -> bool {
    frame::head().has(REMOTE).then(|| frame::mark(Marks::CUT_SHORT)).is_some()
}

pin_project! {
    /// The future of [`Remote::serve`].
    #[derive(Debug)]
    #[must_use = "nothing runs until it is awaited"]
    pub struct Serving<F> {
        scope: Unfinished,
        #[pin]
        work: F,
    }
}

impl<F> Serving<F> {
    /// Whether the caller's limits ended a call that might have succeeded. If the request then fails,
    /// tell the caller: those limits may have come from a stranger further up.
    pub fn was_cut_short(&self) -> bool {
        self.scope.0.marks().has_cut_short()
    }
}

#[derive(Debug)]
struct Unfinished(Frame);

impl Drop for Unfinished {
    fn drop(&mut self) {
        self.0.end_carried_work();
    }
}

impl<F: Future> Future for Serving<F> {
    type Output = F::Output;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<F::Output> {
        let this = self.project();
        let polled = this.scope.0.run(0, None, || this.work.poll(cx));
        if polled.is_ready() {
            this.scope.0.release_carried_work();
        }
        polled
    }
}
