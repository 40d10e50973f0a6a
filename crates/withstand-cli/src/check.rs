//! `withstand check`.

use std::path::Path;

use withstand::{Policy, Registry, Settings, SettingsError};

use crate::proxy::Config;

/// Each policy and route of the file in plain words.
pub fn explain(file: &Path) -> Result<String, SettingsError> {
    let settings = Settings::load(file)?;
    let proxy = Config::in_file(&settings, file)?;
    let settings = proxy.as_ref().map_or(&settings, |proxy| &proxy.policies);
    // Nothing is called here, so chaos is only described.
    let registry = Registry::builder().allow_chaos(true).build(settings)?;
    let policies = registry.policies();
    let parts = policies.iter().map(Policy::explain).chain(proxy.as_ref().map(Config::explain));
    Ok(parts.collect::<Vec<_>>().join("\n"))
}
