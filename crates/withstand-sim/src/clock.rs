//! Virtual time, in nanoseconds from the start of a run. A run keeps to one thread, which has the
//! time for itself.

use std::cell::{Cell, RefCell};
use std::cmp::Ordering;
use std::collections::BinaryHeap;
use std::pin::Pin;
use std::sync::LazyLock;
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};

pub type Nanos = u64;

static ORIGIN: LazyLock<Instant> = LazyLock::new(Instant::now);

thread_local! {
    static NOW: Cell<Nanos> = const { Cell::new(0) };
    static ALARMS: RefCell<BinaryHeap<Alarm>> = const { RefCell::new(BinaryHeap::new()) };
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

/// Moves to the next alarm and rings it, if that is due by `limit`.
pub fn ring_next(limit: Nanos) -> bool {
    let due = ALARMS.with_borrow_mut(|alarms| {
        alarms.peek().filter(|it| it.at <= limit).is_some().then(|| alarms.pop())?
    });
    due.map(|alarm| {
        NOW.set(alarm.at);
        alarm.waker.wake();
    })
    .is_some()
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

/// Its alarm is set once, since a call never changes tasks. If it is dropped, that rings in vain.
pub struct Sleep {
    at: Nanos,
    is_set: bool,
}

impl Future for Sleep {
    type Output = ();

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        if now() >= self.at {
            return Poll::Ready(());
        }
        if !std::mem::replace(&mut self.is_set, true) {
            ALARMS.with_borrow_mut(|alarms| {
                alarms.push(Alarm { at: self.at, waker: cx.waker().clone() })
            });
        }
        Poll::Pending
    }
}

/// The soonest is the greatest.
struct Alarm {
    at: Nanos,
    waker: Waker,
}

impl Ord for Alarm {
    fn cmp(&self, other: &Self) -> Ordering {
        other.at.cmp(&self.at)
    }
}

impl PartialOrd for Alarm {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Alarm {
    fn eq(&self, other: &Self) -> bool {
        self.at == other.at
    }
}

impl Eq for Alarm {}
