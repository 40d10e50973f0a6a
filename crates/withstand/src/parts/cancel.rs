use std::sync::{Arc, Weak};
use std::task::{Wake, Waker};

use slab::Slab;

use super::sync::{AtomicBool, Mutex, Ordering};

/// Cancels calls from outside. Clones cancel together.
///
/// It ends a wait, blocking or async, and drops an async attempt. A blocking attempt runs to its
/// end, and can ask [`scope::is_cancelled`](crate::scope::is_cancelled).
///
/// ```
/// use withstand::{CancelToken, Policy, Stop};
///
/// let shutdown = CancelToken::new();
/// shutdown.cancel();
/// let result = Policy::new("sync").cancel_on(&shutdown).call_blocking(|| std::fs::read("db"));
/// assert_eq!(result.unwrap_err().reason(), Stop::Cancelled);
/// ```
#[derive(Clone, Debug, Default)]
pub struct CancelToken(Arc<Shared>);

#[derive(Debug, Default)]
struct Shared {
    cancelled: AtomicBool,
    watchers: Mutex<Slab<Waker>>,
    /// Its places on the tokens that it follows.
    leaders: Mutex<Vec<Watch>>,
}

/// Cancels a token when woken.
struct Follower(Weak<Shared>);

impl Wake for Follower {
    fn wake(self: Arc<Self>) {
        if let Some(shared) = self.0.upgrade() {
            CancelToken(shared).cancel();
        }
    }
}

impl CancelToken {
    /// A token that is not cancelled.
    pub fn new() -> Self {
        Self::default()
    }

    /// Cancels every call that has this token, now and later.
    pub fn cancel(&self) {
        self.0.cancelled.store(true, Ordering::Release);
        let watchers = std::mem::take(&mut *self.0.watchers.lock());
        watchers.into_iter().for_each(|(_, waker)| waker.wake());
    }

    /// Whether [`cancel`](Self::cancel) was called.
    pub fn is_cancelled(&self) -> bool {
        self.0.cancelled.load(Ordering::Acquire)
    }

    /// Makes this token be cancelled when `leader` is.
    pub(crate) fn follow(&self, leader: &Self) {
        let mut watch = leader.watch();
        if watch.is_cancelled(&Arc::new(Follower(Arc::downgrade(&self.0))).into()) {
            self.cancel();
        }
        self.0.leaders.lock().push(watch);
    }

    pub(crate) fn following(self, leader: &Self) -> Self {
        self.follow(leader);
        self
    }

    pub(crate) fn watch(&self) -> Watch {
        Watch { token: self.clone(), key: None }
    }
}

/// One waiter's place on a token, given up when dropped.
#[derive(Debug)]
pub(crate) struct Watch {
    token: CancelToken,
    key: Option<usize>,
}

impl Watch {
    /// Whether the token is cancelled. If it is not, `waker` is woken when it is.
    pub(crate) fn is_cancelled(&mut self, waker: &Waker) -> bool {
        let mut watchers = self.token.0.watchers.lock();
        // Read under the lock, so that `cancel` either is seen here or finds the waker.
        if self.token.is_cancelled() {
            return true;
        }
        match self.key {
            Some(key) => watchers[key].clone_from(waker),
            None => self.key = Some(watchers.insert(waker.clone())),
        }
        false
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        // Bound, so that the waker is dropped after the lock is released.
        let _waker = self.key.and_then(|key| self.token.0.watchers.lock().try_remove(key));
    }
}
