use std::borrow::Cow;
use std::fmt;
use std::sync::Arc;

use base64::Engine;
use base64::engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig};
use serde::Deserialize;
use serde::de::{Deserializer, MapAccess, SeqAccess, Visitor, value::MapAccessDeserializer};
use serde_json::value::RawValue;
use smallvec::SmallVec;

use super::decode;
use crate::{Code, Dtype, Error, HostTensor, Result, Shape, TensorType};

const BASE64: GeneralPurpose = GeneralPurpose::new(
    &base64::alphabet::STANDARD,
    GeneralPurposeConfig::new().with_decode_padding_mode(DecodePaddingMode::Indifferent),
);

/// A tensor in any of its JSON forms, with its elements still text.
#[derive(Debug)]
pub struct TensorJson<'a>(Form<'a>);

#[derive(Debug)]
enum Form<'a> {
    Bare(String),
    Object(Fields<'a>),
    Typed(TensorType, Text<'a>),
}

#[derive(Debug, Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "TensorObject", description = "It has `data` or `base64`, or `ref` alone.")]
#[schemars(extend("oneOf" = super::schema::one_given(&["data", "base64", "ref"])))]
pub(super) struct Fields<'a> {
    dtype: Option<Dtype>,
    #[schemars(with = "Option<Vec<u64>>", length(max = crate::limits::RANK))]
    shape: Option<SmallVec<[serde_json::Number; 4]>>,
    #[serde(borrow, default, deserialize_with = "raw_text")]
    #[schemars(with = "Option<super::schema::Data>")]
    data: Option<&'a str>,
    /// The elements' little-endian bytes.
    #[serde(borrow)]
    #[schemars(with = "Option<String>")]
    base64: Option<&'a RawValue>,
    /// A stored or kept tensor's name.
    #[serde(rename = "ref")]
    stored: Option<String>,
}

/// A field's value, unparsed.
pub fn raw_text<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<&'de str>, D::Error> {
    Ok(Option::<&RawValue>::deserialize(deserializer)?.map(RawValue::get))
}

pub enum TensorSource<'a> {
    /// The name of a stored tensor.
    Stored(&'a str),
    Given(Elements<'a>),
}

/// A tensor's type, and text that is long enough to hold that many elements. So the memory
/// to decode it into is bounded by the size of the request.
pub struct Elements<'a> {
    ty: TensorType,
    text: Text<'a>,
}

#[derive(Clone, Debug)]
enum Text<'a> {
    Bare(&'a str),
    Data(&'a str),
    Base64(Cow<'a, str>),
    Binary(&'a [u8]),
}

impl<'a> TensorJson<'a> {
    /// For a protocol that has its own words for a type.
    pub fn of_data(ty: TensorType, data: &'a str) -> Self {
        Self(Form::Typed(ty, Text::Data(data)))
    }

    /// For little-endian bytes that travel beside the JSON.
    pub fn of_bytes(ty: TensorType, bytes: &'a [u8]) -> Self {
        Self(Form::Typed(ty, Text::Binary(bytes)))
    }

    pub(super) fn data_mut(&mut self) -> Option<&mut &'a str> {
        match &mut self.0 {
            Form::Object(fields) => fields.data.as_mut(),
            Form::Bare(_) | Form::Typed(..) => None,
        }
    }

    /// Settles the tensor's type. `declared` is the dtype that a contract gives it, if any.
    pub fn source(&self, declared: Option<Dtype>) -> Result<TensorSource<'_>> {
        let no_dtype = || {
            let detail = r#"nothing gives this tensor's dtype: write {"dtype": …, "data": …}"#;
            Error::new(Code::MissingField, detail)
        };
        let fields = match &self.0 {
            Form::Object(fields) => fields,
            Form::Typed(ty, text) => {
                return Elements::new(ty.clone(), text.clone()).map(TensorSource::Given);
            }
            Form::Bare(text) => {
                let ty = TensorType::new(declared.ok_or_else(no_dtype)?, &decode::shape_of(text)?)?;
                return Elements::new(ty, Text::Bare(text)).map(TensorSource::Given);
            }
        };
        let text = match (fields.data, fields.base64, &fields.stored) {
            (Some(data), None, None) => Text::Data(data),
            (None, Some(base64), None) => {
                Text::Base64(string(base64).map_err(|e| e.within("base64"))?)
            }
            (None, None, Some(name)) if fields.dtype.is_none() && fields.shape.is_none() => {
                return Ok(TensorSource::Stored(name));
            }
            _ => {
                let detail = "a tensor has either `data` or `base64`, or it has `ref` alone";
                return Err(Error::new(Code::InvalidField, detail));
            }
        };
        let shape = match (&fields.shape, &text) {
            (Some(shape), _) => dimensions(shape).map_err(|e| e.within("shape"))?,
            (None, Text::Data(data)) => decode::shape_of(data).map_err(|e| e.within("data"))?,
            (None, _) => return Err(Error::new(Code::MissingField, "`base64` needs a `shape`")),
        };
        let dtype = fields.dtype.or(declared).ok_or_else(no_dtype)?;
        let ty = TensorType::new(dtype, &shape).map_err(|e| e.within("shape"))?;
        Elements::new(ty, text).map(TensorSource::Given)
    }
}

fn string(raw: &RawValue) -> Result<Cow<'_, str>> {
    // Some encoders escape the slashes of base64; only then is the text copied.
    match raw.get().strip_prefix('"').and_then(|text| text.strip_suffix('"')) {
        Some(text) if !text.contains('\\') => Ok(text.into()),
        _ => super::parse::<String>(raw.get()).map(Cow::Owned),
    }
}

