//! What the supervisor waits for: signals, and news from the threads that feed and read pipes.

use std::io::{self, Write};
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{Receiver, Sender, channel};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use signal_hook::consts::{SIGCHLD, SIGHUP, SIGQUIT, SIGTERM};
pub use signal_hook::consts::{SIGINT, SIGPIPE, SIGUSR1, SIGUSR2};
use signal_hook::flag;
use signal_hook::iterator::backend::SignalDelivery;
use signal_hook::iterator::exfiltrator::WithRawSiginfo;

const ENDING: [i32; 4] = [SIGHUP, SIGINT, SIGQUIT, SIGTERM];

/// Linux's `si_code` for a signal that no process sent.
const SI_KERNEL: i32 = 0x80;

pub enum Event {
    Signal {
        number: i32,
        from_terminal: bool,
    },
    OutputEnded,
    /// Input or output could not be kept, so the attempt must not pass for whole.
    Lost(io::Error),
}

/// Sends events from another thread.
#[derive(Clone)]
pub struct Reporter {
    events: Sender<Event>,
    bell: Arc<UnixStream>,
}

impl Reporter {
    pub fn send(&self, event: Event) {
        // Either fails only if nobody listens any more, or the bell is ringing already.
        let _ = self.events.send(event);
        let _ = (&*self.bell).write(&[0]);
    }
}

pub struct Events {
    signals: SignalDelivery<UnixStream, WithRawSiginfo>,
    reports: Receiver<Event>,
    pub reporter: Reporter,
    fatal: Arc<AtomicBool>,
}

impl Events {
    pub fn listen() -> io::Result<Self> {
        // Catching a signal that is ignored, as under `nohup`, would let it reach the command again.
        let ignored = ignored_signals();
        let heeded = |signal: &i32| ignored & (1 << (signal - 1)) == 0;
        let fatal = Arc::default();
        for signal in ENDING.into_iter().filter(heeded) {
            match signal {
                SIGINT => flag::register_conditional_default(signal, Arc::clone(&fatal))?,
                _ => flag::register_conditional_shutdown(signal, 128 + signal, Arc::clone(&fatal))?,
            };
        }
        let ((ear, bell), (events, reports)) = (UnixStream::pair()?, channel());
        bell.set_nonblocking(true)?;
        let reporter = Reporter { events, bell: Arc::new(bell.try_clone()?) };
        let caught = ENDING.into_iter().chain([SIGUSR1, SIGUSR2]).filter(heeded).chain([SIGCHLD]);
        let signals = SignalDelivery::with_pipe(ear, bell, WithRawSiginfo, caught)?;
        Ok(Self { signals, reports, reporter, fatal })
    }

    /// Waits until something happens, a child's end included, or until `patience` runs out.
    pub fn wait(&mut self, patience: Option<Duration>) -> Vec<Event> {
        let mut bell = [PollFd::new(self.signals.get_read(), PollFlags::IN)];
        // An error means that a signal interrupted it.
        let _ = poll(&mut bell, patience.and_then(|it| Timespec::try_from(it).ok()).as_ref());
        let signals = self.signals.pending().filter(|info| info.si_signo != SIGCHLD).map(|info| {
            let from_terminal =
                matches!(info.si_signo, SIGINT | SIGQUIT) && info.si_code == SI_KERNEL;
            Event::Signal { number: info.si_signo, from_terminal }
        });
        signals.chain(self.reports.try_iter()).collect()
    }

    /// Whether a signal that ends the retrying ends this process at once, instead of being an event.
    pub fn set_fatal(&self, fatal: bool) {
        self.fatal.store(fatal, Ordering::SeqCst);
    }
}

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
