//! Runs one process to its end, through time limits and signals.

use std::process::{Child, Command};
use std::time::{Duration, Instant};
use std::{fmt, io};

use rustix::process::{Pid, Signal, getpgid, getpgrp, kill_process};
use withstand::CancelToken;

use super::events::{Event, Events, Reporter, SIGUSR1, SIGUSR2};
use super::launch::{Terminal, spawn};
use super::tree::{self, Tree};
use super::{CANNOT_RUN, NOT_FOUND, TIMED_OUT};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    Exited(u8),
    Killed(i32),
    TimedOut,
    /// The command succeeded, but a time limit or this signal ended a process that was still writing.
    CutShort(Option<i32>),
    NotStarted(io::ErrorKind),
}

impl Ending {
    pub fn exit_status(self) -> u8 {
        match self {
            Self::Exited(status) => status,
            Self::Killed(signal) | Self::CutShort(Some(signal)) => 128 + signal as u8,
            Self::TimedOut | Self::CutShort(None) => TIMED_OUT,
            Self::NotStarted(io::ErrorKind::NotFound) => NOT_FOUND,
            Self::NotStarted(_) => CANNOT_RUN,
        }
    }
}

impl fmt::Display for Ending {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Exited(0) => f.write_str("did not print the awaited output"),
            Self::Exited(status) => write!(f, "exited with {status}"),
            Self::Killed(signal) => write!(f, "was killed by signal {signal}"),
            Self::TimedOut => f.write_str("timed out"),
            Self::CutShort(_) => f.write_str("succeeded, but its output was cut short"),
            Self::NotStarted(_) => f.write_str("could not be started"),
        }
    }
}

pub struct Supervisor {
    events: Events,
    cancel: CancelToken,
    kill_after: Duration,
    /// The first signal that ended the retrying, and whether the command was running then.
    signal: Option<(i32, bool)>,
    lost: Option<io::Error>,
}

struct Job {
    pid: Pid,
    tree: Tree,
    ending: Option<Ending>,
    open_outputs: usize,
    has_children: bool,
}

impl Job {
    fn is_gone(&self) -> bool {
        !self.has_children
            || (self.ending.is_some() && self.tree.spares_any() && self.tree.members().is_empty())
    }
}

fn in_time(delay: Duration) -> Option<Instant> {
    Instant::now().checked_add(delay)
}

impl Supervisor {
    pub fn start(cancel: CancelToken, kill_after: Duration) -> io::Result<Self> {
        let events = Events::listen()?;
        tree::adopt_orphans()?;
        Ok(Self { events, cancel, kill_after, signal: None, lost: None })
    }

    /// The signal that ended the retrying.
    pub fn signal(&self) -> Option<i32> {
        self.signal.map(|(number, _)| number)
    }

    pub fn signal_reached_command(&self) -> bool {
        self.signal.is_some_and(|(_, reached)| reached)
    }

    /// Takes in the signals that have arrived. Returns whether the retrying goes on.
    pub fn goes_on(&mut self) -> bool {
        self.take_events(None, Some(Instant::now()));
        self.signal.is_none()
    }

    /// Does work that can block on a stalled reader, during which a signal ends this process.
    pub fn unattended<R>(&mut self, work: impl FnOnce() -> R) -> R {
        self.events.set_fatal(true);
        let result = work();
        self.events.set_fatal(false);
        result
    }

    /// Waits until `until`. Returns false if a signal ended the retrying first.
    pub fn pause(&mut self, until: Instant) -> bool {
        while self.signal.is_none() && Instant::now() < until {
            self.take_events(None, Some(until));
        }
        self.goes_on()
    }

    /// Runs a command that has no pipes, and whose status is not the run's.
    pub fn run_clean_up(&mut self, command: Command, limit: Option<Instant>) -> io::Result<Ending> {
        let ending = self.run(command, limit, |_, _| 0, || true);
        if let Some((_, reached_command)) = &mut self.signal {
            *reached_command = false;
        }
        ending
    }

