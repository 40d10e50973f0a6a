//! The core's behaviour, through its public API and in virtual time.
#![cfg(all(feature = "tokio", feature = "tracing", not(withstand_loom)))]

mod backoff;
mod breaker;
mod breaker_in_policy;
mod breaker_model;
mod budget;
mod cancellation;
mod classify;
mod errors;
mod idempotency;
mod nesting;
mod presets;
mod retry;
mod scenarios;
mod settings;
mod shapes;
mod sockets;
mod support;
mod time_limits;
mod timers;
