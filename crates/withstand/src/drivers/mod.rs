//! The third floor: drivers, which run the operation and wait as the decision says.

mod alone;
mod blocking;
pub(crate) mod call;
pub(crate) mod fallback;
pub mod hook;
mod park;
pub(crate) mod resume;
mod routed;
mod run;
mod shortcuts;
mod tokens;

#[cfg(any(feature = "tokio", feature = "futures-timer"))]
pub(crate) mod asynchronous;
