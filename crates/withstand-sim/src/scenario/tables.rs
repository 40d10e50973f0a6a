//! The table `scenario` of a file, as it is written. Each value is checked as it is read.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::de::Error;
use serde::{Deserialize, Deserializer};

use crate::clock::{Nanos, nanos};

#[derive(Deserialize)]
pub struct File {
    #[serde(default)]
    pub scenario: BTreeMap<String, ScenarioTable>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct ScenarioTable {
    pub clients: u32,
    pub rate: f64,
    pub duration: Time,
    pub start_together: bool,
    pub attempt_timeout: Option<Time>,
    pub service: Vec<Service>,
}

impl Default for ScenarioTable {
    fn default() -> Self {
        Self {
            clients: 10,
            rate: 800.0,
            duration: Time(nanos(Duration::from_secs(150))),
            start_together: false,
            attempt_timeout: None,
            service: Vec::new(),
        }
    }
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Service {
    pub name: Option<String>,
    pub p50: Time,
    pub p99: Option<Time>,
    pub capacity: Option<Positive>,
    pub queue: Option<Time>,
    #[serde(default)]
    pub uneven: bool,
    #[serde(default)]
    pub contended: bool,
    #[serde(default)]
    pub calls: Vec<String>,
    #[serde(default)]
    pub fault: Vec<Trouble>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Trouble {
    pub at: Time,
    #[serde(rename = "for")]
    pub lasts: Time,
    pub fail: Option<Share>,
    #[serde(default)]
    pub refuse: bool,
    #[serde(default)]
    pub stop: bool,
    pub capacity: Option<Positive>,
    pub slow: Option<Slow>,
}

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Slow {
    pub share: Share,
    pub times: Positive,
}

impl Trouble {
    pub fn end(&self) -> Nanos {
        self.at.0 + self.lasts.0
    }
}

impl Service {
    pub fn trouble_at(&self, time: Nanos) -> Option<&Trouble> {
        self.fault.iter().find(|trouble| (trouble.at.0..trouble.end()).contains(&time))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub struct Time(pub Nanos);

impl Time {
    pub fn new(time: Duration) -> Result<Self, &'static str> {
        (time.as_secs() <= 7 * 86_400).then(|| Self(nanos(time))).ok_or("must be at most 7 days")
    }

    pub fn get(self) -> Duration {
        Duration::from_nanos(self.0)
    }
}

impl<'de> Deserialize<'de> for Time {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = match toml::Value::deserialize(deserializer)? {
            toml::Value::String(text) => text,
            toml::Value::Integer(number) => number.to_string(),
            toml::Value::Float(number) => number.to_string(),
            _ => return Err(D::Error::custom("expected a duration like \"10ms\"")),
        };
        Self::new(withstand::parse_duration(&text).map_err(D::Error::custom)?)
            .map_err(D::Error::custom)
    }
}

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(try_from = "f64")]
pub struct Share(pub f64);

impl TryFrom<f64> for Share {
    type Error = &'static str;

    fn try_from(share: f64) -> Result<Self, Self::Error> {
        (0.0..=1.0)
            .contains(&share)
            .then_some(Self(share))
            .ok_or("must be from 0 to 1; write 0.3 for 30%")
    }
}

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(try_from = "f64")]
pub struct Positive(pub f64);

impl TryFrom<f64> for Positive {
    type Error = &'static str;

    fn try_from(number: f64) -> Result<Self, Self::Error> {
        (0.001..=1e9)
            .contains(&number)
            .then_some(Self(number))
            .ok_or("must be from 0.001 to 1,000,000,000")
    }
}
