//! The nodes that a random wave is made of.

use serde_json::{Value, json};
use wavegate_wave::{Dtype, HostTensor, Scalar, TensorType};

use super::Rounding::{self, Curves, Jumps, Sums};
use super::{Grower, Proposal, TENSOR_ELEMENTS, Tensor};
use crate::workloads::{list, node, scalar};

const MOVES: Rounding = Sums(1.0);

impl Proposal {
    fn new(op: &'static str, x: &Tensor, rounding: Rounding) -> Self {
        Self { op, inputs: vec![x.name.clone()], attributes: json!({}), outputs: 1, rounding }
    }

    fn and(mut self, input: String) -> Self {
        self.inputs.push(input);
        self
    }

    fn with(self, attributes: Value) -> Self {
        Self { attributes, ..self }
    }
}

impl Tensor {
    fn shape(&self) -> &[usize] {
        self.value.ty().shape()
    }

    fn dtype(&self) -> Dtype {
        self.value.ty().dtype()
    }
}

impl Grower {
    pub(super) fn propose(&mut self, x: &Tensor) -> Option<Proposal> {
        // Few tensors can take a window, so those that can often do.
        let is_image = x.shape().len() >= 3 && x.dtype().is_float();
        match self.rng.u8(..if is_image { 28 } else { 19 }) {
            0..3 => Some(self.unary(x)),
            3..7 => self.binary(x),
            7..10 => self.view(x),
            10..12 => self.indexing(x),
            12..16 => self.along_axis(x),
            16..18 => self.product(x),
            18 => self.repeat(x),
            _ => self.window(x),
        }
    }

    fn axis(&mut self, x: &Tensor) -> Option<usize> {
        self.rng.choice(0..x.shape().len())
    }

    fn list(&mut self, values: impl IntoIterator<Item = usize>) -> String {
        self.constant(list(&values.into_iter().map(|value| value as i64).collect::<Vec<_>>()))
    }

    /// An earlier tensor of this type, or a new input.
    fn operand(&mut self, dtype: Dtype, shape: &[usize]) -> Option<Tensor> {
        let fitting =
            self.tensors.iter().filter(|tensor| tensor.dtype() == dtype && tensor.shape() == shape);
        let earlier =
            self.rng.choice(fitting.cloned().collect::<Vec<_>>()).filter(|_| self.rng.bool());
        let small = shape.iter().product::<usize>() <= TENSOR_ELEMENTS;
        earlier.or_else(|| small.then(|| self.input(dtype, shape)))
    }

    fn broadcast_operand(&mut self, dtype: Dtype, x: &Tensor) -> Option<Tensor> {
        let mut shape = x.shape().to_vec();
        if self.rng.bool() {
            shape.drain(..self.rng.usize(..=shape.len()));
            shape.iter_mut().filter(|_| self.rng.u8(..3) == 0).for_each(|extent| *extent = 1);
        }
        self.operand(dtype, &shape)
    }

    fn indices(&mut self, shape: &[usize], extent: usize) -> Option<String> {
        let ty = TensorType::new(Dtype::I64, shape).ok().filter(|_| extent > 0)?;
        let range = -(extent as i128)..extent as i128;
        let indices =
            (0..ty.elements()).map(|_| Scalar::from_i128(Dtype::I64, self.rng.i128(range.clone())));
        let indices = HostTensor::from_scalars(ty, indices).ok()?;
        Some(self.given(indices).name)
    }

    fn unary(&mut self, x: &Tensor) -> Proposal {
        match self.rng.u8(..4) {
            0 => Proposal::new(self.pick(&["Abs", "Neg", "Relu"]), x, MOVES),
            1 => Proposal::new(self.pick(&["Sign", "Not", "BitwiseNot", "Round"]), x, Jumps),
            2 => Proposal::new("Cast", x, Jumps).with(json!({"to": self.dtype()})),
            _ => {
                let curves = ["Tanh", "Sigmoid", "Erf", "Sin", "Atan", "Gelu", "Softplus", "Elu"];
                Proposal::new(self.pick(&curves), x, Curves(2.0))
            }
        }
    }

