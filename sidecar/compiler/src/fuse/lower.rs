//! Writes the step that fills each stored value, in order and in its loop.

use foldhash::HashMap;
use smallvec::SmallVec;
use wavegate_wave::kernel::Dispatch;
use wavegate_wave::program::{Carry, Combine, Op, Prim, Value};
use wavegate_wave::{Dtype, Scalar, Shape, limits};

use super::axes;
use super::buffers::Buffers;
use super::expression::{Expression, Position};
use super::graph::{Graph, Scope};
use super::terms::{self, Terms};
use crate::plan::{
    Access, Buffer, BufferId, Conv, Fourier, Index, Lines, MatMul, Nest, Repeat, Role, Scan,
    Scatter, Sort, Step, Store, TenantKernel, TermId, TermKind,
};

pub fn lower(buffers: Buffers) -> (Vec<Buffer>, Vec<Step>) {
    let graph = buffers.graph;
    let mut lowering = Lowering {
        graph,
        buffers,
        bodies: HashMap::default(),
        origins: HashMap::default(),
        written: HashMap::default(),
        steps: vec![],
    };
    for &value in &graph.live {
        lowering.bodies.entry(graph.scope(value)).or_default().push(value);
        if let Prim::SortOrigins(sort) = graph.prim(value) {
            lowering.origins.insert(*sort, lowering.buffers.dense(value));
        } else if let Prim::Written { kernel, binding } = *graph.prim(value) {
            lowering.written.insert((kernel, binding), lowering.buffers.dense(value));
        }
    }
    lowering.scope(None);
    for (value, output) in std::mem::take(&mut lowering.buffers.copies) {
        lowering.copy(value, output);
    }
    (lowering.buffers.list, lowering.steps)
}

struct Lowering<'a> {
    graph: &'a Graph<'a>,
    buffers: Buffers<'a>,
    bodies: HashMap<Scope, Vec<Value>>,
    /// For each sort whose origins are read, their buffer.
    origins: HashMap<Value, BufferId>,
    /// The buffer of each kernel's binding that is read afterwards.
    written: HashMap<(Value, usize), BufferId>,
    steps: Vec<Step>,
}

