//! The classifier for commands.

use std::ops::RangeInclusive;

use withstand::Fault;

use super::Options;
use super::events::{SIGINT, SIGPIPE};
use super::output::Matches;
use super::supervisor::Ending;

/// The fault in an attempt, if there is one.
pub fn judge(options: &Options, ending: Ending, matches: Matches) -> Option<Fault> {
    let listed =
        |list: &[RangeInclusive<u8>]| list.iter().any(|it| it.contains(&ending.exit_status()));
    let retries_all = options.retry_on_exit.is_empty() && options.retry_on_output.is_none();
    Some(match ending {
        Ending::Exited(0) if options.until_output.is_none() || matches.until => return None,
        // The user stopped it, or whoever read its output has gone.
        Ending::Killed(SIGINT | SIGPIPE) => Fault::permanent(),
        Ending::NotStarted(_) | Ending::CutShort(_) => Fault::permanent(),
        _ if matches.stop || listed(&options.stop_on_exit) => Fault::permanent(),
        Ending::Exited(0) => Fault::pending(),
        Ending::TimedOut => Fault::transient(),
        _ if retries_all || matches.retry || listed(&options.retry_on_exit) => Fault::transient(),
        _ => Fault::declined(),
    })
}
