//! The JSON Schema of the values that have more than one form. The tables derive theirs.

use std::borrow::Cow;

use schemars::generate::SchemaSettings;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};

use super::Settings;
use super::tables::{BackoffTable, Delays, File};
use super::values::{Attempts, Reach, Stage, Time, TimeLimit};

impl Settings {
    /// The JSON Schema of a settings file, for editors.
    pub fn json_schema() -> String {
        let schema = SchemaSettings::draft07().into_generator().into_root_schema_for::<File>();
        format!("{:#}\n", schema.as_value())
    }
}

macro_rules! schemas {
    ($(impl$(<$generic:ident>)? for $type:ty: |$generator:pat_param| $schema:tt;)*) => {$(
        impl$(<$generic: JsonSchema>)? JsonSchema for $type {
            fn inline_schema() -> bool {
                true
            }

            fn schema_name() -> Cow<'static, str> {
                std::any::type_name::<Self>().into()
            }

            fn json_schema($generator: &mut SchemaGenerator) -> Schema {
                json_schema!($schema)
            }
        }
    )*};
}

schemas! {
    impl for Time: |_| {
        "type": "string",
        "pattern": "[0-9] *[A-Za-zµ:]",
        "examples": ["250ms", "1.5s", "2 min"],
    };
    impl for TimeLimit: |of| { "anyOf": [of.subschema_for::<Time>(), { "const": false }] };
    impl for Reach: |of| { "anyOf": [of.subschema_for::<Time>(), { "const": "all" }] };
    impl for Attempts: |_| { "anyOf": [{ "type": "integer", "minimum": 1 }, { "const": "unlimited" }] };
    impl for Delays: |of| { "anyOf": [of.subschema_for::<Time>(), of.subschema_for::<BackoffTable>()] };
    impl<T> for Stage<T>: |of| { "anyOf": [of.subschema_for::<T>(), { "type": "boolean" }] };
}
