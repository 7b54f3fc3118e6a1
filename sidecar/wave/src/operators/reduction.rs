//! Reductions, running sums and sorting.

use super::entry::Class::{Any, Integer, Number};
use super::entry::{
    Attribute, Kind, Operator, Port, data, flag, int, operator, operator_of_many, optional, port,
};
use super::site::{self, Site, at_attribute, at_input, invalid};
use crate::builder::{Tensor, shape_mismatch};
use crate::program::{Combine, Op};
use crate::{Dtype, Result};

const REDUCED: &[Port] = &[data("data"), port("axes", Integer).optional().on_host()];
/// Before opset 18 the axes were an attribute, and people still write them so.
const REDUCING: &[Attribute] =
    &[flag("keepdims", true), flag("noop_with_empty_axes", false), optional("axes", Kind::Ints)];
const FINDING: &[Attribute] =
    &[int("axis", 0), flag("keepdims", true), flag("select_last_index", false)];
const SORTED: &[Port] = &[data("values"), port("indices", Integer).optional()];

macro_rules! reduction {
    ($name:literal, $class:expr, $about:literal, $reduce:expr) => {
        operator($name, $class, $about, |n| reduce(n, $reduce)).takes(REDUCED).with(REDUCING)
    };
}

pub const OPERATORS: &[Operator] = &[
    reduction!("ReduceSum", Number, "The sum over `axes`.", |x, axes| x.sum(axes)),
    reduction!("ReduceMean", Number, "The mean over `axes`.", mean),
    reduction!("ReduceMax", Any, "The greatest over `axes`.", |x, axes| {
        x.reduce(Combine::Max, axes)
    }),
    reduction!("ReduceMin", Any, "The least over `axes`.", |x, axes| x.reduce(Combine::Min, axes)),
    reduction!("ReduceProd", Number, "The product over `axes`.", |x, axes| {
        x.reduce(Combine::Mul, axes)
    }),
    reduction!("ReduceL1", Number, "The sum of absolute values.", |x, axes| x.abs()?.sum(axes)),
    reduction!("ReduceL2", Number, "The Euclidean norm.", |x, axes| {
        as_float(x)?.square()?.sum(axes)?.sqrt()
    }),
    reduction!("ReduceSumSquare", Number, "The sum of squares.", |x, axes| x.square()?.sum(axes)),
    reduction!("ReduceLogSum", Number, "The logarithm of the sum.", |x, axes| {
        as_float(x)?.sum(axes)?.unary(Op::Log)
    }),
    reduction!("ReduceLogSumExp", Number, "`log(sum(exp(data)))`, without overflow.", log_sum_exp),
    operator("ArgMax", Number, "Where the greatest element is, or a NaN.", |n| {
        find(n, Combine::Max)
    })
    .gives(&[port("indices", Integer)])
    .with(FINDING),
    operator("ArgMin", Number, "Where the least element is, or a NaN.", |n| find(n, Combine::Min))
        .gives(&[port("indices", Integer)])
        .with(FINDING),
    operator("CumSum", Number, "The running sum along `axis`.", running_sum)
        .takes(&[data("X"), port("axis", Integer).on_host()])
        .with(&[flag("exclusive", false), flag("reverse", false)]),
    operator_of_many(
        "TopK",
        Number,
        "The `K` largest or smallest, in order; ties go to the lower index.",
        top,
    )
    .takes(&[data("X"), port("K", Integer).on_host()])
    .gives(SORTED)
    .with(&[int("axis", -1), flag("largest", true), flag("sorted", true)]),
    operator_of_many(
        "Sort",
        Any,
        "A stable sort along `axis`. NaN is greater than every number.",
        |n| {
            let (x, axis) = (n.input(0), n.axis("axis", n.input(0).rank())?);
            let x = if x.dtype() == Dtype::Bool { x.cast(Dtype::U8)? } else { x };
            x.sort(axis, n.flag("descending"), x.extent(axis)).map(Vec::from)
        },
    )
    .gives(SORTED)
    .with(&[int("axis", -1), flag("descending", false)]),
];

