//! The first floor: parts that work alone. None of them sleeps.

pub(crate) mod backoff;
pub(crate) mod breaker;
pub(crate) mod budget;
pub(crate) mod build_error;
pub(crate) mod bulkhead;
pub(crate) mod cancel;
pub(crate) mod chaos;
pub mod classify;
pub(crate) mod clock;
pub(crate) mod error;
pub(crate) mod event;
pub(crate) mod fault;
pub(crate) mod hedge;
#[cfg(feature = "tracing")]
mod log;
#[cfg(feature = "metrics")]
pub(crate) mod meter;
pub(crate) mod part;
pub(crate) mod rate_limit;
pub(crate) mod recorder;
pub(crate) mod report;
pub(crate) mod route;
pub mod scope;
pub(crate) mod state;
pub(crate) mod stop;
mod sync;
