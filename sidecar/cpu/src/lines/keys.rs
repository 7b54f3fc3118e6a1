//! An element becomes an entry: a key that orders as the element does, above its place in the
//! line. Entries all differ, so any way of ordering them is stable.

use wavegate_wave::{Dtype, Scalar};

pub type Entry = u128;

#[derive(Clone, Copy)]
pub struct Keys {
    /// The sign bit, or 0.
    sign: u64,
    /// The bits of infinity, or 0 for an integer.
    infinity: u64,
    flip: u64,
}

impl Keys {
    pub fn new(dtype: Dtype, descending: bool) -> Self {
        let is_signed = dtype.is_float() || dtype.is_signed_integer();
        let infinity = Scalar::from_f64(dtype, f64::INFINITY).bits();
        Self {
            sign: u64::from(is_signed) << (8 * dtype.bytes() - 1),
            infinity: if dtype.is_float() { infinity } else { 0 },
            flip: if descending { u64::MAX } else { 0 },
        }
    }

    #[inline(always)]
    pub fn of(self, bits: u64) -> u64 {
        let size = bits & !self.sign;
        let number = if bits == size { self.sign + size } else { self.sign - size };
        let float = if size > self.infinity { u64::MAX } else { number };
        (if self.infinity == 0 { bits ^ self.sign } else { float }) ^ self.flip
    }
}

#[inline(always)]
pub fn entry(key: u64, place: usize) -> Entry {
    Entry::from(key) << 64 | place as Entry
}