    /// `attach` takes the child's pipes, and returns how many will send [`Event::OutputEnded`].
    /// `is_wanted` says whether an exit with 0 was a success. Unless the command succeeded,
    /// no process that it started outlives this.
    pub fn run(
        &mut self,
        mut command: Command,
        limit: Option<Instant>,
        attach: impl FnOnce(&mut Child, &Reporter) -> usize,
        is_wanted: impl FnOnce() -> bool,
    ) -> io::Result<Ending> {
        let (tree, terminal) = (Tree::new(), limit.and_then(|_| Terminal::save()));
        let mut child = match spawn(&mut command) {
            Ok(child) => child,
            Err(error) => return Ok(Ending::NotStarted(error.kind())),
        };
        let (pid, open_outputs) =
            (Pid::from_child(&child), attach(&mut child, &self.events.reporter));
        let job = &mut Job { pid, tree, ending: None, open_outputs, has_children: true };
        self.watch(job, limit, |this, job| job.ending.is_some() || this.lost.is_some());
        let mut ending = job.ending.unwrap_or(Ending::TimedOut);
        let output_ended = |this: &Self, job: &Job| job.open_outputs == 0 || this.lost.is_some();
        let unfinished = match ending {
            // As for any reader of a pipe, the output is not over while a process has it open.
            Ending::Exited(0) => {
                self.watch(job, limit, |this, job| {
                    output_ended(this, job) || this.signal.is_some()
                });
                if job.open_outputs > 0 {
                    ending = Ending::CutShort(self.signal());
                }
                job.open_outputs > 0 || !is_wanted()
            }
            _ => true,
        };
        if unfinished {
            self.end(job)?;
            let signalled = self.signal.is_some();
            self.watch(job, None, |this, job| {
                output_ended(this, job) || this.signal.is_some() != signalled
            });
        }
        if let Some(terminal) = terminal.filter(|_| ending == Ending::TimedOut) {
            terminal.restore();
        }
        self.lost.take().map_or(Ok(ending), Err)
    }

    fn end(&mut self, job: &mut Job) -> io::Result<()> {
        let gone = |_: &Self, job: &Job| job.is_gone();
        // A helper such as `tee` may only need a moment to finish.
        if job.ending.is_some() && self.watch(job, in_time(Duration::from_millis(200)), gone) {
            return Ok(());
        }
        job.tree.signal(Signal::TERM, |_| true);
        if self.watch(job, in_time(self.kill_after), gone) {
            return Ok(());
        }
        // Again and again, since a process may start another just before it is killed.
        for _ in 0..200 {
            job.tree.signal(Signal::KILL, |_| true);
            if self.watch(job, in_time(Duration::from_millis(50)), gone) {
                return Ok(());
            }
        }
        let left = job.tree.members();
        Err(io::Error::other(format!("cannot end the processes {left:?}; not retrying")))
    }

    /// Handles events until `done`, or until `limit`. Returns whether it was done.
    fn watch(
        &mut self,
        job: &mut Job,
        limit: Option<Instant>,
        done: impl Fn(&Self, &Job) -> bool,
    ) -> bool {
        loop {
            job.has_children = tree::reap(|pid, status| {
                let exited = status.exit_status().map(|status| Ending::Exited(status as u8));
                if pid == job.pid && job.ending.is_none() {
                    job.ending = exited.or(status.terminating_signal().map(Ending::Killed));
                }
            });
            let done = done(self, job);
            if done || limit.is_some_and(|limit| Instant::now() >= limit) {
                return done;
            }
            self.take_events(Some(job), limit);
        }
    }

    fn take_events(&mut self, mut job: Option<&mut Job>, limit: Option<Instant>) {
        for event in self.events.wait(limit.map(|it| it.saturating_duration_since(Instant::now())))
        {
            match (event, &mut job) {
                (Event::OutputEnded, Some(job)) => {
                    job.open_outputs = job.open_outputs.saturating_sub(1)
                }
                (Event::OutputEnded, None) => {}
                (Event::Lost(error), _) => self.lost = Some(error),
                (Event::Signal { number, from_terminal }, job) => {
                    self.pass_on(number, from_terminal, job.as_deref())
                }
            }
        }
    }

    fn pass_on(&mut self, number: i32, from_terminal: bool, job: Option<&Job>) {
        let running = job.filter(|job| job.ending.is_none());
        let Some(signal) = Signal::from_named_raw(number) else { return };
        if matches!(number, SIGUSR1 | SIGUSR2) {
            if let Some(job) = running {
                let _ = kill_process(job.pid, signal);
            }
            return;
        }
        self.signal.get_or_insert((number, running.is_some()));
        self.cancel.cancel();
        if let Some(job) = job {
            // The terminal has already sent its signal to all of this process's group.
            job.tree.signal(signal, |pid| !from_terminal || getpgid(Some(pid)) != Ok(getpgrp()));
        }
    }
}
