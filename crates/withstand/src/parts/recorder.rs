use std::sync::Arc;
use std::time::Duration;

use super::event::{Event, EventKind};
use super::state::State;
use super::stop::Stop;
use super::sync::Mutex;

/// Keeps what a policy did, for a test to assert on. It keeps everything, so it is not for
/// production.
///
/// ```
/// use std::time::Duration;
/// use withstand::{ManualClock, Policy, Recorder};
///
/// let (recorder, second) = (Recorder::new(), Duration::from_secs(1));
/// let policy = Policy::builder("test")
///     .backoff(second)
///     .clock(ManualClock::new())
///     .record(&recorder)
///     .build()?;
/// let mut replies = [Err("busy"), Err("busy"), Ok(())].into_iter();
/// policy.retry_all().call_blocking(|| replies.next().unwrap())?;
/// assert_eq!(recorder.attempts(), [3]);
/// assert_eq!(recorder.waits(), [second, second]);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug, Default)]
pub struct Recorder(Arc<Mutex<Record>>);

#[derive(Debug, Default)]
struct Record {
    attempts: Vec<u32>,
    stops: Vec<Stop>,
    waits: Vec<Duration>,
    state_changes: Vec<(State, State)>,
}

impl Recorder {
    /// A recorder with nothing in it.
    pub fn new() -> Self {
        Self::default()
    }

    /// How many attempts each call made, in the order that the calls ended.
    pub fn attempts(&self) -> Vec<u32> {
        self.0.lock().attempts.clone()
    }

    /// The reason of each call that failed or was rejected.
    pub fn stops(&self) -> Vec<Stop> {
        self.0.lock().stops.clone()
    }

    /// Each wait that was decided on: before a retry, or for a rate limit, breaker or budget.
    pub fn waits(&self) -> Vec<Duration> {
        self.0.lock().waits.clone()
    }

    /// Each change of the breaker's state, as the old state and the new.
    pub fn state_changes(&self) -> Vec<(State, State)> {
        self.0.lock().state_changes.clone()
    }

    /// Forgets all that has been recorded.
    pub fn clear(&self) {
        *self.0.lock() = Record::default();
    }

    pub(crate) fn hear(&self, event: &Event<'_>) {
        let mut record = self.0.lock();
        match event.kind {
            EventKind::Retrying { delay, .. } | EventKind::Waiting { delay, .. } => {
                record.waits.push(delay);
            }
            EventKind::Succeeded { attempts, .. } | EventKind::Abandoned { attempts } => {
                record.attempts.push(attempts);
            }
            EventKind::Stopped { stopped, .. } => {
                record.attempts.push(stopped.attempts());
                record.stops.push(stopped.reason());
            }
            EventKind::StateChanged { from, to, .. } => record.state_changes.push((from, to)),
            EventKind::Hedging { .. } | EventKind::HedgeDenied { .. } => {}
        }
    }
}
