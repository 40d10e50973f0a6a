//! Tower layers for servers.

mod scope;

pub use scope::{ScopeFuture, ScopeLayer, ScopeService};
