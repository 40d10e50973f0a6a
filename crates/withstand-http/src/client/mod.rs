//! One request under a policy, over any transport.

mod attempt;
mod error;
mod exchange;
mod headers;
mod log;
mod replay;
mod response_body;
mod silence;

pub(crate) use attempt::{Failed, Reply};
pub use error::{Error, TransportError};
pub(crate) use exchange::{Exchange, Exchanging, Transport};
pub use replay::Body;
pub(crate) use replay::{Replay, poll_bytes};
pub(crate) use response_body::Remainder;
pub use response_body::ResponseBody;
