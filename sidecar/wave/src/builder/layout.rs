//! Primitives that move elements and compute nothing.

use super::{Tensor, check_same_dtype, shape_mismatch};
use crate::program::{Affine, Coordinate, Prim};
use crate::{Code, Dtype, Error, Result, Shape, TensorType};

/// Where on one axis of its source a gather reads.
#[derive(Clone)]
pub enum Place<'b> {
    Affine(Affine),
    /// `i64` coordinates that broadcast to the result. They are clamped to the axis.
    Data(Tensor<'b>),
}

/// The source coordinate that is the result's coordinate on `axis`.
pub fn along(axis: usize) -> Affine {
    Affine { offset: 0, steps: smallvec::smallvec![(axis, 1)] }
}

pub fn with_extent(shape: &[usize], axis: usize, extent: usize) -> Shape {
    let mut shape = Shape::from(shape);
    shape[axis] = extent;
    shape
}

/// The shape that two others broadcast to.
pub fn common_shape(a: &[usize], b: &[usize]) -> Result<Shape> {
    let (longer, shorter) = if a.len() < b.len() { (b, a) } else { (a, b) };
    let mut shape = Shape::from(longer);
    for (extent, &other) in shape.iter_mut().rev().zip(shorter.iter().rev()) {
        if *extent == 1 {
            *extent = other;
        } else if other != 1 && other != *extent {
            return Err(shape_mismatch(format!("extents {extent} and {other} do not broadcast")));
        }
    }
    Ok(shape)
}

impl<'b> Tensor<'b> {
    pub fn reshape(self, shape: &[usize]) -> Result<Self> {
        let (have, want) =
            (self.elements(), TensorType::of_any_rank(self.dtype(), shape)?.elements());
        if have != want {
            return Err(shape_mismatch(format!("{have} elements do not fill the shape {shape:?}")));
        }
        let prim = self.uniform().map_or(Prim::Reshape(self.value), Prim::Fill);
        self.builder.push(prim, self.dtype(), shape)
    }

    /// Reads this tensor at one affine coordinate for each of its axes.
    pub fn view(self, shape: &[usize], mut coordinates: Vec<Affine>) -> Result<Self> {
        assert_eq!(coordinates.len(), self.rank());
        for (coordinate, extent) in coordinates.iter_mut().zip(self.shape()) {
            confine(coordinate, shape, extent)?;
        }
        let view = Prim::View { source: self.value, coordinates };
        self.builder.push(self.uniform().map_or(view, Prim::Fill), self.dtype(), shape)
    }

    /// Reads this tensor at one place for each of its axes. An empty one reads as zeros.
    pub fn gather(self, shape: &[usize], places: Vec<Place<'b>>) -> Result<Self> {
        assert_eq!(places.len(), self.rank());
        if self.elements() == 0 {
            return self.builder.full(self.dtype(), shape, 0.0);
        }
        let coordinate = |(place, extent)| match place {
            Place::Affine(mut affine) => {
                confine(&mut affine, shape, extent).map(|()| Coordinate::Affine(affine))
            }
            Place::Data(data) => {
                check_same_dtype(data.dtype(), Dtype::I64)?;
                let data = data.broadcast(shape)?;
                Ok(data
                    .counts_within(extent)
                    .map_or(Coordinate::Data(data.value), Coordinate::Affine))
            }
        };
        let coordinates = places.into_iter().zip(self.shape()).map(coordinate);
        let coordinates = coordinates.collect::<Result<Vec<_>>>()?;
        let affine = coordinates.iter().map(|coordinate| match coordinate {
            Coordinate::Affine(affine) => Some(affine.clone()),
            Coordinate::Data(_) => None,
        });
        if let Some(coordinates) = affine.collect() {
            return self.view(shape, coordinates);
        }
        let gather = Prim::Gather { source: self.value, coordinates };
        self.builder.push(self.uniform().map_or(gather, Prim::Fill), self.dtype(), shape)
    }

    /// Like a gather whose coordinates are the result's own, except on `axis`.
    pub fn gather_along(self, axis: usize, coordinates: Self) -> Result<Self> {
        let mut places: Vec<_> = (0..self.rank()).map(|a| Place::Affine(along(a))).collect();
        places[axis] = Place::Data(coordinates);
        self.gather(&coordinates.shape(), places)
    }

    /// Replaces `axis` by the axes of `indices`, which pick along it.
    pub fn take(self, axis: usize, indices: Self) -> Result<Self> {
        let (own, picked) = (self.shape(), indices.shape());
        let shape = [&own[..axis], &picked, &own[axis + 1..]].concat();
        // One constant index needs no gather.
        if let Some(index) = indices.uniform().filter(|_| self.elements() > 0) {
            let offset = index.to_i128().clamp(0, own[axis] as i128 - 1) as i64;
            let front = (0..axis).map(along).chain([Affine { offset, ..Affine::default() }]);
            return self.view(
                &shape,
                front.chain((axis + picked.len()..shape.len()).map(along)).collect(),
            );
        }
        let spread = indices.view(&shape, (axis..axis + picked.len()).map(along).collect())?;
        let place = |a: usize| match a.cmp(&axis) {
            std::cmp::Ordering::Less => Place::Affine(along(a)),
            std::cmp::Ordering::Equal => Place::Data(spread),
            std::cmp::Ordering::Greater => Place::Affine(along(a + picked.len() - 1)),
        };
        self.gather(&shape, (0..own.len()).map(place).collect())
    }

