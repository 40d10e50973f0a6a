//! What `run` tells the user on standard error.

use std::io::{self, IsTerminal, Write};
use std::time::{Duration, Instant};

use withstand::{Stop, Stopped};

use super::supervisor::Ending;
use crate::say;

pub struct Notices {
    quiet: bool,
}

impl Notices {
    pub fn new(quiet: bool) -> Self {
        Self { quiet }
    }

    pub fn retrying(&self, attempt: u32, ending: Ending, delay: Duration, held: bool) {
        let hint = if held && attempt == 1 { " (use --stream for live output)" } else { "" };
        let seconds = (delay.as_secs_f64() * 100.0).round() / 100.0;
        if !self.quiet {
            say(format_args!("attempt {attempt} {ending}; retrying in {seconds}s{hint}"));
        }
    }

    pub fn gave_up(&self, stopped: &Stopped, ending: Ending) {
        let why = match stopped.reason() {
            Stop::Cancelled if matches!(ending, Ending::CutShort(_)) => "that is not retried",
            Stop::Cancelled => return,
            // The command has spoken for itself.
            Stop::Permanent | Stop::Declined | Stop::Attempts
                if stopped.attempts() == 1
                    && !matches!(
                        ending,
                        Ending::TimedOut | Ending::CutShort(_) | Ending::Exited(0)
                    ) =>
            {
                return;
            }
            Stop::Permanent | Stop::Declined => "that is not retried",
            Stop::Attempts => "no attempt is left",
            Stop::Deadline => "the deadline allows no other",
            Stop::RetryFor => "--retry-for allows no other",
            _ => "the policy allows no other",
        };
        if !self.quiet {
            say(format_args!("attempt {} {ending}, and {why}", stopped.attempts()));
        }
    }

    /// Waits until `until` by calling `pause`, which returns false to end the wait early. On a
    /// terminal it shows the seconds that are left.
    pub fn count_down(&self, until: Instant, mut pause: impl FnMut(Instant) -> bool) {
        if self.quiet || !io::stderr().is_terminal() {
            pause(until);
            return;
        }
        let show = |text: &str| _ = io::stderr().write_all(format!("\r{text:<32}\r").as_bytes());
        while let Some(left) = until.checked_duration_since(Instant::now()) {
            show(&format!("next attempt in {}s", left.as_secs() + 1));
            if !pause(until - Duration::from_secs(left.as_secs())) {
                break;
            }
        }
        show("");
    }
}
