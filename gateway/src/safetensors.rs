//! The header of a safetensors file. The tensors' bytes follow it, one after another.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::io::Read;

use safetensors::tensor::{Dtype as Theirs, Metadata, TensorInfo};
use wavegate_wave::{Code, Dtype, Error, Result, TensorType, limits};

pub const MEDIA_TYPE: &str = "application/x-safetensors";
const METADATA_KEY: &str = "__metadata__";

fn theirs(dtype: Dtype) -> Theirs {
    match dtype {
        Dtype::Bool => Theirs::BOOL,
        Dtype::I8 => Theirs::I8,
        Dtype::I16 => Theirs::I16,
        Dtype::I32 => Theirs::I32,
        Dtype::I64 => Theirs::I64,
        Dtype::U8 => Theirs::U8,
        Dtype::U16 => Theirs::U16,
        Dtype::U32 => Theirs::U32,
        Dtype::U64 => Theirs::U64,
        Dtype::F16 => Theirs::F16,
        Dtype::Bf16 => Theirs::BF16,
        Dtype::F32 => Theirs::F32,
        Dtype::F64 => Theirs::F64,
    }
}

pub struct Header {
    /// In the order of their bytes.
    pub tensors: Vec<(String, TensorType)>,
    pub metadata: HashMap<String, String>,
}

/// A file starts with its header's length in eight bytes, and no JSON has four zeros in a row.
pub fn is_file(body: &[u8]) -> bool {
    body.get(4..8) == Some(&[0; 4])
}

pub fn read_header(file: &mut impl Read) -> Result<Header> {
    let (mut length, mut json) = ([0; 8], Vec::new());
    file.read_exact(&mut length).map_err(invalid)?;
    let (length, limit) = (u64::from_le_bytes(length), limits::SAFETENSORS_HEADER_BYTES);
    if length > limit as u64 {
        return Err(invalid(format!("its header claims {length} bytes, and the limit is {limit}")));
    }
    file.take(length).read_to_end(&mut json).map_err(invalid)?;
    let metadata: Metadata = serde_json::from_slice(&json).map_err(invalid)?;
    let names = metadata.offset_keys();
    check_count(names.len())?;
    let typed = |name: String| {
        let TensorInfo { dtype, shape, .. } = metadata.info(&name).expect("it gave the name");
        let ours = Dtype::ALL.iter().find(|&&ours| theirs(ours) == *dtype).ok_or_else(|| {
            invalid(format!("the dtype {dtype} is none of Wavegate's, in {name:?}"))
        })?;
        let ty = TensorType::new(*ours, shape).map_err(|it| it.within(Error::excerpt(&name)))?;
        Ok((name, ty))
    };
    let tensors = names.into_iter().map(typed).collect::<Result<_>>()?;
    Ok(Header { tensors, metadata: metadata.metadata().clone().unwrap_or_default() })
}

/// Gives the header, and the contents in the order in which they follow it. The widest dtypes come
/// first, so that a reader who maps the file finds every tensor aligned.
pub fn arrange<T>(
    mut tensors: Vec<(String, TensorType, T)>,
    metadata: Option<HashMap<String, String>>,
) -> Result<(Vec<u8>, Vec<T>)> {
    check_count(tensors.len())?;
    tensors.sort_by_key(|(_, ty, _)| Reverse(ty.dtype().bytes()));
    let (mut infos, mut contents, mut end) = (Vec::new(), Vec::new(), 0);
    for (name, ty, content) in tensors {
        if name == METADATA_KEY {
            let detail = format!("no tensor in a safetensors file can be named {METADATA_KEY}");
            return Err(Error::new(Code::InvalidName, detail));
        }
        let (dtype, shape) = (theirs(ty.dtype()), ty.shape().to_vec());
        infos.push((name, TensorInfo { dtype, shape, data_offsets: (end, end + ty.bytes()) }));
        contents.push(content);
        end += ty.bytes();
    }
    let metadata = Metadata::new(metadata, infos).expect("each starts where the last one ends");
    let mut json = serde_json::to_vec(&metadata).expect("it is plain data");
    json.resize(json.len().next_multiple_of(8), b' ');
    Ok(([&(json.len() as u64).to_le_bytes(), &json[..]].concat(), contents))
}

fn check_count(count: usize) -> Result<()> {
    if count <= limits::FILE_TENSORS {
        return Ok(());
    }
    let detail = format!("a safetensors file has at most {} tensors", limits::FILE_TENSORS);
    Err(Error::new(Code::LimitExceeded, detail))
}

fn invalid(cause: impl ToString) -> Error {
    let cause = cause.to_string();
    let detail = format!("this cannot be read as safetensors: {}", Error::excerpt(&cause));
    Error::new(Code::BadRequest, detail)
}
