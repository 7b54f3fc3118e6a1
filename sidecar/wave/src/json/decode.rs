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
    let threads = (text.len() / limits::DECODED_PART_BYTES).min(limits::DECODING_THREADS);
    if threads > 1 && in_parts(ty, shape, text, into, threads).is_some() {
        return Ok(());
    }
    let mut reader = Reader { ty, text, at: 0 };
    reader.nested(shape, into)?;
    if reader.rest().is_empty() { Ok(()) } else { Err(wrong_count(ty, text)) }
}

/// Cuts the outermost array between its items, and gives each part a thread. `None` leaves it to
/// one reader of the whole text to say what is wrong.
#[inline(never)]
fn in_parts(
    ty: &TensorType,
    shape: &[usize],
    text: &str,
    mut into: &mut [u8],
    threads: usize,
) -> Option<()> {
    let inner = shape.get(1..)?;
    let (item_elements, seam) = (inner.iter().product::<usize>(), "]".repeat(inner.len()) + ",");
    let mut rest = text.strip_prefix('[')?.strip_suffix(']')?;
    let mut parts = Vec::new();
    loop {
        let near = rest.floor_char_boundary(text.len() / threads);
        let end = rest[near..].find(&seam).map_or(rest.len(), |at| near + at + inner.len());
        let items = (commas(&rest[..end]) + 1).checked_div(item_elements)?;
        let bytes = into.split_off_mut(..items * item_elements * ty.dtype().bytes())?;
        parts.push((Reader { ty, text: &rest[..end], at: 0 }, items, bytes));
        let Some(after) = rest.get(end + 1..) else { break };
        rest = after;
    }
    // A part with no items would let two commas stand together.
    parts.iter().all(|(_, items, _)| *items > 0).then_some(())?;
    let is_read = std::thread::scope(|scope| {
        let started = Vec::from_iter(parts.into_iter().map(|(mut reader, items, bytes)| {
            let read =
                move || reader.items(items, inner, bytes).is_ok() && reader.rest().is_empty();
            std::thread::Builder::new().spawn_scoped(scope, read)
        }));
        started.into_iter().all(|thread| thread.is_ok_and(|it| it.join().unwrap_or(false)))
    });
    (is_read && into.is_empty()).then_some(())
}

/// Counted in bytes, a block at a time, so that it takes whole vectors.
fn commas(text: &str) -> usize {
    let count = |block: &[u8]| block.iter().fold(0u8, |sum, &byte| sum + u8::from(byte == b','));
    text.as_bytes().chunks(192).map(count).map(usize::from).sum()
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
        self.items(extent, inner, into)?;
        self.expect(b']')
    }

    #[inline]
    fn items(&mut self, extent: usize, inner: &[usize], into: &mut [u8]) -> Result<()> {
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
        Ok(())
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
#[inline(always)]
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_text_reads_the_same_in_parts_or_else_is_left_whole() {
        let (mut random, mut taken) = (fastrand::Rng::with_seed(3), 0);
        for _ in 0..4000 {
            let shape = Shape::from_iter((0..random.usize(1..4)).map(|_| random.usize(..6)));
            let ty = TensorType::new([Dtype::F32, Dtype::I16][random.usize(..2)], &shape).unwrap();
            let mut text = nest(&shape, &mut random);
            if random.bool() {
                let at = random.usize(..text.len());
                let odd = ["", ",", "]", "[", " ", "é", "1", ",1"][random.usize(..8)];
                text.replace_range(at..at + random.usize(..2), odd);
            }
            let (mut whole, mut parts) = (vec![0; ty.bytes()], vec![0; ty.bytes()]);
            if in_parts(&ty, &shape, &text, &mut parts, random.usize(2..5)).is_some() {
                elements(&ty, &text, &mut whole).expect(&text);
                assert_eq!(whole, parts, "{text}");
                taken += 1;
            }
        }
        assert!(taken > 1000, "{taken}");
    }

    fn nest(shape: &[usize], random: &mut fastrand::Rng) -> String {
        let Some((&extent, inner)) = shape.split_first() else { return random.i8(..).to_string() };
        let items = Vec::from_iter((0..extent).map(|_| nest(inner, random)));
        format!("[{}]", items.join([",", ", "][random.usize(..2)]))
    }
}
