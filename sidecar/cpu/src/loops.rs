//! The arithmetic over a tile, compiled for each width of SIMD.

use pulp::Arch;
use wavegate_wave::Dtype;
use wavegate_wave::arithmetic::{self, Number, Visitor};
use wavegate_wave::program::Op;

use crate::simd::MOST_LANES;
use crate::span::Span;

/// Runs `work`, which must be inlined always, with the widest SIMD that the CPU has. Without this
/// bound a closure would be called through a shim, which is compiled for the narrowest.
#[inline(always)]
pub fn widest<T>(work: impl FnOnce() -> T) -> T {
    Arch::new().dispatch(work)
}

/// Sets so many elements of the first span from those of the arguments.
pub struct Map(Box<MapLoop>);
type MapLoop = dyn Fn(Span, [Span; 3], usize) + Send + Sync;

impl Map {
    pub fn new(op: Op, argument: Dtype, result: Dtype) -> Self {
        #[cfg(target_arch = "x86_64")]
        if op == Op::Cast && crate::simd::has_f16c() {
            match (argument, result) {
                (Dtype::F16, Dtype::F32) => {
                    // SAFETY: the CPU has F16C, and so AVX. The rest is as `Map::call` requires.
                    return Self(Box::new(|to, [a, ..], count| unsafe {
                        crate::f16c::widen(to.write(0..count), a.read(0..count))
                    }));
                }
                (Dtype::F32, Dtype::F16) => {
                    // SAFETY: as above.
                    return Self(Box::new(|to, [a, ..], count| unsafe {
                        crate::f16c::narrow(to.write(0..count), a.read(0..count))
                    }));
                }
                _ => {}
            }
        }
        Self(arithmetic::visit(op, argument, result, Looping))
    }

    /// # Safety
    /// `to` is the caller's alone, and nothing writes the arguments.
    pub unsafe fn call(&self, to: Span, args: [Span; 3], count: usize) {
        self.0(to, args, count);
    }
}

/// The least that an elementary function costs. Every simple operation on floats costs less.
pub const FUNCTION_NS: f64 = 0.3;

/// A guess at the time that an operation takes on one element.
pub fn cost_ns(op: Op, argument: Dtype) -> f64 {
    use Op::*;
    match op {
        Exp | Expm1 | Log | Log1p | Erf | Tanh if argument == Dtype::F32 => FUNCTION_NS,
        Sin | Cos | Pow if argument == Dtype::F32 => 3.0 * FUNCTION_NS,
        Exp | Expm1 | Log | Log1p | Erf | Tanh | Sin | Cos | Tan | Asin | Acos | Atan | Sinh
        | Cosh => 10.0,
        Pow | Rem if argument.is_float() => 25.0,
        Pow | Div | Rem if argument.is_integer() => 4.0,
        Div | Sqrt | Cast => 0.035 * argument.bytes() as f64,
        _ => 0.01 * argument.bytes() as f64,
    }
}

struct Looping;

impl Visitor for Looping {
    type Output = Box<MapLoop>;

    fn unary<A: Number, R: Number>(
        self,
        function: impl Fn(A) -> R + Copy + Send + Sync + 'static,
    ) -> Box<MapLoop> {
        Box::new(move |to, [a, ..], count| {
            // SAFETY: as `Map::call` requires.
            let (to, a) = unsafe { (to.write::<R>(0..count), a.read::<A>(0..count)) };
            widest(
                #[inline(always)]
                move || {
                    for at in 0..to.len().min(a.len()) {
                        to[at] = function(a[at]);
                    }
                },
            );
        })
    }

    fn binary<A: Number, R: Number>(
        self,
        function: impl Fn(A, A) -> R + Copy + Send + Sync + 'static,
    ) -> Box<MapLoop> {
        Box::new(move |to, [a, b, _], count| {
            // SAFETY: as `Map::call` requires.
            let (to, a, b) =
                unsafe { (to.write::<R>(0..count), a.read::<A>(0..count), b.read::<A>(0..count)) };
            widest(
                #[inline(always)]
                move || {
                    for at in 0..to.len().min(a.len()).min(b.len()) {
                        to[at] = function(a[at], b[at]);
                    }
                },
            );
        })
    }

    fn select<A: Number>(self) -> Box<MapLoop> {
        Box::new(move |to, [choices, a, b], count| {
            // SAFETY: as `Map::call` requires.
            let (to, choices, a, b) = unsafe {
                (
                    to.write::<A>(0..count),
                    choices.read::<u8>(0..count),
                    a.read::<A>(0..count),
                    b.read::<A>(0..count),
                )
            };
            widest(
                #[inline(always)]
                move || {
                    for at in 0..to.len().min(choices.len()).min(a.len()).min(b.len()) {
                        to[at] = std::hint::select_unpredictable(choices[at] != 0, a[at], b[at]);
                    }
                },
            );
        })
    }
}

/// An operation on `f32` whose second argument stays the same for many elements.
#[derive(Clone, Copy)]
pub enum WithScalar {
    Add,
    Sub,
    Mul,
    Div,
}

impl WithScalar {
    /// A shorter run would not fill a vector.
    pub const LEAST_RUN: usize = MOST_LANES;

    pub fn new(op: Op, dtype: Dtype) -> Option<Self> {
        match (op, dtype) {
            (Op::Add, Dtype::F32) => Some(Self::Add),
            (Op::Sub, Dtype::F32) => Some(Self::Sub),
            (Op::Mul, Dtype::F32) => Some(Self::Mul),
            (Op::Div, Dtype::F32) => Some(Self::Div),
            _ => None,
        }
    }

    pub fn commutes(self) -> bool {
        matches!(self, Self::Add | Self::Mul)
    }

    /// Callers inline it where SIMD is enabled.
    #[inline(always)]
    pub fn apply(self, to: &mut [f32], from: &[f32], scalar: f32) {
        match self {
            Self::Add => in_pieces(to, from, |x| x + scalar),
            Self::Sub => in_pieces(to, from, |x| x - scalar),
            Self::Mul => in_pieces(to, from, |x| x * scalar),
            Self::Div => in_pieces(to, from, |x| x / scalar),
        }
    }
}

/// The last piece overlaps the others, where a plain loop would end an element at a time.
#[inline(always)]
fn in_pieces(to: &mut [f32], from: &[f32], function: impl Fn(f32) -> f32 + Copy) {
    let (Some(last), Some(source)) = (to.last_chunk_mut::<MOST_LANES>(), from.last_chunk()) else {
        return to.iter_mut().zip(from).for_each(|(to, &x)| *to = function(x));
    };
    piece(last, source, function);
    for (to, from) in to.as_chunks_mut().0.iter_mut().zip(from.as_chunks().0) {
        piece(to, from, function);
        // Or the compiler would vectorise across the pieces, with gathers.
        std::hint::black_box(());
    }
}

#[inline(always)]
fn piece(to: &mut [f32; MOST_LANES], from: &[f32; MOST_LANES], function: impl Fn(f32) -> f32) {
    let mut lanes = *from;
    for lane in &mut lanes {
        *lane = function(*lane);
    }
    *to = lanes;
}
