use std::borrow::{Borrow, Cow};
use std::collections::HashMap;
use std::hash::Hash;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock, PoisonError};

use crossbeam_utils::sync::{ShardedLock, ShardedLockReadGuard};

use super::{Plan, Policy};
use crate::parts::build_error::{BuildError, require};

/// A policy for each host, tenant or other key, so that one's trouble does not reach the others.
/// Clones share the policies.
///
/// Each key gets the template's settings, with its own breaker, budget and limits. They all have
/// the template's name, so keys stay out of logs and metrics. If the template is reloaded, they
/// follow at the next lookup.
///
/// When it is full, an eighth of the keys are forgotten: first those that nobody holds and whose
/// breaker is not cooling down, and among equals the longest unused.
///
/// ```
/// use withstand::{Keyed, Policy};
///
/// let hosts = Keyed::<String>::new(Policy::new("crawler"), 10_000)?;
/// let page = hosts.get("example.com").call_blocking(|| std::fs::read("Cargo.toml"))?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug)]
pub struct Keyed<K>(Arc<Shared<K>>);

#[derive(Debug)]
struct Shared<K> {
    template: Policy,
    max_keys: usize,
    /// Each thread reads through a lock of its own, so lookups do not contend.
    table: ShardedLock<Table<K>>,
    /// The first key that was lent. Its state is never forgotten.
    first: OnceLock<(K, Policy)>,
}

#[derive(Debug)]
struct Table<K> {
    entries: HashMap<K, Entry>,
    /// Stands in for the time. It moves only when a key is added, so most lookups need not write.
    additions: u64,
    /// The template's settings that the entries have.
    settings: Option<Arc<Plan>>,
}

#[derive(Debug)]
struct Entry {
    policy: Policy,
    last_used: AtomicU64,
}

impl Entry {
    /// The least is forgotten first.
    fn worth(&self) -> (bool, bool, u64) {
        let held = Arc::strong_count(&self.policy.0) > 1;
        let troubled =
            self.policy.plan().circuit().is_some_and(|circuit| circuit.cooling_down().is_some());
        (held, troubled, self.last_used.load(Ordering::Relaxed))
    }
}

impl<K: Eq + Hash> Keyed<K> {
    /// Policies like `template`, for at most `max_keys` keys at a time.
    pub fn new(template: Policy, max_keys: usize) -> Result<Self, BuildError> {
        require(max_keys > 0, "max_keys", "must be at least 1", "Keyed::new(policy, 10_000)")?;
        let table = Table { entries: HashMap::new(), additions: 0, settings: None };
        let (table, first) = (ShardedLock::new(table), OnceLock::new());
        Ok(Self(Arc::new(Shared { template, max_keys, table, first })))
    }

    /// The policy for `key`, made on first use.
    #[inline]
    pub fn get<Q>(&self, key: &Q) -> Policy
    where
        K: Borrow<Q>,
        Q: Eq + Hash + ToOwned<Owned: Into<K>> + ?Sized,
    {
        let table = self.read();
        if self.0.template.is_still(table.settings.as_ref())
            && let Some(entry) = table.entries.get(key)
        {
            if entry.last_used.load(Ordering::Relaxed) != table.additions {
                entry.last_used.store(table.additions, Ordering::Relaxed);
            }
            return entry.policy.clone();
        }
        drop(table);
        self.get_or_add(key.to_owned().into())
    }

    /// As [`get`](Self::get), but with no lookup at all for the first key that it was asked for.
    /// That suits a table that often has only one, such as a client's hosts.
    #[inline]
    pub fn lend<Q>(&self, key: &Q) -> Cow<'_, Policy>
    where
        K: Borrow<Q>,
        Q: Eq + Hash + ToOwned<Owned: Into<K>> + ?Sized,
    {
        let (first, policy) = self.0.first.get_or_init(|| (key.to_owned().into(), self.get(key)));
        let is_current = first.borrow() == key && self.0.template.is_still(None);
        if is_current { Cow::Borrowed(policy) } else { Cow::Owned(self.get(key)) }
    }

