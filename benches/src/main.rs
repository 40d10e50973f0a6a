//! Times Withstand beside its peers in one process, and prints the ratios.
//!
//! `cargo run --release -p withstand-benches [WORD...]` runs the cases whose titles hold a word.

mod breakers;
mod commands;
mod fleet;
mod harness;
mod http;
mod limits;
mod policies;
mod reality;
mod retries;
mod simulator;
mod sql;
mod work;

fn main() {
    let words: Vec<String> = std::env::args().skip(1).collect();
    limits::install_recorder();
    let cases = [
        policies::cases(),
        breakers::cases(),
        retries::cases(),
        limits::cases(),
        http::cases(),
        sql::cases(),
        fleet::cases(),
        commands::cases(),
    ];
    let is_wanted = |title: &str| words.is_empty() || words.iter().any(|word| title.contains(word));
    cases.iter().flatten().filter(|case| is_wanted(case.title)).for_each(harness::Case::run);
    let trials = [
        (fleet::OUTAGE, fleet::outage as fn()),
        (simulator::SPEED, simulator::speed),
        (reality::TITLE, reality::compare),
    ];
    trials.iter().filter(|(title, _)| is_wanted(title)).for_each(|(_, run)| run());
}
