use std::sync::Arc;
use std::task::{Context, Wake, Waker};
use std::thread::{self, Thread};
use std::time::Instant;

use crate::decision::Wait;
use crate::parts::clock::{Clock, after, system_now};

/// Parks this thread until the wait is over, or until `ends_early` says so. That is asked each time
/// its waker is woken.
pub(super) fn park(
    clock: Option<&Arc<dyn Clock>>,
    wait: Wait,
    mut ends_early: impl FnMut(&Waker) -> bool,
) {
    if wait.delay.is_zero() {
        return;
    }
    let waker = Waker::from(Arc::new(Unpark(thread::current())));
    if let Some(clock) = clock {
        let (mut sleep, mut cx) = (wait.on(&**clock), Context::from_waker(&waker));
        while !ends_early(&waker) && sleep.as_mut().poll(&mut cx).is_pending() {
            thread::park();
        }
        return;
    }
    // Real time, even under a paused tokio clock, which cannot move while this thread is parked.
    let left = wait.until.saturating_duration_since(system_now()).min(wait.delay);
    let end = after(Instant::now(), left);
    while !ends_early(&waker)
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
