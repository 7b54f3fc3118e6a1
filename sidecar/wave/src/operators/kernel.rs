//! A tenant's own kernel. Translated WGSL is safe for any buffers that pass the checks here.

use strum::VariantArray;

use super::entry::Class::Any;
use super::entry::{Kind, Operator, operator_of_many, optional, port, required};
use super::site::{Site, at_input, invalid_attribute};
use crate::builder::Tensor;
use crate::graph::KernelOutput;
use crate::kernel::{Binding, Fault, Queue};
use crate::{Code, Dtype, Error, Result, TensorType, limits};

pub const NAME: &str = "Kernel";

pub const OPERATORS: &[Operator] = &[operator_of_many(
    NAME,
    Any,
    "Runs a WGSL compute shader, or a native kernel. See [kernels](kernels.md).",
    kernel,
)
.takes(&[port("inputs", Any).optional().repeated()])
.gives(&[port("outputs", Any).repeated()])
.with(&[
    required("language", Kind::OfKernel("text")),
    required("source", Kind::OfKernel("text")),
    optional("entry", Kind::OfKernel("text")),
    required("workgroups", Kind::OfKernel("dimensions")),
    required("outputs", Kind::OfKernel("types")),
    optional("overrides", Kind::OfKernel("numbers by name")),
    optional("enqueue", Kind::OfKernel("entries and bounds")),
    optional("workgroup_size", Kind::OfKernel("integers")),
    optional("workgroup_bytes", Kind::OfKernel("integer")),
    optional("arguments", Kind::OfKernel("dimensions")),
])];

fn kernel<'b>(n: &Site<'_, 'b>) -> Result<Vec<Tensor<'b>>> {
    let (setting, translation) = n.kernel();
    let mut slots = n.inputs();
    let inputs = slots.len();
    for (at, output) in setting.outputs.iter().enumerate() {
        slots.push(initial(n, output).map_err(|error| at_output(at, error))?);
    }
    for binding in &translation.bindings {
        check_direction(binding, inputs, slots.len())?;
    }
    let Some(groups) = grid(n)? else { return Ok(slots.split_off(inputs)) };

    let (mut buffers, mut lengths) = (Vec::new(), Vec::new());
    for binding @ &Binding { slot, .. } in &translation.bindings {
        let locate = |error| match slot.checked_sub(inputs) {
            Some(output) => at_output(output, error),
            None => at_input(slot, error),
        };
        lengths.push(length(binding, &slots[slot].ty()).map_err(locate)?);
        buffers.push(slots[slot]);
    }
    let status =
        n.builder().kernel(translation, &buffers, lengths, groups, setting.queue, arguments(n)?)?;
    for (at, binding) in translation.bindings.iter().enumerate() {
        if binding.is_written {
            slots[binding.slot] = status.written(at, buffers[at])?;
        }
    }
    if let Some(queue) = setting.queue {
        let word = status.slice(0, 0, 1)?;
        for &fault in Fault::VARIANTS {
            word.equal(fault as i64)?.forbid(refusal(fault, queue))?;
        }
    }
    Ok(slots.split_off(inputs))
}

/// What an output holds before the kernel runs.
fn initial<'b>(n: &Site<'_, 'b>, output: &KernelOutput) -> Result<Tensor<'b>> {
    let from = output.from.map(|input| n.input(input));
    let shape = output.shape.as_ref().map(|shape| n.extents(shape).map_err(|e| e.within("shape")));
    let shape = shape.transpose()?.or(from.map(Tensor::shape)).unwrap_or_default();
    let dtype = output.dtype.or(from.map(Tensor::dtype)).expect("parsing asks for one of them");
    let ty = TensorType::new(dtype, &shape)?;
    match from {
        // Other operators rely on a bool being 0 or 1.
        _ if dtype == Dtype::Bool => {
            Err(Error::new(Code::DtypeMismatch, "a kernel cannot write bools: write u32 and Cast"))
        }
        None => n.builder().full(dtype, &shape, 0.0),
        Some(input) if input.ty() == ty => Ok(input),
        Some(input) => {
            let code =
                if input.dtype() == dtype { Code::ShapeMismatch } else { Code::DtypeMismatch };
            Err(Error::new(code, format!("an output of {ty} cannot start as {}", input.ty())))
        }
    }
}

