//! Turns signals into events.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::Sender;
use std::{io, thread};

pub use signal_hook::consts::{SIGCHLD, SIGINT, SIGPIPE, SIGUSR1, SIGUSR2};
use signal_hook::consts::{SIGHUP, SIGQUIT, SIGTERM};
use signal_hook::iterator::SignalsInfo;
use signal_hook::iterator::exfiltrator::WithRawSiginfo;

use super::supervisor::Event;

const ENDING: [i32; 4] = [SIGHUP, SIGINT, SIGQUIT, SIGTERM];

pub struct Signals {
    /// Set by the handler itself, so it is never behind the events.
    arrived: Arc<AtomicBool>,
    fatal: Arc<AtomicBool>,
}

impl Signals {
    pub fn listen(events: Sender<Event>) -> io::Result<Self> {
        // Catching a signal that is ignored, as under `nohup`, would let it reach the command again.
        let ignored = ignored_signals();
        let heeded = |signal: &i32| ignored & (1 << (signal - 1)) == 0;
        let caught = ENDING.into_iter().chain([SIGUSR1, SIGUSR2]).filter(heeded).chain([SIGCHLD]);
        let mut signals = SignalsInfo::<WithRawSiginfo>::new(caught)?;
        let this = Self { arrived: Arc::default(), fatal: Arc::default() };
        for signal in ENDING.into_iter().filter(heeded) {
            signal_hook::flag::register(signal, Arc::clone(&this.arrived))?;
        }
        let fatal = Arc::clone(&this.fatal);
        thread::spawn(move || {
            signals.forever().try_for_each(|info| {
                let number = info.si_signo;
                if fatal.load(Ordering::SeqCst) && ENDING.contains(&number) {
                    die_of(number);
                }
                let from_terminal = matches!(number, SIGINT | SIGQUIT) && info.si_code == SI_KERNEL;
                events.send(Event::Signal { number, from_terminal })
            })
        });
        Ok(this)
    }

    /// Whether a signal that ends the retrying has arrived.
    pub fn have_arrived(&self) -> bool {
        self.arrived.load(Ordering::SeqCst)
    }

    /// Whether such a signal ends this process at once, instead of becoming an event.
    pub fn set_fatal(&self, fatal: bool) {
        self.fatal.store(fatal, Ordering::SeqCst);
    }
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
