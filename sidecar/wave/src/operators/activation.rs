//! The nonlinearities of neural networks.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI};

use super::entry::Class::{Float, Number};
use super::entry::{Operator, choice, data, float, int, operator};
use super::site::Site;
use crate::Result;
use crate::builder::Tensor;
use crate::program::{Combine, Op};

pub const OPERATORS: &[Operator] = &[
    operator("Relu", Number, "`max(X, 0)`.", |n| n.input(0).max(0)),
    operator("LeakyRelu", Float, "`X`, times `alpha` where it is negative.", |n| {
        where_negative(n.input(0), n.input(0).mul(n.float("alpha"))?)
    })
    .with(&[float("alpha", 0.01)]),
    operator("PRelu", Number, "`X`, times `slope` where it is negative.", |n| {
        let x = n.input(0);
        where_negative(x, x.mul(n.broadcast(1, &x.shape())?)?)
    })
    .takes(&[data("X"), data("slope")]),
    operator("Elu", Float, "`X`, or `alpha * (exp(X) - 1)` where it is negative.", |n| {
        elu(n, n.input(0))
    })
    .with(&[float("alpha", 1.0)]),
    operator("Selu", Float, "`Elu`, times `gamma`.", |n| elu(n, n.input(0))?.mul(n.float("gamma")))
        .with(&[float("alpha", 1.673_263_2), float("gamma", 1.050_701)]),
    operator("Celu", Float, "`X`, or `alpha * (exp(X / alpha) - 1)` where it is negative.", |n| {
        elu(n, n.input(0).div(n.float("alpha"))?)
    })
    .with(&[float("alpha", 1.0)]),
    operator("ThresholdedRelu", Float, "`X` where it is above `alpha`, and 0 elsewhere.", |n| {
        n.input(0).greater(n.float("alpha"))?.select(n.input(0), 0)
    })
    .with(&[float("alpha", 1.0)]),
    operator("Sigmoid", Float, "`1 / (1 + exp(-X))`.", |n| sigmoid(n.input(0))),
    operator("Swish", Float, "`X * Sigmoid(alpha * X)`.", |n| {
        n.input(0).mul(sigmoid(n.input(0).mul(n.float("alpha"))?)?)
    })
    .with(&[float("alpha", 1.0)]),
    operator("HardSigmoid", Float, "`alpha * X + beta`, kept between 0 and 1.", |n| {
        hard_sigmoid(n.input(0), n.float("alpha"), n.float("beta"))
    })
    .with(&[float("alpha", 0.2), float("beta", 0.5)]),
    operator("HardSwish", Float, "`X` times `X / 6 + 1 / 2` kept between 0 and 1.", |n| {
        n.input(0).mul(hard_sigmoid(n.input(0), 1.0 / 6.0, 0.5)?)
    }),
    operator("Softplus", Float, "`log(1 + exp(X))`, without overflow.", |n| softplus(n.input(0))),
    operator("Mish", Float, "`X * tanh(Softplus(X))`.", |n| {
        n.input(0).mul(softplus(n.input(0))?.unary(Op::Tanh)?)
    }),
    operator("Softsign", Float, "`X / (1 + abs(X))`.", |n| {
        n.input(0).div(n.input(0).abs()?.add(1)?)
    }),
    operator("Gelu", Float, "`X` times the normal distribution function of `X`.", gelu)
        .with(&[choice("approximate", &["none", "tanh"])]),
    operator("Softmax", Float, "`exp(X)`, scaled to sum to 1 along `axis`.", |n| {
        softmax(n.input(0), n.axis("axis", n.input(0).rank())?)
    })
    .with(&[int("axis", -1)]),
    operator("LogSoftmax", Float, "The logarithm of `Softmax`.", |n| {
        let axis = n.axis("axis", n.input(0).rank())?;
        let shifted = below_greatest(n.input(0), axis)?;
        shifted.sub(shifted.exp()?.sum(&[axis])?.unary(Op::Log)?)
    })
    .with(&[int("axis", -1)]),
];

fn where_negative<'b>(x: Tensor<'b>, replacement: Tensor<'b>) -> Result<Tensor<'b>> {
    x.replace(x.less(0)?, replacement)
}

fn elu<'b>(n: &Site<'_, 'b>, exponent: Tensor<'b>) -> Result<Tensor<'b>> {
    where_negative(n.input(0), exponent.unary(Op::Expm1)?.mul(n.float("alpha"))?)
}

pub fn sigmoid(x: Tensor) -> Result<Tensor> {
    x.neg()?.exp()?.add(1)?.reciprocal()
}

fn softplus(x: Tensor) -> Result<Tensor> {
    x.max(0)?.add(x.abs()?.neg()?.exp()?.unary(Op::Log1p)?)
}

fn hard_sigmoid(x: Tensor, alpha: f64, beta: f64) -> Result<Tensor> {
    x.mul(alpha)?.add(beta)?.min(1)?.max(0)
}

fn gelu<'b>(n: &Site<'_, 'b>) -> Result<Tensor<'b>> {
    let x = n.input(0).widen()?;
    let odd_part = match n.text("approximate") {
        "tanh" => {
            let cubic = x.square()?.mul(x)?.mul(0.044715)?.add(x)?;
            cubic.mul(FRAC_2_SQRT_PI * FRAC_1_SQRT_2)?.unary(Op::Tanh)?
        }
        _ => x.mul(FRAC_1_SQRT_2)?.unary(Op::Erf)?,
    };
    x.mul(0.5)?.mul(odd_part.add(1)?)
}

/// Shifts each line so that no exponential of it overflows.
fn below_greatest(x: Tensor, axis: usize) -> Result<Tensor> {
    let x = x.widen()?;
    x.sub(x.reduce(Combine::Max, &[axis])?)
}

pub fn softmax(x: Tensor, axis: usize) -> Result<Tensor> {
    let weights = below_greatest(x, axis)?.exp()?;
    weights.div(weights.sum(&[axis])?)
}