impl Lowering<'_> {
    fn scope(&mut self, scope: Scope) {
        for value in self.bodies.remove(&scope).unwrap_or_default() {
            if let Prim::Repeat { turn, max_turns, go_on, carries } = self.graph.prim(value) {
                self.repeat(*turn, *max_turns, *go_on, carries);
            } else if self.buffers.storage.owner(value) == Some(value)
                && self.graph.ty(value).elements() > 0
            {
                let step = self.step(value, self.buffers.dense(value));
                self.steps.extend(step);
            }
        }
    }

    fn step(&mut self, value: Value, target: BufferId) -> Option<Step> {
        let graph = self.graph;
        let shaped = |value: Value| (self.buffers.dense(value), graph.ty(value).shape().into());
        Some(match *graph.prim(value) {
            Prim::Operand(_)
            | Prim::Literal(_)
            | Prim::SortOrigins(_)
            | Prim::Written { .. }
            | Prim::Turn
            | Prim::Carried { .. } => return None,
            Prim::Reduce { op, source, ref axes } => {
                Step::Nest(self.reduce(op, source, axes, target))
            }
            Prim::MatMul { left, right } => Step::MatMul(self.matmul(left, right, target)),
            Prim::Conv { input, weights, ref window, .. } => Step::Conv(Conv {
                input: shaped(input),
                weights: shaped(weights),
                output: shaped(value),
                window: window.clone(),
            }),
            Prim::Fourier { source, sign, .. } => Step::Fourier(Fourier {
                signals: graph.ty(source).shape()[0],
                length: graph.ty(source).shape()[1],
                sign,
                source: self.buffers.dense(source),
                result: target,
            }),
            Prim::Scan { source, axis } => Step::Scan(Scan {
                lines: Lines::along(graph.ty(source), axis),
                source: self.buffers.dense(source),
                sums: target,
            }),
            Prim::Sort { source, axis, descending } => Step::Sort(Sort {
                lines: Lines::along(graph.ty(source), axis),
                keep: graph.ty(value).shape()[axis],
                descending,
                source: self.buffers.dense(source),
                values: target,
                origins: match self.origins.get(&value) {
                    Some(&origins) => origins,
                    None => self.temporary(Dtype::I64, graph.ty(value).elements()),
                },
            }),
            Prim::Scatter { base, positions, updates, combine, distinct } => {
                let holds_base = matches!(self.buffers.list[target.0].role, Role::Output(output)
                    if graph.program.in_place.iter().any(|pair| pair.output == output));
                if !holds_base {
                    self.copy(base, target);
                }
                let (positions, updates) =
                    (self.buffers.dense(positions), self.buffers.dense(updates));
                Step::Scatter(Scatter { target, positions, updates, combine, distinct })
            }
            Prim::Kernel(ref dispatch) => Step::Kernel(self.kernel(value, dispatch, target)),
            _ => Step::Nest(self.elementwise(value, target, |terms, at| terms.compute(value, at))),
        })
    }

    fn kernel(&mut self, kernel: Value, dispatch: &Dispatch, status: BufferId) -> TenantKernel {
        let (mut buffers, mut blank) = (Vec::new(), Vec::new());
        for (binding, &initial) in dispatch.buffers.iter().enumerate() {
            if !dispatch.translation.bindings[binding].is_written {
                buffers.push(self.buffers.dense(initial));
                continue;
            }
            let written = self.written.get(&(kernel, binding)).copied();
            let buffer = written.unwrap_or_else(|| self.buffers.add(Role::Temporary, initial));
            match self.graph.prim(initial) {
                Prim::Fill(element) if element.bits() == 0 => blank.push(binding),
                _ => self.copy(initial, buffer),
            }
            buffers.push(buffer);
        }
        if dispatch.queue.is_some() {
            self.transfer(TermKind::Constant(Scalar::from_bits(Dtype::U32, 0)), status);
        }
        TenantKernel { dispatch: dispatch.clone(), buffers, blank, status }
    }

    fn temporary(&mut self, dtype: Dtype, elements: usize) -> BufferId {
        self.buffers.list.push(Buffer { role: Role::Temporary, dtype, elements, value: None });
        BufferId(self.buffers.list.len() - 1)
    }

    /// Builds a nest over `shape`, splitting its axes for as long as that saves divisions.
    fn nest(
        &self,
        shape: &[usize],
        columns: usize,
        build: impl Fn(&mut Expression) -> Store,
    ) -> Nest {
        let mut cuts = axes::cuts(shape);
        loop {
            let rows = axes::shape(cuts.clone()).expect("each cut falls inside an axis");
            let mut expression = Expression::new(&self.buffers, &rows);
            let stores = vec![build(&mut expression)];
            if let Some(cut) = expression.wanted_cut.filter(|_| rows.len() < limits::RANK) {
                cuts.push(cut);
                continue;
            }
            let mut nest = Nest {
                terms: expression.terms.list,
                stores,
                rows: rows.clone(),
                columns: Shape::new(),
            };
            terms::prune(&mut nest);
            axes::regrid(&mut nest, &rows, columns);
            axes::coalesce(&mut nest);
            return nest;
        }
    }

    fn elementwise(
        &self,
        like: Value,
        buffer: BufferId,
        element: impl Fn(&mut Expression, &Position) -> TermId,
    ) -> Nest {
        let ty = self.graph.ty(like);
        self.nest(ty.shape(), 1, |expression| {
            let index = expression.strided(ty.shape(), ty.strides().into_iter());
            let value = element(expression, &Position::Flat(index.clone()));
            Store { to: Access { buffer, index }, value }
        })
    }

    fn copy(&mut self, value: Value, target: BufferId) {
        if self.graph.ty(value).elements() > 0 {
            let nest = self.elementwise(value, target, |terms, at| terms.read(value, at));
            self.steps.push(Step::Nest(nest));
        }
    }

    fn copy_to_temporary(&mut self, value: Value) -> BufferId {
        let buffer = self.buffers.add(Role::Temporary, value);
        self.copy(value, buffer);
        buffer
    }

    fn reduce(&self, op: Combine, source: Value, reduced: &[usize], buffer: BufferId) -> Nest {
        let ty = self.graph.ty(source);
        let kept = (0..ty.rank()).filter(|axis| !reduced.contains(axis));
        let order: Shape = kept.chain(reduced.iter().copied()).collect();
        let shape: Shape = order.iter().map(|&axis| ty.shape()[axis]).collect();
        let columns: usize = reduced.iter().map(|&axis| ty.shape()[axis]).product();
        self.nest(&shape, columns, |expression| {
            let mut coordinates = vec![Index::default(); ty.rank()];
            for (position, &axis) in order.iter().enumerate() {
                coordinates[axis] = expression.coordinate(&shape, position);
            }
            let mut value = expression.read(source, &Position::Coordinates(coordinates));
            if columns > 1 {
                value = expression.terms.add(TermKind::Reduce(op, value), ty.dtype());
            }
            let index = expression.strided(&[ty.elements() / columns, columns], [1, 0].into_iter());
            Store { to: Access { buffer, index }, value }
        })
    }

    fn matmul(&mut self, left: Value, right: Value, buffer: BufferId) -> MatMul {
        let (left_ty, right_ty) = (self.graph.ty(left), self.graph.ty(right));
        let [ref batch @ .., m, k] = *left_ty.shape() else {
            unreachable!("operands are matrices")
        };
        let n = right_ty.shape()[batch.len() + 1];
        let rows: Shape = [batch, &[m, n]].concat().into();
        let (summed, to) = (left_ty.dtype().widened(), Access::dense(buffer, &rows));
        let epilogue = Nest::storing(TermKind::Product, summed, &rows, to);
        MatMul {
            batch: batch.into(),
            m,
            n,
            k,
            left: self.matrices(left),
            right: self.matrices(right),
            epilogue,
        }
    }

    /// A matmul's operand where it lies, or else in a copy.
    fn matrices(&mut self, value: Value) -> Access {
        let shape = self.graph.ty(value).shape();
        let mut expression = Expression::new(&self.buffers, shape);
        let coordinates = (0..shape.len()).map(|axis| expression.coordinate(shape, axis)).collect();
        let element = expression.read(value, &Position::Coordinates(coordinates));
        match expression.terms.list.swap_remove(element.0).kind {
            TermKind::Load(access) if access.index.terms.is_empty() => access,
            _ => Access::dense(self.copy_to_temporary(value), shape),
        }
    }

    fn repeat(&mut self, turn: Value, max_turns: Value, go_on: Value, carries: &[Carry]) {
        let (counter, limit) = (self.buffers.dense(turn), self.buffers.dense(max_turns));
        let (running, more) = (self.temporary(Dtype::Bool, 1), self.temporary(Dtype::Bool, 1));
        let number = |value| TermKind::Constant(Scalar::from_i128(Dtype::I64, value));
        let load = |buffer| TermKind::Load(Access::dense(buffer, &[]));
        for carry in carries {
            let Prim::Carried { initial, .. } = *self.graph.prim(carry.current) else {
                unreachable!("a carry's current value is carried")
            };
            self.copy(initial, self.buffers.dense(carry.current));
        }
        self.transfer(number(0), counter);
        self.scalar(Op::Less, Dtype::I64, [number(0), load(limit)], running);

        let outside = std::mem::take(&mut self.steps);
        self.scope(Some(turn));
        let go_on = self.settled(go_on);
        let moving =
            carries.iter().filter(|carry| self.graph.original(carry.next) != carry.current);
        let moving: Vec<&Carry> = moving.collect();
        let nexts: Vec<BufferId> = moving.iter().map(|carry| self.settled(carry.next)).collect();
        for (carry, next) in moving.into_iter().zip(nexts) {
            let whole = Access::dense(next, &[self.buffers.list[next.0].elements]);
            self.transfer(TermKind::Load(whole), self.buffers.dense(carry.current));
        }
        self.scalar(Op::Add, Dtype::I64, [load(counter), number(1)], counter);
        self.scalar(Op::Less, Dtype::I64, [load(counter), load(limit)], more);
        self.scalar(Op::And, Dtype::Bool, [load(go_on), load(more)], running);
        let body = std::mem::replace(&mut self.steps, outside);
        self.steps.push(Step::Repeat(Repeat { running, body }));
    }

    /// A buffer that holds a value, and that moving the carried tensors does not overwrite.
    fn settled(&mut self, value: Value) -> BufferId {
        match self.buffers.storage.owner(self.graph.original(value)) {
            Some(owner) if !matches!(self.graph.prim(owner), Prim::Carried { .. }) => {
                self.buffers.dense(owner)
            }
            _ => self.copy_to_temporary(value),
        }
    }

    /// Fills a buffer with a term over one axis.
    fn transfer(&mut self, kind: TermKind, target: BufferId) {
        let Buffer { dtype, elements, .. } = self.buffers.list[target.0];
        if elements > 0 {
            let to = Access::dense(target, &[elements]);
            let mut nest = Nest::storing(kind, dtype, &[elements], to);
            axes::coalesce(&mut nest);
            self.steps.push(Step::Nest(nest));
        }
    }

    fn scalar(&mut self, op: Op, dtype: Dtype, args: [TermKind; 2], target: BufferId) {
        let mut terms = Terms::default();
        let args: SmallVec<_> = args.into_iter().map(|kind| terms.add(kind, dtype)).collect();
        let value = terms.add(TermKind::Map(op, args), self.buffers.list[target.0].dtype);
        let stores = vec![Store { to: Access::dense(target, &[]), value }];
        self.steps.push(Step::Nest(Nest {
            rows: Shape::new(),
            columns: Shape::new(),
            terms: terms.list,
            stores,
        }));
    }
}
