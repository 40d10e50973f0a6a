//! The third floor: drivers, which run the operation and wait as the decision says.

mod blocking;
pub(crate) mod call;
pub mod hook;
mod run;
mod shortcuts;
mod tokens;

#[cfg(any(feature = "tokio", feature = "futures-timer"))]
pub(crate) mod asynchronous;
