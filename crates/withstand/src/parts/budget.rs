//! The retry budget: a bucket of tokens that retries spend and successes earn.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::build_error::{BuildError, require};
use super::clock::{Clock, PartClock};
use super::part::Part;
use super::sync::{AtomicU64, Mutex, Ordering};

/// Amounts are kept in billionths of a token.
const TOKEN: u64 = 1_000_000_000;

/// Limits retries across all the calls that share it, so that they cannot multiply the load on a
/// failing service. Clones share their tokens.
///
/// A retry spends a token. A first-try success earns a fraction, a retry that succeeds is
/// refunded, and a slow trickle serves quiet clients.
///
/// ```
/// let budget = withstand::Budget::builder().tokens(1).trickle(0.0).build()?;
/// assert!(budget.try_spend());
/// assert!(!budget.try_spend());
/// budget.refund();
/// assert_eq!(budget.available(), 1.0);
/// # Ok::<(), withstand::BuildError>(())
/// ```
#[derive(Clone, Debug)]
pub struct Budget(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    /// How far the bucket is from full. It is zero while all is well, so a success only reads it.
    debt: AtomicU64,
    /// What a first-try success earns.
    earning: AtomicU64,
    /// The lock makes paying in the trickle and spending one step.
    tap: Mutex<Tap>,
    clock: PartClock,
}

#[derive(Clone, Copy, Debug)]
struct Tap {
    tokens: Option<u32>,
    trickle: f64,
    /// When the trickle was last paid in.
    paid: Option<Instant>,
}

impl Tap {
    fn capacity(&self, retries: u32) -> u64 {
        u64::from(self.tokens.unwrap_or(retries.max(40))) * TOKEN
    }
}

/// The settings of a [`Budget`].
#[derive(Clone, Debug)]
#[must_use]
pub struct BudgetBuilder {
    tokens: Option<u32>,
    earn: f64,
    trickle: f64,
    clock: PartClock,
}

impl BudgetBuilder {
    /// How many tokens the bucket holds, and starts with. The default is 40, or enough for one
    /// call's attempts if that is more.
    pub fn tokens(mut self, tokens: u32) -> Self {
        self.tokens = Some(tokens);
        self
    }

    /// The tokens that a first-try success earns. The default is 0.22.
    pub fn earn(mut self, tokens: f64) -> Self {
        self.earn = tokens;
        self
    }

    /// The tokens that are added each second. The default is 1.
    pub fn trickle(mut self, tokens_per_second: f64) -> Self {
        self.trickle = tokens_per_second;
        self
    }

    /// Replaces the clock. Without this, the budget follows the clock of its policy.
    pub fn clock(mut self, clock: impl Clock) -> Self {
        self.clock = PartClock::of(clock);
        self
    }

    /// Checks the settings and makes the budget.
    pub fn build(self) -> Result<Budget, BuildError> {
        let is_amount = |amount: f64| amount.is_finite() && amount >= 0.0;
        let rule = "must be a finite number, 0 or more";
        require(self.tokens != Some(0), "budget.tokens", "must be at least 1", ".tokens(50)")?;
        require(is_amount(self.earn), "budget.earn", rule, ".earn(0.25)")?;
        require(is_amount(self.trickle), "budget.trickle", rule, ".trickle(1.0)")?;
        Ok(Budget::with(self))
    }
}

/// The budget has no token to give.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Spent {
    /// When the trickle will have made one. `None` if there is no trickle.
    pub(crate) next_token: Option<Duration>,
}

impl Budget {
    /// A budget with the default settings.
    pub fn new() -> Self {
        Self::with(Self::builder())
    }

    /// Starts from the default settings.
    pub fn builder() -> BudgetBuilder {
        BudgetBuilder { tokens: None, earn: 0.22, trickle: 1.0, clock: PartClock::default() }
    }

    fn with(BudgetBuilder { tokens, earn, trickle, clock }: BudgetBuilder) -> Self {
        Self(Arc::new(Shared {
            debt: AtomicU64::new(0),
            earning: AtomicU64::new((earn * TOKEN as f64).round() as u64),
            tap: Mutex::new(Tap { tokens, trickle, paid: None }),
            clock,
        }))
    }

