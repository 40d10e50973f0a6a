//! What an operation, and any policy inside it, can learn about the attempt that it runs in.
//!
//! No argument is passed: the scope is in force while the operation runs or is polled. A spawned
//! task or thread is outside it, unless the scope is [carried](carry) there.
//!
//! ```
//! use std::time::Duration;
//! use withstand::{Policy, scope};
//!
//! let policy = Policy::builder("report").deadline(Duration::from_secs(10)).build()?;
//! policy.call_blocking(|| {
//!     assert_eq!(scope::attempt(), Some(1));
//!     assert!(scope::remaining().unwrap() <= Duration::from_secs(10));
//!     Ok::<_, std::io::Error>(())
//! })?;
//! assert_eq!(scope::attempt(), None);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod carry;
pub(crate) mod frame;
pub(crate) mod layer;
pub(crate) mod marks;
mod remote;

use std::time::Duration;

pub use carry::{carry, carry_blocking};
pub use remote::{Remote, Serving, note_cut_short};

use super::cancel::CancelToken;
use super::clock::tighter;

/// The number of the innermost attempt, counted from 1. `None` outside any call.
#[inline]
pub fn attempt() -> Option<u32> {
    Some(frame::head().attempt()).filter(|&attempt| attempt != 0)
}

/// The time until the nearest deadline or attempt timeout, of this call and those around it.
/// `None` if there is no limit.
///
/// A blocking operation is never interrupted, so it should pass this on, to a socket's timeout say.
/// The time is zero once the limit has passed, which the standard library's sockets refuse.
#[inline]
pub fn remaining() -> Option<Duration> {
    if !frame::head().is_restricted() {
        return None;
    }
    let mut nearest = frame::limit().map(frame::Limit::remaining);
    layer::for_each(|layer| nearest = tighter(nearest, layer.remaining()));
    nearest
}

/// What to tell another process that this attempt calls, so that its work keeps to this scope.
#[inline]
pub fn to_remote() -> Remote {
    Remote { retried: frame::head().has(frame::SUPPRESSED | frame::RESENT), time_left: remaining() }
}

/// Whether this call, or one around it, has been cancelled.
pub fn is_cancelled() -> bool {
    let mut cancelled = false;
    for_each_token(|token| cancelled |= token.is_cancelled());
    cancelled
}

pub(crate) fn for_each_token(mut visit: impl FnMut(&CancelToken)) {
    layer::for_each(|layer| layer.cancel.iter().for_each(&mut visit));
}
