//! Faults made on purpose, to see how a program stands them.

use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;

use super::build_error::{BuildError, require};
use super::part::Part;
use super::sync::Mutex;

/// Makes a share of attempts fail, start late or hang. The same seed picks the same attempts.
///
/// In a policy it is the innermost stage. An injected error is a transient fault: the operation is
/// not run, so the call's error has no `last()` from it.
///
/// ```
/// use withstand::{Chaos, ManualClock, Policy, Stop};
///
/// let chaos = Chaos::builder(42).errors(1.0).build()?;
/// let policy = Policy::builder("test").chaos(chaos).clock(ManualClock::new()).build()?;
/// let error = policy.call_blocking(|| std::fs::read("Cargo.toml")).unwrap_err();
/// assert_eq!(error.reason(), Stop::Attempts);
/// # Ok::<(), withstand::BuildError>(())
/// ```
#[derive(Clone, Debug)]
pub struct Chaos(Arc<Mutex<(ChaosBuilder, Rng)>>);

/// The settings of [`Chaos`]. Each share is from 0 to 1, and together they are at most 1.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct ChaosBuilder {
    seed: u64,
    pub(crate) errors: f64,
    pub(crate) hangs: f64,
    pub(crate) slow: f64,
    pub(crate) latency: Duration,
}

/// What chaos does to one attempt.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Mischief {
    Fail,
    Hang,
    Delay(Duration),
}

impl ChaosBuilder {
    /// The share of attempts that fail.
    pub fn errors(mut self, share: f64) -> Self {
        self.errors = share;
        self
    }

    /// The share of attempts that start `latency` late.
    pub fn slow(mut self, share: f64, latency: Duration) -> Self {
        (self.slow, self.latency) = (share, latency);
        self
    }

    /// The share of attempts that hang until a time limit or a cancellation ends them.
    pub fn hangs(mut self, share: f64) -> Self {
        self.hangs = share;
        self
    }

    /// Checks the settings and makes the stage.
    pub fn build(self) -> Result<Chaos, BuildError> {
        let share = |share: f64, setting, example| {
            require((0.0..=1.0).contains(&share), setting, "must be from 0 to 1", example)
        };
        share(self.errors, "chaos.errors", ".errors(0.1)")?;
        share(self.slow, "chaos.slow", ".slow(0.1, Duration::from_secs(1))")?;
        share(self.hangs, "chaos.hangs", ".hangs(0.01)")?;
        require(
            self.errors + self.slow + self.hangs <= 1.0 + f64::EPSILON,
            "chaos",
            "has shares that add up to more than 1",
            ".errors(0.5).hangs(0.1)",
        )?;
        Ok(Chaos::with(self))
    }
}

impl Chaos {
    /// Starts a stage that does nothing yet.
    pub fn builder(seed: u64) -> ChaosBuilder {
        ChaosBuilder { seed, errors: 0.0, hangs: 0.0, slow: 0.0, latency: Duration::ZERO }
    }

    fn with(settings: ChaosBuilder) -> Self {
        Self(Arc::new(Mutex::new((settings, Rng::with_seed(settings.seed)))))
    }

    pub(crate) fn settings(&self) -> ChaosBuilder {
        self.0.lock().0
    }

    pub(crate) fn draw(&self) -> Option<Mischief> {
        let (settings, rng) = &mut *self.0.lock();
        let mut draw = rng.f64();
        let choices = [
            (settings.errors, Mischief::Fail),
            (settings.hangs, Mischief::Hang),
            (settings.slow, Mischief::Delay(settings.latency)),
        ];
        choices.into_iter().find_map(|(share, mischief)| {
            draw -= share;
            (draw < 0.0).then_some(mischief)
        })
    }
}

impl Part for Chaos {
    fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    fn fresh(&self) -> Self {
        // Each copy gets its own run of luck, which the seed still fixes.
        let (settings, rng) = &mut *self.0.lock();
        Self(Arc::new(Mutex::new((*settings, rng.fork()))))
    }

    fn take_settings(&self, other: &Self) {
        let settings = other.settings();
        self.0.lock().0 = settings;
    }
}
