//! Matrix products.

use super::entry::Class::Number;
use super::entry::{Operator, data, flag, float, operator};
use super::site::Site;
use crate::builder::Tensor;
use crate::{Dtype, Result, limits};

pub const OPERATORS: &[Operator] = &[
    operator("MatMul", Number, "The matrix product, as NumPy's `matmul`.", matmul)
        .takes(&[data("A"), data("B")]),
    operator(
        "Gemm",
        Number,
        "`alpha * A @ B + beta * C`, with `A` and `B` optionally transposed.",
        gemm,
    )
    .takes(&[data("A"), data("B"), data("C").optional()])
    .with(&[
        float("alpha", 1.0),
        float("beta", 1.0),
        flag("transA", false),
        flag("transB", false),
    ]),
];

fn matmul<'b>(n: &Site<'_, 'b>) -> Result<Tensor<'b>> {
    product(n.ranked(0, 1..=limits::RANK)?, n.ranked(1, 1..=limits::RANK)?)
}

/// The product of matrices or vectors.
pub fn product<'b>(a: Tensor<'b>, b: Tensor<'b>) -> Result<Tensor<'b>> {
    let left = if a.rank() == 1 { a.unsqueeze(0)? } else { a };
    let right = if b.rank() == 1 { b.unsqueeze(1)? } else { b };
    let product = left.matmul(right)?;
    let added = [(a, product.rank() - 2), (b, product.rank() - 1)];
    let added: Vec<_> =
        added.iter().filter(|(x, _)| x.rank() == 1).map(|(_, axis)| *axis).collect();
    if added.is_empty() { Ok(product) } else { product.squeeze(&added) }
}

fn gemm<'b>(n: &Site<'_, 'b>) -> Result<Tensor<'b>> {
    let matrix = |index, transposed| {
        let matrix = n.ranked(index, 2..=2)?;
        if n.flag(transposed) { matrix.transpose() } else { Ok(matrix) }
    };
    let (alpha, beta) = (n.float("alpha"), n.float("beta"));
    let needs_floats =
        !n.input(0).dtype().is_float() && (alpha.fract() != 0.0 || beta.fract() != 0.0);
    let scale = |x: Tensor<'b>, factor: f64| {
        let x = if needs_floats { x.cast(Dtype::F64)? } else { x };
        if factor == 1.0 { Ok(x) } else { x.mul(factor) }
    };
    let product = scale(matrix(0, "transA")?.matmul(matrix(1, "transB")?)?, alpha)?;
    let addend = n.optional(2).map(|_| n.broadcast(2, &product.shape())).transpose()?;
    match addend.filter(|_| beta != 0.0) {
        Some(addend) => product.add(scale(addend, beta)?),
        None => Ok(product),
    }
}