    fn binary(&mut self, x: &Tensor) -> Option<Proposal> {
        let y = self.broadcast_operand(x.dtype(), x)?;
        let (op, rounding) = match self.rng.u8(..6) {
            0..3 => (self.pick(&["Add", "Sub", "Max", "Min"]), Sums(2.0)),
            3 => ("Mul", Sums(x.size.max(y.size))),
            4 => (
                self.pick(&["Less", "Equal", "GreaterOrEqual", "Div", "Mod", "BitwiseXor", "Or"]),
                Jumps,
            ),
            _ => {
                let condition = self.broadcast_operand(Dtype::Bool, x)?;
                return Some(
                    Proposal::new("Where", &condition, MOVES).and(x.name.clone()).and(y.name),
                );
            }
        };
        Some(Proposal::new(op, x, rounding).and(y.name))
    }

    fn view(&mut self, x: &Tensor) -> Option<Proposal> {
        let (mut shape, moved) = (x.shape().to_vec(), |op| Proposal::new(op, x, MOVES));
        let mut order: Vec<_> = (0..shape.len()).collect();
        self.rng.shuffle(&mut order);
        Some(match self.rng.u8(..8) {
            0 | 1 => moved("Transpose").with(json!({"perm": order})),
            2 => moved("Reshape").and(self.list(order.iter().map(|&axis| shape[axis]))),
            3 => moved("Flatten").with(json!({"axis": self.rng.usize(..=shape.len())})),
            4 => {
                shape.insert(0, self.extent());
                moved("Expand").and(self.list(shape))
            }
            5 => {
                let (axis, step) = (self.axis(x)?, self.pick(&[1, 1, 2, -1, -3]));
                let (start, end) = (self.rng.i64(0..=shape[axis] as i64 / 2), i64::from(i32::MAX));
                let bounds = if step > 0 { [start, end] } else { [-1 - start, -end] };
                let lists = bounds.into_iter().chain([axis as i64, step]);
                lists.fold(moved("Slice"), |slice, value| slice.and(self.constant(list(&[value]))))
            }
            6 => {
                let axis = self.axis(x)?;
                shape[axis] = self.extent();
                moved("Concat")
                    .and(self.operand(x.dtype(), &shape)?.name)
                    .with(json!({"axis": axis}))
            }
            _ => {
                let pads: Vec<_> = (0..2 * shape.len()).map(|_| self.rng.usize(..3)).collect();
                let mode = self.pick(&["constant", "edge", "reflect"]);
                moved("Pad").and(self.list(pads)).with(json!({"mode": mode}))
            }
        })
    }

    fn indexing(&mut self, x: &Tensor) -> Option<Proposal> {
        let (axis, mut shape) = (self.axis(x)?, x.shape().to_vec());
        let extent = std::mem::replace(&mut shape[axis], self.extent().min(33));
        let moved = |op| Proposal::new(op, x, MOVES).with(json!({"axis": axis}));
        Some(match self.rng.u8(..3) {
            0 => moved("Gather").and(self.indices(&shape[axis..=axis], extent)?),
            1 => moved("GatherElements").and(self.indices(&shape, extent)?),
            _ => {
                let updates = self.operand(x.dtype(), &shape)?;
                let scatter = Proposal::new("ScatterElements", x, Sums(1.0 + shape[axis] as f64));
                let attributes =
                    json!({"axis": axis, "reduction": self.pick(&["none", "add", "max"])});
                scatter.and(self.indices(&shape, extent)?).and(updates.name).with(attributes)
            }
        })
    }

