//! `withstand proxy`, as a process between real clients and real upstreams.

mod failing;
mod limits;
mod messages;
mod operating;
mod settings;
mod streams;
mod support;
mod upstreams;