fn reduce<'b>(
    n: &Site<'_, 'b>,
    reduce: fn(Tensor<'b>, &[usize]) -> Result<Tensor<'b>>,
) -> Result<Tensor<'b>> {
    let x = n.input(0);
    let mut axes = match (n.host_axes(1, x.rank())?, n.ints("axes")) {
        (Some(_), Some(_)) => return Err(site::invalid_attribute("axes", "is also an input")),
        (None, Some(listed)) => {
            site::axes(listed, x.rank()).map_err(|e| at_attribute("axes", e))?
        }
        (axes, None) => axes.unwrap_or_default(),
    };
    if axes.is_empty() && !n.flag("noop_with_empty_axes") {
        axes.extend(0..x.rank());
    }
    let reduced = reduce(x, &axes)?;
    if n.flag("keepdims") { Ok(reduced) } else { reduced.squeeze(&axes) }
}

fn as_float(x: Tensor) -> Result<Tensor> {
    if x.dtype().is_float() { Ok(x) } else { x.cast(Dtype::F64) }
}

/// Integers are summed in 64 bits, where neither the sum nor the count is likely to wrap.
fn mean<'b>(x: Tensor<'b>, axes: &[usize]) -> Result<Tensor<'b>> {
    let is_narrow = x.dtype().is_integer() && x.dtype() != Dtype::U64;
    if is_narrow { x.cast(Dtype::I64)?.mean(axes) } else { x.mean(axes) }
}

fn log_sum_exp<'b>(x: Tensor<'b>, axes: &[usize]) -> Result<Tensor<'b>> {
    let x = as_float(x)?;
    let greatest = x.reduce(Combine::Max, axes)?;
    // Shifting by an infinity would give NaN.
    let shift = greatest.abs()?.less(f64::INFINITY)?.select(greatest, 0)?;
    x.sub(shift)?.exp()?.sum(axes)?.unary(Op::Log)?.add(shift)
}

/// Finds the extreme, and then the first or last place that holds it.
fn find<'b>(n: &Site<'_, 'b>, extreme: Combine) -> Result<Tensor<'b>> {
    let (x, axis) = (n.input(0).widen()?, n.axis("axis", n.input(0).rank())?);
    if x.extent(axis) == 0 {
        return Err(shape_mismatch(format!("axis {axis} is empty")));
    }
    let mut holds = x.equal(x.reduce(extreme, &[axis])?)?;
    if x.dtype().is_float() {
        holds = holds.or(x.is_nan()?)?;
    }
    let places = n.builder().iota(&x.shape(), axis)?;
    let found = match n.flag("select_last_index") {
        true => holds.select(places, 0)?.reduce(Combine::Max, &[axis])?,
        false => holds.select(places, i64::MAX)?.reduce(Combine::Min, &[axis])?,
    };
    if n.flag("keepdims") { Ok(found) } else { found.squeeze(&[axis]) }
}

fn running_sum<'b>(n: &Site<'_, 'b>) -> Result<Tensor<'b>> {
    let x = n.input(0);
    let axis = site::axis(n.host_int(1)?, x.rank()).map_err(|error| at_input(1, error))?;
    let length = x.extent(axis);
    let orient = |x: Tensor<'b>| match n.flag("reverse") {
        true => x.stride(axis, length as i64 - 1, -1, length),
        false => Ok(x),
    };
    let mut sums = orient(x)?.running_sum(axis)?;
    if n.flag("exclusive") {
        sums = sums.pad(axis, 1, length)?;
    }
    orient(sums)
}

fn top<'b>(n: &Site<'_, 'b>) -> Result<Vec<Tensor<'b>>> {
    let (x, axis) = (n.input(0), n.axis("axis", n.input(0).rank())?);
    let (k, length) = (n.host_int(1)?, x.extent(axis));
    match usize::try_from(k) {
        Ok(keep) if keep <= length => x.sort(axis, n.flag("largest"), keep).map(Vec::from),
        _ if k < 0 => Err(at_input(1, invalid(format!("K cannot be {k}")))),
        _ => Err(at_input(
            1,
            shape_mismatch(format!("K is {k}, but the axis has {length} elements")),
        )),
    }
}
