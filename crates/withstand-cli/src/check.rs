//! `withstand check`.

use std::path::Path;

use withstand::{Policy, Registry, Settings, SettingsError};

/// Each policy of the file in plain words.
pub fn explain(file: &Path) -> Result<String, SettingsError> {
    // Nothing is called here, so chaos is only described.
    let registry = Registry::builder().allow_chaos(true).build(&Settings::load(file)?)?;
    Ok(registry.policies().iter().map(Policy::explain).collect::<Vec<_>>().join("\n"))
}
