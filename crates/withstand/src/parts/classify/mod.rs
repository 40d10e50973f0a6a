//! How a call tells a fault that is worth retrying from one that is not.
//!
//! Most users implement [`Classify`], or call [`when`](crate::Call::when). The types here are what
//! the methods of [`Call`](crate::Call) return, and need not be named.

mod adapters;
mod io;
mod source_chain;
mod stopped;

use std::error::Error as StdError;

pub use adapters::{ErrorText, OnError, OnValue, RetryAll, Until, When, WithSource};
pub use source_chain::{BySource, DynError};

pub use super::error::{AsError, chain};
use super::fault::Fault;

/// An error that knows whether it is worth retrying.
///
/// ```
/// use withstand::{Classify, Fault};
///
/// #[derive(Debug)]
/// enum ApiError { Busy, NoSuchUser }
/// # impl std::fmt::Display for ApiError {
/// #     fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result { write!(f, "{self:?}") }
/// # }
/// impl std::error::Error for ApiError {}
///
/// impl Classify for ApiError {
///     fn classify(&self) -> Fault {
///         match self {
///             Self::Busy => Fault::transient().describe("busy"),
///             Self::NoSuchUser => Fault::permanent().describe("no such user"),
///         }
///     }
/// }
/// ```
#[diagnostic::on_unimplemented(
    message = "cannot tell which `{Self}` errors are worth retrying",
    label = "this call needs a classifier",
    note = "implement `withstand::Classify` for the error type,",
    note = "or add `.when(|error: &{Self}| ...)` before the call,",
    note = "or pass a full classifier to `.classify(...)`,",
    note = "or add `.retry_all()` to retry every error,",
    note = "or add `.by_source()` if it is an `anyhow::Error` or a boxed error"
)]
pub trait Classify: StdError + 'static {
    /// Judges this error.
    fn classify(&self) -> Fault;
}

/// Judges the whole result of an attempt, `Ok` values included.
///
/// A closure from `&Result<T, E>` to `Option<Fault>` is one.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot judge a `Result<{T}, {E}>`",
    note = "a classifier's types must be those that the operation returns"
)]
pub trait Classifier<T, E> {
    /// The fault in `result`. `None` accepts a value, and [declines](Fault::declined) an error.
    fn classify(&mut self, result: &Result<T, E>) -> Option<Fault>;

    /// How to show `E` as the source of the call's error. Without this, the source has only the
    /// text of `E`, unless it is an I/O error or a boxed one.
    fn as_error(&self) -> Option<AsError<E>> {
        None
    }

    /// Takes secrets out of an error, before it is judged or kept.
    #[inline]
    fn scrub(&self, _error: &mut E) {}
}

impl<T, E, F: FnMut(&Result<T, E>) -> Option<Fault>> Classifier<T, E> for F {
    #[inline]
    fn classify(&mut self, result: &Result<T, E>) -> Option<Fault> {
        self(result)
    }
}

/// Asks the error, through [`Classify`]. A call starts with this classifier.
#[derive(Clone, Copy, Debug, Default)]
pub struct AskError;

impl<T, E: Classify> Classifier<T, E> for AskError {
    #[inline]
    fn classify(&mut self, result: &Result<T, E>) -> Option<Fault> {
        result.as_ref().err().map(E::classify)
    }

    fn as_error(&self) -> Option<AsError<E>> {
        Some(|error| error)
    }
}
