use half::{bf16, f16};

use super::*;

/// Bit patterns from all over `f32`, denser where functions bend, and the special values.
fn samples() -> impl Iterator<Item = f32> {
    let special = [0.0, f32::INFINITY, f32::MAX, f32::MIN_POSITIVE, 1e-45, 1.0, 88.72, 103.9];
    let everywhere = (0..=u32::MAX).step_by(65_521).map(f32::from_bits);
    let near = (-30_000..30_000).map(|step| step as f32 / 5003.0);
    // Each is very close to a multiple of a right angle.
    let zeros = [252.898_21, 16_367_173.0 * 2f32.powi(72), 16_367_173.0 * 2f32.powi(73)];
    special.into_iter().chain(zeros).flat_map(|x| [x, -x]).chain(everywhere).chain(near)
}

fn single(x: f32) -> Scalar {
    Scalar::from_bits(Dtype::F32, x.to_bits().into())
}

#[test]
fn elementary_functions_are_within_three_ulp() {
    for op in [Op::Exp, Op::Expm1, Op::Log, Op::Log1p, Op::Tanh, Op::Erf, Op::Sin, Op::Cos] {
        for x in samples() {
            let got = apply(op, Dtype::F32, &[single(x)]).to_f64() as f32;
            let exact = apply(op, Dtype::F64, &[Scalar::from_f64(Dtype::F64, x.into())]);
            let exact = exact.to_f64() as f32;
            let allowed = if exact.is_infinite() { 0 } else { 3 };
            let close = got.to_bits().abs_diff(exact.to_bits()) <= allowed;
            assert!(close || got.is_nan() && exact.is_nan(), "{op:?}({x:e}) = {got:e} ≠ {exact:e}");
        }
    }
}

#[test]
fn powers_are_within_one_ulp_and_exact_where_they_can_be() {
    let special =
        [0.0, 0.5, 1.0, 2.0, 3.0, 2.5, 1e-45, 16_777_215.0, 3e38, f32::INFINITY, f32::NAN];
    let values = || special.into_iter().flat_map(|x| [x, -x]).chain(samples().step_by(601));
    for (x, y) in values().flat_map(|x| values().map(move |y| (x, y))) {
        let (got, exact) = (single::pow(x, y), libm::pow(x.into(), y.into()));
        let allowed = u32::from(f64::from(exact as f32) != exact);
        let close = got.to_bits().abs_diff((exact as f32).to_bits()) <= allowed;
        assert!(close || got.is_nan() && exact.is_nan(), "{x:e}^{y:e} = {got:e} ≠ {exact:e}");
    }
}

#[test]
fn halves_convert_as_the_half_crate_does() {
    let same = |a: f32, b: f32| a.to_bits() == b.to_bits() || a.is_nan() && b.is_nan();
    for bits in 0..=u16::MAX {
        assert!(same(halves::widen_f16(bits), f16::from_bits(bits).to_f32()));
        assert!(same(halves::widen_bf16(bits), bf16::from_bits(bits).to_f32()));
    }
    let ties =
        (0..0x7c00).map(|bits| halves::widen_f16(bits).midpoint(halves::widen_f16(bits + 1)));
    for x in samples().chain(ties).chain([65_519.9, 65_520.0]) {
        assert!(same(halves::widen_f16(halves::narrow_f16(x)), f16::from_f32(x).to_f32()), "{x}");
        assert!(same(halves::widen_bf16(halves::narrow_bf16(x)), bf16::from_f32(x).to_f32()));
    }
}

#[test]
fn casts_agree_with_scalar_conversions() {
    let dtypes = || Dtype::ALL.iter().copied().filter(|dtype| !dtype.is_half());
    for (from, to) in dtypes().flat_map(|from| dtypes().map(move |to| (from, to))) {
        for value in [0.0, -0.5, 1.0, -129.7, 300.2, 5e9, -1e19, 2e19, f64::INFINITY] {
            let argument = Scalar::from_f64(from, value);
            let expected = match from.is_float() {
                true => Scalar::from_f64(to, argument.to_f64()),
                false => Scalar::from_i128(to, argument.to_i128()),
            };
            assert_eq!(apply(Op::Cast, to, &[argument]), expected, "{value} from {from} to {to}");
        }
    }
}

#[test]
fn integers_never_trap() {
    let cases = [
        (Op::Div, Dtype::I8, [-128, -1], -128),
        (Op::Div, Dtype::I32, [7, 0], 0),
        (Op::Rem, Dtype::I8, [-128, -1], 0),
        (Op::Rem, Dtype::I64, [-7, 2], -1),
        (Op::Pow, Dtype::I32, [-1, -3], -1),
        (Op::Pow, Dtype::I32, [2, -1], 0),
        (Op::Pow, Dtype::U8, [3, 6], 217),
        (Op::ShiftLeft, Dtype::U8, [1, 8], 0),
        (Op::ShiftRight, Dtype::U64, [8, 1 << 32], 0),
    ];
    for (op, dtype, args, expected) in cases {
        let args = args.map(|value| Scalar::from_i128(dtype, value));
        assert_eq!(apply(op, dtype, &args).to_i128(), expected, "{op:?} of {args:?}");
    }
}

#[test]
fn extremes_keep_nan() {
    for op in [Op::Max, Op::Min] {
        for args in [[f32::NAN, 1.0], [1.0, f32::NAN]] {
            assert!(apply(op, Dtype::F32, &args.map(single)).to_f64().is_nan());
        }
    }
}
