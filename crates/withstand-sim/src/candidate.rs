use std::fmt;
use std::sync::Arc;

use toml::{Table, Value};
use withstand::{PolicyBuilder, Settings};

use crate::Error;

/// A policy to be tried. Each simulated client gets one of its own.
#[derive(Clone)]
pub struct Candidate {
    name: String,
    source: Source,
}

#[derive(Clone)]
enum Source {
    Code(Arc<dyn Fn() -> PolicyBuilder + Send + Sync>),
    /// The settings, the same as TOML, and the policy's name there.
    Data(Arc<(Settings, Table)>, String),
}

impl Candidate {
    /// The default policy, and the two that it is usually set beside. Naive retries are three, made
    /// at once.
    pub const BASELINES: [&str; 3] = ["default", "no-retries", "naive-retries"];
    /// Models of other libraries' documented defaults, made of Withstand's parts and not of their code.
    pub const MODELS: [&str; 5] = ["backon", "gobreaker", "polly", "resilience4j", "aws-sdk"];

    /// A policy from code. `builder` must make its breaker and budget anew each time, and leave the
    /// clock and the seeds alone.
    pub fn new(
        name: impl Into<String>,
        builder: impl Fn() -> PolicyBuilder + Send + Sync + 'static,
    ) -> Self {
        Self { name: name.into(), source: Source::Code(Arc::new(builder)) }
    }

    /// A policy from a TOML file. Its `chaos` is left off.
    pub fn from_settings(settings: &Settings, name: &str) -> Result<Self, Error> {
        _ = settings.builder(name)?;
        let data = Arc::new((settings.clone(), settings.read_as()?));
        Ok(Self { name: name.into(), source: Source::Data(data, name.into()) })
    }

    /// One of [`BASELINES`](Self::BASELINES) or [`MODELS`](Self::MODELS). A model's name says that it is one.
    pub fn preset(name: &str) -> Result<Self, Error> {
        let preset =
            Self::from_settings(&Settings::from_toml(include_str!("presets.toml"))?, name)?;
        Ok(if Self::MODELS.contains(&name) {
            Self { name: format!("{name} (model)"), ..preset }
        } else {
            preset
        })
    }

    /// Its name in results.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The same with one key of its file changed, such as `attempts` or `breaker.cool_down`. Text needs no
    /// quotes.
    pub fn with(&self, key: &str, value: &str) -> Result<Self, Error> {
        let name = format!("{} {key}={value}", self.name);
        let refused = |why: &dyn fmt::Display| {
            Error(format!("{name}: {}", why.to_string().trim().replace('\n', " ")))
        };
        let (mut file, policy) = match &self.source {
            Source::Data(data, policy) if data.1.contains_key("policy") => (data.1.clone(), policy),
            _ => return Err(refused(&"only a policy from TOML has keys")),
        };
        let value = value.parse().unwrap_or_else(|_| Value::from(value));
        set(
            &mut file,
            &["policy", policy].into_iter().chain(key.split('.')).collect::<Vec<_>>(),
            value,
        )
        .map_err(|why| refused(&why))?;
        let settings: Settings = file.clone().try_into().map_err(|why| refused(&why))?;
        _ = settings.builder(policy).map_err(|why| refused(&why))?;
        Ok(Self { name, source: Source::Data(Arc::new((settings, file)), policy.clone()) })
    }

    pub(crate) fn builder(&self) -> Result<PolicyBuilder, Error> {
        match &self.source {
            Source::Code(builder) => Ok(builder()),
            Source::Data(data, name) => Ok(data.0.builder(name)?),
        }
    }
}

fn set(table: &mut Table, path: &[&str], value: Value) -> Result<(), String> {
    let [key, rest @ ..] = path else { return Ok(()) };
    if rest.is_empty() {
        table.insert((*key).into(), value);
        return Ok(());
    }
    let inner = table.entry(*key).or_insert(Value::Boolean(true));
    // A stage that is only on or off has no keys yet.
    if inner.is_bool() {
        *inner = Table::new().into();
    }
    set(
        inner.as_table_mut().ok_or(format!("`{key}` is not a table, so vary it whole"))?,
        rest,
        value,
    )
}

impl fmt::Debug for Candidate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Candidate").field(&self.name).finish()
    }
}
