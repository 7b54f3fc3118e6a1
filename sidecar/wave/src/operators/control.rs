//! Branches, calls and loops.

use super::entry::Class::{Any, Bool, Integer};
use super::entry::{Kind, Operator, operator_of_many, port, required};
use super::site::Site;
use crate::builder::Tensor;
use crate::{Code, Dtype, Error, Result};

pub const OPERATORS: &[Operator] = &[
    operator_of_many(
        "If",
        Any,
        "The outputs of one of two waves, by a condition known on the host.",
        branch,
    )
    .takes(&[port("condition", Bool).on_host()])
    .gives(&[port("outputs", Any).repeated()])
    .with(&[required("then_branch", Kind::Graph), required("else_branch", Kind::Graph)]),
    operator_of_many("Call", Any, "Inlines the stored wave `wave`.", |n| {
        n.inline("wave", &n.inputs())
    })
    .takes(&[port("inputs", Any).optional().repeated()])
    .gives(&[port("outputs", Any).repeated()])
    .with(&[required("wave", Kind::WaveName)]),
    operator_of_many(
        "Repeat",
        Any,
        "Runs `body` on the device until it says to stop, at most `max_turns` times. The body \
         takes the turn's index and the carried tensors, and gives a go-on flag and their next \
         values. The outputs are their last values, then the number of turns run.",
        repeat,
    )
    .takes(&[port("max_turns", Integer), port("carried", Any).optional().repeated()])
    .gives(&[port("outputs", Any).repeated()])
    .with(&[required("body", Kind::Graph)]),
];

fn branch<'b>(n: &Site<'_, 'b>) -> Result<Vec<Tensor<'b>>> {
    let taken = if n.host_int(0)? != 0 { "then_branch" } else { "else_branch" };
    n.builder().note_branch();
    n.inline(taken, &[])
}

fn repeat<'b>(n: &Site<'_, 'b>) -> Result<Vec<Tensor<'b>>> {
    let max_turns = n.scalar(0)?.saturate_to_i64()?;
    let declared = n.graph("body").inputs.first().and_then(|index| index.dtype);
    let index_dtype = declared.filter(|dtype| dtype.is_integer()).unwrap_or(Dtype::I64);
    n.builder().repeat(max_turns, &n.inputs()[1..], |turn, carried| {
        let mut next = n.inline("body", &[&[turn.cast(index_dtype)?], carried].concat())?;
        check_body_outputs(&next, carried)
            .map_err(|e| e.within("outputs").within("body").within("attrs"))?;
        Ok((next.remove(0).reshape(&[])?, next))
    })
}

fn check_body_outputs(outputs: &[Tensor], carried: &[Tensor]) -> Result<()> {
    if outputs.len() != carried.len() + 1 {
        let (carried, given) = (carried.len(), outputs.len());
        let detail =
            format!("the body must give a flag and {carried} tensors, not {given} outputs");
        return Err(Error::new(Code::WrongArity, detail));
    }
    let flag = outputs[0];
    if flag.dtype() != Dtype::Bool || flag.elements() != 1 {
        let code = if flag.elements() == 1 { Code::DtypeMismatch } else { Code::ShapeMismatch };
        let detail = format!("the go-on flag must be one bool, not {}", flag.ty());
        return Err(Error::new(code, detail).within(0));
    }
    for (index, (next, current)) in outputs[1..].iter().zip(carried).enumerate() {
        if next.ty() != current.ty() {
            let code = if next.dtype() == current.dtype() {
                Code::ShapeMismatch
            } else {
                Code::DtypeMismatch
            };
            let detail = format!("a carried {} comes out of a turn as {}", current.ty(), next.ty());
            return Err(Error::new(code, detail).within(index + 1));
        }
    }
    Ok(())
}
