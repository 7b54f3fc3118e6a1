//! Fills inputs up to the lengths that their wave allows, and cuts the outputs back. Jobs of
//! nearby lengths then have one plan, and can be one batch.

use std::sync::Arc;

use smallvec::SmallVec;
use wavegate_protocol::Arena;
use wavegate_wave::{Input, Padding, Result, Shape, TensorType, limits};

use super::recent::Found;
use super::wave::Signature;
use super::{Order, ReadyWave, Tensor};

/// The types that a padded job's outputs would have had.
pub struct Trim {
    outputs: Vec<TensorType>,
    arena: Arc<Arena>,
}

/// Leaves a job as it is, and gives `None`, where padding is needless or would not do.
pub async fn pad(order: &mut Order<'_>, arena: &Arc<Arena>) -> Result<Option<Box<Trim>>> {
    let wave = order.wave;
    if wave.linked.output_names().iter().any(|name| (order.stays)(name)) {
        return Ok(None);
    }
    let mut inputs = Vec::new();
    for (index, tensor) in order.inputs.iter().enumerate() {
        let value = if wave.decides_shape(index) { tensor.value().await? } else { None };
        inputs.push(Input { ty: tensor.ty().clone(), value });
    }
    let Some((padded, outputs)) = padded_types(wave, inputs, &order.inputs).await else {
        return Ok(None);
    };
    for (tensor, Input { ty, .. }) in order.inputs.iter_mut().zip(padded) {
        resize(tensor, ty, arena).await?;
    }
    Ok(Some(Box::new(Trim { outputs, arena: arena.clone() })))
}

impl Trim {
    pub async fn apply(self, outputs: &mut [Arc<Tensor>]) -> Result<()> {
        for (tensor, ty) in outputs.iter_mut().zip(self.outputs) {
            resize(tensor, ty, &self.arena).await?;
        }
        Ok(())
    }
}

/// The padded inputs, and the outputs of the given ones.
async fn padded_types(
    wave: &ReadyWave,
    mut inputs: Vec<Input>,
    tensors: &[Arc<Tensor>],
) -> Option<(Vec<Input>, Vec<TensorType>)> {
    let mut changes = SmallVec::<[_; 1]>::new();
    for padding in wave.linked.paddings() {
        let length = length(padding, tensors)?;
        let padded = length.next_multiple_of(padding.multiple);
        if padded > length {
            inputs = with_length(&inputs, padding, padded)?;
            changes.push((padding, length, padded));
        }
    }
    changes.first()?;
    let longest = signature(wave, &inputs).await?;
    let mut shapes: Vec<Shape> = longest.outputs.iter().map(|ty| ty.shape().into()).collect();
    // The two ends of the range of lengths show which axes follow the symbol, so no length
    // between them needs a validation of its own.
    for (padding, length, padded) in changes {
        let least = padded - padding.multiple + 1;
        let shortest = signature(wave, &with_length(&inputs, padding, least)?).await?;
        for ((shape, long), short) in shapes.iter_mut().zip(&longest.outputs).zip(&shortest.outputs)
        {
            (long.rank() == short.rank()).then_some(())?;
            for (axis, ends) in short.shape().iter().zip(long.shape()).enumerate() {
                if ends.0 != ends.1 {
                    shape[axis] = (ends == (&least, &padded)).then_some(length)?;
                }
            }
        }
    }
    let types = longest.outputs.iter().zip(shapes);
    let outputs = types.map(|(ty, shape)| TensorType::new(ty.dtype(), &shape).ok());
    Some((inputs, outputs.collect::<Option<_>>()?))
}

/// The symbol's value, if the job itself gives the tensors that have it, and they agree.
fn length(padding: &Padding, tensors: &[Arc<Tensor>]) -> Option<usize> {
    let mut lengths = padding.axes.iter().map(|&(input, axis)| {
        tensors[input].arena_offset().and(tensors[input].ty().shape().get(axis))
    });
    let first = lengths.next()??;
    lengths.all(|length| length == Some(first)).then_some(*first)
}

fn with_length(inputs: &[Input], padding: &Padding, length: usize) -> Option<Vec<Input>> {
    let mut inputs = inputs.to_vec();
    for &(input, axis) in &padding.axes {
        let (ty, mut shape) = (&inputs[input].ty, Shape::from(inputs[input].ty.shape()));
        shape[axis] = length;
        let ty = TensorType::new(ty.dtype(), &shape).ok()?;
        inputs[input].ty = (ty.bytes() <= limits::STAGED_TENSOR_BYTES).then_some(ty)?;
        inputs[input].value.is_none().then_some(())?;
    }
    Some(inputs)
}

async fn signature(wave: &ReadyWave, inputs: &[Input]) -> Option<Found<Signature>> {
    wave.try_signature(inputs).await.ok()?
}

async fn resize(tensor: &mut Arc<Tensor>, ty: TensorType, arena: &Arc<Arena>) -> Result<()> {
    if *tensor.ty() == ty {
        return Ok(());
    }
    let (bytes, from, arena) = (tensor.bytes().await?, tensor.ty().clone(), arena.clone());
    let size = bytes.len();
    let copy = move || {
        Tensor::fill(ty.clone(), &arena, |into| {
            copy_corner(&bytes, from.shape(), into, ty.shape());
            Ok(())
        })
    };
    *tensor = Arc::new(crate::blocking::run_sized(size, copy).await?);
    Ok(())
}

/// Copies the elements whose coordinates both shapes have, and zeroes the rest.
fn copy_corner(source: &[u8], from: &[usize], target: &mut [u8], to: &[usize]) {
    if source.is_empty() || target.is_empty() || from[1..] == to[1..] {
        let (shared, rest) = target.split_at_mut(source.len().min(target.len()));
        shared.copy_from_slice(&source[..shared.len()]);
        return rest.fill(0);
    }
    let mut parts = source.chunks(source.len() / from[0]);
    for part in target.chunks_mut(target.len() / to[0]) {
        copy_corner(parts.next().unwrap_or_default(), &from[1..], part, &to[1..]);
    }
}
