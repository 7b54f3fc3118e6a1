//! JSON Schemas for the parts of a descriptor that are read by hand, or later than the rest.

use std::borrow::Cow;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde_json::{Value, json};
use strum::VariantArray;

use super::tensor::Fields;
use super::{Entries, NameOr, TensorJson};
use crate::parse::{Declaration, GraphJson};
use crate::{DeviceKind, limits, operators};

/// A tensor's elements as text.
pub struct Data;
pub struct Dimension;
/// Of a stored thing.
pub struct Name;
pub struct OperatorName;
/// A wave's `inputs`.
pub struct Declarations;
/// A wave, as it is stored.
pub struct WaveJson;

/// The pattern of a tenant's name, and of each part of a stored thing's.
pub const NAME_PART: &str = r"(\.?[A-Za-z0-9_-]|\.\.[A-Za-z0-9._-])[A-Za-z0-9._-]*";

pub(super) fn device_pattern() -> String {
    let kinds = Vec::from_iter(DeviceKind::VARIANTS.iter().map(DeviceKind::to_string));
    format!("^(auto|({})(:[0-9]+)?)$", kinds.join("|"))
}

/// The branches of a `oneOf` which says that just one of the fields is there and not null.
pub fn one_given(fields: &[&str]) -> Value {
    let given =
        |it: &&str| json!({"required": [it], "properties": {*it: {"not": {"type": "null"}}}});
    fields.iter().map(given).collect()
}

macro_rules! schema {
    ($ty:ty, $name:literal, |$generator:pat_param| $schema:expr) => {
        impl JsonSchema for $ty {
            fn schema_name() -> Cow<'static, str> {
                $name.into()
            }

            fn json_schema($generator: &mut SchemaGenerator) -> Schema {
                $schema
            }
        }
    };
}

schema!(Data, "Data", |generator| json_schema!({
    "description": "Elements, flat in row-major order or nested.",
    "anyOf": [
        {"type": ["number", "boolean"]},
        {"enum": ["NaN", "Infinity", "-Infinity"]},
        {"type": "array", "items": generator.subschema_for::<Self>()},
    ],
}));

schema!(TensorJson<'_>, "Tensor", |generator| json_schema!({
    "description": "An object, or bare elements where a contract gives the dtype.",
    "anyOf": [generator.subschema_for::<Fields>(), generator.subschema_for::<Data>()],
}));

schema!(Dimension, "Dimension", |_| json_schema!({
    "description": "A count, a symbol such as `n`, or an expression such as `ceil(n/16)`.",
    "anyOf": [{"type": "integer", "minimum": 0}, {"type": "string"}],
}));

schema!(Name, "Name", |_| json_schema!({
    "type": "string",
    "pattern": format!("^{NAME_PART}(/{NAME_PART})*$"),
    "maxLength": limits::NAME_BYTES,
}));

schema!(OperatorName, "Operator", |_| json_schema!({
    "type": "string",
    "enum": Vec::from_iter(operators::all().iter().map(|operator| operator.name)),
}));

schema!(Declarations, "Declarations", |generator| json_schema!({
    "anyOf": [
        generator.subschema_for::<Entries<Declaration>>(),
        generator.subschema_for::<Vec<String>>(),
    ],
}));

schema!(WaveJson, "Wave", |generator| GraphJson::json_schema(generator));

schema!(NameOr<'_>, "WaveOrName", |generator| json_schema!({
    "anyOf": [{"type": "string"}, generator.subschema_for::<WaveJson>()],
}));

impl<T: JsonSchema> JsonSchema for Entries<'_, T> {
    fn inline_schema() -> bool {
        true
    }

    fn schema_name() -> Cow<'static, str> {
        format!("EntriesOf{}", T::schema_name()).into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        json_schema!({"type": "object", "additionalProperties": generator.subschema_for::<T>()})
    }
}
