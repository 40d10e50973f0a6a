//! Virtual time, in nanoseconds from the start of a run. A run keeps to one thread, which has the
//! time for itself.

use std::cell::{Cell, RefCell};
use std::cmp::Reverse;
use std::collections::binary_heap::{BinaryHeap, PeekMut};
use std::pin::Pin;
use std::sync::LazyLock;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

pub type Nanos = u64;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Task {
    pub slot: u32,
    pub generation: u32,
}

static ORIGIN: LazyLock<Instant> = LazyLock::new(Instant::now);

thread_local! {
    static NOW: Cell<Nanos> = const { Cell::new(0) };
    static RUNNING: Cell<Task> = const { Cell::new(Task { slot: 0, generation: 0 }) };
    static ALARMS: RefCell<BinaryHeap<Reverse<(Nanos, Task)>>> = const { RefCell::new(BinaryHeap::new()) };
}

pub fn now() -> Nanos {
    NOW.get()
}

pub fn nanos(time: Duration) -> Nanos {
    time.as_nanos().try_into().unwrap_or(Nanos::MAX)
}

pub fn seconds(time: Nanos) -> f64 {
    time as f64 / 1e9
}

pub fn reset() {
    NOW.set(0);
    ALARMS.take();
}

pub fn move_to(time: Nanos) {
    NOW.set(time);
}

/// The alarms that are set from now on are this task's.
pub fn enter(task: Task) {
    RUNNING.set(task);
}

/// Moves to the next alarm and gives its task, if that is due by `limit`.
pub fn ring_next(limit: Nanos) -> Option<Task> {
    let Reverse((at, task)) = ALARMS.with_borrow_mut(|alarms| {
        alarms.peek_mut().filter(|soonest| soonest.0.0 <= limit).map(PeekMut::pop)
    })?;
    NOW.set(at);
    Some(task)
}

/// The clock of every policy in a run.
pub struct Virtual;

impl withstand::Clock for Virtual {
    fn now(&self) -> Instant {
        *ORIGIN + Duration::from_nanos(now())
    }

    fn wake_at(&self, at: Instant) -> withstand::Sleep {
        Box::pin(until(nanos(at - *ORIGIN)))
    }
}

pub fn until(at: Nanos) -> Sleep {
    Sleep { at, is_set: false }
}

/// Its alarm resumes the whole task, so it needs no waker. If it is dropped, that rings in vain.
pub struct Sleep {
    at: Nanos,
    is_set: bool,
}

impl Future for Sleep {
    type Output = ();

    fn poll(mut self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<()> {
        if now() >= self.at {
            return Poll::Ready(());
        }
        if !std::mem::replace(&mut self.is_set, true) {
            ALARMS.with_borrow_mut(|alarms| alarms.push(Reverse((self.at, RUNNING.get()))));
        }
        Poll::Pending
    }
}