fn dimensions(shape: &[serde_json::Number]) -> Result<Shape> {
    let dimension = |(axis, number): (usize, &serde_json::Number)| {
        super::whole(number).as_u64().map(|extent| extent as usize).ok_or_else(|| {
            let too_large = number.as_f64().is_some_and(|extent| extent >= u64::MAX as f64);
            let code = if too_large { Code::SizeOverflow } else { Code::InvalidField };
            Error::new(code, format!("a dimension is a count, which {number} cannot be"))
                .within(axis)
        })
    };
    shape.iter().enumerate().map(dimension).collect()
}

impl<'a> Elements<'a> {
    fn new(ty: TensorType, text: Text<'a>) -> Result<Self> {
        let shortfall = match &text {
            Text::Bare(data) | Text::Data(data) => {
                (ty.elements() > data.len().div_ceil(2)).then(|| decode::wrong_count(&ty, data))
            }
            Text::Base64(base64) => {
                let bytes = base64.trim_end_matches('=').len() * 3 / 4;
                let detail = || format!("{ty} takes {} bytes, but there are {bytes}", ty.bytes());
                (bytes != ty.bytes()).then(|| Error::new(Code::DataLength, detail()))
            }
            Text::Binary(bytes) => ty.check_bytes(bytes).err(),
        };
        let elements = Self { ty, text };
        shortfall.map(|error| elements.place(error)).map_or(Ok(elements), Err)
    }

    pub fn ty(&self) -> &TensorType {
        &self.ty
    }

    /// Decodes into exactly `ty().bytes()` bytes, all of which are written on success.
    pub fn decode(&self, into: &mut [u8]) -> Result<()> {
        let decoded = match &self.text {
            Text::Bare(data) | Text::Data(data) => decode::elements(&self.ty, data, into),
            Text::Base64(base64) => BASE64
                .decode_slice(&**base64, into)
                .map_err(|error| Error::new(Code::InvalidValue, format!("bad base64: {error}")))
                .and_then(|written| self.ty.check_bytes(&into[..written])),
            Text::Binary(bytes) => {
                into.copy_from_slice(bytes);
                Ok(())
            }
        };
        decoded.map_err(|error| self.place(error))
    }

    pub fn to_host(&self) -> Result<HostTensor> {
        let mut bytes: Arc<[u8]> = std::iter::repeat_n(0, self.ty.bytes()).collect();
        self.decode(Arc::make_mut(&mut bytes))?;
        HostTensor::new(self.ty.clone(), bytes)
    }

    fn place(&self, error: Error) -> Error {
        match self.text {
            Text::Bare(_) | Text::Binary(_) => error,
            Text::Data(_) => error.within("data"),
            Text::Base64(_) => error.within("base64"),
        }
    }
}

impl<'de: 'a, 'a> Deserialize<'de> for TensorJson<'a> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(FormVisitor).map(Self)
    }
}

/// Turns the bare forms back into text, so that one decoder reads every form.
struct FormVisitor;

impl<'de> Visitor<'de> for FormVisitor {
    type Value = Form<'de>;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a tensor: an object, an array or a number")
    }

    fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<Form<'de>, A::Error> {
        Fields::deserialize(MapAccessDeserializer::new(map)).map(Form::Object)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Form<'de>, A::Error> {
        let mut text = String::from("[");
        while let Some(item) = items.next_element::<&RawValue>()? {
            if text.len() > 1 {
                text.push(',');
            }
            text.push_str(item.get());
        }
        text.push(']');
        Ok(Form::Bare(text))
    }

    fn visit_bool<E>(self, value: bool) -> Result<Form<'de>, E> {
        Ok(Form::Bare(value.to_string()))
    }

    fn visit_i64<E>(self, value: i64) -> Result<Form<'de>, E> {
        Ok(Form::Bare(value.to_string()))
    }

    fn visit_u64<E>(self, value: u64) -> Result<Form<'de>, E> {
        Ok(Form::Bare(value.to_string()))
    }

    fn visit_f64<E>(self, value: f64) -> Result<Form<'de>, E> {
        Ok(Form::Bare(format!("{value:?}")))
    }

    fn visit_str<E>(self, value: &str) -> Result<Form<'de>, E> {
        Ok(Form::Bare(serde_json::Value::from(value).to_string()))
    }
}
