//! Turns signals into events.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::Sender;
use std::{io, thread};

pub use signal_hook::consts::{SIGCHLD, SIGINT, SIGPIPE, SIGUSR1, SIGUSR2};
use signal_hook::consts::{SIGHUP, SIGQUIT, SIGTERM};
use signal_hook::iterator::SignalsInfo;
use signal_hook::iterator::exfiltrator::WithRawSiginfo;

use super::supervisor::Event;

static EXIT_ON_SIGNAL: AtomicBool = AtomicBool::new(false);

/// Call when no event will be read any more: a stalled reader must not make this process immortal.
pub fn exit_on_signal() {
    EXIT_ON_SIGNAL.store(true, Ordering::Relaxed);
}

pub fn listen(events: Sender<Event>) -> io::Result<()> {
    // Catching a signal that is ignored, as under `nohup`, would let it reach the command again.
    let ignored = ignored_signals();
    let passed_on = [SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2];
    let caught = passed_on.into_iter().filter(|signal| ignored & (1 << (signal - 1)) == 0);
    let mut signals = SignalsInfo::<WithRawSiginfo>::new(caught.chain([SIGCHLD]))?;
    thread::spawn(move || {
        signals.forever().try_for_each(|info| {
            if EXIT_ON_SIGNAL.load(Ordering::Relaxed)
                && !matches!(info.si_signo, SIGCHLD | SIGUSR1 | SIGUSR2)
            {
                die_of(info.si_signo);
            }
            // The terminal sends these to the command too. A second one often means "quit at once".
            let from_terminal =
                matches!(info.si_signo, SIGINT | SIGQUIT) && info.si_code == SI_KERNEL;
            events.send(Event::Signal { number: info.si_signo, from_terminal })
        })
    });
    Ok(())
}

/// Linux's `si_code` for a signal that no process sent.
const SI_KERNEL: i32 = 0x80;

/// A bit for each signal, from 1. Asking `sigaction` would need `unsafe`.
fn ignored_signals() -> u64 {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let mask = status.lines().find_map(|line| line.strip_prefix("SigIgn:"));
    mask.and_then(|mask| u64::from_str_radix(mask.trim(), 16).ok()).unwrap_or(0)
}

/// Ends this process with 128 plus the signal's number.
pub fn die_of(signal: i32) -> ! {
    // A shell stops a loop at Ctrl-C only if its child died of the signal itself.
    if signal == SIGINT {
        let _ = signal_hook::low_level::emulate_default_handler(SIGINT);
    }
    std::process::exit(128 + signal)
}
