use std::borrow::Cow;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Deserializer, de};
use wavegate_wave::{Code, Dtype, Error};

/// A dtype, in the protocol's words.
#[derive(Clone, Copy)]
pub struct Datatype(pub Dtype);

impl Datatype {
    pub fn name(self) -> &'static str {
        match self.0 {
            Dtype::Bool => "BOOL",
            Dtype::I8 => "INT8",
            Dtype::I16 => "INT16",
            Dtype::I32 => "INT32",
            Dtype::I64 => "INT64",
            Dtype::U8 => "UINT8",
            Dtype::U16 => "UINT16",
            Dtype::U32 => "UINT32",
            Dtype::U64 => "UINT64",
            Dtype::F16 => "FP16",
            Dtype::Bf16 => "BF16",
            Dtype::F32 => "FP32",
            Dtype::F64 => "FP64",
        }
    }

    fn all() -> impl Iterator<Item = Self> {
        Dtype::ALL.iter().copied().map(Self)
    }
}

impl<'de> Deserialize<'de> for Datatype {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        #[serde(transparent)]
        struct Name<'a>(#[serde(borrow)] Cow<'a, str>);

        let Name(name) = Name::deserialize(deserializer)?;
        Self::all().find(|datatype| datatype.name() == name).ok_or_else(|| {
            if name == "BYTES" {
                return de::Error::custom(
                    "no tensor holds BYTES: give a module text in `parameters`",
                );
            }
            let known = Self::all().map(Self::name);
            de::Error::custom(Error::unknown(Code::InvalidField, "datatype", &name, known).detail)
        })
    }
}

impl JsonSchema for Datatype {
    fn schema_name() -> Cow<'static, str> {
        "Datatype".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"type": "string", "enum": Vec::from_iter(Self::all().map(Self::name))})
    }
}
