//! Writes events to `tracing`. Users' text goes in fields, which subscribers escape.

use tracing::{Level, event};

use super::event::{Event, EventKind};
use super::fault::{Fault, Verdict};
use super::state::State;
use super::stop::Stop;

/// `tracing` needs the level as a constant, so each choice gets its own call site.
macro_rules! log {
    ($chosen:expr, [$($level:ident),+], $fields:tt, $message:literal) => {
        $(if $chosen == Level::$level {
            event!(target: "withstand", Level::$level, $fields, $message);
        })+
    };
}

pub(super) fn write(event: &Event<'_>) {
    let name = event.name;
    match event.kind {
        EventKind::Retrying { attempt, delay, fault } => {
            let pending = fault.verdict() == Verdict::Pending;
            let level = if pending { Level::DEBUG } else { Level::INFO };
            let fault = fault.description();
            log!(level, [DEBUG, INFO], { policy = name, attempt, fault, ?delay }, "retrying");
        }
        EventKind::Stopped { stopped, nested, falls_back, .. } => {
            let (reason, attempts) = (stopped.reason(), stopped.attempts());
            let level = match reason {
                // Rejections come in floods, so they are counted instead.
                _ if reason.is_rejection() && attempts == 0 => return,
                Stop::Cancelled => Level::DEBUG,
                _ if nested || falls_back => Level::WARN,
                _ => Level::ERROR,
            };
            let fault = stopped.fault().map(Fault::description);
            log!(
                level,
                [DEBUG, WARN, ERROR],
                { policy = name, attempts, ?reason, fault },
                "call failed"
            );
        }
        EventKind::StateChanged { from, to, rejected } => {
            let level = if to == State::Open { Level::WARN } else { Level::INFO };
            log!(
                level,
                [INFO, WARN],
                { breaker = name, %from, %to, rejected },
                "breaker changed state"
            );
        }
        EventKind::Hedging { attempt } => {
            log!(Level::DEBUG, [DEBUG], { policy = name, attempt }, "hedging");
        }
        EventKind::Waiting { reason, delay } => {
            log!(Level::DEBUG, [DEBUG], { policy = name, ?reason, ?delay }, "waiting");
        }
        EventKind::HedgeDenied { .. }
        | EventKind::Succeeded { .. }
        | EventKind::Abandoned { .. } => {}
    }
}