    pub fn broadcast(self, shape: &[usize]) -> Result<Self> {
        let Some(added) = shape.len().checked_sub(self.rank()) else {
            let (from, to) = (self.rank(), shape.len());
            return Err(shape_mismatch(format!("rank {from} does not broadcast to rank {to}")));
        };
        let coordinate = |(extent, axis): (usize, usize)| match extent {
            1 => Ok(Affine::default()),
            _ if extent == shape[axis] => Ok(along(axis)),
            _ => Err(shape_mismatch(format!(
                "extent {extent} does not broadcast to {}",
                shape[axis]
            ))),
        };
        self.view(
            shape,
            self.shape().into_iter().zip(added..).map(coordinate).collect::<Result<_>>()?,
        )
    }

    /// The result's axis `i` is this tensor's axis `order[i]`. `order` is a permutation.
    pub fn permute(self, order: &[usize]) -> Result<Self> {
        let mut coordinates = vec![Affine::default(); order.len()];
        order.iter().enumerate().for_each(|(to, &from)| coordinates[from] = along(to));
        self.view(&order.iter().map(|&from| self.extent(from)).collect::<Shape>(), coordinates)
    }

    pub fn move_axis(self, from: usize, to: usize) -> Result<Self> {
        let mut order: Vec<_> = (0..self.rank()).filter(|&axis| axis != from).collect();
        order.insert(to, from);
        self.permute(&order)
    }

    /// Swaps the last two axes.
    pub fn transpose(self) -> Result<Self> {
        self.move_axis(self.rank() - 1, self.rank() - 2)
    }

    /// `count` elements of `axis`, `step` apart, from `start`.
    pub fn stride(self, axis: usize, start: i64, step: i64, count: usize) -> Result<Self> {
        let mut coordinates: Vec<_> = (0..self.rank()).map(along).collect();
        coordinates[axis] = Affine { offset: start, steps: smallvec::smallvec![(axis, step)] };
        self.view(&with_extent(&self.shape(), axis, count), coordinates)
    }

    pub fn slice(self, axis: usize, start: usize, count: usize) -> Result<Self> {
        self.stride(axis, start as i64, 1, count)
    }

    /// Adds an axis of extent 1.
    pub fn unsqueeze(self, axis: usize) -> Result<Self> {
        let mut shape = self.shape();
        shape.insert(axis, 1);
        self.reshape(&shape)
    }

    /// Adds axes of extent 1 up to `rank`, so that this tensor's own start at `first`.
    pub fn align(self, first: usize, rank: usize) -> Result<Self> {
        let mut shape = Shape::from_elem(1, rank);
        shape[first..first + self.rank()].copy_from_slice(&self.shape());
        self.reshape(&shape)
    }

    /// Drops `axes`, whose extents are 1.
    pub fn squeeze(self, axes: &[usize]) -> Result<Self> {
        let kept = (0..self.rank()).filter(|axis| !axes.contains(axis));
        self.reshape(&kept.map(|axis| self.extent(axis)).collect::<Shape>())
    }

    /// Gives `axis` a new extent, with the elements moved up by `before` and `filler` around them.
    pub fn pad_with(self, axis: usize, before: i64, extent: usize, filler: Self) -> Result<Self> {
        let shape = with_extent(&self.shape(), axis, extent);
        let at = self.builder.iota(&shape, axis)?.sub(before)?;
        let inside = at.at_least(0)?.and(at.less(self.extent(axis) as i64)?)?;
        inside.select(self.gather_along(axis, at)?, filler)
    }

    /// Pads with zeros.
    pub fn pad(self, axis: usize, before: i64, extent: usize) -> Result<Self> {
        self.pad_with(axis, before, extent, self.builder.full(self.dtype(), &[], 0.0)?)
    }

    /// Joins at least one tensor, as a balanced tree of pairs.
    pub fn concat(parts: &[Self], axis: usize) -> Result<Self> {
        if let [only] = parts {
            return Ok(*only);
        }
        let (front, back) = parts.split_at(parts.len() / 2);
        let (front, back) = (Self::concat(front, axis)?, Self::concat(back, axis)?);
        check_same_dtype(front.dtype(), back.dtype())?;
        if front.rank() != back.rank() || axis >= front.rank() {
            let detail = "tensors of different ranks cannot be joined";
            return Err(Error::new(Code::RankMismatch, detail));
        }
        if let Some(at) =
            (0..front.rank()).find(|&a| a != axis && front.extent(a) != back.extent(a))
        {
            let (a, b) = (front.extent(at), back.extent(at));
            return Err(shape_mismatch(format!("extents {a} and {b} differ on axis {at}")));
        }
        let seam = front.extent(axis);
        let shape = with_extent(&front.shape(), axis, seam + back.extent(axis));
        let at = front.builder.iota(&shape, axis)?;
        let back = back.gather_along(axis, at.sub(seam as i64)?)?;
        at.less(seam as i64)?.select(front.gather_along(axis, at)?, back)
    }
}

/// Drops the steps that are never taken, and checks that the rest stay within `extent`.
fn confine(coordinate: &mut Affine, shape: &[usize], extent: usize) -> Result<()> {
    if TensorType::of_any_rank(Dtype::Bool, shape)?.elements() == 0 {
        return Ok(());
    }
    coordinate.steps.retain(|(axis, step)| *step != 0 && shape[*axis] > 1);
    let reaches = || {
        coordinate.steps.iter().map(|&(axis, step)| i128::from(step) * (shape[axis] as i128 - 1))
    };
    let low = i128::from(coordinate.offset) + reaches().map(|reach| reach.min(0)).sum::<i128>();
    let high = i128::from(coordinate.offset) + reaches().map(|reach| reach.max(0)).sum::<i128>();
    if low < 0 || high >= extent as i128 {
        return Err(shape_mismatch(format!(
            "{low}..={high} is outside an axis of extent {extent}"
        )));
    }
    Ok(())
}
