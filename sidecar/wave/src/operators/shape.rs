//! Operators that read a shape or give the same elements another.

use super::entry::Class::{Any, Integer};
use super::entry::{
    Attribute, Kind, Operator, choice, data, flag, int, operator, optional, port, required,
};
use super::site::{self, Site, at_attribute, at_input, extent, invalid, invalid_attribute};
use crate::builder::{Tensor, along, common_shape, shape_mismatch};
use crate::{Dtype, Result, Shape, TensorType};

const BLOCKSIZE: Attribute = required("blocksize", Kind::Int(None));

pub const OPERATORS: &[Operator] = &[
    operator("Identity", Any, "`X` itself.", |n| Ok(n.input(0))),
    operator("Shape", Any, "The extents from `start` up to `end`, as `i64`.", shape)
        .gives(&[port("shape", Integer)])
        .with(&[int("start", 0), optional("end", Kind::Int(None))]),
    operator("Size", Any, "The number of elements, as `i64`.", |n| {
        n.builder().full(Dtype::I64, &[], n.input(0).elements() as f64).map(Tensor::measured)
    })
    .gives(&[port("size", Integer)]),
    operator(
        "Reshape",
        Any,
        "The same elements in `shape`, where -1 is inferred and 0 copies an extent.",
        reshape,
    )
    .takes(&[data("data"), port("shape", Integer).on_host()])
    .with(&[flag("allowzero", false)]),
    operator("Flatten", Any, "A matrix whose rows are the axes before `axis`.", flatten)
        .with(&[int("axis", 1)]),
    operator("Squeeze", Any, "Drops `axes`, or else every axis of extent 1.", squeeze)
        .takes(&[data("data"), port("axes", Integer).optional().on_host()]),
    operator("Unsqueeze", Any, "Adds axes of extent 1, which are the result's `axes`.", unsqueeze)
        .takes(&[data("data"), port("axes", Integer).on_host()]),
    operator(
        "Transpose",
        Any,
        "Puts the axes in the order `perm`, or else reverses them.",
        transpose,
    )
    .with(&[optional("perm", Kind::Ints)]),
    operator("Expand", Any, "Broadcasts with `shape`.", |n| {
        n.input(0).broadcast(&common_shape(&n.input(0).shape(), &n.host_shape(1)?)?)
    })
    .takes(&[data("X"), port("shape", Integer).on_host()]),
    operator("Tile", Any, "Repeats the whole tensor along each axis.", tile)
        .takes(&[data("X"), port("repeats", Integer).on_host()]),
    operator("DepthToSpace", Any, "Moves channels into square blocks of pixels.", depth_to_space)
        .with(&[BLOCKSIZE, choice("mode", &["DCR", "CRD"])]),
    operator("SpaceToDepth", Any, "Moves square blocks of pixels into channels.", space_to_depth)
        .with(&[BLOCKSIZE]),
];

fn shape<'b>(n: &Site<'_, 'b>) -> Result<Tensor<'b>> {
    let shape = n.input(0).shape();
    let rank = shape.len() as i64;
    let clamp = |axis: i64| (if axis < 0 { axis + rank } else { axis }).clamp(0, rank) as usize;
    let range = clamp(n.int("start"))..clamp(n.optional_int("end").unwrap_or(rank));
    n.builder()
        .table(Dtype::I64, &[range.len()], |at| shape[range.start + at] as f64)
        .map(Tensor::measured)
}

fn reshape<'b>(n: &Site<'_, 'b>) -> Result<Tensor<'b>> {
    let (x, wanted) = (n.input(0), n.host_ints(1)?);
    let (mut shape, mut inferred) = (Shape::new(), None);
    for (axis, &value) in wanted.iter().enumerate() {
        let found = match value {
            -1 if inferred.replace(axis).is_none() => Ok(1),
            -1 => Err(invalid("only one extent can be -1")),
            0 if n.flag("allowzero") => Ok(0),
            0 => site::axis(axis as i64, x.rank()).map(|axis| x.extent(axis)),
            _ => extent(value.into()),
        };
        shape.push(found.map_err(|error| at_input(1, error))?);
    }
    let (known, all) = (TensorType::new(x.dtype(), &shape)?.elements(), x.elements());
    if let Some(axis) = inferred {
        if known == 0 || !all.is_multiple_of(known) {
            return Err(shape_mismatch(format!("{all} elements do not fill the shape {wanted:?}")));
        }
        shape[axis] = all / known;
    }
    x.reshape(&shape)
}

