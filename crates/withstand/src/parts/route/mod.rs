//! Endpoints, what is known of each, and the choice among them.

mod choice;
mod visit;
mod vitals;

use std::any::Any;
use std::sync::Arc;

pub(crate) use choice::{choose, has_untried, rejection};
use smol_str::SmolStr;
pub(crate) use visit::{Ending, Visit};
pub(crate) use vitals::Vitals;

use super::breaker::{Breaker, Circuit};
use super::sync::Mutex;

/// One place where a service runs, and the value by which calls reach it: a URL, a pool, a channel.
#[derive(Clone, Debug)]
#[must_use]
pub struct Endpoint<T> {
    pub(crate) place: Place,
    pub(crate) value: T,
}

#[derive(Clone, Debug)]
pub(crate) struct Place {
    pub(crate) name: SmolStr,
    pub(crate) region: Option<SmolStr>,
    pub(crate) priority: u32,
    pub(crate) weight: u32,
}

impl<T> Endpoint<T> {
    /// The name is in logs, so keep secrets out of it. It also ties the endpoint to its state when
    /// the set changes.
    pub fn new(name: impl AsRef<str>, value: T) -> Self {
        let name = SmolStr::new(name);
        Self { place: Place { name, region: None, priority: 1, weight: 1 }, value }
    }

    /// Its region. A retry or a hedge prefers a region that the call has not tried.
    pub fn region(mut self, region: impl AsRef<str>) -> Self {
        self.place.region = Some(SmolStr::new(region));
        self
    }

    /// Calls go to the lowest number that has a healthy endpoint. The default is 1.
    pub fn priority(mut self, priority: u32) -> Self {
        self.place.priority = priority;
        self
    }

    /// Its share among endpoints that are otherwise alike. The default is 1.
    pub fn weight(mut self, weight: u32) -> Self {
        self.place.weight = weight;
        self
    }
}

/// An endpoint in use.
#[derive(Debug)]
pub(crate) struct Node {
    pub(crate) place: Place,
    pub(crate) value: Arc<dyn Any + Send + Sync>,
    pub(crate) breaker: Option<Breaker>,
    /// Shared with the nodes that had its name before.
    pub(crate) vitals: Arc<Mutex<Vitals>>,
    /// Tells the set that it belongs to.
    pub(crate) set: usize,
}

impl Node {
    fn circuit(&self) -> Option<&Circuit> {
        self.breaker.as_ref().map(|breaker| &*breaker.0)
    }

    fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.vitals, &other.vitals)
    }

    fn is_closed(&self) -> bool {
        self.circuit().is_none_or(Circuit::is_closed)
    }

    /// Whether it is ejected, or has stopped answering.
    pub(crate) fn is_dead(&self) -> bool {
        !self.is_closed() || self.vitals.lock().has_stopped_answering()
    }
}
