//! A limit on how many calls run at once.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;
use std::{fmt, io};

use super::build_error::{BuildError, require, require_nonzero};
use super::clock::Span;
use super::part::Part;
use super::sync::{AtomicU32, AtomicU64, Mutex, Ordering};

/// The low half of the occupancy counts running calls, and the high half waiting ones.
const WAITER: u64 = 1 << 32;

/// Limits how many calls run at once, so that one slow service cannot take every thread or
/// connection. Clones share their places.
///
/// In a policy each attempt holds a place, and a wait between attempts does not.
///
/// ```
/// let bulkhead = withstand::Bulkhead::builder(1).build()?;
/// let place = bulkhead.try_acquire()?;
/// assert!(bulkhead.try_acquire().is_err());
/// drop(place);
/// assert_eq!(bulkhead.running(), 0);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug)]
pub struct Bulkhead(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    occupancy: AtomicU64,
    limit: AtomicU32,
    /// Turns are served in order, so a waiter can tell from the latest that it has a place.
    served: AtomicU64,
    line: Mutex<Line>,
}

#[derive(Debug)]
struct Line {
    settings: BulkheadBuilder,
    /// In order of arrival. A waiter that is no longer here has been given a place.
    waiters: BTreeMap<Turn, Option<Waker>>,
    turns_given: u64,
}

/// A position in the queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Turn(u64);

/// A turn, and the longest that it may wait.
pub(crate) type Queued = (Turn, Option<Duration>);

/// The settings of a [`Bulkhead`].
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct BulkheadBuilder {
    pub(crate) limit: u32,
    pub(crate) queue: u32,
    pub(crate) max_wait: Option<Span>,
}

impl BulkheadBuilder {
    /// How many more calls may wait for a place, first come first served. The default is none.
    pub fn queue(mut self, calls: u32) -> Self {
        self.queue = calls;
        self
    }

    /// The longest wait in the queue. Without this, only a policy's deadline limits it.
    pub fn max_wait(mut self, longest: Duration) -> Self {
        self.max_wait = Some(Span::new(longest));
        self
    }

    /// Checks the settings and makes the bulkhead.
    pub fn build(self) -> Result<Bulkhead, BuildError> {
        require(self.limit > 0, "bulkhead.limit", "must be at least 1", "Bulkhead::builder(64)")?;
        let example = ".queue(100).max_wait(Duration::from_secs(1))";
        require_nonzero(self.max_wait, "bulkhead.max_wait", example)?;
        let waits = self.max_wait.is_none() || self.queue > 0;
        require(waits, "bulkhead.max_wait", "needs a `queue` to wait in", example)?;
        Ok(Bulkhead::with(self))
    }
}

impl Bulkhead {
    /// Starts a bulkhead that lets `limit` calls run at once, and refuses the rest.
    pub fn builder(limit: u32) -> BulkheadBuilder {
        BulkheadBuilder { limit, queue: 0, max_wait: None }
    }

    fn with(settings: BulkheadBuilder) -> Self {
        Self(Arc::new(Shared {
            occupancy: AtomicU64::new(0),
            served: AtomicU64::new(0),
            limit: AtomicU32::new(settings.limit),
            line: Mutex::new(Line { settings, waiters: BTreeMap::new(), turns_given: 0 }),
        }))
    }