    fn along_axis(&mut self, x: &Tensor) -> Option<Proposal> {
        let axis = self.axis(x)?;
        let extent = x.shape()[axis];
        let along = |op, rounding| Proposal::new(op, x, rounding).with(json!({"axis": axis}));
        Some(match self.rng.u8(..10) {
            0..5 => {
                let axes: Vec<_> = (0..x.shape().len())
                    .filter(|&at| at == axis || self.rng.u8(..3) == 0)
                    .collect();
                let count = axes.iter().map(|&axis| x.shape()[axis] as f64).product();
                let reductions = [
                    ("ReduceSum", Sums(count)),
                    ("ReduceMax", MOVES),
                    ("ReduceMin", MOVES),
                    ("ReduceMean", Curves(4.0)),
                ];
                let (op, rounding) = self.pick(&reductions);
                Proposal::new(op, x, rounding)
                    .and(self.list(axes))
                    .with(json!({"keepdims": self.rng.u8(..2)}))
            }
            5 => along(self.pick(&["Softmax", "LogSoftmax"]), Curves(16.0)),
            6 => along(self.pick(&["ArgMax", "ArgMin"]), Jumps),
            7 => Proposal::new("CumSum", x, Sums(extent as f64))
                .and(self.constant(scalar(Dtype::I64, axis))),
            8 => Proposal { outputs: 2, ..along("Sort", Jumps) },
            _ => {
                let keep = self.rng.usize(..=extent.min(40));
                let top = Proposal { outputs: 2, ..along("TopK", Jumps) }.and(self.list([keep]));
                top.with(json!({"axis": axis, "largest": self.rng.u8(..2)}))
            }
        })
    }

    fn product(&mut self, x: &Tensor) -> Option<Proposal> {
        let (&k, n) = (x.shape().last()?, self.extent());
        let transposed = x.shape().len() == 2 && self.rng.bool();
        let batch =
            if self.rng.bool() { &x.shape()[..x.shape().len().saturating_sub(2)] } else { &[] };
        let y =
            self.operand(x.dtype(), &[batch, &if transposed { [n, k] } else { [k, n] }].concat())?;
        let rounding = Sums((k + 1) as f64 * x.size.max(y.size));
        if !transposed {
            return Some(Proposal::new("MatMul", x, rounding).and(y.name));
        }
        let bias = self.input(x.dtype(), &[n]);
        Some(
            Proposal::new("Gemm", x, rounding)
                .and(y.name)
                .and(bias.name)
                .with(json!({"transB": 1})),
        )
    }

    fn window(&mut self, x: &Tensor) -> Option<Proposal> {
        let ([_, channels], space) =
            x.shape().split_first_chunk().filter(|(_, space)| !space.is_empty())?;
        let mut each = |range: std::ops::Range<usize>| -> Vec<_> {
            space.iter().map(|_| self.rng.usize(range.clone())).collect()
        };
        let (kernel, strides, pads) = (each(2..4), each(1..3), each(0..2).repeat(2));
        let mut attributes = json!({"kernel_shape": kernel, "strides": strides, "pads": pads});
        if self.rng.u8(..3) == 0 {
            return Some(Proposal::new("MaxPool", x, MOVES).with(attributes));
        }
        let groups = self.pick(&[1, 1, *channels]).max(1);
        attributes["group"] = groups.into();
        let shape = [&[groups * self.rng.usize(1..6), channels / groups], &kernel[..]].concat();
        let weights = self.operand(x.dtype(), &shape)?;
        let terms = shape[1..].iter().product::<usize>() as f64;
        Some(
            Proposal::new("Conv", x, Sums(terms * x.size.max(weights.size)))
                .and(weights.name)
                .with(attributes),
        )
    }

    /// A loop whose two carried tensors feed each other, and that may stop before its limit.
    fn repeat(&mut self, x: &Tensor) -> Option<Proposal> {
        let y = self.operand(x.dtype(), x.shape())?;
        let (limit, last) = (self.rng.u8(..6), self.rng.u8(..6));
        let (limit, last) =
            (self.constant(scalar(Dtype::I64, limit)), self.constant(scalar(Dtype::I64, last)));
        let [turn, a, b, on, next] =
            ["turn", "a", "b", "on", "next"].map(|name| format!("{limit}_{name}"));
        let ty = json!({"dtype": x.dtype(), "shape": x.shape()});
        let step = format!("{next} {} {a} {b}", self.pick(&["Sub", "Max", "Add"]));
        let body = json!({
            "inputs": {&turn: {"dtype": "i64", "shape": []}, &a: ty, &b: ty},
            "nodes": [node(&step), node(&format!("{on} Less {turn} {last}"))],
            "outputs": [on, next, a],
        });
        let inputs = vec![limit, x.name.clone(), y.name];
        let rounding = if x.dtype().is_half() { Jumps } else { Sums(16.0) };
        Some(Proposal {
            op: "Repeat",
            inputs,
            attributes: json!({"body": body}),
            outputs: 3,
            rounding,
        })
    }
}
