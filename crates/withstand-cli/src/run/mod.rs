//! `withstand run`: the library's decision, driving a process.

mod events;
mod input;
mod launch;
mod notice;
mod options;
mod output;

mod supervisor;
mod tree;
mod verdict;

use std::error::Error;
use std::io::{self, IsTerminal};
use std::process::{Command, ExitCode, Stdio};

use input::Input;
use notice::Notices;
pub use options::{AFTER_HELP, Options};
use output::Output;
use supervisor::{Ending, Supervisor};
use withstand::{CancelToken, Decision, Fault, Next, Stop, Verdict, Wait};

// The statuses of `timeout` and of the shell.
const TIMED_OUT: u8 = 124;
pub const OWN_FAILURE: u8 = 125;
const CANNOT_RUN: u8 = 126;
const NOT_FOUND: u8 = 127;

pub fn main(options: &Options) -> ExitCode {
    run(options).unwrap_or_else(|error| crate::fail(error, OWN_FAILURE))
}

fn run(options: &Options) -> Result<ExitCode, Box<dyn Error>> {
    let (policy, cancel) = (options.policy()?, CancelToken::new());
    let mut run = Run {
        options,
        decision: policy.cancel_on(&cancel).decide(),
        supervisor: Supervisor::start(cancel, options.kill_after)?,
        input: Input::of_this_process()?,
        notices: Notices::new(options.quiet),
        last: None,
    };
    let stop = run.until_done()?;
    let Some((ending, output)) = run.last else {
        if let Some(signal) = run.supervisor.signal() {
            events::die_of(signal);
        }
        return Err("the policy did not let the command start".into());
    };
    let delivered = run.supervisor.unattended(|| output.deliver())?;
    let status = match (ending, run.supervisor.signal()) {
        // The command is over, and the signal ended the retrying that would have followed.
        (_, Some(signal)) if !run.supervisor.signal_reached_command() && stop.is_some() => {
            Ending::Killed(signal)
        }
        (Ending::Exited(0), _) if stop.is_some() => Ending::Exited(1),
        (Ending::Exited(0), _) if !delivered => Ending::Killed(events::SIGPIPE),
        _ => ending,
    };
    if let Ending::Killed(signal) = status {
        events::die_of(signal);
    }
    Ok(ExitCode::from(status.exit_status()))
}

struct Run<'a> {
    options: &'a Options,
    decision: Decision<'a>,
    supervisor: Supervisor,
    input: Input,
    notices: Notices,
    last: Option<(Ending, Output)>,
}

impl Run<'_> {
    /// Returns why the retrying stopped, or `None` after a success.
    fn until_done(&mut self) -> io::Result<Option<Stop>> {
        loop {
            // The decision hears of a signal through its token.
            self.supervisor.goes_on();
            let (next, retrying) = match self.decision.start() {
                Ok(()) => match self.attempt()? {
                    Some(next) => (next, true),
                    None => return Ok(None),
                },
                Err(next) => (next, false),
            };
            match next {
                Next::Wait(wait) if retrying && !self.prepare_retry(wait)? => {
                    return Ok(Some(Stop::Hook));
                }
                Next::Wait(wait) => {
                    self.notices.count_down(wait.until, |until| self.supervisor.pause(until))
                }
                Next::Stop(stopped) => {
                    if let Some((ending, _)) = &self.last {
                        self.notices.gave_up(&stopped, *ending);
                    }
                    return Ok(Some(stopped.reason()));
                }
            }
        }
    }

    /// Runs the command once. Returns what follows, unless it succeeded.
    fn attempt(&mut self) -> io::Result<Option<Next>> {
        let is_last = self.decision.is_last_attempt();
        let live = self.options.stream || io::stdout().is_terminal();
        let output = Output::new(self.options, live);
        let mut command = self.command(&self.options.command[0]);
        command.args(&self.options.command[1..]).stdin(self.input.rewind()?);
        output.connect(&mut command);
        let judge = |ending| verdict::judge(self.options, ending, output.matches());
        let ending = self.supervisor.run(
            command,
            self.decision.cut_off_at(),
            |child, events| {
                self.input.feed(child, !is_last, events);
                output.read(child, events)
            },
            || judge(Ending::Exited(0)).is_none(),
        )?;
        let unread = live && output::reader_has_gone();
        let fault = judge(ending).map(|fault| if unread { Fault::permanent() } else { fault });
        self.supervisor.goes_on();
        self.last = Some((ending, output));
        Ok(match fault {
            Some(fault) if ending == Ending::TimedOut && fault.verdict() == Verdict::Transient => {
                Some(self.decision.interrupted())
            }
            Some(fault) => Some(self.decision.failed(fault)),
            None => {
                self.decision.succeeded();
                None
            }
        })
    }

    /// Reports the failed attempt, and cleans up after it. Returns whether to go on.
    fn prepare_retry(&mut self, wait: Wait) -> io::Result<bool> {
        let Some((ending, output)) = &self.last else { return Ok(true) };
        if let Some(pipe) = launch::readable_once(&self.options.command) {
            crate::say(format_args!(
                "not retrying: {pipe} can be read only once; use a file or standard input"
            ));
            return Ok(false);
        }
        self.supervisor.unattended(|| {
            output.divert()?;
            self.notices.retrying(self.decision.attempts(), *ending, wait.delay, output.is_held());
            io::Result::Ok(())
        })?;
        let script = self.options.on_retry.as_ref().filter(|_| self.supervisor.goes_on());
        let Some(script) = script else { return Ok(true) };
        let mut command = self.command("sh".as_ref());
        command.arg("-c").arg(script).stdin(Stdio::null()).stdout(io::stderr());
        command.env("WITHSTAND_STATUS", ending.exit_status().to_string());

        let cleaned = self.supervisor.run_clean_up(command, self.decision.cut_off_at())?;
        if cleaned != Ending::Exited(0) && self.supervisor.signal().is_none() {
            crate::say(format_args!("the --on-retry command {cleaned}; not retrying"));
        }
        Ok(cleaned == Ending::Exited(0))
    }

    fn command(&self, program: &std::ffi::OsStr) -> Command {
        let mut command = Command::new(program);
        command.env("WITHSTAND_ATTEMPT", self.decision.attempts().to_string());
        command
    }
}