    /// Takes a place if one is free and nobody is waiting for it.
    #[inline]
    pub fn try_acquire(&self) -> Result<BulkheadPlace<'_>, BulkheadFull> {
        if self.try_enter() { Ok(BulkheadPlace::of(self)) } else { Err(BulkheadFull) }
    }

    /// How many places are taken.
    pub fn running(&self) -> u32 {
        self.0.occupancy.load(Ordering::Relaxed) as u32
    }

    /// How many calls are in the queue.
    pub fn waiting(&self) -> u32 {
        (self.0.occupancy.load(Ordering::Relaxed) / WAITER) as u32
    }

    pub(crate) fn settings(&self) -> BulkheadBuilder {
        self.0.line.lock().settings
    }

    #[inline]
    pub(crate) fn try_enter(&self) -> bool {
        // A waiter puts the occupancy over any limit, so nobody jumps the queue.
        let limit = u64::from(self.0.limit.load(Ordering::Relaxed));
        let enter = |occupancy| (occupancy < limit).then_some(occupancy + 1);
        self.0.occupancy.fetch_update(Ordering::Acquire, Ordering::Relaxed, enter).is_ok()
    }

    /// Takes a place, or else a turn in the queue.
    pub(crate) fn enter_or_queue(&self) -> Result<Option<Queued>, BulkheadFull> {
        if self.try_enter() {
            return Ok(None);
        }
        let mut line = self.0.line.lock();
        let (limit, has_room) =
            (line.settings.limit.into(), line.waiters.len() < line.settings.queue as usize);
        // One step, so that a call that leaves either makes room here or sees the waiter.
        let before = self.0.occupancy.fetch_update(Ordering::AcqRel, Ordering::Relaxed, |now| {
            if now < limit { Some(now + 1) } else { has_room.then_some(now + WAITER) }
        });
        if before.map_err(|_| BulkheadFull)? < limit {
            return Ok(None);
        }
        line.turns_given += 1;
        let turn = Turn(line.turns_given);
        line.waiters.insert(turn, None);
        Ok(Some((turn, line.settings.max_wait.map(Span::get))))
    }

    /// Whether `turn` has been given a place. If it has not, `waker` is woken when it is.
    pub(crate) fn has_place(&self, turn: Turn, waker: &Waker) -> bool {
        if self.0.served.load(Ordering::Acquire) >= turn.0 {
            return true;
        }
        let old = self.0.line.lock().waiters.get_mut(&turn).map(|slot| slot.replace(waker.clone()));
        old.is_none()
    }

    /// Leaves the queue, or the place that `turn` has been given meanwhile.
    pub(crate) fn give_up(&self, turn: Turn) {
        let mut line = self.0.line.lock();
        let waiter = line.waiters.remove(&turn);
        if waiter.is_some() {
            self.0.occupancy.fetch_sub(WAITER, Ordering::Relaxed);
        }
        drop(line);
        if waiter.is_none() {
            self.leave();
        }
    }

    #[inline]
    pub(crate) fn leave(&self) {
        if self.0.occupancy.fetch_sub(1, Ordering::AcqRel) >= WAITER {
            self.admit_waiters();
        }
    }

    #[cold]
    fn admit_waiters(&self) {
        loop {
            let mut line = self.0.line.lock();
            if self.running() >= line.settings.limit {
                return;
            }
            let Some((turn, waker)) = line.waiters.pop_first() else { return };
            self.0.occupancy.fetch_sub(WAITER - 1, Ordering::AcqRel);
            self.0.served.store(turn.0, Ordering::Release);
            let more = self.running() < line.settings.limit;
            drop(line);
            if let Some(waker) = waker {
                waker.wake();
            }
            if !more {
                return;
            }
        }
    }
}

impl Part for Bulkhead {
    fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    fn fresh(&self) -> Self {
        Self::with(self.settings())
    }

    fn take_settings(&self, other: &Self) {
        let settings = other.settings();
        let mut line = self.0.line.lock();
        line.settings = settings;
        self.0.limit.store(settings.limit, Ordering::Relaxed);
        drop(line);
        self.admit_waiters();
    }
}

/// A place in a [`Bulkhead`], given back when dropped.
#[derive(Debug)]
#[must_use = "the place is given back when this is dropped"]
pub struct BulkheadPlace<'a>(Option<Cow<'a, Bulkhead>>);

impl<'a> BulkheadPlace<'a> {
    #[inline]
    pub(crate) fn of(bulkhead: &'a Bulkhead) -> Self {
        Self(Some(Cow::Borrowed(bulkhead)))
    }

    /// The same place, free to move into another task or thread.
    pub fn into_owned(mut self) -> BulkheadPlace<'static> {
        BulkheadPlace(self.0.take().map(|bulkhead| Cow::Owned(bulkhead.into_owned())))
    }
}

impl Drop for BulkheadPlace<'_> {
    #[inline]
    fn drop(&mut self) {
        if let Some(bulkhead) = &self.0 {
            bulkhead.leave();
        }
    }
}

/// A [`Bulkhead`] had no place for a call, or none in time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct BulkheadFull;

impl fmt::Display for BulkheadFull {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the bulkhead is full")
    }
}

impl std::error::Error for BulkheadFull {}

impl From<BulkheadFull> for io::Error {
    fn from(error: BulkheadFull) -> Self {
        io::Error::new(io::ErrorKind::ResourceBusy, error)
    }
}
