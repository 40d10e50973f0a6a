use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

/// A limit on all the request bodies that are kept at one time to be sent again. Clones share it.
/// See [`HttpPolicy::replay_memory`](crate::HttpPolicy::replay_memory).
#[derive(Clone, Debug)]
pub struct ReplayMemory(Arc<AtomicUsize>);

impl ReplayMemory {
    /// Room for so many bytes.
    pub fn new(bytes: usize) -> Self {
        Self(Arc::new(bytes.into()))
    }

    /// The bytes that are free now.
    pub fn available(&self) -> usize {
        self.0.load(Ordering::Relaxed)
    }
}

/// What one body may still keep. It gives back what it took when it is dropped.
pub(crate) struct Room {
    left: usize,
    taken: usize,
    memory: Option<ReplayMemory>,
}

impl Room {
    pub(crate) fn new(limit: usize, memory: Option<ReplayMemory>) -> Self {
        Self { left: limit, taken: 0, memory }
    }

    pub(crate) fn take(&mut self, bytes: usize) -> bool {
        let take_from = |memory: &ReplayMemory| {
            let less = |free: usize| free.checked_sub(bytes);
            memory.0.fetch_update(Ordering::Relaxed, Ordering::Relaxed, less).is_ok()
        };
        let fits = bytes <= self.left && self.memory.as_ref().is_none_or(take_from);
        if fits {
            (self.left, self.taken) = (self.left - bytes, self.taken + bytes);
        }
        fits
    }
}

impl Drop for Room {
    fn drop(&mut self) {
        if let Some(memory) = &self.memory {
            memory.0.fetch_add(self.taken, Ordering::Relaxed);
        }
    }
}
