use std::borrow::Cow;
use std::fmt;
use std::marker::PhantomData;

use serde::Deserialize;
use serde::de::{self, Deserializer, MapAccess, Visitor};
use serde_json::Number;
use serde_json::value::RawValue;
use serde_path_to_error::Segment;

use crate::{Code, Error, Result};

/// Parses a whole document. An error carries the pointer of the offending place.
pub fn parse<'a, T: Deserialize<'a>>(text: &'a str) -> Result<T> {
    serde_json::from_str(text).map_err(|error| locate::<T>(text, &error))
}

/// Parses a document that must be an object. Left to itself, serde fills a struct from an array too.
pub fn parse_object<'a, T: Deserialize<'a>>(text: &'a str) -> Result<T> {
    if text.trim_ascii_start().starts_with('[') {
        parse::<Entries<de::IgnoredAny>>(text)?;
    }
    parse(text)
}

/// Tracking the path costs time, so only a document that has failed is parsed with it.
#[cold]
fn locate<'a, T: Deserialize<'a>>(text: &'a str, error: &serde_json::Error) -> Error {
    if let Err(syntax) = serde_json::from_str::<de::IgnoredAny>(text) {
        return super::syntax::error(text, &syntax);
    }
    let mut located = classify(error);
    let mut deserializer = serde_json::Deserializer::from_str(text);
    if let Err(tracked) = serde_path_to_error::deserialize::<_, T>(&mut deserializer) {
        for segment in tracked.path().iter().rev() {
            located = match segment {
                Segment::Seq { index } => located.within(index),
                Segment::Map { key } => located.within(Error::excerpt(key)),
                Segment::Enum { .. } | Segment::Unknown => located,
            };
        }
    }
    located
}

/// Gives serde's errors, which are only text, their codes.
fn classify(error: &serde_json::Error) -> Error {
    let text = error.to_string();
    let message = text.rsplit_once(" at line ").map_or(&*text, |(message, _)| message);
    let unknown = |prefix, code, kind| {
        let rest = message.strip_prefix(prefix)?;
        let (name, known) = rest.rsplit_once("`, expected ")?;
        Some(Error::unknown(code, kind, name, known.split('`').skip(1).step_by(2)))
    };
    if let Some(error) = unknown("unknown field `", Code::UnknownField, "field")
        .or_else(|| unknown("unknown variant `", Code::InvalidField, "value"))
    {
        error
    } else if let Some(rest) = message.strip_prefix("duplicate field `") {
        let name = Error::excerpt(rest.strip_suffix('`').unwrap_or(rest));
        Error::new(Code::DuplicateField, format!("{name:?} is given twice")).within(name)
    } else if message.starts_with("missing field `") {
        Error::new(Code::MissingField, message)
    } else {
        Error::new(Code::InvalidField, Error::excerpt(message))
    }
}

/// `2` for `2.0`, which is how many programs write it. Any other number stays as it is.
pub(crate) fn whole(number: &Number) -> Number {
    let is_exact = |value: &f64| value.fract() == 0. && value.abs() < (1u64 << 53) as f64;
    number.as_f64().filter(is_exact).map_or_else(|| number.clone(), |value| (value as i64).into())
}

/// An integer, which may be written with a point.
pub struct Whole<T>(pub T);

impl<'de, T: Deserialize<'de>> Deserialize<'de> for Whole<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let number = serde_json::Value::Number(whole(&Number::deserialize(deserializer)?));
        T::deserialize(number).map(Self).map_err(de::Error::custom)
    }
}

pub fn whole_if_given<'de, D: Deserializer<'de>, T: Deserialize<'de>>(
    given: D,
) -> Result<Option<T>, D::Error> {
    Ok(Option::deserialize(given)?.map(|Whole(count)| count))
}

/// For a field that holds a struct, which serde would fill from an array too.
pub fn object_if_given<'de, D: Deserializer<'de>, T: Deserialize<'de>>(
    given: D,
) -> Result<Option<T>, D::Error> {
    Ok(Option::deserialize(given)?.map(|Object(fields)| fields))
}

pub(super) fn object<'de, D: Deserializer<'de>, T: Deserialize<'de>>(
    given: D,
) -> Result<T, D::Error> {
    Object::deserialize(given).map(|Object(fields)| fields)
}

struct Object<T>(T);

impl<'de, T: Deserialize<'de>> Deserialize<'de> for Object<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Fields<T>(PhantomData<T>);

        impl<'de, T: Deserialize<'de>> Visitor<'de> for Fields<T> {
            type Value = T;

            fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
                formatter.write_str("an object")
            }

            fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<T, A::Error> {
                T::deserialize(de::value::MapAccessDeserializer::new(map))
            }
        }
        deserializer.deserialize_map(Fields(PhantomData)).map(Self)
    }
}

/// A string that is borrowed from the document unless it has escapes.
/// It is transparent because an error's path cannot see a key through a newtype.
#[derive(Deserialize)]
#[serde(transparent)]
struct Text<'a>(#[serde(borrow)] Cow<'a, str>);

/// An object's entries in their written order. A repeated key is refused.
#[derive(Debug)]
pub struct Entries<'a, T>(pub Vec<(Cow<'a, str>, T)>);

impl<T> Default for Entries<'_, T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<'de: 'a, 'a, T: Deserialize<'de>> Deserialize<'de> for Entries<'a, T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct EntriesVisitor<'a, T>(PhantomData<Entries<'a, T>>);

        impl<'de: 'a, 'a, T: Deserialize<'de>> Visitor<'de> for EntriesVisitor<'a, T> {
            type Value = Entries<'a, T>;

            fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
                f.write_str("an object")
            }

            fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
                let mut entries = Vec::new();
                while let Some((Text(key), value)) = map.next_entry()? {
                    entries.push((key, value));
                }
                let mut keys: smallvec::SmallVec<[&str; 8]> =
                    entries.iter().map(|(key, _)| &**key).collect();
                keys.sort_unstable();
                if let Some(pair) = keys.windows(2).find(|pair| pair[0] == pair[1]) {
                    return Err(de::Error::custom(format_args!("duplicate field `{}`", pair[0])));
                }
                drop(keys);
                Ok(Entries(entries))
            }
        }

        deserializer.deserialize_map(EntriesVisitor(PhantomData))
    }
}

/// A stored thing's name, or the unparsed JSON of the thing itself.
#[derive(Debug)]
pub enum NameOr<'a> {
    Name(Cow<'a, str>),
    Inline(&'a str),
}

impl<'de: 'a, 'a> Deserialize<'de> for NameOr<'a> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = <&RawValue>::deserialize(deserializer)?.get();
        match text.as_bytes()[0] {
            b'{' => Ok(Self::Inline(text)),
            b'"' => serde_json::from_str(text)
                .map(|Text(name)| Self::Name(name))
                .map_err(de::Error::custom),
            _ => Err(de::Error::custom("expected a name or an object")),
        }
    }
}
