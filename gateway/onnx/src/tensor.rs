//! A model's tensors, as a wave's constants.

use std::collections::HashMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use serde_json::{Value, json};
use wavegate_wave::{Dtype, Error, Result, TensorType, limits};

use crate::budget::{Budget, varint};
use crate::{invalid, proto};

/// The error is ONNX's name for a type that Wavegate lacks.
pub fn dtype(code: i64) -> Result<Dtype, String> {
    let lacking = match code {
        1 => return Ok(Dtype::F32),
        2 => return Ok(Dtype::U8),
        3 => return Ok(Dtype::I8),
        4 => return Ok(Dtype::U16),
        5 => return Ok(Dtype::I16),
        6 => return Ok(Dtype::I32),
        7 => return Ok(Dtype::I64),
        9 => return Ok(Dtype::Bool),
        10 => return Ok(Dtype::F16),
        11 => return Ok(Dtype::F64),
        12 => return Ok(Dtype::U32),
        13 => return Ok(Dtype::U64),
        16 => return Ok(Dtype::Bf16),
        8 => "strings",
        14 | 15 => "complex numbers",
        17..=20 | 24 => "8-bit floats",
        21..=23 => "4-bit numbers",
        25 | 26 => "2-bit numbers",
        _ => "elements of an unknown type",
    };
    Err(format!("tensors of {lacking}"))
}

pub struct Weights<'a> {
    pub list: Vec<(TensorType, Bytes)>,
    prefix: &'a str,
    attachments: HashMap<&'a str, &'a Bytes>,
    /// By type and address, so that tensors which share their bytes share a device's memory too.
    places: HashMap<(TensorType, usize), usize>,
    /// What more weights may add up to. Only ranges that overlap could make them exceed the file.
    room_bytes: usize,
}

impl<'a> Weights<'a> {
    pub fn new(model: &'a proto::Model, file_bytes: usize, prefix: &'a str) -> Self {
        let attachments = model.attachments.iter().map(|it| (&*it.location, &it.data)).collect();
        let room_bytes = file_bytes;
        Self { list: Vec::new(), prefix, attachments, places: HashMap::new(), room_bytes }
    }

    pub fn constant(
        &mut self,
        tensor: &proto::Tensor,
        dtype: Dtype,
        budget: &mut Budget,
    ) -> Result<Value> {
        self.try_constant(tensor, dtype, budget).map_err(|error| {
            let name = Error::excerpt(&tensor.name);
            Error::new(error.code, format!("tensor {name:?}: {}", error.detail))
        })
    }

    fn try_constant(
        &mut self,
        tensor: &proto::Tensor,
        dtype: Dtype,
        budget: &mut Budget,
    ) -> Result<Value> {
        let shape = tensor.shape.iter().map(|&extent| usize::try_from(extent));
        let shape: Vec<_> =
            shape.collect::<Result<_, _>>().map_err(|_| invalid("an extent is negative"))?;
        let ty = TensorType::new(dtype, &shape)?;
        let bytes = self.elements(tensor, &ty, budget)?;
        if ty.bytes() <= limits::HOST_VALUE_BYTES {
            ty.check_bytes(&bytes)?;
            budget.spend(4 * bytes.len())?;
            return Ok(
                json!({"dtype": dtype, "shape": shape, "base64": BASE64_STANDARD.encode(bytes)}),
            );
        }
        let key = (ty.clone(), bytes.as_ptr().addr());
        let place = *self.places.entry(key).or_insert(self.list.len());
        if place == self.list.len() {
            ty.check_bytes(&bytes)?;
            let room_bytes = self.room_bytes.checked_sub(bytes.len());
            self.room_bytes = room_bytes.ok_or_else(|| invalid("its data overlaps another's"))?;
            self.list.push((ty, bytes));
        }
        Ok(json!({"ref": format!("{}{place}", self.prefix)}))
    }

    fn elements(
        &mut self,
        tensor: &proto::Tensor,
        ty: &TensorType,
        budget: &mut Budget,
    ) -> Result<Bytes> {
        let mut varints: &[u8] = match ty.dtype() {
            _ if tensor.is_external => return self.external(&tensor.external, ty),
            _ if !tensor.raw.is_empty() => return Ok(tensor.raw.clone()),
            // Packed floats are laid out as raw ones are.
            Dtype::F32 => return Ok(tensor.floats.clone()),
            Dtype::F64 => return Ok(tensor.doubles.clone()),
            Dtype::I64 => &tensor.int64s,
            Dtype::U32 | Dtype::U64 => &tensor.uint64s,
            _ => &tensor.int32s,
        };
        let (width, mut bytes) = (ty.dtype().bytes(), Vec::new());
        while !varints.is_empty() {
            budget.spend(width)?;
            bytes.extend_from_slice(&varint(&mut varints)?.to_le_bytes()[..width]);
        }
        self.room_bytes += bytes.len();
        Ok(bytes.into())
    }

    fn external(&self, entries: &[proto::Entry], ty: &TensorType) -> Result<Bytes> {
        let location = proto::lookup(entries, "location").unwrap_or_default();
        let shown = Error::excerpt(location);
        let file = self.attachments.get(location).ok_or_else(|| {
            invalid(format!(
                "its data is in the file {shown:?}, which `wavegate waves put` sends with the model"
            ))
        })?;
        let start = proto::lookup(entries, "offset").map_or(Some(0), |text| text.parse().ok());
        let range = start.and_then(|start: usize| Some(start..start.checked_add(ty.bytes())?));
        let range = range.filter(|range| range.end <= file.len());
        let outside =
            || invalid(format!("its data lies outside the {} bytes of {shown:?}", file.len()));
        Ok(file.slice(range.ok_or_else(outside)?))
    }
}
