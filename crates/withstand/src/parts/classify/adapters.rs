//! Classifiers made from closures, and from other classifiers.

use std::error::Error as StdError;
use std::fmt::Display;

use super::{AsError, Classifier};
use crate::parts::fault::Fault;

/// The classifier of [`when`](crate::Call::when).
#[derive(Clone, Debug)]
pub struct When<F>(pub(crate) F);

impl<T, E, F: FnMut(&E) -> bool> Classifier<T, E> for When<F> {
    #[inline]
    fn classify(&mut self, result: &Result<T, E>) -> Option<Fault> {
        self.0(result.as_ref().err()?).then(Fault::transient)
    }
}

/// The classifier of [`retry_all`](crate::Call::retry_all).
#[derive(Clone, Copy, Debug)]
pub struct RetryAll;

impl<T, E> Classifier<T, E> for RetryAll {
    #[inline]
    fn classify(&mut self, result: &Result<T, E>) -> Option<Fault> {
        result.is_err().then(Fault::transient)
    }
}

/// The classifier of [`on_error`](crate::Call::on_error).
#[derive(Clone, Debug)]
pub struct OnError<F>(pub(crate) F);

impl<T, E, F: FnMut(&E) -> Fault> Classifier<T, E> for OnError<F> {
    #[inline]
    fn classify(&mut self, result: &Result<T, E>) -> Option<Fault> {
        result.as_ref().err().map(&mut self.0)
    }
}

/// The classifier of [`on_value`](crate::Call::on_value).
#[derive(Clone, Debug)]
pub struct OnValue<C, F>(pub(crate) C, pub(crate) F);

impl<T, E, C: Classifier<T, E>, F: FnMut(&T) -> Option<Fault>> Classifier<T, E> for OnValue<C, F> {
    #[inline]
    fn classify(&mut self, result: &Result<T, E>) -> Option<Fault> {
        self.0.classify(result).or_else(|| self.1(result.as_ref().ok()?))
    }

    fn as_error(&self) -> Option<AsError<E>> {
        self.0.as_error()
    }

    fn scrub(&self, error: &mut E) {
        self.0.scrub(error);
    }
}

/// The classifier of [`until`](crate::Call::until).
#[derive(Clone, Debug)]
pub struct Until<C, F>(pub(crate) C, pub(crate) F);

impl<T, E, C: Classifier<T, E>, F: FnMut(&T) -> bool> Classifier<T, E> for Until<C, F> {
    #[inline]
    fn classify(&mut self, result: &Result<T, E>) -> Option<Fault> {
        self.0.classify(result).or_else(|| (!self.1(result.as_ref().ok()?)).then(Fault::pending))
    }

    fn as_error(&self) -> Option<AsError<E>> {
        self.0.as_error()
    }

    fn scrub(&self, error: &mut E) {
        self.0.scrub(error);
    }
}

/// The classifier of [`log_error_text`](crate::Call::log_error_text).
#[derive(Clone, Debug)]
pub struct ErrorText<C>(pub(crate) C);

impl<T, E: Display, C: Classifier<T, E>> Classifier<T, E> for ErrorText<C> {
    #[inline]
    fn classify(&mut self, result: &Result<T, E>) -> Option<Fault> {
        let fault = self.0.classify(result);
        let Err(error) = result else { return fault };
        Some(fault.unwrap_or_else(Fault::declined).describe(format_args!("{error:#}")))
    }

    fn as_error(&self) -> Option<AsError<E>> {
        self.0.as_error()
    }

    fn scrub(&self, error: &mut E) {
        self.0.scrub(error);
    }
}

/// The classifier of [`with_source`](crate::Call::with_source).
#[derive(Clone, Debug)]
pub struct WithSource<C>(pub(crate) C);

impl<T, E: StdError + 'static, C: Classifier<T, E>> Classifier<T, E> for WithSource<C> {
    #[inline]
    fn classify(&mut self, result: &Result<T, E>) -> Option<Fault> {
        self.0.classify(result)
    }

    fn as_error(&self) -> Option<AsError<E>> {
        Some(|error| error)
    }

    fn scrub(&self, error: &mut E) {
        self.0.scrub(error);
    }
}
