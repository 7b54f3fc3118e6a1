//! Reads a tensor's elements from text straight into their bytes. It checks their nesting, their
//! count and each one's range, and accepts no number that JSON does not.

use super::decimal::short_decimal;
use crate::{Code, Dtype, Error, Result, Scalar, Shape, TensorType, limits};

/// The shape that nested arrays have, going by the first array at each depth.
pub fn shape_of(text: &str) -> Result<Shape> {
    let rank = depth(text.as_bytes());
    if rank > limits::RANK {
        let detail = format!("arrays are nested {rank} deep, and the limit is {}", limits::RANK);
        return Err(Error::new(Code::RankMismatch, detail));
    }
    let mut shape = Shape::from_elem(1, rank);
    // The first arrays close from the inside out; `open` counts those that have not yet.
    let (mut level, mut open, mut previous) = (0usize, rank, 0);
    for byte in text.bytes().filter(|byte| !byte.is_ascii_whitespace()) {
        match byte {
            _ if open == 0 => break,
            b'[' => level += 1,
            b',' if level == open => shape[open - 1] += 1,
            b']' => {
                if level == open {
                    open -= 1;
                    shape[open] -= usize::from(previous == b'[');
                }
                level = level.saturating_sub(1);
            }
            _ => {}
        }
        previous = byte;
    }
    Ok(shape)
}

fn depth(text: &[u8]) -> usize {
    text.iter().filter(|byte| !byte.is_ascii_whitespace()).take_while(|&&byte| byte == b'[').count()
}

#[cold]
pub fn wrong_count(ty: &TensorType, text: &str) -> Error {
    let count = text.split(['[', ']', ',']).filter(|item| !item.trim().is_empty()).count();
    let detail = if count == ty.elements() {
        format!("the arrays are neither flat nor nested as {ty}")
    } else {
        format!("{ty} has {} elements, but the data has {count}", ty.elements())
    };
    Error::new(Code::DataLength, detail)
}

pub fn elements(ty: &TensorType, text: &str, into: &mut [u8]) -> Result<()> {
    let flat = [ty.elements()];
    let shape = match depth(text.as_bytes()) {
        1 => &flat,
        _ => ty.shape(),
    };
    let mut reader = Reader { ty, text, at: 0 };
    reader.nested(shape, into)
}

struct Reader<'a> {
    ty: &'a TensorType,
    text: &'a str,
    at: usize,
}

impl Reader<'_> {
    fn nested(&mut self, shape: &[usize], into: &mut [u8]) -> Result<()> {
        let Some((&extent, inner)) = shape.split_first() else {
            return self.element(into);
        };
        self.expect(b'[')?;
        let step = inner.iter().product::<usize>() * self.ty.dtype().bytes();
        let is_singles = inner.is_empty() && self.ty.dtype() == Dtype::F32;
        let read = if is_singles { self.singles(into) } else { 0 };
        for index in read..extent {
            if index > 0 {
                self.expect(b',')?;
            }
            let item = &mut into[index * step..][..step];
            let read = if inner.is_empty() { self.element(item) } else { self.nested(inner, item) };
            read.map_err(|error| match error.code {
                Code::DataLength => error,
                _ => error.within(index),
            })?;
        }
        self.expect(b']')
    }

    /// Reads as many of an array's `f32` as are plain numbers, and says how many. Most requests are
    /// mostly this, so it keeps its place in a register.
    fn singles(&mut self, into: &mut [u8]) -> usize {
        let (mut rest, mut count) = (&self.text.as_bytes()[self.at..], 0);
        for element in into.as_chunks_mut::<4>().0 {
            let number = match rest {
                [b',', number @ ..] if count > 0 => number.trim_ascii_start(),
                _ if count == 0 => rest.trim_ascii_start(),
                _ => break,
            };
            let Some(length) = single(number, element) else { break };
            (rest, count) = (&number[length..], count + 1);
        }
        self.at = self.text.len() - rest.len();
        count
    }

    #[inline]
    fn rest(&mut self) -> &[u8] {
        let bytes = self.text.as_bytes();
        while bytes.get(self.at).is_some_and(u8::is_ascii_whitespace) {
            self.at += 1;
        }
        &bytes[self.at..]
    }

    #[inline]
    fn expect(&mut self, byte: u8) -> Result<()> {
        if self.rest().first() != Some(&byte) {
            return Err(wrong_count(self.ty, self.text));
        }
        self.at += 1;
        Ok(())
    }

    #[inline]
    fn element(&mut self, into: &mut [u8]) -> Result<()> {
        if self.ty.dtype() == Dtype::F32
            && let Some(length) = single(self.rest(), into)
        {
            self.at += length;
            return Ok(());
        }
        let rest = self.rest();
        if matches!(rest.first(), Some(b'[' | b']')) {
            return Err(wrong_count(self.ty, self.text));
        }
        let end = |byte: &u8| matches!(byte, b',' | b']') || byte.is_ascii_whitespace();
        let length = rest.iter().position(end).unwrap_or(rest.len());
        let word = &self.text[self.at..][..length];
        self.at += length;
        let dtype = self.ty.dtype();
        let value = scalar(dtype, word).ok_or_else(|| {
            Error::new(Code::InvalidValue, format!("{dtype} cannot hold {}", Error::excerpt(word)))
        })?;
        value.write_le_bytes(into);
        Ok(())
    }
}

