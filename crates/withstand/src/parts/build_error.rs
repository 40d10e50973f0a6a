use std::{fmt, io};

use super::clock::Span;

/// A setting that makes no sense, refused by a builder.
///
/// ```
/// let error = withstand::Policy::builder("payments").attempts(0).build().unwrap_err();
/// assert_eq!(error.setting(), "attempts");
/// assert_eq!(
///     error.to_string(),
///     "`attempts` must be at least 1, since it includes the first try; \
///      for example `.attempts(3)`",
/// );
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct BuildError {
    setting: &'static str,
    rule: &'static str,
    example: &'static str,
}

impl BuildError {
    /// The name of the setting that was refused.
    pub fn setting(&self) -> &'static str {
        self.setting
    }

    #[cfg(feature = "settings")]
    pub(crate) fn rule(&self) -> &'static str {
        self.rule
    }
}

impl fmt::Display for BuildError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { setting, rule, example } = self;
        write!(f, "`{setting}` {rule}; for example `{example}`")
    }
}

impl std::error::Error for BuildError {}

impl From<BuildError> for io::Error {
    fn from(error: BuildError) -> Self {
        io::Error::new(io::ErrorKind::InvalidInput, error)
    }
}

pub(crate) fn require(
    holds: bool,
    setting: &'static str,
    rule: &'static str,
    example: &'static str,
) -> Result<(), BuildError> {
    if holds { Ok(()) } else { Err(BuildError { setting, rule, example }) }
}

pub(crate) fn require_nonzero(
    span: Option<Span>,
    setting: &'static str,
    example: &'static str,
) -> Result<(), BuildError> {
    require(span != Some(Span::from_nanos(0)), setting, "must be longer than zero", example)
}
