use crate::{Dtype, Scalar, TensorType};

/// At least as many bytes as [`write_tensor`] gives the elements.
pub fn text_bytes(ty: &TensorType) -> usize {
    ty.elements() * if ty.dtype().is_half() { 18 } else { 6 + 3 * ty.dtype().bytes() }
}

/// Appends `{"dtype", "shape", "data"}` with flat data that reads back to the same bits.
pub fn write_tensor(ty: &TensorType, bytes: &[u8], out: &mut Vec<u8>) {
    let dtype = ty.dtype();
    out.extend_from_slice(br#"{"dtype":""#);
    out.extend_from_slice(<&str>::from(dtype).as_bytes());
    out.extend_from_slice(br#"","shape":"#);
    write_shape(ty.shape(), out);
    out.extend_from_slice(br#","data":"#);
    write_elements(dtype, bytes, out);
    out.push(b'}');
}

pub fn write_shape(shape: &[usize], out: &mut Vec<u8>) {
    write_array(shape.iter(), out, |extent, out| {
        out.extend_from_slice(itoa::Buffer::new().format(*extent).as_bytes());
    });
}

pub fn write_elements(dtype: Dtype, bytes: &[u8], out: &mut Vec<u8>) {
    write_array(bytes.chunks_exact(dtype.bytes()), out, |element, out| {
        write_scalar(Scalar::from_le_bytes(dtype, element), out);
    });
}

fn write_array<T>(
    items: impl Iterator<Item = T>,
    out: &mut Vec<u8>,
    write: impl Fn(T, &mut Vec<u8>),
) {
    out.push(b'[');
    for (index, item) in items.enumerate() {
        if index > 0 {
            out.push(b',');
        }
        write(item, out);
    }
    out.push(b']');
}

fn write_scalar(element: Scalar, out: &mut Vec<u8>) {
    let (mut integer, mut float) = (itoa::Buffer::new(), zmij::Buffer::new());
    let text = match element.dtype() {
        Dtype::Bool if element.bits() == 0 => "false",
        Dtype::Bool => "true",
        dtype if dtype.is_unsigned_integer() => integer.format(element.bits()),
        dtype if dtype.is_signed_integer() => integer.format(element.to_i128() as i64),
        dtype => match element.to_f64() {
            value if value.is_nan() => r#""NaN""#,
            f64::INFINITY => r#""Infinity""#,
            f64::NEG_INFINITY => r#""-Infinity""#,
            value if dtype == Dtype::F64 => float.format_finite(value),
            value => float.format_finite(value as f32),
        },
    };
    out.extend_from_slice(text.as_bytes());
}