    /// `variant`, with the breaker, budget and limits of `key` wherever it shares the template's.
    ///
    /// ```
    /// use withstand::{Keyed, Policy, State};
    ///
    /// let template = Policy::new("crawler");
    /// let once = template.variant().attempts(1).build()?;
    /// let hosts = Keyed::<String>::new(template, 10_000)?;
    /// hosts.get("a.example").breaker().unwrap().open();
    /// assert_eq!(hosts.get_variant("a.example", &once).breaker().unwrap().state(), State::Open);
    /// assert_eq!(hosts.get_variant("b.example", &once).breaker().unwrap().state(), State::Closed);
    /// # Ok::<(), withstand::BuildError>(())
    /// ```
    pub fn get_variant<Q>(&self, key: &Q, variant: &Policy) -> Policy
    where
        K: Borrow<Q>,
        Q: Eq + Hash + ToOwned<Owned: Into<K>> + ?Sized,
    {
        variant.plan().with_parts_swapped(&self.0.template.plan(), &self.get(key).plan())
    }

    /// The policy whose settings each key gets.
    pub fn template(&self) -> &Policy {
        &self.0.template
    }

    /// How many keys have a policy now.
    pub fn len(&self) -> usize {
        self.read().entries.len()
    }

    /// Whether no key has a policy.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Each key that has a policy now, with that policy, in no order.
    pub fn entries(&self) -> Vec<(K, Policy)>
    where
        K: Clone,
    {
        self.read().entries.iter().map(|(key, entry)| (key.clone(), entry.policy.clone())).collect()
    }

    #[inline]
    fn read(&self) -> ShardedLockReadGuard<'_, Table<K>> {
        self.0.table.read().unwrap_or_else(PoisonError::into_inner)
    }

    #[cold]
    fn get_or_add(&self, key: K) -> Policy {
        let Shared { template, max_keys, table, first } = &*self.0;
        // Declared first, so that it is freed after the lock is released.
        let mut _forgotten = Vec::new();
        let table = &mut *table.write().unwrap_or_else(PoisonError::into_inner);
        if !template.is_still(table.settings.as_ref()) {
            table.settings = template.0.successor();
            table.entries.values().for_each(|entry| entry.policy.reconfigure(template));
        }
        if table.entries.len() >= *max_keys && !table.entries.contains_key(&key) {
            _forgotten = table.forget(max_keys.div_ceil(8));
        }
        table.additions += 2;
        let policy = match first.get().filter(|(first, _)| *first == key) {
            Some((_, policy)) if !table.entries.contains_key(&key) => {
                policy.reconfigure(template);
                Some(policy.clone())
            }
            _ => None,
        };
        let policy = || policy.unwrap_or_else(|| template.fresh());
        // One less, so that a key that is used after this ranks as more recent.
        let new = || Entry { policy: policy(), last_used: (table.additions - 1).into() };
        table.entries.entry(key).or_insert_with(new).policy.clone()
    }
}

impl<K> Table<K> {
    /// Takes out the `count` entries of least worth. Doing many at once keeps the cost of each new
    /// key constant.
    fn forget(&mut self, count: usize) -> Vec<(K, Entry)> {
        let mut worths: Vec<_> = self.entries.values().map(Entry::worth).zip(0..).collect();
        worths.select_nth_unstable(count - 1);
        let mut chosen = vec![false; worths.len()];
        worths[..count].iter().for_each(|(_, position)| chosen[*position] = true);
        // An unchanged map is walked in the same order each time.
        let mut chosen = chosen.into_iter();
        self.entries.extract_if(|_, _| chosen.next() == Some(true)).collect()
    }
}

impl<K> Clone for Keyed<K> {
    fn clone(&self) -> Self {
        Self(Arc::clone(&self.0))
    }
}
