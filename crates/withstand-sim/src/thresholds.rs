use std::time::Duration;

use crate::Outcome;

/// What a policy must achieve, for a test or for CI.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Thresholds {
    /// The least [`Outcome::success`].
    pub min_success: Option<f64>,
    /// The most [`Outcome::load`].
    pub max_load: Option<f64>,
    /// The most [`Outcome::recovery_s`].
    pub max_recovery: Option<Duration>,
}

impl Thresholds {
    /// A sentence for each threshold that `outcome` misses.
    pub fn misses(&self, outcome: &Outcome) -> Vec<String> {
        let Outcome { success, load, recovery_s, policy, scenario, .. } = outcome;
        let misses = [
            self.min_success
                .filter(|least| success < least)
                .map(|least| format!("success is {success:.5}, under {least}")),
            self.max_load
                .filter(|most| load > most)
                .map(|most| format!("load is {load:.3}, over {most}")),
            self.max_recovery.and_then(|most| match recovery_s {
                Some(time) => (*time > most.as_secs_f64())
                    .then(|| format!("recovery takes {time:.2}s, over {most:?}")),
                None => Some(outcome.verdict.clone()),
            }),
        ];
        misses
            .into_iter()
            .flatten()
            .map(|miss| format!("{policy:?} in {scenario:?}: {miss}"))
            .collect()
    }
}
