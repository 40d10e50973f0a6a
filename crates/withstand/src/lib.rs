//! Withstand.

mod decision;
mod drivers;
mod parts;
mod policy;

pub use decision::{Decision, Next, Wait};
#[cfg(any(feature = "tokio", feature = "futures-timer"))]
pub use drivers::asynchronous::Attempts;
pub use drivers::call::Call;
pub use drivers::hook::{self, Retry};
pub use parts::backoff::{Backoff, Delays, Jitter};
pub use parts::breaker::{Breaker, BreakerBuilder, Counts, Permit, Rejected, Window};
pub use parts::budget::{Budget, BudgetBuilder};
pub use parts::build_error::BuildError;
pub use parts::cancel::CancelToken;
pub use parts::classify::{self, Classifier, Classify};
pub use parts::clock::{Clock, ManualClock, Sleep};
pub use parts::error::Error;
pub use parts::event::{Event, EventKind};
pub use parts::fault::{Fault, Health, Verdict};
pub use parts::scope;
pub use parts::state::State;
pub use parts::stop::{Stop, Stopped};
pub use policy::{InnerRetries, Policy, PolicyBuilder};
