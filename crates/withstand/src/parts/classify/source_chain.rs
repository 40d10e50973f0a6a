//! Judges `anyhow` and boxed errors by the errors inside them.

use std::error::Error as StdError;
use std::ops::Deref;

use super::io::judge_link;
use super::{AsError, Classifier};
use crate::parts::error::chain;
use crate::parts::fault::Fault;

/// The classifier of [`by_source`](crate::Call::by_source) and
/// [`by_source_with`](crate::Call::by_source_with).
#[derive(Clone, Debug)]
pub struct BySource<F = fn(&(dyn StdError + 'static)) -> Option<Fault>>(pub(crate) F);

impl<T, E, F> Classifier<T, E> for BySource<F>
where
    E: Deref<Target: DynError> + 'static,
    F: FnMut(&(dyn StdError + 'static)) -> Option<Fault>,
{
    #[inline]
    fn classify(&mut self, result: &Result<T, E>) -> Option<Fault> {
        chain(result.as_ref().err()?.deref().as_dyn())
            .find_map(|link| self.0(link).or_else(|| judge_link(link)))
    }

    fn as_error(&self) -> Option<AsError<E>> {
        Some(|error| error.deref().as_dyn())
    }
}

/// The trait objects that `anyhow`, `eyre` and boxed errors dereference to.
pub trait DynError {
    /// The same error, without its marker traits.
    fn as_dyn(&self) -> &(dyn StdError + 'static);
}

impl DynError for dyn StdError {
    fn as_dyn(&self) -> &(dyn StdError + 'static) {
        self
    }
}

impl DynError for dyn StdError + Send {
    fn as_dyn(&self) -> &(dyn StdError + 'static) {
        self
    }
}

impl DynError for dyn StdError + Send + Sync {
    fn as_dyn(&self) -> &(dyn StdError + 'static) {
        self
    }
}
