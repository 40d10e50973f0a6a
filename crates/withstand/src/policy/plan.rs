use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use fastrand::Rng;
use smol_str::SmolStr;

use super::settings::{InnerRetries, Settings};
use crate::parts::breaker::{Breaker, Circuit};
use crate::parts::budget::Budget;
use crate::parts::clock::{Clock, system_now, tighter};
use crate::parts::event::EventKind;
use crate::parts::report::{Listener, report};

/// All that a policy is: its settings, and the parts that its calls share.
#[derive(Clone, Debug)]
pub(crate) struct Plan {
    pub(crate) name: SmolStr,
    pub(crate) settings: Settings,
    pub(crate) breaker: Option<Breaker>,
    pub(crate) budget: Option<Budget>,
    pub(crate) clock: Option<Arc<dyn Clock>>,
    pub(crate) seed: Option<Arc<AtomicU64>>,
    pub(crate) listener: Option<Listener>,
    /// The deadline is what all who share the breaker expect of the service, not one caller's
    /// haste. An attempt that it cuts off can then count as a failure.
    pub(crate) deadline_is_shared: bool,
    pub(crate) first_attempt: FirstAttempt,
}

/// What the settings mean for a first attempt, worked out once for all calls.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct FirstAttempt {
    /// Nothing but the breaker need be asked, and the clock is the system's.
    pub(crate) plain: bool,
    /// Some setting needs to know when an attempt began.
    pub(crate) timed: bool,
    pub(crate) limit: Option<Duration>,
}

impl Plan {
    pub(super) fn new(name: &str, settings: Settings) -> Self {
        Self {
            name: SmolStr::new(name),
            settings,
            breaker: None,
            budget: None,
            clock: None,
            seed: None,
            listener: None,
            deadline_is_shared: true,
            first_attempt: FirstAttempt::default(),
        }
    }

    /// Makes the plan ready for calls, once its settings are final.
    pub(super) fn prepare(&mut self) {
        let settings = &self.settings;
        let limit = tighter(settings.deadline, settings.attempt_timeout);
        let slow_after = self.circuit().and_then(Circuit::slow_after);
        self.first_attempt = FirstAttempt {
            plain: self.clock.is_none() && settings.inner_retries() != InnerRetries::FailFast,
            timed: limit.or(settings.retry_for).or(slow_after).is_some(),
            limit,
        };
        if let Some(circuit) = self.circuit() {
            let seed = self.seed.as_ref().map(|seed| !seed.load(Ordering::Relaxed));
            circuit.join_policy(&self.name, self.clock.as_ref(), seed, self.listener.as_ref());
        }
        if let Some((budget, clock)) = self.budget.as_ref().zip(self.clock.as_ref()) {
            budget.clock().adopt(clock);
        }
    }

    #[inline]
    pub(crate) fn circuit(&self) -> Option<&Circuit> {
        self.breaker.as_ref().map(|breaker| &*breaker.0)
    }

    #[inline]
    pub(crate) fn now(&self) -> Instant {
        self.clock.as_ref().map_or_else(system_now, |clock| clock.now())
    }

    /// Randomness for one call. Under a fixed seed, calls still differ from each other.
    pub(crate) fn rng(&self) -> Rng {
        self.seed.as_ref().map_or_else(Rng::new, |seed| {
            Rng::with_seed(seed.fetch_add(1 << 32, Ordering::Relaxed)).fork()
        })
    }

    pub(crate) fn report(&self, kind: EventKind<'_>) {
        report(&self.name, kind, &self.listener);
    }
}
