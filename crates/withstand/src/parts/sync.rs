//! The primitives behind shared state, which loom replaces to check every interleaving.

use std::sync::PoisonError;

#[cfg(withstand_loom)]
use loom::sync as backend;
#[cfg(not(withstand_loom))]
use std::sync as backend;

pub(crate) use backend::MutexGuard;
pub(crate) use backend::atomic::{AtomicBool, AtomicI64, AtomicU32, AtomicU64, Ordering};

/// A mutex that ignores poisoning, so that one caller's panic is not passed on to the others.
#[derive(Debug, Default)]
pub(crate) struct Mutex<T>(backend::Mutex<T>);

impl<T> Mutex<T> {
    pub(crate) fn new(value: T) -> Self {
        Self(backend::Mutex::new(value))
    }

    pub(crate) fn lock(&self) -> MutexGuard<'_, T> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
