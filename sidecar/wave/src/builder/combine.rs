//! Primitives in which many elements meet. All but the sort widen 16-bit floats.

use super::{Tensor, check_same_dtype, common_shape, shape_mismatch, with_extent};
use crate::program::{Combine, Prim, Window};
use crate::{Code, Dtype, Error, Result};

impl Tensor<'_> {
    /// The reduced axes stay, with extent 1.
    pub fn reduce(self, op: Combine, axes: &[usize]) -> Result<Self> {
        let x = self.widen()?;
        let axes = (0..x.rank()).filter(|axis| axes.contains(axis)).collect();
        let mut shape = x.shape();
        for &axis in &axes {
            shape[axis] = 1;
        }
        let prim = match x.elements() {
            0 => Prim::Fill(op.identity(x.dtype())),
            _ => Prim::Reduce { op, source: x.value, axes },
        };
        x.builder.push(prim, x.dtype(), &shape)
    }

    pub fn sum(self, axes: &[usize]) -> Result<Self> {
        self.reduce(Combine::Add, axes)
    }

    pub fn mean(self, axes: &[usize]) -> Result<Self> {
        let count: usize = axes.iter().map(|&axis| self.extent(axis)).product();
        self.sum(axes)?.div(count as i64)
    }

    pub fn running_sum(self, axis: usize) -> Result<Self> {
        let x = self.widen()?;
        x.builder.push(Prim::Scan { source: x.value, axis }, x.dtype(), &x.shape())
    }

    /// The first `keep` elements of a stable sort, and where they came from.
    pub fn sort(self, axis: usize, descending: bool, keep: usize) -> Result<[Self; 2]> {
        let shape = with_extent(&self.shape(), axis, keep);
        let sort = Prim::Sort { source: self.value, axis, descending };
        let values = self.builder.push(sort, self.dtype(), &shape)?;
        Ok([values, self.builder.push(Prim::SortOrigins(values.value), Dtype::I64, &shape)?])
    }

    /// See [`Prim::Scatter`].
    pub fn scatter(
        self,
        positions: Self,
        updates: Self,
        combine: Option<Combine>,
        distinct: bool,
    ) -> Result<Self> {
        check_same_dtype(self.dtype(), updates.dtype())?;
        if updates.elements() == 0 {
            return Ok(self);
        }
        let (base, updates) = match combine {
            Some(_) => (self.widen()?, updates.widen()?),
            None => (self, updates),
        };
        let positions = positions.broadcast(&updates.shape())?.value;
        let prim = Prim::Scatter {
            base: base.value,
            positions,
            updates: updates.value,
            combine,
            distinct,
        };
        self.builder.push(prim, base.dtype(), &base.shape())
    }

    /// The product of matrices in the last two axes. The axes before them broadcast.
    pub fn matmul(self, right: Self) -> Result<Self> {
        if self.dtype() != right.dtype() {
            check_same_dtype(self.dtype().widened(), right.dtype().widened())?;
            return self.widen()?.matmul(right.widen()?);
        }
        let (left_shape, right_shape) = (self.shape(), right.shape());
        let ([left_batch @ .., m, k], [right_batch @ .., depth, n]) = (&*left_shape, &*right_shape)
        else {
            return Err(Error::new(Code::RankMismatch, "a matrix has rank 2 or more"));
        };
        if k != depth {
            return Err(shape_mismatch(format!("the inner extents {k} and {depth} differ")));
        }
        let batch = common_shape(left_batch, right_batch)?;
        let batched = |matrix: [usize; 2]| [&batch[..], &matrix].concat();
        if batch.is_empty() {
            self.product(right, &[*m, *n])
        } else if right_batch.is_empty() {
            // One tall product is faster than many short ones that share their right side.
            let rows = batch.iter().product::<usize>() * m;
            self.reshape(&[rows, *k])?.product(right, &[rows, *n])?.reshape(&batched([*m, *n]))
        } else {
            let right = right.broadcast(&batched([*k, *n]))?;
            self.broadcast(&batched([*m, *k]))?.product(right, &batched([*m, *n]))
        }
    }

    fn product(self, right: Self, shape: &[usize]) -> Result<Self> {
        let dtype = self.dtype().widened();
        match self.elements() {
            0 => self.builder.full(dtype, shape, 0.0),
            _ => self.builder.push(
                Prim::MatMul { left: self.value, right: right.value },
                dtype,
                shape,
            ),
        }
    }

    /// Marks this tensor as the Fourier transform of `source`, for one kernel to take over.
    pub fn mark_as_transform(self, source: Self, sign: f64) -> Result<Self> {
        if source.elements() == 0 {
            return Ok(self);
        }
        let prim = Prim::Fourier { source: source.value, sign, expanded: self.value };
        self.builder.push(prim, source.dtype(), &source.shape())
    }

    /// Marks this tensor as the convolution of `input` with `weights`, for a library to take over.
    pub fn mark_as_convolution(self, input: Self, weights: Self, window: Window) -> Result<Self> {
        if input.elements() == 0 || weights.elements() == 0 {
            return Ok(self);
        }
        let (input, weights, expanded) = (input.value, weights.value, self.value);
        self.builder.push(
            Prim::Conv { input, weights, window, expanded },
            self.dtype(),
            &self.shape(),
        )
    }
}
