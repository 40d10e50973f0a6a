//! The clients and the server layers, against real servers on loopback.

mod bodies;
mod faults;
mod grpc;
mod hints;
mod hosts;
mod idempotence;
mod keys;
mod plain_reqwest;
mod redirects;
mod refusals;
mod scopes;
mod secrets;
mod support;
mod time_limits;
