//! `withstand simulate`.

mod options;
mod table;

use std::path::Path;
use std::process::ExitCode;
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::time::Duration;

pub use options::{AFTER_HELP, Options};
use withstand_http::BoxError;
use withstand_sim::{Outcome, Study, charts};

use crate::{print, say};

const PROGRESS_EVERY: Duration = Duration::from_secs(2);

pub fn main(options: &Options) -> Result<ExitCode, BoxError> {
    let (study, baselines) = options.study()?;
    let outcomes = run_with_progress(&study)?;
    let text = if options.json {
        serde_json::to_string_pretty(&outcomes)? + "\n"
    } else {
        table::table(&outcomes)
    };
    let printed = print(text.as_bytes());
    options.html.iter().try_for_each(|file| write(file, &charts::page(&outcomes)))?;
    options.svg.iter().try_for_each(|file| write(file, &charts::goodput(&outcomes)))?;
    let tested = outcomes.iter().filter(|outcome| !baselines.contains(&&*outcome.policy));
    let misses: Vec<_> = tested.flat_map(|outcome| options.thresholds().misses(outcome)).collect();
    misses.iter().for_each(say);
    Ok(if misses.is_empty() { printed } else { ExitCode::FAILURE })
}

fn run_with_progress(study: &Study) -> Result<Vec<Outcome>, withstand_sim::Error> {
    let (running, ended) = channel::<()>();
    std::thread::scope(|scope| {
        scope.spawn(move || {
            while ended.recv_timeout(PROGRESS_EVERY) == Err(RecvTimeoutError::Timeout) {
                say(format_args!("{:.0}% simulated", study.progress() * 100.0));
            }
        });
        let _running = running;
        study.run()
    })
}

fn write(file: &Path, text: &str) -> Result<(), String> {
    std::fs::write(file, text).map_err(|error| format!("cannot write {}: {error}", file.display()))
}
