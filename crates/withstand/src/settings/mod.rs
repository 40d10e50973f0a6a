//! Policies as data: from a TOML file or any serde source, by name, and reloadable.

mod apply;
mod document;
mod error;
mod explain;
mod registry;
#[cfg(feature = "schema")]
mod schema;
mod tables;
mod values;

pub use document::Settings;
pub use error::SettingsError;
pub use registry::{Registry, RegistryBuilder};
pub use values::parse_duration;
