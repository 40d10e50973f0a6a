use std::time::Duration;

use super::fault::Fault;
use super::state::State;
use super::stop::{Stop, Stopped};

/// Something that a policy or a breaker did. Logs and listeners both consume these.
///
/// ```
/// use withstand::{EventKind, Policy};
///
/// let policy = Policy::builder("search")
///     .on_event(|event| {
///         if let EventKind::Retrying { attempt, delay, .. } = event.kind {
///             eprintln!("{}: attempt {attempt} failed, next in {delay:?}", event.name);
///         }
///     })
///     .build()?;
/// # Ok::<(), withstand::BuildError>(())
/// ```
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Event<'a> {
    /// The name of the policy, or of the breaker for a change of its state.
    pub name: &'a str,
    /// What happened.
    pub kind: EventKind<'a>,
}

/// What an [`Event`] reports. Each call that was started ends in exactly one of `Succeeded`,
/// `Stopped` and `Abandoned`.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum EventKind<'a> {
    /// An attempt failed, and another will follow.
    #[non_exhaustive]
    Retrying {
        /// The attempt that failed, counted from 1.
        attempt: u32,
        /// The wait before the next.
        delay: Duration,
        /// The classifier's judgement.
        fault: &'a Fault,
    },
    /// A call waits for a rate limit, or waits out a breaker, budget or bulkhead.
    #[non_exhaustive]
    Waiting {
        /// What it would have stopped for.
        reason: Stop,
        /// The wait.
        delay: Duration,
    },
    /// Another copy of a slow attempt starts.
    #[non_exhaustive]
    Hedging {
        /// The copy's attempt number.
        attempt: u32,
    },
    /// A copy was due, and was not started.
    #[non_exhaustive]
    HedgeDenied {
        /// What forbade it.
        reason: Stop,
    },
    /// A call succeeded.
    #[non_exhaustive]
    Succeeded {
        /// How many attempts it took.
        attempts: u32,
        /// How long it took, with its waits.
        elapsed: Duration,
    },
    /// A call failed or was rejected.
    #[non_exhaustive]
    Stopped {
        /// How it stopped.
        stopped: &'a Stopped,
        /// Whether it ran inside another call, which may yet recover.
        nested: bool,
        /// Whether its fallback runs next.
        falls_back: bool,
        /// How long it took, with its waits.
        elapsed: Duration,
    },
    /// A call was dropped before its end, or its operation panicked.
    #[non_exhaustive]
    Abandoned {
        /// How many attempts were started.
        attempts: u32,
    },
    /// A breaker changed its state.
    #[non_exhaustive]
    StateChanged {
        /// The old state.
        from: State,
        /// The new state.
        to: State,
        /// The calls that it rejected in the old state.
        rejected: u64,
    },
}
