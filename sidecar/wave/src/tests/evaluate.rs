//! Runs a small program an element at a time, and holds it to what `program.rs` promises devices.

use std::collections::HashSet;

use foldhash::HashMap;

use crate::arithmetic::apply;
use crate::builder::compute;
use crate::program::{Combine, Node, Op, Prim, Program, Value};
use crate::{Contract, Dtype, HostTensor, Result, Scalar};

type Known = HashMap<Value, HostTensor>;

pub fn outputs(contract: &Contract, operands: &[HostTensor]) -> Result<Vec<HostTensor>> {
    let program = contract.program();
    check_promises(program);
    let mut known = Known::default();
    let mut evaluate = |&output: &Value| value(program, operands, output, &mut known);
    let mut outputs: Vec<_> = program.outputs.iter().map(&mut evaluate).collect();
    match outputs.pop_if(|_| contract.makes_checks()).map(|fault| fault.get(0).bits() as u32) {
        None | Some(0) => Ok(outputs),
        Some(word) => Err(contract.fault(word)),
    }
}

pub fn check_promises(program: &Program) {
    for (index, Node { prim, ty }) in program.nodes.iter().enumerate() {
        let sources = || prim.sources().into_iter().map(|source| program.ty(source));
        assert!(prim.sources().iter().all(|source| source.index() < index), "{prim:?}");
        assert!(ty.elements() > 0 || matches!(prim, Prim::Fill(_) | Prim::Operand(_)), "{prim:?}");
        assert!(sources().all(|source| source.elements() > 0), "{prim:?} reads nothing");
        let computes = match prim {
            Prim::Map { op, .. } => {
                assert!(sources().all(|source| source.shape() == ty.shape()), "{prim:?}");
                !matches!(op, Op::Cast | Op::Select)
            }
            Prim::Scatter { combine, .. } => combine.is_some(),
            _ => matches!(prim, Prim::Reduce { .. } | Prim::Scan { .. }),
        };
        assert!(!computes || sources().all(|source| !source.dtype().is_half()), "{prim:?}");
    }
}

fn value(
    program: &Program,
    operands: &[HostTensor],
    wanted: Value,
    known: &mut Known,
) -> HostTensor {
    let node = program.node(wanted);
    if !known.contains_key(&wanted) {
        if let Prim::Repeat { .. } = node.prim {
            repeat(program, operands, wanted, known);
        } else {
            node.prim
                .sources()
                .into_iter()
                .for_each(|source| _ = value(program, operands, source, known));
            let elements = elements(program, operands, node, known);
            known.insert(wanted, HostTensor::from_scalars(node.ty.clone(), elements).unwrap());
        }
    }
    known[&wanted].clone()
}

fn elements(program: &Program, operands: &[HostTensor], node: &Node, known: &Known) -> Vec<Scalar> {
    match &node.prim {
        Prim::Operand(at) => operands[*at].scalars().collect(),
        Prim::Conv { expanded, .. } | Prim::Fourier { expanded, .. } => {
            known[expanded].scalars().collect()
        }
        Prim::MatMul { left, right } => product(&known[left], &known[right]),
        Prim::Sort { .. } => sorted(node, known).map(|(element, _)| element).collect(),
        Prim::SortOrigins(sort) => {
            sorted(program.node(*sort), known).map(|(_, origin)| origin).collect()
        }
        Prim::Final { repeat, carry } => {
            let Prim::Repeat { carries, .. } = &program.node(*repeat).prim else {
                panic!("no loop")
            };
            known[&carries[*carry].current].scalars().collect()
        }
        Prim::Scatter { positions, distinct: true, .. } => {
            let inside =
                known[positions].scalars().filter(|at| at.bits() < node.ty.elements() as u64);
            let mut seen = HashSet::new();
            inside.for_each(|at| assert!(seen.insert(at), "two writes meet at {at:?}"));
            compute(node, known)
        }
        _ => compute(node, known),
    }
}

fn repeat(program: &Program, operands: &[HostTensor], repeat: Value, known: &mut Known) {
    let Node { prim: Prim::Repeat { turn, max_turns, go_on, carries }, ty } = program.node(repeat)
    else {
        panic!("no loop")
    };
    let count = |turns| {
        HostTensor::from_scalars(ty.clone(), [Scalar::from_i128(Dtype::I64, turns)]).unwrap()
    };
    for carry in carries {
        let initial =
            value(program, operands, program.node(carry.current).prim.sources()[1], known);
        known.insert(carry.current, initial);
    }
    let (mut turns, mut goes_on) = (0, true);
    while goes_on && turns < value(program, operands, *max_turns, known).get(0).to_i128() {
        let mut inside = known.clone();
        inside.insert(*turn, count(turns));
        goes_on = value(program, operands, *go_on, &mut inside).get(0).bits() != 0;
        known.extend(
            carries.iter().map(|c| (c.current, value(program, operands, c.next, &mut inside))),
        );
        turns += 1;
    }
    known.insert(repeat, count(turns));
}

fn product(left: &HostTensor, right: &HostTensor) -> Vec<Scalar> {
    let (&[.., m, k], &[.., n]) = (left.ty().shape(), right.ty().shape()) else {
        panic!("no matrix")
    };
    let dtype = left.ty().dtype().widened();
    let read = |matrix: &HostTensor, at| apply(Op::Cast, dtype, &[matrix.get(at)]);
    let element = |at: usize| {
        let (row, column) = (at / n, at / (m * n) * k * n + at % n);
        let terms = (0..k).map(|i| {
            apply(Op::Mul, dtype, &[read(left, row * k + i), read(right, column + i * n)])
        });
        terms.fold(Combine::Add.identity(dtype), |sum, term| apply(Op::Add, dtype, &[sum, term]))
    };
    (0..left.ty().elements() / k * n).map(element).collect()
}

/// Each element of a sort, with its origin.
fn sorted(node: &Node, known: &Known) -> impl Iterator<Item = (Scalar, Scalar)> {
    let Prim::Sort { source, axis, descending } = node.prim else { panic!("no sort") };
    let source = &known[&source];
    let (length, keep, inner) =
        (source.ty().shape()[axis], node.ty.shape()[axis], node.ty.strides()[axis]);
    let key = |x: Scalar| (x.to_f64().is_nan(), x.to_i128(), x.to_f64().max(f64::NEG_INFINITY));
    (0..node.ty.elements()).map(move |at| {
        let start = at / (keep * inner) * length * inner + at % inner;
        let mut line: Vec<_> = (0..length).map(|i| (source.get(start + i * inner), i)).collect();
        line.sort_by(|a, b| {
            let order = key(a.0).partial_cmp(&key(b.0)).unwrap();
            if descending { order.reverse() } else { order }
        });
        let (element, origin) = line[at / inner % keep];
        (element, Scalar::from_bits(Dtype::I64, origin as u64))
    })
}
