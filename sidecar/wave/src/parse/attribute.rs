//! Reads a node's attributes as its operator's entry types them.

use serde::Deserialize;
use serde_json::value::RawValue;

use super::Parser;
use super::written::GraphJson;
use crate::graph::Setting;
use crate::json::{self, Entries, Whole};
use crate::operators::{Kind, Operator};
use crate::{Code, Error, Result, limits};

impl Parser {
    pub(super) fn settings(
        &mut self,
        operator: &Operator,
        written: &Entries<&RawValue>,
    ) -> Result<Vec<Option<Setting>>> {
        let attributes = operator.attributes;
        let mut settings: Vec<_> = attributes.iter().map(|_| None).collect();
        for (name, value) in &written.0 {
            self.within("attrs", name, |parser| {
                let known = || attributes.iter().map(|attribute| attribute.name);
                let index = known().position(|known| known == name).ok_or_else(|| {
                    let kind = format!("{} attribute", operator.name);
                    Error::unknown(Code::UnknownAttribute, &kind, name, known())
                })?;
                settings[index] = Some(parser.setting(attributes[index].kind, value.get())?);
                Ok(())
            })?;
        }
        match attributes.iter().zip(&settings).find(|(a, given)| a.required && given.is_none()) {
            Some((missing, _)) => {
                let detail = format!("{} needs the attribute {:?}", operator.name, missing.name);
                Err(Error::new(Code::InvalidAttribute, detail).within("attrs"))
            }
            None => Ok(settings),
        }
    }

    fn setting(&mut self, kind: Kind, text: &str) -> Result<Setting> {
        Ok(match kind {
            Kind::Int(_) => Setting::Int(value::<Whole<i64>>(text)?.0),
            Kind::Flag(_) => match text {
                "0" | "false" => Setting::Int(0),
                "1" | "true" => Setting::Int(1),
                _ => return Err(invalid("expected 0, 1, false or true")),
            },
            Kind::Float(_) => Setting::Float(match text {
                r#""NaN""# => f64::NAN,
                r#""Infinity""# => f64::INFINITY,
                r#""-Infinity""# => f64::NEG_INFINITY,
                _ => value(text)?,
            }),
            Kind::Ints => match value::<Vec<Whole<i64>>>(text)? {
                list if list.len() <= limits::WAVE_PORTS => {
                    Setting::Ints(list.iter().map(|it| it.0).collect())
                }
                _ => return Err(invalid("the list is too long")),
            },
            Kind::Text => Setting::Text(short_text(text)?),
            Kind::Choice(choices) => match short_text(text)? {
                choice if choices.contains(&choice.as_str()) => Setting::Text(choice),
                other => {
                    let known = choices.iter().copied();
                    return Err(Error::unknown(Code::InvalidAttribute, "value", &other, known));
                }
            },
            Kind::Dtype => Setting::Dtype(value(text)?),
            Kind::Tensor(dtype) => Setting::Tensor(self.constant(&json::parse(text)?, dtype)?),
            Kind::Graph => {
                let written: GraphJson = json::parse(text)?;
                if written.math.is_some() {
                    return Err(invalid("only the outermost wave sets `math`").within("math"));
                }
                if !written.pad.0.is_empty() {
                    return Err(invalid("only the outermost wave sets `pad`").within("pad"));
                }
                Setting::Graph(Box::new(self.graph(&written)?))
            }
            Kind::OfKernel(_) => Setting::Int(1),
            Kind::WaveName => {
                self.calls.push(self.locate((short_text(text)?, self.names.depth())));
                Setting::Callee(self.calls.len() - 1)
            }
        })
    }
}

pub(super) fn value<'a, T: Deserialize<'a>>(text: &'a str) -> Result<T> {
    json::parse(text).map_err(|error| Error { code: Code::InvalidAttribute, ..error })
}

fn short_text(text: &str) -> Result<String> {
    match value::<String>(text)? {
        text if text.len() <= limits::NAME_BYTES => Ok(text),
        _ => Err(invalid(format!("the text is longer than {} bytes", limits::NAME_BYTES))),
    }
}

pub(super) fn invalid(detail: impl Into<String>) -> Error {
    Error::new(Code::InvalidAttribute, detail)
}
