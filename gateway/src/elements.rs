//! A tensor's little-endian bytes, on their way from a body to a blob.

use std::io::{BufRead, Write};

use wavegate_wave::{Code, Dtype, Error, Result, TensorType};

use crate::blocking;

/// Takes exactly the tensor's bytes, and keeps none of them in memory.
pub fn copy(ty: &TensorType, from: &mut impl BufRead, into: &mut impl Write) -> Result<()> {
    let mut copied_bytes = 0;
    while copied_bytes < ty.bytes() {
        let arrived = from.fill_buf().map_err(unreadable)?;
        let chunk = &arrived[..arrived.len().min(ty.bytes() - copied_bytes)];
        let length = chunk.len();
        if length == 0 {
            return Err(wrong_length(ty, copied_bytes));
        } else if ty.dtype() == Dtype::Bool {
            TensorType::new(Dtype::Bool, &[length])?.check_bytes(chunk)?;
        }
        into.write_all(chunk).map_err(blocking::failed)?;
        from.consume(length);
        copied_bytes += length;
    }
    Ok(())
}

pub fn has_ended(file: &mut impl BufRead) -> Result<bool> {
    file.fill_buf().map(<[u8]>::is_empty).map_err(unreadable)
}

pub fn wrong_length(ty: &TensorType, found: impl std::fmt::Display) -> Error {
    let detail = format!("{ty} takes {} bytes, but the file has {found}", ty.bytes());
    Error::new(Code::DataLength, detail)
}

fn unreadable(cause: std::io::Error) -> Error {
    Error::new(Code::BadRequest, cause.to_string())
}
