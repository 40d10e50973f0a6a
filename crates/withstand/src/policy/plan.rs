use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Instant;

use fastrand::Rng;
use smol_str::SmolStr;

use super::Policy;
use super::settings::{InnerRetries, Settings};
use crate::parts::breaker::{Breaker, Circuit};
use crate::parts::budget::Budget;
use crate::parts::clock::{Clock, Span, system_now, tighter};
use crate::parts::event::EventKind;
use crate::parts::report::{Listener, report};

/// All that a policy is: its settings, and the parts that its calls share.
#[derive(Clone, Debug)]
pub(crate) struct Plan {
    pub(crate) name: SmolStr,
    pub(crate) settings: Settings,
    pub(crate) breaker: Option<Breaker>,
    pub(crate) budget: Option<Budget>,
    pub(crate) extras: Option<Arc<Extras>>,
    /// The deadline is what all who share the breaker expect of the service, not one caller's
    /// haste. An attempt that it cuts off can then count as a failure.
    pub(crate) deadline_is_shared: bool,
    pub(crate) first_attempt: FirstAttempt,
}

/// What most policies do without.
#[derive(Clone, Debug, Default)]
pub(crate) struct Extras {
    pub(crate) clock: Option<Arc<dyn Clock>>,
    pub(crate) seed: Option<Arc<AtomicU64>>,
    pub(crate) listener: Option<Listener>,
}

/// What the settings mean for a first attempt, worked out once for all calls.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct FirstAttempt {
    /// Nothing but the breaker need be asked, and the clock is the system's.
    pub(crate) plain: bool,
    /// Some setting needs to know when an attempt began.
    pub(crate) timed: bool,
    pub(crate) limit: Option<Span>,
}

impl Plan {
    #[inline]
    pub(super) fn new(name: &str, settings: Settings) -> Self {
        Self {
            name: SmolStr::new(name),
            settings,
            breaker: None,
            budget: None,
            extras: None,
            deadline_is_shared: true,
            first_attempt: FirstAttempt::default(),
        }
    }

    #[inline]
    pub(super) fn into_policy(self) -> Policy {
        let mut plan = Arc::new(self);
        // Prepared in place, which spares copying it.
        Arc::get_mut(&mut plan).into_iter().for_each(Self::prepare);
        Policy(plan)
    }

    fn prepare(&mut self) {
        let settings = &self.settings;
        let limit = tighter(settings.deadline, settings.attempt_timeout);
        let watches_speed = self.circuit().and_then(Circuit::slow_after).is_some();
        self.first_attempt = FirstAttempt {
            plain: self.clock().is_none() && settings.inner_retries() != InnerRetries::FailFast,
            timed: limit.or(settings.retry_for).is_some() || watches_speed,
            limit,
        };
        if let Some(circuit) = self.circuit() {
            let seed = self.seed().map(|seed| !seed.load(Ordering::Relaxed));
            circuit.join_policy(&self.name, self.clock(), seed, self.listener());
        }
        if let Some((budget, clock)) = self.budget.as_ref().zip(self.clock()) {
            budget.clock().adopt(clock);
        }
    }

    pub(super) fn extras_mut(&mut self) -> &mut Extras {
        Arc::make_mut(self.extras.get_or_insert_default())
    }

    #[inline]
    pub(crate) fn clock(&self) -> Option<&Arc<dyn Clock>> {
        self.extras.as_ref()?.clock.as_ref()
    }

    fn seed(&self) -> Option<&AtomicU64> {
        self.extras.as_ref()?.seed.as_deref()
    }

    fn listener(&self) -> Option<&Listener> {
        self.extras.as_ref()?.listener.as_ref()
    }

    #[inline]
    pub(crate) fn circuit(&self) -> Option<&Circuit> {
        self.breaker.as_ref().map(|breaker| &*breaker.0)
    }

    #[inline]
    pub(crate) fn now(&self) -> Instant {
        self.clock().map_or_else(system_now, |clock| clock.now())
    }

    /// Randomness for one call. Under a fixed seed, calls still differ from each other.
    pub(crate) fn rng(&self) -> Rng {
        self.seed().map_or_else(Rng::new, |seed| {
            Rng::with_seed(seed.fetch_add(1 << 32, Ordering::Relaxed)).fork()
        })
    }

    pub(crate) fn report(&self, kind: EventKind<'_>) {
        report(&self.name, kind, self.listener());
    }
}
