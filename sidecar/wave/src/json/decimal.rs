//! The commonest number in a tensor, such as `-0.123456`, read with no branch on its digits.

const ONES: u64 = 0x0101_0101_0101_0101;
/// Bytes in a word.
const WORD: usize = 8;
const POWERS: [u64; WORD + 1] =
    [1, 10, 100, 1000, 10_000, 100_000, 1_000_000, 10_000_000, 100_000_000];

/// The nearest `f32` and the number's length, if it has one digit, a point, at most eight more
/// digits and no exponent. `None` leaves it to a parser of all numbers.
#[inline(always)]
pub fn short_decimal(text: &[u8]) -> Option<(f32, usize)> {
    let sign = usize::from(*text.first()? == b'-');
    let rest: &[u8; WORD + 3] = text[sign..].first_chunk()?;
    let &[whole @ b'0'..=b'9', b'.', ref fraction @ .., _] = rest else { return None };
    let values = u64::from_le_bytes(*fraction) ^ (ONES * u64::from(b'0'));
    // The top bit of the first byte that is over 9. A carry can reach only later ones.
    let others = (values.wrapping_add(ONES * (0x7f - 9)) | values) & (ONES * 0x80);
    let digits = others.trailing_zeros() as usize / 8;
    if digits == 0 || matches!(rest[2 + digits], b'0'..=b'9' | b'e' | b'E') {
        return None;
    }
    let scaled = u64::from(whole - b'0') * POWERS[digits] + eight(values << (8 * (WORD - digits)));
    // Both are exact, and a quotient of such short integers is never so near a tie between two
    // `f32` that rounding it twice would differ from rounding it once.
    let magnitude = (scaled as i64 as f64 / POWERS[digits] as i64 as f64) as f32;
    Some((f32::from_bits(magnitude.to_bits() | (sign as u32) << 31), sign + 2 + digits))
}

/// The number whose digits are a word's bytes, the first in the lowest.
#[inline]
fn eight(digits: u64) -> u64 {
    let twos = (digits * 10 + (digits >> 8)) & 0x00ff_00ff_00ff_00ff;
    let fours = (twos * 100 + (twos >> 16)) & 0x0000_ffff_0000_ffff;
    (fours * 10_000 + (fours >> 32)) & 0xffff_ffff
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_agrees_with_the_standard_parser_or_declines() {
        let (mut random, mut taken) = (fastrand::Rng::with_seed(1), 0);
        for _ in 0..200_000 {
            let mut digits = |most| -> String {
                (0..random.usize(1..=most)).map(|_| random.digit(10)).collect()
            };
            let (whole, fraction) = (digits(2), digits(10));
            let sign = ["", "-"][random.usize(..2)];
            let exponent = ["", "", "e1", "E-3"][random.usize(..4)];
            let number = format!("{sign}{whole}.{fraction}{exponent}");
            let after = [",0.5,0.25,1", " ]]        ", r#","é1234567"#, "]"][random.usize(..4)];
            if let Some((value, length)) = short_decimal(format!("{number}{after}").as_bytes()) {
                let expected = number.parse::<f32>().unwrap();
                assert_eq!(
                    (value.to_bits(), length),
                    (expected.to_bits(), number.len()),
                    "{number}"
                );
                taken += 1;
            }
        }
        assert!(taken > 20_000, "{taken}");
    }
}
