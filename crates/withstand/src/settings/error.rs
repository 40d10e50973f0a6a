use std::path::{Path, PathBuf};
use std::{fmt, io};

/// Settings that cannot be used, with the file, line and key where those are known.
///
/// ```
/// let error = withstand::Settings::from_toml("[policy.api]\ndeadline = 10").unwrap_err();
/// assert_eq!((error.line(), error.key()), (Some(2), Some("policy.api.deadline")));
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SettingsError {
    pub(super) file: Option<PathBuf>,
    pub(super) line: Option<usize>,
    pub(super) key: Option<String>,
    message: String,
}

impl SettingsError {
    pub(super) fn new(message: impl fmt::Display) -> Self {
        Self { file: None, line: None, key: None, message: message.to_string() }
    }

    /// The file.
    pub fn file(&self) -> Option<&Path> {
        self.file.as_deref()
    }

    /// The line, counted from 1.
    pub fn line(&self) -> Option<usize> {
        self.line
    }

    /// The key, with the tables that it is in: `policy.payments.attempts`.
    pub fn key(&self) -> Option<&str> {
        self.key.as_deref()
    }
}

impl fmt::Display for SettingsError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let place = match (&self.file, self.line) {
            (Some(file), Some(line)) => Some(format!("{}:{line}", file.display())),
            (Some(file), None) => Some(file.display().to_string()),
            (None, line) => line.map(|line| format!("line {line}")),
        };
        let parts: Vec<_> = place.iter().chain(&self.key).chain([&self.message]).cloned().collect();
        // Keys and values are the user's text, and must not add lines to a log.
        parts.join(": ").chars().try_for_each(|character| match character.is_control() {
            true => write!(f, "{}", character.escape_debug()),
            false => write!(f, "{character}"),
        })
    }
}

impl std::error::Error for SettingsError {}

impl From<SettingsError> for io::Error {
    fn from(error: SettingsError) -> Self {
        io::Error::new(io::ErrorKind::InvalidData, error)
    }
}
