//! The second floor: the state machine of one call. All retry logic is here, and none of it waits.

mod admission;
mod ending;
mod history;
mod retry;
pub(crate) mod terms;
mod time;

use std::time::{Duration, Instant};

use history::History;
use terms::Terms;

use crate::parts::backoff::Cursor;
use crate::parts::breaker::Ticket;
use crate::parts::scope::frame::Frame;
use crate::parts::stop::Stopped;
use crate::policy::Plan;

/// What a [`Decision`] asks for when no attempt is to be made now.
#[derive(Clone, Debug)]
#[must_use]
pub enum Next {
    /// Wait, then call [`Decision::start`].
    Wait(Wait),
    /// The call is over.
    Stop(Stopped),
}

/// A wait that a [`Decision`] asks for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Wait {
    /// How long it is.
    pub delay: Duration,
    /// When it ends, on the policy's clock.
    pub until: Instant,
}

/// The decisions of one call, for code that does its own waiting.
///
/// It reads the policy's clock when it needs the time, and never sleeps. Dropping it cancels the
/// call.
///
/// ```
/// use withstand::{Fault, Next, Policy, Stop};
///
/// let policy = Policy::new("queue");
/// let mut decision = policy.decide();
/// let stopped = loop {
///     let next = match decision.start() {
///         Ok(()) => match decision.run(|| "busy") {
///             "busy" => decision.failed(Fault::transient()),
///             _ => break { decision.succeeded(); None },
///         },
///         Err(next) => next,
///     };
///     match next {
///         Next::Wait(wait) => println!("set a timer for {:?}", wait.delay),
///         Next::Stop(stopped) => break Some(stopped),
///     }
/// };
/// assert_eq!(stopped.unwrap().reason(), Stop::Attempts);
/// ```
#[derive(Debug)]
pub struct Decision<'a> {
    plan: &'a Plan,
    pub(crate) terms: Terms,
    phase: Phase,
    ticket: Option<Ticket>,
    frame: Frame,
    history: Option<Box<History>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(usize)]
enum Phase {
    New,
    /// No attempt is running, and the call is not over.
    Between,
    Running,
    /// The operation is on the stack. Seen from outside, this means that it panicked.
    Executing,
    Finished,
}

impl<'a> Decision<'a> {
    #[inline]
    pub(crate) fn new(plan: &'a Plan, terms: Terms) -> Self {
        Self {
            plan,
            terms,
            phase: Phase::New,

            ticket: None,

            frame: Frame::default(),
            history: None,
        }
    }

    /// How many attempts have been started.
    #[inline]
    pub fn attempts(&self) -> u32 {
        self.frame.head.attempt()
    }

    /// Runs the operation, or a step of it, in the [scope](crate::scope) of the current attempt.
    #[inline]
    pub fn run<R>(&mut self, operation: impl FnOnce() -> R) -> R {
        self.run_with(0, operation)
    }

    #[inline(always)]
    pub(crate) fn run_with<R>(&mut self, flags: u64, operation: impl FnOnce() -> R) -> R {
        let phase = std::mem::replace(&mut self.phase, Phase::Executing);
        let result = self.frame.run(flags, self.terms.cancel.as_ref(), operation);
        self.phase = phase;
        result
    }

    #[inline]
    pub(crate) fn plan(&self) -> &Plan {
        self.plan
    }

    fn history(&mut self) -> &mut History {
        self.history.get_or_insert_with(|| {
            Box::new(History::new(self.frame.started.get(), Cursor::new(self.plan.rng())))
        })
    }
}
