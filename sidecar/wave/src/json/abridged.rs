//! A descriptor is mostly its inputs' numbers, and serde takes longer to pass over them than the
//! decoder takes to read them. So serde is given the text without them, and without a wave
//! that is known to be JSON.

use std::ops::Range;

use memchr::memchr;
use serde::Deserialize;
use serde::de::IgnoredAny;
use smallvec::SmallVec;

use super::{Descriptor, NameOr, parse, parse_object};
use crate::{Error, Result, limits};

const KEY: &str = r#""data":"#;
const WAVE_KEY: &str = r#""wave":"#;
/// A shorter array is left where it is.
const LEAST_BYTES: usize = 128;

pub struct Abridged<'a> {
    whole: &'a str,
    /// With `[]` for each array that was cut out.
    text: String,
    /// Each of those, and where its `[]` is.
    arrays: SmallVec<[(usize, &'a str); 2]>,
    /// The same for a wave, which has left `{}`.
    wave: Option<(usize, &'a str)>,
}

/// A document whose inputs' elements are still text.
pub trait HasInputs<'a>: Deserialize<'a> {
    /// In their written order.
    fn data_mut<'s>(&'s mut self) -> impl Iterator<Item = &'s mut &'a str>
    where
        'a: 's;

    /// The text of its inline wave.
    fn wave_mut(&mut self) -> Option<&mut &'a str> {
        None
    }
}

impl<'a, C: Deserialize<'a>> HasInputs<'a> for Descriptor<'a, C> {
    fn data_mut<'s>(&'s mut self) -> impl Iterator<Item = &'s mut &'a str>
    where
        'a: 's,
    {
        self.inputs.0.iter_mut().filter_map(|(_, tensor)| tensor.data_mut())
    }

    fn wave_mut(&mut self) -> Option<&mut &'a str> {
        let Some(NameOr::Inline(wave)) = &mut self.wave else { return None };
        Some(wave)
    }
}

impl<'a> Abridged<'a> {
    /// `known_wave` is a JSON object that the text may well have as its wave.
    pub fn new(whole: &'a str, known_wave: Option<&str>) -> Self {
        let unabridged =
            || Self { whole, text: String::new(), arrays: SmallVec::new(), wave: None };
        let cut = Self::cut(whole, known_wave.and_then(|wave| place_of(wave, whole)));
        cut.filter(|cut| !cut.arrays.is_empty() || cut.wave.is_some()).unwrap_or_else(unabridged)
    }

    fn cut(whole: &'a str, mut wave_ahead: Option<Range<usize>>) -> Option<Self> {
        let (mut text, mut arrays) = (String::with_capacity(256), SmallVec::new());
        let mut copy = |part: &str, after: &str| {
            (text.len() + part.len() <= limits::INLINE_WORK_BYTES)
                .then(|| text.extend([part, after]))
                .map(|()| text.len() - after.len())
        };
        let (mut copied, mut searched, mut wave) = (0, 0, None);
        loop {
            // An array holds no quote, so none reaches past the wave's key.
            let end = wave_ahead.as_ref().map_or(whole.len(), |wave| wave.start);
            let Some(key) = beginning(&whole[searched..end]).find(KEY) else {
                let Some(Range { start, end }) = wave_ahead.take() else { break };
                wave = Some((copy(&whole[copied..start], "{}")?, &whole[start..end]));
                (copied, searched) = (end, end);
                continue;
            };
            let value = whole[searched + key + KEY.len()..].trim_start_matches(' ');
            let (start, array) = (whole.len() - value.len(), plain_array(value)?);
            searched = start + array.len();
            if array.len() >= LEAST_BYTES {
                arrays.push((copy(&whole[copied..start], "[]")?, array));
                copied = searched;
            }
        }
        copy(&whole[copied..], "")?;
        Some(Self { whole, text, arrays, wave })
    }

    /// Its inputs' text may not be JSON. Pass an error from decoding them through [`Self::explain`].
    pub fn descriptor<'s, D: HasInputs<'s>>(&'s self) -> Result<D> {
        self.restored().map_or_else(|| parse_object(self.whole), Ok)
    }

    /// `None` unless each array that was cut out is an input's data, and the wave is the wave.
    fn restored<'s, D: HasInputs<'s>>(&'s self) -> Option<D> {
        self.text.trim_ascii_start().starts_with('{').then_some(())?;
        let mut descriptor: D = serde_json::from_str(&self.text).ok()?;
        if let Some((at, wave)) = self.wave {
            *descriptor.wave_mut().filter(|left| self.text[at..].as_ptr() == left.as_ptr())? = wave;
        }
        let mut arrays = self.arrays.iter().peekable();
        for data in descriptor.data_mut() {
            let is_its = |(at, _): &&(usize, _)| self.text[*at..].as_ptr() == data.as_ptr();
            *data = arrays.next_if(is_its).map_or(*data, |(_, array)| array);
        }
        arrays.next().is_none().then_some(descriptor)
    }

    /// The fault in the text, if it is not JSON, and otherwise `error`.
    pub fn explain(&self, error: Error) -> Error {
        parse::<IgnoredAny>(self.whole).err().unwrap_or(error)
    }
}

/// As much of a text as is searched at a time.
fn beginning(text: &str) -> &str {
    &text[..text.floor_char_boundary(limits::INLINE_WORK_BYTES)]
}