/// Parses straight to `f32`, which rounds once. Gives the length of the number.
#[inline]
fn single(text: &[u8], into: &mut [u8]) -> Option<usize> {
    let (value, length) = short_decimal(text).or_else(|| any_single(text))?;
    into.copy_from_slice(&value.to_le_bytes());
    Some(length)
}

#[inline(never)]
fn any_single(text: &[u8]) -> Option<(f32, usize)> {
    let parsed = starts_as_number(text).then(|| fast_float2::parse_partial::<f32, _>(text))?;
    parsed.ok().filter(|(value, _)| value.is_finite())
}

/// Rules out what the parsers of numbers take and JSON does not: `+1`, `01`, `.5`, `1.` and `inf`.
fn starts_as_number(text: &[u8]) -> bool {
    let text = text.strip_prefix(b"-").unwrap_or(text);
    let (whole, rest) = text.split_at(text.iter().take_while(|byte| byte.is_ascii_digit()).count());
    let has_bare_point = rest.starts_with(b".") && !rest.get(1).is_some_and(u8::is_ascii_digit);
    !matches!(whole, [] | [b'0', _, ..]) && !has_bare_point
}

fn scalar(dtype: Dtype, word: &str) -> Option<Scalar> {
    let Some(range) = dtype.integer_range() else {
        return match word {
            r#""NaN""# => Some(Scalar::from_f64(dtype, f64::NAN)),
            r#""Infinity""# => Some(Scalar::from_f64(dtype, f64::INFINITY)),
            r#""-Infinity""# => Some(Scalar::from_f64(dtype, f64::NEG_INFINITY)),
            _ if !starts_as_number(word.as_bytes()) => None,
            _ => Some(Scalar::from_f64(dtype, fast_float2::parse(word).ok()?))
                .filter(|value| value.to_f64().is_finite()),
        };
    };
    let value = match word {
        "false" if dtype == Dtype::Bool => 0,
        "true" if dtype == Dtype::Bool => 1,
        _ if !starts_as_number(word.as_bytes()) => return None,
        _ => word.parse().ok().or_else(|| whole_number(word))?,
    };
    range.contains(&value).then(|| Scalar::from_i128(dtype, value))
}

/// An integer written as `3.0` or `1e3`, exactly: through a float it could come out rounded.
fn whole_number(word: &str) -> Option<i128> {
    let (digits, exponent) = word.split_once(['e', 'E']).unwrap_or((word, "0"));
    let (whole, fraction) = digits.split_once('.').unwrap_or((digits, ""));
    let fraction = fraction.trim_end_matches('0');
    let digits: i128 = format!("{whole}{fraction}").parse().ok()?;
    let exponent = i64::from(exponent.parse::<i32>().ok()?) - fraction.len() as i64;
    let scale = 10i128.checked_pow(exponent.unsigned_abs().try_into().ok()?)?;
    if exponent >= 0 {
        digits.checked_mul(scale)
    } else {
        (digits % scale == 0).then(|| digits / scale)
    }
}
