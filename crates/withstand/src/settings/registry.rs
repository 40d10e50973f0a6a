use std::collections::BTreeMap;
use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, PoisonError, RwLock, RwLockReadGuard, Weak};

use super::document::Settings;
use super::error::SettingsError;
use super::tables::PolicyTable;
use crate::policy::{Plan, Policy, PolicyBuilder, Snapshot};

/// Policies by name, from settings that can be reloaded. Clones share them.
///
/// ```
/// use withstand::{Registry, Settings};
///
/// let registry = Registry::new(&Settings::from_toml("policy.search.attempts = 2")?)?;
/// let search = registry.policy("search")?;
///
/// registry.update(&Settings::from_toml("policy.search.attempts = 1")?)?;
/// let error = search.retry_all().call_blocking(|| Err::<(), _>("busy")).unwrap_err();
/// assert_eq!(error.attempts(), 1);
/// # Ok::<(), withstand::SettingsError>(())
/// ```
#[derive(Clone, Debug)]
pub struct Registry(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    options: RegistryBuilder,
    state: RwLock<State>,
}

#[derive(Debug, Default)]
struct State {
    path: Option<PathBuf>,
    policies: BTreeMap<String, (Policy, PolicyTable)>,
    /// Policies that have left the settings and may still be in use. If one comes back, its users
    /// get the new settings.
    removed: BTreeMap<String, Weak<Plan>>,
}

type Customize = dyn Fn(&str, PolicyBuilder) -> PolicyBuilder + Send + Sync;

/// What a [`Registry`] adds to its settings.
#[derive(Clone, Default)]
#[must_use]
pub struct RegistryBuilder {
    customize: Option<Arc<Customize>>,
    allow_chaos: bool,
}

impl fmt::Debug for RegistryBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RegistryBuilder")
            .field("allow_chaos", &self.allow_chaos)
            .finish_non_exhaustive()
    }
}

impl RegistryBuilder {
    /// Adds what data cannot say, such as a listener or a clock. `customize` gets each policy's name
    /// and its filled builder, at the start and at each reload.
    pub fn customize(
        mut self,
        customize: impl Fn(&str, PolicyBuilder) -> PolicyBuilder + Send + Sync + 'static,
    ) -> Self {
        self.customize = Some(Arc::new(customize));
        self
    }

    /// Whether the settings' `chaos` tables take effect. By default they are checked and left off.
    pub fn allow_chaos(mut self, allow: bool) -> Self {
        self.allow_chaos = allow;
        self
    }

    /// Checks `settings` and makes their policies.
    pub fn build(self, settings: &Settings) -> Result<Registry, SettingsError> {
        let registry = Registry(Arc::new(Shared { options: self, state: RwLock::default() }));
        registry.update(settings)?;
        Ok(registry)
    }

    fn policy(
        &self,
        settings: &Settings,
        name: &str,
        table: &PolicyTable,
    ) -> Result<Policy, SettingsError> {
        let build = |builder| match &self.customize {
            Some(customize) => Ok(customize(name, builder).build()?),
            None => Ok(builder.build()?),
        };
        table
            .builder(name, self.allow_chaos)
            .and_then(build)
            .map_err(|flaw| settings.error_in(name, flaw))
    }
}

impl Registry {
    /// The policies of a TOML file.
    pub fn load(path: impl AsRef<Path>) -> Result<Self, SettingsError> {
        Self::new(&Settings::load(path)?)
    }

    /// The policies of `settings`.
    pub fn new(settings: &Settings) -> Result<Self, SettingsError> {
        Self::builder().build(settings)
    }

    /// Starts a registry with options.
    pub fn builder() -> RegistryBuilder {
        RegistryBuilder::default()
    }

    /// The policy of this name. Keep it: reloads reach it.
    pub fn policy(&self, name: &str) -> Result<Policy, SettingsError> {
        let state = self.read();
        state.policies.get(name).map(|(policy, _)| policy.clone()).ok_or_else(|| {
            let known = state.policies.keys().map(String::as_str);
            let mut error = SettingsError::new(super::document::no_policy(name, known));
            error.file = state.path.clone();
            error
        })
    }

    /// Every policy, in the order of their names.
    pub fn policies(&self) -> Vec<Policy> {
        self.read().policies.values().map(|(policy, _)| policy.clone()).collect()
    }

    /// The state of every policy, for a health page.
    pub fn snapshot(&self) -> Vec<Snapshot> {
        self.policies().iter().map(Policy::snapshot).collect()
    }

    /// Reads the file again, and [updates](Self::update) the policies from it.
    pub fn reload(&self) -> Result<(), SettingsError> {
        let path = self.read().path.clone();
        let path =
            path.ok_or_else(|| SettingsError::new("the settings did not come from a file"))?;
        self.update(&Settings::load(path)?)
    }

    /// Puts new settings in force, also for the policies already given out, which
    /// [keep their state](Policy::reconfigure). If anything in them is wrong, nothing changes.
    ///
    /// A policy that they leave out can no longer be looked up, and goes on as it was for those who
    /// hold it.
    pub fn update(&self, settings: &Settings) -> Result<(), SettingsError> {
        let mut fresh = Vec::new();
        for (name, table) in settings.policies()? {
            fresh.push((name, self.0.options.policy(settings, name, &table)?, table));
        }
        let state = &mut *self.0.state.write().unwrap_or_else(PoisonError::into_inner);
        let mut old = std::mem::take(&mut state.policies);
        for (name, new, table) in fresh {
            let (kept, old_table) = old.remove(name).unzip();
            let kept = kept.or_else(|| state.removed.remove(name)?.upgrade().map(Policy));
            let changed = old_table.as_ref() != Some(&table) || self.0.options.customize.is_some();
            if let Some(kept) = kept.as_ref().filter(|_| changed) {
                kept.reconfigure(&new);
            }
            state.policies.insert(name.to_owned(), (kept.unwrap_or(new), table));
        }
        state.removed.extend(old.into_iter().map(|(name, it)| (name, Arc::downgrade(&it.0.0))));
        state.removed.retain(|_, policy| policy.strong_count() > 0);
        if let Some(path) = settings.path() {
            // Absolute, so that a reload finds it after the program changes its directory.
            state.path = std::path::absolute(path).ok();
        }
        Ok(())
    }

    fn read(&self) -> RwLockReadGuard<'_, State> {
        self.0.state.read().unwrap_or_else(PoisonError::into_inner)
    }
}
