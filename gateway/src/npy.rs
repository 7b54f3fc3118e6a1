//! NumPy's `.npy` format, to and from row-major little-endian bytes.

use std::io::{self, BufRead, Read, Write};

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

    /// Only a column-major file is held in memory.
    pub fn copy_to(mut self, into: &mut impl Write) -> Result<()> {
        match self.is_big_endian || self.is_column_major {
            true => self.rearrange(into)?,
            false => elements::copy(&self.ty, &mut self.data, into)?,
        }
        match elements::has_ended(&mut self.data)? {
            true => Ok(()),
            false => Err(elements::wrong_length(&self.ty, "more")),
        }
    }

    fn rearrange(&mut self, into: &mut impl Write) -> Result<()> {
        let (dtype, mut chunk, mut seen_bytes) = (self.ty.dtype(), Vec::new(), 0);
        while seen_bytes < self.ty.bytes() {
            let left_bytes = self.ty.bytes() - seen_bytes;
            let wanted_bytes =
                if self.is_column_major { left_bytes } else { left_bytes.min(CHUNK_BYTES) };
            chunk.clear();
            seen_bytes += (&mut self.data)
                .take(wanted_bytes as u64)
                .read_to_end(&mut chunk)
                .map_err(invalid)?;
            if chunk.len() < wanted_bytes {
                return Err(elements::wrong_length(&self.ty, seen_bytes));
            }
            TensorType::new(dtype, &[chunk.len() / dtype.bytes()])?.check_bytes(&chunk)?;
            if self.is_big_endian {
                chunk.chunks_exact_mut(dtype.bytes()).for_each(<[u8]>::reverse);
            }
            if self.is_column_major {
                chunk = to_row_major(&self.ty, &chunk);
            }
            into.write_all(&chunk).map_err(blocking::failed)?;
        }
        Ok(())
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

fn to_row_major(ty: &TensorType, columns: &[u8]) -> Vec<u8> {
    let (width, strides) = (ty.dtype().bytes(), ty.strides());
    let (mut rows, mut index, mut position) =
        (vec![0; columns.len()], Shape::from_elem(0, ty.rank()), 0);
    for element in columns.chunks_exact(width) {
        rows[position * width..][..width].copy_from_slice(element);
        for ((coordinate, extent), stride) in index.iter_mut().zip(ty.shape()).zip(&strides) {
            *coordinate += 1;
            position += stride;
            if *coordinate < *extent {
                break;
            }
            *coordinate = 0;
            position -= extent * stride;
        }
    }
    rows
}

fn invalid(cause: impl std::fmt::Display) -> Error {
    Error::new(
        Code::BadRequest,
        format!("this cannot be read as .npy: {}", Error::excerpt(&cause.to_string())),
    )
}