/// `None` if there is no workgroup to run.
fn grid(n: &Site) -> Result<Option<[u32; 3]>> {
    let locate = |error: Error| error.within("workgroups").within("attrs");
    let counts = n.extents(&n.kernel().0.groups).map_err(locate)?;
    match counts.iter().fold(1, |total: usize, &count| total.saturating_mul(count)) {
        0 => Ok(None),
        1..=limits::KERNEL_GROUPS => {
            Ok(Some(std::array::from_fn(|axis| counts.get(axis).map_or(1, |&count| count as u32))))
        }
        _ => {
            let detail = format!("{counts:?} is more than {} workgroups", limits::KERNEL_GROUPS);
            Err(locate(Error::new(Code::LimitExceeded, detail)))
        }
    }
}

fn arguments(n: &Site) -> Result<Vec<u32>> {
    let narrow = |(at, &value): (usize, &usize)| {
        u32::try_from(value).map_err(|_| {
            Error::new(Code::LimitExceeded, format!("{value} does not fit 32 bits")).within(at)
        })
    };
    let values = n.extents(&n.kernel().0.arguments);
    let values = values.and_then(|values| values.iter().enumerate().map(narrow).collect());
    values.map_err(|error| error.within("arguments").within("attrs"))
}

fn check_direction(binding: &Binding, inputs: usize, slots: usize) -> Result<()> {
    let Binding { slot, name, is_written, .. } = binding;
    let problem = match (*slot < inputs, is_written) {
        _ if *slot >= slots => format!("the node has only {slots} inputs and outputs"),
        (true, true) => "that is an input, which is `var<storage, read>` or `var<uniform>`; to \
                         change one, give an output that is `from` it"
            .to_owned(),
        (false, false) => "that is an output, which is `var<storage, read_write>`".to_owned(),
        _ => return Ok(()),
    };
    Err(invalid_attribute("source", &format!("has `{name}` at @binding({slot}), but {problem}")))
}

/// The length of the binding's runtime-sized array in a tensor, if the tensor can be bound.
fn length(binding: &Binding, ty: &TensorType) -> Result<u32> {
    let Binding { name, least_bytes, stride, float, .. } = binding;
    let (bytes, most) = (ty.bytes(), limits::BINDING_BYTES);
    let (code, problem) = match float {
        Some(float) if ty.dtype().is_float() && ty.dtype() != *float => {
            (Code::DtypeMismatch, format!("holds {float}, not {}", ty.dtype()))
        }
        _ if bytes < *least_bytes => {
            (Code::ShapeMismatch, format!("needs {least_bytes} bytes, and {ty} has {bytes}"))
        }
        _ if bytes > most => (Code::LimitExceeded, format!("can have at most {most} bytes")),
        _ => return Ok(stride.map_or(1, |stride| (bytes - least_bytes) / stride + 1) as u32),
    };
    Err(Error::new(code, format!("`{name}` {problem}")))
}

fn refusal(fault: Fault, Queue { capacity, depth }: Queue) -> Error {
    let exceeded = |detail: String| Error::new(Code::EnqueueOverflow, detail);
    let error = match fault {
        Fault::Capacity => {
            exceeded(format!("it enqueued more launches than its capacity of {capacity}"))
                .within("capacity")
        }
        Fault::Depth => {
            exceeded(format!("it enqueued a launch beyond its depth of {depth}")).within("depth")
        }
        Fault::Groups => exceeded(format!(
            "it enqueued more than {} workgroups in one generation",
            limits::KERNEL_GROUPS
        )),
        Fault::Flag => Error::new(
            Code::InvalidValue,
            "it enqueued with a flag that is not NO_WAIT, WAIT_KERNEL or WAIT_WORK_GROUP",
        ),
    };
    error.within("enqueue").within("attrs")
}

fn at_output(index: usize, error: Error) -> Error {
    error.within(index).within("outputs").within("attrs")
}
