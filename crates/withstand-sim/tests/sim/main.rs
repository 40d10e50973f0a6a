//! The simulator, through its public API.

mod defaults;
mod known_results;
mod mistakes;
mod model;

use withstand::Settings;
use withstand_sim::{Candidate, Outcome, Scenario, Study};

fn built_in(name: &str) -> Scenario {
    Scenario::built_in(name).unwrap()
}

fn preset(name: &str) -> Candidate {
    Candidate::preset(name).unwrap()
}

fn scenario(keys: &str) -> Scenario {
    Scenario::all_in(&Settings::from_toml(&format!("[scenario.s]\n{keys}")).unwrap())
        .unwrap()
        .remove(0)
}

fn policy(keys: &str) -> Candidate {
    Candidate::from_settings(&Settings::from_toml(&format!("[policy.p]\n{keys}")).unwrap(), "p")
        .unwrap()
}

fn run(scenario: Scenario, candidate: Candidate, seeds: u32) -> Outcome {
    Study::new([scenario], [candidate]).seeds(0, seeds).run().unwrap().remove(0)
}
