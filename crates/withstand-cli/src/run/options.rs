//! The arguments of `withstand run`, and the policy that they make.

use std::error::Error;
use std::ffi::OsString;
use std::num::NonZeroU32;
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, ValueHint};
use regex::bytes::{Regex, RegexBuilder};
use withstand::{Backoff, Jitter, Policy, PolicyBuilder, Registry, parse_duration};

pub const AFTER_HELP: &str = "\
Durations need a unit: 250ms, 1.5s, '2 min'. The command gets its attempt number in
WITHSTAND_ATTEMPT, and the same standard input each time.

When standard output is not a terminal, it carries only the last attempt's output, which
is held back until that attempt ends; earlier attempts' goes to standard error. In CI, use
--stream to see output as it comes.

The exit status is the command's, or 124 if it timed out, 125 if withstand itself failed,
126 if it could not be run, 127 if it was not found, or 128 + N after signal N.

Examples:
  withstand run -- curl -fsS https://example.com/data.json > data.json
  withstand run --stream --attempts 3 --attempt-timeout 10m -- cargo test
  withstand run --attempts unlimited --delay 1s --deadline 1m -- pg_isready
  withstand run --retry-on-output 'timed out|50[234]' --on-retry 'rm -rf src' -- git clone URL src
  withstand run --config withstand.toml --policy deploy -- ./deploy.sh";

#[derive(Args)]
pub struct Options {
    /// The most attempts, the first included, or `unlimited` [default: 4]
    #[arg(long, short = 'n', value_name = "N", value_parser = attempts)]
    attempts: Option<Attempts>,
    /// The wait between attempts [default: up to 1s, doubling to 30s]
    #[arg(long, short, value_name = "DURATION", value_parser = parse_duration)]
    delay: Option<Duration>,
    /// Double the wait each time, up to this, and shorten each at random by up to half
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    max_delay: Option<Duration>,
    /// End an attempt, with every process that it started, after this long
    #[arg(long, value_name = "DURATION", value_parser = time_limit)]
    attempt_timeout: Option<Duration>,
    #[arg(long, hide = true, value_parser = |_: &str| Err::<bool, _>("use --attempt-timeout for each attempt, or --deadline for all of them"))]
    timeout: Option<bool>,
    /// End the whole run, attempts and waits, after this long
    #[arg(long, value_name = "DURATION", value_parser = time_limit)]
    deadline: Option<Duration>,
    /// Start no attempt after this long, and end none
    #[arg(long, value_name = "DURATION", value_parser = time_limit)]
    retry_for: Option<Duration>,
    /// The time between TERM and KILL, when an attempt is ended
    #[arg(long, value_name = "DURATION", value_parser = parse_duration, default_value = "2s")]
    pub kill_after: Duration,
    /// Take the policy from this file. Other options override it
    #[arg(long, value_name = "FILE", requires = "policy")]
    config: Option<PathBuf>,
    /// The name of the policy in the file
    #[arg(long, value_name = "NAME", requires = "config")]
    policy: Option<String>,

    /// Retry only these exit statuses (1,70-79), or what --retry-on-output finds
    #[arg(long, value_name = "STATUSES", value_delimiter = ',', value_parser = statuses)]
    pub retry_on_exit: Vec<RangeInclusive<u8>>,
    /// Retry a failure only if a line of its output or error output matches, or by --retry-on-exit
    #[arg(long, value_name = "REGEX", value_parser = pattern, allow_hyphen_values = true)]
    pub retry_on_output: Option<Regex>,
    /// Never retry these exit statuses
    #[arg(long, value_name = "STATUSES", value_delimiter = ',', value_parser = statuses)]
    pub stop_on_exit: Vec<RangeInclusive<u8>>,
    /// Never retry if a line of the output or error output matches
    #[arg(long, value_name = "REGEX", value_parser = pattern, allow_hyphen_values = true)]
    pub stop_on_output: Option<Regex>,
    /// Retry a success too, until a line matches. If none ever does, exit with 1
    #[arg(long, value_name = "REGEX", value_parser = pattern, allow_hyphen_values = true)]
    pub until_output: Option<Regex>,

    /// A shell command to run before each retry. If it fails, the retrying ends
    #[arg(long, value_name = "SCRIPT")]
    pub on_retry: Option<OsString>,
    /// Pass on every attempt's output as it comes, as on a terminal. Use this in CI
    #[arg(long)]
    pub stream: bool,
    /// Do not announce retries
    #[arg(long, short)]
    pub quiet: bool,

    /// The command and its arguments, which are passed as they are, with no shell
    #[arg(required = true, trailing_var_arg = true, value_hint = ValueHint::CommandWithArguments)]
    pub command: Vec<OsString>,
}

/// `None` is unlimited.
#[derive(Clone, Copy)]
struct Attempts(Option<NonZeroU32>);

fn attempts(text: &str) -> Result<Attempts, &'static str> {
    let count = (text != "unlimited").then(|| text.parse()).transpose();
    count
        .map(Attempts)
        .map_err(|_| "expected a number from 1, which counts the first try, or `unlimited`")
}

fn time_limit(text: &str) -> Result<Duration, Box<dyn Error + Send + Sync>> {
    let limit = parse_duration(text)?;
    if limit.is_zero() {
        Err("must be longer than zero; leave it out for no limit".into())
    } else {
        Ok(limit)
    }
}

fn statuses(text: &str) -> Result<RangeInclusive<u8>, &'static str> {
    let (from, to) = text.split_once('-').unwrap_or((text, text));
    let range = from.trim().parse().ok().zip(to.trim().parse().ok()).map(|(from, to)| from..=to);
    range
        .filter(|range| *range.start() > 0 && !range.is_empty())
        .ok_or("expected statuses from 1 to 255, like 1,70-79")
}

fn pattern(text: &str) -> Result<Regex, regex::Error> {
    RegexBuilder::new(text).unicode(false).build()
}

impl Options {
    pub fn policy(&self) -> Result<Policy, Box<dyn Error>> {
        const FIRST: Duration = Duration::from_secs(1);
        let doubling = |first, max| Backoff::exponential(first).max(max).jitter(Jitter::Equal);
        let mut builder = match self.config.as_ref().zip(self.policy.as_ref()) {
            Some((file, name)) => Registry::load(file)?.policy(name)?.variant(),
            None => PolicyBuilder::retry("run").backoff(doubling(FIRST, Duration::from_secs(30))),
        };
        builder = match (self.delay, self.max_delay) {
            (Some(first), Some(max)) if first > max => {
                return Err("--delay is longer than --max-delay".into());
            }
            (first, Some(max)) => builder.backoff(doubling(first.unwrap_or(FIRST), max)),
            (Some(delay), None) => builder.backoff(delay),
            (None, None) => builder,
        };
        builder = match self.attempts {
            Some(Attempts(Some(attempts))) => builder.attempts(attempts.get()),
            Some(Attempts(None)) => builder.unlimited_attempts(),
            None => builder,
        };
        type Setter = fn(PolicyBuilder, Option<Duration>) -> PolicyBuilder;
        let limits: [(_, Setter); 3] = [
            (self.attempt_timeout, PolicyBuilder::attempt_timeout),
            (self.deadline, PolicyBuilder::deadline),
            (self.retry_for, PolicyBuilder::retry_for),
        ];
        let given = limits.into_iter().filter(|(limit, _)| limit.is_some());
        Ok(given.fold(builder, |builder, (limit, set)| set(builder, limit)).build()?)
    }
}
