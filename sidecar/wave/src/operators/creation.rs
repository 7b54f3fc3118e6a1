//! Tensors made from nothing but a few numbers.

use super::entry::Class::{Any, Integer, Number};
use super::entry::{Attribute, Kind, Operator, STASH_TYPE, data, operator, optional, port};
use super::site::{Site, at_attribute, at_input, extent, invalid, invalid_attribute};
use crate::builder::Tensor;
use crate::{Code, Dtype, Error, Result, Scalar};

const VALUES: &[Attribute] = &[
    optional("value", Kind::Tensor(None)),
    optional("value_float", Kind::Tensor(Some(Dtype::F32))),
    optional("value_floats", Kind::Tensor(Some(Dtype::F32))),
    optional("value_int", Kind::Tensor(Some(Dtype::I64))),
    optional("value_ints", Kind::Tensor(Some(Dtype::I64))),
];

pub const OPERATORS: &[Operator] = &[
    operator("Constant", Any, "The tensor that its one attribute holds.", constant)
        .takes(&[])
        .gives(&[port("Y", Any)])
        .with(VALUES),
    operator("ConstantOfShape", Any, "`value`, or else an `f32` zero, all over `shape`.", filled)
        .takes(&[port("shape", Integer).on_host()])
        .gives(&[port("Y", Any)])
        .with(&[optional("value", Kind::Tensor(Some(Dtype::F32)))]),
    operator("Range", Number, "From `start` in steps of `delta`, short of `limit`.", range)
        .takes(&[data("start").on_host(), data("limit").on_host(), data("delta").on_host()])
        .with(&[STASH_TYPE]),
];

fn constant<'b>(n: &Site<'_, 'b>) -> Result<Tensor<'b>> {
    let given = VALUES.iter().filter_map(|attribute| n.tensor(attribute.name).transpose());
    match given.collect::<Result<Vec<_>>>()?[..] {
        [only] => Ok(only),
        _ => {
            let detail = "it needs exactly one attribute, such as \"value\"";
            Err(Error::new(Code::InvalidAttribute, detail).within("attrs"))
        }
    }
}

fn filled<'b>(n: &Site<'_, 'b>) -> Result<Tensor<'b>> {
    let element = match n.tensor("value")? {
        None => Scalar::from_f64(Dtype::F32, 0.0),
        Some(value) if value.elements() == 1 => {
            value.on_host().map_err(|error| at_attribute("value", error))?.get(0)
        }
        Some(_) => return Err(invalid_attribute("value", "must have one element")),
    };
    n.builder().fill(element, &n.host_shape(0)?)
}

fn range<'b>(n: &Site<'_, 'b>) -> Result<Tensor<'b>> {
    let (start, limit, delta) = (n.host_scalar(0)?, n.host_scalar(1)?, n.host_scalar(2)?);
    if delta.to_f64() == 0.0 {
        return Err(at_input(2, invalid("delta cannot be 0")));
    }
    let count = if delta.dtype().is_float() {
        let count = ((limit.to_f64() - start.to_f64()) / delta.to_f64()).ceil();
        (!count.is_nan()).then_some(count as i128).ok_or_else(|| invalid("the count is NaN"))?
    } else {
        let (span, step) = (limit.to_i128() - start.to_i128(), delta.to_i128());
        (span + step - step.signum()) / step
    };
    let dtype = n.working_dtype("stash_type")?;
    let scalar = |element| n.builder().fill(element, &[])?.cast(dtype);
    let steps = n.builder().iota(&[extent(count.max(0))?], 0)?.cast(dtype)?;
    steps.mul(scalar(delta)?)?.add(scalar(start)?)
}
