//! What the tests share.

use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;
use std::{fmt, io};

use proptest::test_runner::{Config, RngSeed};
use tokio::time::{Instant, sleep};
use withstand::{
    Breaker, BreakerBuilder, Classify, Error, EventKind, Fault, ManualClock, Policy, PolicyBuilder,
    Stop,
};

pub const fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

pub const fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

/// An error that is judged as it says.
#[derive(Clone, Debug, PartialEq)]
pub struct Failure(pub Fault);

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("https://example.com/?token=secret")
    }
}

impl std::error::Error for Failure {}

impl Classify for Failure {
    fn classify(&self) -> Fault {
        self.0.clone()
    }
}

pub type Answer = Result<(), Failure>;

pub fn fail(fault: Fault) -> Answer {
    Err(Failure(fault))
}

pub fn transient() -> Answer {
    fail(Fault::transient())
}

pub fn io_error<T>(kind: io::ErrorKind) -> io::Result<T> {
    Err(kind.into())
}

pub async fn after(delay: Duration, answer: Answer) -> Answer {
    sleep(delay).await;
    answer
}

pub async fn hang() -> Answer {
    std::future::pending().await
}

/// Counts attempts.
#[derive(Debug, Default)]
pub struct Tries(AtomicU32);

impl Tries {
    /// Counts one, and returns its number.
    pub fn next(&self) -> u32 {
        self.0.fetch_add(1, Ordering::Relaxed) + 1
    }

    pub fn count(&self) -> u32 {
        self.0.load(Ordering::Relaxed)
    }

    pub async fn give(&self, answer: Answer) -> Answer {
        self.next();
        answer
    }

    /// Fails until attempt `number`.
    pub async fn succeed_at(&self, number: u32) -> Answer {
        if self.next() < number { transient() } else { Ok(()) }
    }
}

/// Retrying alone, every 100 ms.
pub fn plain(attempts: u32) -> PolicyBuilder {
    PolicyBuilder::retry("test").attempts(attempts).backoff(ms(100))
}

/// Opens for 30 s after this many failures in a row.
pub fn consecutive(failures: u32) -> BreakerBuilder {
    Breaker::builder().consecutive(failures).cool_down(secs(30))
}

pub fn on_manual_clock(builder: BreakerBuilder) -> (Breaker, ManualClock) {
    let clock = ManualClock::new();
    (builder.clock(clock.clone()).build().unwrap(), clock)
}

/// A policy, and the waits that it has decided on.
pub fn with_waits(builder: PolicyBuilder) -> (Policy, impl Fn() -> Vec<Duration>) {
    let waits = Arc::new(Mutex::new(Vec::new()));
    let written = Arc::clone(&waits);
    let builder = builder.on_event(move |event| {
        if let EventKind::Retrying { delay, .. } = event.kind {
            written.lock().unwrap().push(delay);
        }
    });
    (builder.build().unwrap(), move || waits.lock().unwrap().clone())
}

#[track_caller]
pub fn ending<T: fmt::Debug, E>(result: Result<T, Error<E>>) -> (Stop, u32) {
    let error = result.unwrap_err();
    (error.reason(), error.attempts())
}

/// The output of `future`, and the virtual time that it took.
pub async fn timed<F: Future>(future: F) -> (F::Output, Duration) {
    let start = Instant::now();
    (future.await, start.elapsed())
}

pub fn seeded() -> Config {
    Config { rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..Config::default() }
}

/// Waits for another thread to get somewhere.
pub fn wait_for(arrived: impl Fn() -> bool) {
    while !arrived() {
        std::thread::yield_now();
    }
}
