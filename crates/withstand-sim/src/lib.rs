//! Shows how a policy fails before production does. A fleet of clients makes real calls under real
//! policies, in virtual time, to services that are modelled. The same seed gives the same result.
//!
//! ```
//! use withstand::Policy;
//! use withstand_sim::{Candidate, Scale, Scenario, Study, Thresholds};
//!
//! let ours = Scale { rate: Some(50.0), ..Scale::default() };
//! let outage = Scenario::built_in("outage")?.scaled(&ours)?;
//! let payments = Candidate::new("payments", || Policy::builder("payments").attempts(3));
//! let outcomes = Study::new([outage], [payments]).run()?;
//!
//! let thresholds = Thresholds { max_load: Some(1.0), ..Thresholds::default() };
//! assert_eq!(thresholds.misses(&outcomes[0]), [""; 0]);
//! # Ok::<(), withstand_sim::Error>(())
//! ```

/// Compiles and runs the Rust in the manual.
#[cfg(doctest)]
#[doc = include_str!("../../../docs/simulate.md")]
struct Manual;

mod candidate;
#[cfg(feature = "charts")]
pub mod charts;
mod clock;
mod error;
mod outcome;
mod run;
mod scenario;
mod study;
mod tally;
mod tasks;
mod thresholds;
mod world;

pub use candidate::Candidate;
pub use error::Error;
pub use outcome::{Latency, Outcome, Point, Spread};
pub use scenario::{Scale, Scenario};
pub use study::Study;
pub use thresholds::Thresholds;
