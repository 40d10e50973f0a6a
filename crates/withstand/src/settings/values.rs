//! The values that can be written in more than one form.

use std::fmt;
use std::marker::PhantomData;
use std::time::Duration;

use jiff::SpanRelativeTo;
use jiff::fmt::friendly::SpanParser;
use serde::de::value::MapAccessDeserializer;
use serde::de::{Error, IgnoredAny, MapAccess, Visitor};
use serde::{Deserialize, Deserializer};

use super::SettingsError;

/// Reads a duration as people write it: `250ms`, `1.5s`, `2 min`, `1h 30m`, `1 day`.
///
/// ```
/// assert_eq!(withstand::parse_duration("1.5s")?.as_millis(), 1500);
/// assert!(withstand::parse_duration("1500").is_err());
/// # Ok::<(), withstand::SettingsError>(())
/// ```
pub fn parse_duration(text: &str) -> Result<Duration, SettingsError> {
    let text = text.trim();
    if text.parse::<f64>().is_ok_and(f64::is_finite) {
        return Err(SettingsError::new(needs_a_unit(text)));
    }
    // In some languages `1,500` is fifteen hundred, and in others one and a half.
    let has_comma = |part: &[u8]| part[1] == b',' && part[0].is_ascii_digit();
    let duration = (!text.as_bytes().windows(2).any(has_comma))
        .then(|| SpanParser::new().parse_span(text).ok())
        .flatten()
        .and_then(|span| span.to_duration(SpanRelativeTo::days_are_24_hours()).ok());
    duration.and_then(|duration| duration.try_into().ok()).ok_or_else(|| {
        SettingsError::new(format_args!(
            "{text:?} is not a duration; write one like \"250ms\", \"1.5s\" or \"2 min\""
        ))
    })
}

fn needs_a_unit(number: impl fmt::Display) -> String {
    format!("a duration needs a unit; write \"{number}s\" or \"{number}ms\"")
}

/// A value in whichever form it was written.
pub(super) enum Form<T = IgnoredAny> {
    Bool(bool),
    Number(f64),
    Text(String),
    Table(T),
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for Form<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(FormVisitor(PhantomData))
    }
}

struct FormVisitor<T>(PhantomData<T>);

impl<'de, T: Deserialize<'de>> Visitor<'de> for FormVisitor<T> {
    type Value = Form<T>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a single value or a table")
    }

    fn visit_bool<E: Error>(self, value: bool) -> Result<Form<T>, E> {
        Ok(Form::Bool(value))
    }

    fn visit_i64<E: Error>(self, value: i64) -> Result<Form<T>, E> {
        self.visit_f64(value as f64)
    }

    fn visit_u64<E: Error>(self, value: u64) -> Result<Form<T>, E> {
        self.visit_f64(value as f64)
    }

    fn visit_f64<E: Error>(self, value: f64) -> Result<Form<T>, E> {
        Ok(Form::Number(value))
    }

    fn visit_str<E: Error>(self, value: &str) -> Result<Form<T>, E> {
        Ok(Form::Text(value.to_owned()))
    }

    fn visit_map<A: MapAccess<'de>>(self, table: A) -> Result<Form<T>, A::Error> {
        T::deserialize(MapAccessDeserializer::new(table)).map(Form::Table)
    }
}

impl<T> Form<T> {
    pub(super) fn duration(&self, expected: &str) -> Result<Duration, String> {
        match self {
            Self::Text(text) => parse_duration(text).map_err(|error| error.to_string()),
            Self::Number(number) => Err(needs_a_unit(number)),
            Self::Bool(_) | Self::Table(_) => Err(format!("expected {expected}")),
        }
    }
}

/// A duration.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd, Deserialize)]
#[serde(try_from = "Form")]
pub(super) struct Time(pub(super) Duration);

impl TryFrom<Form> for Time {
    type Error = String;

    fn try_from(form: Form) -> Result<Self, String> {
        form.duration("a duration, like \"10s\"").map(Self)
    }
}

/// A duration, or `false` for none.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(try_from = "Form")]
pub(super) struct TimeLimit(pub(super) Option<Duration>);

impl TryFrom<Form> for TimeLimit {
    type Error = String;

    fn try_from(form: Form) -> Result<Self, String> {
        match form {
            Form::Bool(false) => Ok(Self(None)),
            form => form.duration("a duration, like \"10s\", or `false`").map(Some).map(Self),
        }
    }
}

/// A duration, or `"all"`.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(try_from = "Form")]
pub(super) struct Reach(pub(super) Option<Duration>);

impl TryFrom<Form> for Reach {
    type Error = String;

    fn try_from(form: Form) -> Result<Self, String> {
        match form {
            Form::Text(text) if text == "all" => Ok(Self(None)),
            Form::Number(number) => {
                Err(format!("{}, or `window_calls = {number}`", needs_a_unit(number)))
            }
            form => form.duration("a duration, like \"10s\", or \"all\"").map(Some).map(Self),
        }
    }
}

/// A count, or `"unlimited"`.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(try_from = "Form")]
pub(super) struct Attempts(pub(super) Option<u32>);

impl TryFrom<Form> for Attempts {
    type Error = &'static str;

    fn try_from(form: Form) -> Result<Self, Self::Error> {
        match form {
            Form::Text(text) if text == "unlimited" => Ok(Self(None)),
            Form::Number(count) if f64::from(count as u32) == count => Ok(Self(Some(count as u32))),
            _ => Err("expected a whole number without quotes, like 3, or \"unlimited\""),
        }
    }
}

/// A stage: a table of its settings, `true` for its defaults, or `false` for off.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(try_from = "Form<T>", bound = "T: Deserialize<'de> + Default")]
pub(super) struct Stage<T>(pub(super) Option<T>);

impl<T: Default> TryFrom<Form<T>> for Stage<T> {
    type Error = &'static str;

    fn try_from(form: Form<T>) -> Result<Self, Self::Error> {
        match form {
            Form::Bool(on) => Ok(Self(on.then(T::default))),
            Form::Table(table) => Ok(Self(Some(table))),
            Form::Number(_) | Form::Text(_) => Err("expected a table of settings, or `false`"),
        }
    }
}