    fn settings(&self) -> BudgetBuilder {
        let Tap { tokens, trickle, .. } = *self.0.tap.lock();
        let earn = self.0.earning.load(Ordering::Relaxed) as f64 / TOKEN as f64;
        BudgetBuilder { tokens, earn, trickle, clock: self.0.clock.clone() }
    }

    /// Takes a token for a retry, if there is one.
    #[must_use]
    pub fn try_spend(&self) -> bool {
        self.spend(self.0.clock.now(), 0).is_ok()
    }

    /// Credits a first-try success.
    #[inline]
    pub fn earn(&self) {
        if self.0.debt.load(Ordering::Relaxed) != 0 {
            self.pay(self.0.earning.load(Ordering::Relaxed));
        }
    }

    /// Gives back the token of a retry that succeeded, or that never ran.
    pub fn refund(&self) {
        self.pay(TOKEN);
    }

    /// The tokens in the bucket now.
    pub fn available(&self) -> f64 {
        let mut tap = self.0.tap.lock();
        self.pay_trickle(&mut tap, self.0.clock.now());
        let debt = self.0.debt.load(Ordering::Relaxed);
        tap.capacity(0).saturating_sub(debt) as f64 / TOKEN as f64
    }

    /// The size for a call that may retry `retries` times, the earning and the trickle.
    #[cfg(feature = "settings")]
    pub(crate) fn amounts(&self, retries: u32) -> (u64, f64, f64) {
        let BudgetBuilder { earn, trickle, .. } = self.settings();
        (self.0.tap.lock().capacity(retries) / TOKEN, earn, trickle)
    }

    pub(crate) fn clock(&self) -> &PartClock {
        &self.0.clock
    }

    /// Takes a token for a call that may retry `retries` times in all.
    pub(crate) fn spend(&self, now: Instant, retries: u32) -> Result<(), Spent> {
        let mut tap = self.0.tap.lock();
        self.pay_trickle(&mut tap, now);
        // Without the lock the debt only falls, so the check holds until the addition.
        let debt = self.0.debt.load(Ordering::Relaxed) + TOKEN;
        let missing = debt.saturating_sub(tap.capacity(retries));
        if missing > 0 {
            let seconds = missing as f64 / TOKEN as f64 / tap.trickle;
            return Err(Spent { next_token: Duration::try_from_secs_f64(seconds).ok() });
        }
        self.0.debt.fetch_add(TOKEN, Ordering::Relaxed);
        Ok(())
    }

    fn pay_trickle(&self, tap: &mut Tap, now: Instant) {
        let since = tap.paid.unwrap_or(now);
        tap.paid = Some(now.max(since));
        let seconds = now.saturating_duration_since(since).as_secs_f64();
        self.pay((seconds * tap.trickle * TOKEN as f64).round() as u64);
    }

    fn pay(&self, amount: u64) {
        let lower = |debt: u64| (debt != 0).then(|| debt.saturating_sub(amount));
        // An error means that the bucket was full already.
        let _ = self.0.debt.fetch_update(Ordering::Relaxed, Ordering::Relaxed, lower);
    }
}

impl Default for Budget {
    fn default() -> Self {
        Self::new()
    }
}

impl Part for Budget {
    fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    fn fresh(&self) -> Self {
        Self::with(self.settings())
    }

    /// The tokens that were spent stay spent, up to the new size.
    fn take_settings(&self, other: &Self) {
        let new = *other.0.tap.lock();
        self.0.earning.store(other.0.earning.load(Ordering::Relaxed), Ordering::Relaxed);
        let mut tap = self.0.tap.lock();
        self.pay_trickle(&mut tap, self.0.clock.now());
        if new.tokens != tap.tokens {
            self.0.debt.fetch_min(new.capacity(0), Ordering::Relaxed);
        }
        *tap = Tap { paid: tap.paid, ..new };
    }
}