fn flatten<'b>(n: &Site<'_, 'b>) -> Result<Tensor<'b>> {
    let (x, shape) = (n.input(0), n.input(0).shape());
    let axis = if n.int("axis") == x.rank() as i64 { x.rank() } else { n.axis("axis", x.rank())? };
    x.reshape(&[shape[..axis].iter().product(), shape[axis..].iter().product()])
}

fn squeeze<'b>(n: &Site<'_, 'b>) -> Result<Tensor<'b>> {
    let x = n.input(0);
    let axes = n.host_axes(1, x.rank())?.unwrap_or_else(|| {
        n.builder().note_branch();
        (0..x.rank()).filter(|&axis| x.extent(axis) == 1).collect()
    });
    match axes.iter().find(|&&axis| x.extent(axis) != 1) {
        Some(&axis) => {
            Err(shape_mismatch(format!("axis {axis} has extent {}, not 1", x.extent(axis))))
        }
        None => x.squeeze(&axes),
    }
}

fn unsqueeze<'b>(n: &Site<'_, 'b>) -> Result<Tensor<'b>> {
    let mut shape = n.input(0).shape();
    let rank = shape.len() + n.input(1).elements();
    let mut axes = n.host_axes(1, rank)?.unwrap_or_default();
    axes.sort_unstable();
    axes.into_iter().for_each(|axis| shape.insert(axis, 1));
    n.input(0).reshape(&shape)
}

fn transpose<'b>(n: &Site<'_, 'b>) -> Result<Tensor<'b>> {
    let x = n.input(0);
    let order = match n.ints("perm") {
        None => (0..x.rank()).rev().collect(),
        Some(order) if order.len() == x.rank() => {
            site::axes(order, x.rank()).map_err(|error| at_attribute("perm", error))?
        }
        Some(_) => return Err(invalid_attribute("perm", &format!("must list {} axes", x.rank()))),
    };
    x.permute(&order)
}

fn tile<'b>(n: &Site<'_, 'b>) -> Result<Tensor<'b>> {
    let x = n.input(0);
    n.counted(1, x.rank())?;
    let repeats = n.host_shape(1)?;
    let pairs: Shape = repeats.into_iter().zip(x.shape()).flat_map(<[usize; 2]>::from).collect();
    let copies = x.view(&pairs, (0..x.rank()).map(|axis| along(2 * axis + 1)).collect())?;
    copies.reshape(&pairs.chunks(2).map(|pair| pair[0] * pair[1]).collect::<Shape>())
}

fn depth_to_space<'b>(n: &Site<'_, 'b>) -> Result<Tensor<'b>> {
    let (x, side) = (n.ranked(0, 4..=4)?, n.count("blocksize")?);
    let [batch, channels, height, width] = [0, 1, 2, 3].map(|axis| x.extent(axis));
    let depth = channels / side / side;
    let blocks = match n.text("mode") {
        "DCR" => x.reshape(&[batch, side, side, depth, height, width])?.move_axis(3, 1)?,
        _ => x.reshape(&[batch, depth, side, side, height, width])?,
    };
    blocks.permute(&[0, 1, 4, 2, 5, 3])?.reshape(&[batch, depth, height * side, width * side])
}

fn space_to_depth<'b>(n: &Site<'_, 'b>) -> Result<Tensor<'b>> {
    let (x, side) = (n.ranked(0, 4..=4)?, n.count("blocksize")?);
    let (batch, channels) = (x.extent(0), x.extent(1));
    let (height, width) = (x.extent(2) / side, x.extent(3) / side);
    let blocks = x.reshape(&[batch, channels, height, side, width, side])?;
    blocks.permute(&[0, 3, 5, 1, 2, 4])?.reshape(&[batch, channels * side * side, height, width])
}