/// Where a wave stands in a text, if it follows the first key of that name.
fn place_of(wave: &str, text: &str) -> Option<Range<usize>> {
    let value = text[beginning(text).find(WAVE_KEY)? + WAVE_KEY.len()..].trim_ascii_start();
    let start = text.len() - value.len();
    value.starts_with(wave).then_some(start..start + wave.len())
}

/// The array that the text starts with, if it is on one line and holds no string. Whether its
/// brackets match is for the decoder to say.
fn plain_array(text: &str) -> Option<&str> {
    let items = text.strip_prefix('[')?;
    let end = match items.starts_with('[') {
        true => items[..memchr(b'"', items.as_bytes()).unwrap_or(items.len())].rfind(']')?,
        false => memchr(b']', items.as_bytes())?,
    };
    // With no early exit, this takes many bytes at a time.
    let is_odd = |odd, byte| odd | (byte < b' ') | (byte == b'"') | (byte == b'}');
    (!items[..end].bytes().fold(false, is_odd)).then(|| &text[..end + 2])
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::json::TensorSource;

    fn read(descriptor: Result<Descriptor<String>>) -> Result<(Vec<Vec<u8>>, Option<String>)> {
        let descriptor = descriptor?;
        let bytes = descriptor.inputs.0.iter().map(|(_, tensor)| match tensor.source(None)? {
            TensorSource::Given(elements) => Ok(elements.to_host()?.bytes().to_vec()),
            TensorSource::Stored(_) => Ok(Vec::new()),
        });
        Ok((bytes.collect::<Result<_>>()?, descriptor.args.map(|args| args.get().to_owned())))
    }

    #[test]
    fn a_descriptor_reads_the_same_abridged_or_whole() {
        let odd = "01 -01 +1 .5 1. -.5 1.e1 1e 1e2 1E+1 -0 1.2.3 --1 - inf nan true null {} 1x 0x1 é \
                   1_0 , ] [ \" \"NaN\" 1e999 \u{c}1 \t1 1\u{a0}";
        let odd: Vec<_> = odd.split(' ').chain(["", " 1 ", "1 1"]).collect();
        let (mut random, mut abridged) = (fastrand::Rng::with_seed(2), 0);
        for _ in 0..4000 {
            let dtype = ["f32", "f32", "f64", "f16", "i32", "bool"][random.usize(..6)];
            let mut array = || {
                let mut items =
                    vec![["1.0", "0", "1.00000000000"][random.usize(..3)]; random.usize(30..90)];
                if random.bool() {
                    let at = [0, 7, items.len() - 1][random.usize(..3)];
                    items[at] = odd[random.usize(..odd.len())];
                }
                let row = items.join([",", ", "][random.usize(..2)]);
                let rows = if random.bool() { format!("[{row}],[{row}]") } else { row };
                format!(r#"{{"dtype":"{dtype}","data": [{rows}]}}"#)
            };
            let (x, y) = (array(), array());
            let text = match random.bool() {
                true => format!(r#"{{"inputs":{{"x":{x},"y":{y}}}}}"#),
                false => format!(r#"{{"inputs":{{"x":{x}}},"args":{y}}}"#),
            };
            let short = Abridged::new(&text, None);
            abridged += usize::from(short.restored::<Descriptor<String>>().is_some());
            let actual = read(short.descriptor()).map_err(|error| short.explain(error));
            assert_eq!(actual, read(parse_object(&text)), "{text}");
        }
        assert!(abridged > 1000, "{abridged}");
    }

    #[test]
    fn a_known_wave_is_cut_out_only_where_it_is_the_wave() {
        let wave = r#"{"constants":{"c":{"data":[1]}},"nodes":["é"]}"#;
        let inputs = format!(r#""inputs":{{"x":{{"dtype":"f32","data":{:?}}}}}"#, [0.5; 99]);
        let inline = |descriptor: &Result<Descriptor<String>>| match descriptor {
            Ok(Descriptor { wave: Some(NameOr::Inline(wave)), .. }) => Some(wave.to_string()),
            _ => None,
        };
        for (is_cut, text) in [
            (true, format!(r#"{{"wave": {wave}}}"#)),
            (true, format!(r#"{{"wave":{wave},{inputs}}}"#)),
            (true, format!(r#"{{{inputs},"wave":{wave}}}"#)),
            (false, format!(r#"{{"args":{{"wave":{wave}}},"wave":{{}}}}"#)),
            (false, format!(r#"{{"wave":{wave},"wave":{{}}}}"#)),
            (false, format!(r#"{{"wave":{wave}1}}"#)),
            (false, format!(r#"{{"device":"wave":{wave}}}"#)),
            (false, format!(r#"{{"args":{{"data":[[1,"wave":{wave}]]}}}}"#)),
            (false, r#"{"wave":{"nodes":[]}}"#.to_owned()),
        ] {
            let short = Abridged::new(&text, Some(wave));
            assert_eq!(short.restored::<Descriptor<String>>().is_some(), is_cut, "{text}");
            let (actual, expected) = (short.descriptor(), parse_object(&text));
            assert_eq!((inline(&actual), read(actual)), (inline(&expected), read(expected)));
        }
    }
}
