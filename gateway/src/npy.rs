//! NumPy's `.npy` format, to and from row-major little-endian bytes.

use std::io::{self, BufRead, BufWriter, Read, Write};

use npyz::{DType, Endianness, NpyHeader, Order};
use wavegate_wave::{Code, Dtype, Error, Result, Shape, TensorType, limits};

use crate::{blocking, elements};

pub const MEDIA_TYPE: &str = "application/x-npy";
const MAGIC: &[u8] = b"\x93NUMPY";
const CHUNK_BYTES: usize = 1 << 20;

/// NumPy's name for a dtype, without the byte order.
fn code(dtype: Dtype) -> Option<String> {
    let kind = match dtype {
        Dtype::Bf16 => return None,
        Dtype::Bool => 'b',
        _ if dtype.is_float() => 'f',
        _ if dtype.is_signed_integer() => 'i',
        _ => 'u',
    };
    Some(format!("{kind}{}", dtype.bytes()))
}

/// What goes before a tensor's bytes in its file.
pub fn header(ty: &TensorType) -> Result<Vec<u8>> {
    let code = code(ty.dtype()).ok_or_else(|| {
        Error::new(
            Code::UnsupportedMediaType,
            "NumPy has no bf16: ask for JSON or safetensors, or cast the tensor first",
        )
    })?;
    let shape: String = ty.shape().iter().map(|extent| format!("{extent}, ")).collect();
    let fields = format!("{{'descr': '<{code}', 'fortran_order': False, 'shape': ({shape}), }}");
    // With the ten bytes before it and its newline, the text ends on a multiple of 64.
    let length = (fields.len() + 11).next_multiple_of(64) - 10;
    let text = format!("{fields:<0$}\n", length - 1);
    Ok([MAGIC, &[1, 0], &(length as u16).to_le_bytes(), text.as_bytes()].concat())
}

/// A file whose header has been read.
pub struct Reader<R> {
    pub ty: TensorType,
    is_big_endian: bool,
    is_column_major: bool,
    data: R,
}

impl<R: BufRead> Reader<R> {
    pub fn new(mut file: R) -> Result<Self> {
        let header = read_header(&mut file).map_err(invalid)?;
        let unsupported = || {
            invalid(format_args!("its dtype, {}, is none of Wavegate's", header.dtype().descr()))
        };
        let DType::Plain(element) = header.dtype() else { return Err(unsupported()) };
        let given = Some(format!("{}{}", element.type_char().to_str(), element.size_field()));
        let dtype =
            Dtype::ALL.iter().find(|&&dtype| code(dtype) == given).ok_or_else(unsupported)?;
        let shape: Shape = header.shape().iter().map(|&extent| extent as usize).collect();
        Ok(Self {
            ty: TensorType::new(*dtype, &shape)?,
            is_big_endian: element.endianness() == Endianness::Big,
            is_column_major: header.order() == Order::Fortran,
            data: file,
        })
    }

    /// What `copy_to` holds in memory, beyond a chunk: all of a column-major file.
    pub fn held_bytes(&self) -> usize {
        if self.is_column_major { self.ty.bytes() } else { 0 }
    }

    pub fn copy_to(mut self, into: &mut impl Write) -> Result<()> {
        let bytes = self.ty.bytes();
        if self.is_column_major {
            let columns = self.read(0, bytes)?;
            write_by_rows(&self.ty, &columns, into).map_err(blocking::failed)?;
        } else if self.is_big_endian {
            for start in (0..bytes).step_by(CHUNK_BYTES) {
                let chunk = self.read(start, CHUNK_BYTES.min(bytes - start))?;
                into.write_all(&chunk).map_err(blocking::failed)?;
            }
        } else {
            elements::copy(&self.ty, &mut self.data, into)?;
        }
        match elements::has_ended(&mut self.data)? {
            true => Ok(()),
            false => Err(elements::wrong_length(&self.ty, "more")),
        }
    }

    /// The next elements, in little-endian. `start` is how many bytes have been read before.
    fn read(&mut self, start: usize, bytes: usize) -> Result<Vec<u8>> {
        let (dtype, mut chunk) = (self.ty.dtype(), Vec::with_capacity(bytes.min(CHUNK_BYTES)));
        (&mut self.data).take(bytes as u64).read_to_end(&mut chunk).map_err(invalid)?;
        if chunk.len() < bytes {
            return Err(elements::wrong_length(&self.ty, start + chunk.len()));
        }
        TensorType::new(dtype, &[bytes / dtype.bytes()])?.check_bytes(&chunk)?;
        if self.is_big_endian {
            chunk.chunks_exact_mut(dtype.bytes()).for_each(<[u8]>::reverse);
        }
        Ok(chunk)
    }
}

/// The library allocates what a header claims and recurses as deep as it nests, so it sees only
/// short, flat ones.
fn read_header(file: &mut impl Read) -> io::Result<NpyHeader> {
    let mut bytes = vec![0; 12];
    file.read_exact(&mut bytes)?;
    let end = match bytes.strip_prefix(MAGIC) {
        Some(&[1, _, low, high, ..]) => 10 + usize::from(u16::from_le_bytes([low, high])),
        Some(&[_, _, a, b, c, d]) => 12 + u32::from_le_bytes([a, b, c, d]) as usize,
        _ => return Err(io::Error::other("it does not start with \\x93NUMPY")),
    };
    if !(bytes.len()..=limits::NPY_HEADER_BYTES).contains(&end) {
        return Err(io::Error::other(format!("its header claims {end} bytes")));
    }
    bytes.resize(end, 0);
    file.read_exact(&mut bytes[12..])?;
    if bytes[12..].iter().filter(|byte| b"([{".contains(byte)).count() > 2 {
        return Err(io::Error::other("its dtype is structured"));
    }
    NpyHeader::from_reader(&bytes[..])
}

fn write_by_rows(ty: &TensorType, columns: &[u8], into: &mut impl Write) -> io::Result<()> {
    let (shape, width) = (ty.shape(), ty.dtype().bytes());
    let strides: Shape = (0..shape.len()).map(|axis| shape[..axis].iter().product()).collect();
    let (mut index, mut position) = (Shape::from_elem(0, shape.len()), 0);
    let mut into = BufWriter::with_capacity(CHUNK_BYTES, into);
    for _ in 0..ty.elements() {
        into.write_all(&columns[position * width..][..width])?;
        for axis in (0..shape.len()).rev() {
            index[axis] += 1;
            position += strides[axis];
            if index[axis] < shape[axis] {
                break;
            }
            index[axis] = 0;
            position -= shape[axis] * strides[axis];
        }
    }
    into.flush()
}

fn invalid(cause: impl std::fmt::Display) -> Error {
    Error::new(
        Code::BadRequest,
        format!("this cannot be read as .npy: {}", Error::excerpt(&cause.to_string())),
    )
}
