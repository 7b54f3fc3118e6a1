//! Turns a nest's terms into instructions over tiles.

use smallvec::SmallVec;
use wavegate_compiler::plan::{
    Access, BufferId, Index, Nest, Stage, Store, Term, TermId, TermKind,
};
use wavegate_wave::program::Op;
use wavegate_wave::{Dtype, Scalar};

use super::softmax::Softmax;
use super::walk::Walk;
use super::{Tiling, registers};
use crate::folds::Fold;
use crate::loops::{self, Map, WithScalar};
use crate::simd::MOST_LANES;
use crate::total::total_dtype;

const GATHER_NS: f64 = 1.0;
const SIMPLE_NS: f64 = 0.05;

pub type Register = usize;

/// Whether a register has an element for each row of the tile, or for each point.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Each {
    Row,
    Point,
    /// For each point, and the same in every tile.
    Task,
}

pub struct Instruction {
    pub action: Action,
    /// Unused by a fold and a store.
    pub to: Register,
    pub args: SmallVec<[Register; 3]>,
    pub each: Each,
    /// The bytes in an element that is moved.
    pub width: usize,
    pub cost_ns: f64,
}

pub enum Action {
    Fill(u64),
    /// Takes the part of a matmul's product that the tile covers.
    Product,
    Positions(Walk),
    /// Dense elements are used where they lie, unless the nest will overwrite them.
    Load {
        buffer: BufferId,
        walk: Walk,
        copy: bool,
    },
    /// A load whose argument shifts each row.
    LoadRows(BufferId, Walk),
    Gather(BufferId),
    /// Its arguments are each row's start, and the offsets that all rows share.
    GatherRows(BufferId),
    /// With the store that will take its result, if it may write there itself.
    Map(Mapping, Option<(BufferId, Walk)>),
    Spread,
    /// Combines the second argument into the first.
    Fold(Fold),
    Store(BufferId, Walk),
}

pub enum Mapping {
    Whole(Map),
    /// The second argument has an element for each row.
    ByRow(WithScalar),
    /// In place of a second argument, each run of the walk has one element of the buffer.
    ByRun(WithScalar, BufferId, Walk),
    Softmax,
}

/// One trip along the columns of some rows.
#[derive(Default)]
pub struct Pass {
    pub before: Vec<Instruction>,
    /// Runs for each tile of those rows.
    pub tile: Vec<Instruction>,
}

/// A reduction in progress.
pub struct Total {
    pub register: Register,
    pub width: usize,
    /// Adds the totals of one part of a row to those of another.
    pub merge: Fold,
}

#[derive(Default)]
pub struct Code {
    /// Runs once in each task.
    pub constants: Vec<Instruction>,
    pub passes: Vec<Pass>,
    pub after: Vec<Instruction>,
    pub totals: Vec<Total>,
    pub registers: usize,
    pub by_column: bool,
}

impl Code {
    /// About how many loops of arithmetic a tile takes, and at least one.
    pub fn loops(&self) -> usize {
        let by_row = self.after.iter().filter(|_| self.passes.is_empty());
        let all = self.passes.iter().flat_map(|pass| &pass.tile).chain(by_row);
        all.filter(|it| matches!(it.action, Action::Map(..) | Action::Fold(_))).count().max(1)
    }
}

pub fn compile(nest: &Nest, tiling: Tiling) -> Code {
    let stages = nest.stages();
    let unknown = vec![None; nest.terms.len()];
    let has_whole_rows = !tiling.by_column && tiling.columns == nest.column_count().max(MOST_LANES);
    let softmaxes = if has_whole_rows { Softmax::all(nest, &stages) } else { Vec::new() };
    let mut writer = Writer {
        softmaxes: &softmaxes,
        nest,
        tiling,
        stages: &stages,
        is_fixed: fixed(nest, tiling),
        code: Code { by_column: tiling.by_column, ..Code::default() },
        pass: Pass::default(),
        by_row: unknown.clone(),
        by_point: unknown.clone(),
        totals: unknown,
    };
    let (by_point, by_row): (Vec<_>, Vec<_>) =
        nest.stores.iter().partition(|store| nest.follows_columns(&store.to.index));
    for pass in 0..=stages.iter().map(|stage| stage.reductions).max().unwrap_or(0) {
        let is_due = |term: TermId| stages[term.0].reductions == pass;
        for (position, term) in nest.terms.iter().enumerate() {
            let is_inner = softmaxes.iter().any(|it| it.reductions.contains(&TermId(position)));
            if matches!(term.kind, TermKind::Reduce(_, source) if is_due(source) && !is_inner) {
                writer.fold(TermId(position));
            }
        }
        writer.store(by_point.iter().copied().filter(|store| is_due(store.value)), Each::Point);
        writer.end_pass();
    }
    writer.store(by_row.into_iter(), Each::Row);
    let mut code = Code { after: writer.pass.before, ..writer.code };
    registers::reuse(&mut code);
    code
}

/// For each term, whether it is the same in every tile of several.
fn fixed(nest: &Nest, tiling: Tiling) -> Vec<bool> {
    let has_whole_rows = tiling.columns == nest.column_count();
    let mut fixed: Vec<bool> = Vec::with_capacity(nest.terms.len());
    for Term { kind, .. } in &nest.terms {
        let ignores_rows = |index: &Index| {
            let along = has_whole_rows || !nest.follows_columns(index);
            along
                && nest.row_count() > 1
                && index.strides[..nest.rows.len()].iter().all(|&stride| stride == 0)
        };
        let own = !matches!(kind, TermKind::Reduce(..) | TermKind::Product)
            && kind.index().is_none_or(ignores_rows);
        fixed.push(own && kind.sources().iter().all(|source| fixed[source.0]));
    }
    fixed
}

struct Writer<'a> {
    nest: &'a Nest,
    tiling: Tiling,
    stages: &'a [Stage],
    softmaxes: &'a [Softmax],
    is_fixed: Vec<bool>,
    code: Code,
    pass: Pass,
    /// For each term, the registers that already hold it.
    by_row: Vec<Option<Register>>,
    by_point: Vec<Option<Register>>,
    totals: Vec<Option<Register>>,
}

impl Writer<'_> {
    fn push(
        &mut self,
        action: Action,
        args: &[Register],
        each: Each,
        dtype: Dtype,
        cost_ns: f64,
    ) -> Register {
        let to = self.code.registers;
        self.code.registers += 1;
        let (args, width) = (args.into(), dtype.bytes());
        self.list(each).push(Instruction { action, to, args, each, width, cost_ns });
        to
    }

    fn list(&mut self, each: Each) -> &mut Vec<Instruction> {
        match each {
            Each::Row => &mut self.pass.before,
            Each::Point => &mut self.pass.tile,
            Each::Task => &mut self.code.constants,
        }
    }

    fn end_pass(&mut self) {
        if !self.pass.tile.is_empty() {
            self.code.passes.push(std::mem::take(&mut self.pass));
        }
        // A tile that has whole rows can keep what it has computed for the next pass.
        if self.tiling.columns < self.nest.column_count() {
            self.by_point.fill(None);
        }
    }

    fn fold(&mut self, reduction: TermId) {
        let term = &self.nest.terms[reduction.0];
        let TermKind::Reduce(op, source) = term.kind else { unreachable!("it is a reduction") };
        let wide = total_dtype(op, term.dtype);
        let register =
            self.push(Action::Fill(op.identity(wide).bits()), &[], Each::Row, wide, SIMPLE_NS);
        let args = [register, self.value(source, Each::Point)];
        let cost_ns = 2.0 * SIMPLE_NS
            + if self.tiling.columns > 1 { 5.0 / self.tiling.columns as f64 } else { 0.0 };
        self.push(Action::Fold(Fold::new(op, term.dtype)), &args, Each::Point, term.dtype, cost_ns);
        self.code.totals.push(Total { register, width: wide.bytes(), merge: Fold::new(op, wide) });
        self.totals[reduction.0] = Some(register);
    }

    /// Computes all the values first, since a load must not see a store of the same step.
    fn store<'s>(&mut self, stores: impl Iterator<Item = &'s Store>, each: Each) {
        let values: Vec<_> = stores.map(|store| (store, self.value(store.value, each))).collect();
        for (Store { to, value }, register) in values {
            let walk = self.walk(&to.index, each);
            let (dtype, cost_ns) = (self.nest.terms[value.0].dtype, walk.cost_ns());
            let is_loaded = self.nest.loads().any(|load| load.buffer == to.buffer);
            let maker = self.list(each).iter_mut().find(|made| made.to == register && !is_loaded);
            if let Some(Instruction { action: Action::Map(_, into), .. }) = maker {
                *into = Some((to.buffer, walk.clone()));
            }
            self.push(Action::Store(to.buffer, walk), &[register], each, dtype, cost_ns);
        }
    }

    fn value(&mut self, id: TermId, each: Each) -> Register {
        let term = &self.nest.terms[id.0];
        let is_uniform = self.nest.columns.is_empty() || !self.stages[id.0].varies;
        let each = match each {
            _ if self.is_fixed[id.0] => Each::Task,
            _ if is_uniform && self.tiling.columns == 1 => Each::Row,
            each => each,
        };
        if let Some(register) = *self.known(id, each) {
            return register;
        }
        let register = if is_uniform && each == Each::Point {
            let rows = self.value(id, Each::Row);
            let cost_ns = SIMPLE_NS + 2.0 / self.tiling.columns as f64;
            self.push(Action::Spread, &[rows], each, term.dtype, cost_ns)
        } else {
            self.compute(id, each)
        };
        *self.known(id, each).insert(register)
    }

    fn known(&mut self, id: TermId, each: Each) -> &mut Option<Register> {
        if each == Each::Point { &mut self.by_point[id.0] } else { &mut self.by_row[id.0] }
    }

    fn compute(&mut self, id: TermId, each: Each) -> Register {
        let term = &self.nest.terms[id.0];
        let dtype = term.dtype;
        match &term.kind {
            _ if let Some(softmax) = self.softmaxes.iter().find(|it| it.result == id) => {
                let (source, action) =
                    (self.value(softmax.source, each), Action::Map(Mapping::Softmax, None));
                self.push(action, &[source], each, dtype, loops::FUNCTION_NS + 2.0 * SIMPLE_NS)
            }
            TermKind::Constant(scalar) => self.constant(*scalar),
            TermKind::Product => self.push(Action::Product, &[], each, dtype, 0.0),
            TermKind::Index(index) => self.positions(index, each),
            TermKind::Load(access) => self.load(access, each, dtype),
            TermKind::Map(op, args) if let Some(made) = self.with_scalar(*op, args, each) => made,
            TermKind::Map(op, args) => {
                let registers: SmallVec<[_; 3]> =
                    args.iter().map(|&arg| self.value(arg, each)).collect();
                let argument = self.nest.terms[args[args.len() - 1].0].dtype;
                self.map(*op, &registers, each, argument, dtype)
            }
            TermKind::Reduce(op, _) => {
                let total = self.totals[id.0].expect("an earlier pass has folded it");
                let wide = total_dtype(*op, dtype);
                if wide == dtype { total } else { self.map(Op::Cast, &[total], each, wide, dtype) }
            }
        }
    }

    fn map(
        &mut self,
        op: Op,
        args: &[Register],
        each: Each,
        argument: Dtype,
        result: Dtype,
    ) -> Register {
        let action = Action::Map(Mapping::Whole(Map::new(op, argument, result)), None);
        self.push(action, args, each, result, loops::cost_ns(op, argument))
    }

    /// Saves spreading an argument that seldom changes over the tile.
    fn with_scalar(&mut self, op: Op, args: &[TermId], each: Each) -> Option<Register> {
        let dtype = self.nest.terms[args[0].0].dtype;
        let apply = WithScalar::new(op, dtype).filter(|_| each != Each::Task)?;
        let mut orders = [[args[0], args[1]], [args[1], args[0]]]
            .into_iter()
            .take(1 + usize::from(apply.commutes()));
        let (mapping, [many, few]) =
            orders.find_map(|order| Some((self.scalars(apply, order[1], each)?, order)))?;
        let mut registers = vec![self.value(many, each)];
        if let Mapping::ByRow(_) = mapping {
            registers.push(self.value(few, Each::Row));
        }
        let cost_ns = loops::cost_ns(op, dtype);
        Some(self.push(Action::Map(mapping, None), &registers, each, dtype, cost_ns))
    }

    fn scalars(&self, apply: WithScalar, id: TermId, each: Each) -> Option<Mapping> {
        let has_long_rows = self.has_rows(each) && self.tiling.columns >= WithScalar::LEAST_RUN;
        match &self.nest.terms[id.0].kind {
            _ if self.is_fixed[id.0] => None,
            _ if has_long_rows && !self.stages[id.0].varies => Some(Mapping::ByRow(apply)),
            TermKind::Load(Access { buffer, index }) if index.terms.is_empty() => {
                let walk = self.walk(index, each);
                let fits = walk.stride() == 0 && walk.run_length() >= WithScalar::LEAST_RUN;
                (fits && !self.is_stored(*buffer)).then(|| Mapping::ByRun(apply, *buffer, walk))
            }
            _ => None,
        }
    }

    /// Whether such a register has its rows one after another.
    fn has_rows(&self, each: Each) -> bool {
        each == Each::Point && !self.tiling.by_column
    }

    fn is_stored(&self, buffer: BufferId) -> bool {
        self.nest.stores.iter().any(|store| store.to.buffer == buffer)
    }

    fn constant(&mut self, scalar: Scalar) -> Register {
        self.push(Action::Fill(scalar.bits()), &[], Each::Task, scalar.dtype(), SIMPLE_NS)
    }

    fn load(&mut self, Access { buffer, index }: &Access, each: Each, dtype: Dtype) -> Register {
        let walk = self.walk(index, each);
        let cost_ns = walk.cost_ns();
        if index.terms.is_empty() {
            let action = Action::Load { buffer: *buffer, walk, copy: self.is_stored(*buffer) };
            return self.push(action, &[], each, dtype, cost_ns);
        }
        let by_row = index.terms.iter().all(|(term, _)| !self.stages[term.0].varies);
        if by_row && self.has_rows(each) {
            let zero = self.constant(Scalar::from_bits(Dtype::I64, 0));
            let shifts = self.add_terms(zero, index, Each::Row);
            let action = Action::LoadRows(*buffer, walk);
            return self.push(action, &[shifts], each, dtype, 2.0 * cost_ns);
        }
        if self.has_rows(each)
            && let Some([starts, offsets]) = self.separate(index)
        {
            let args = [self.positions(&starts, Each::Row), self.positions(&offsets, Each::Task)];
            return self.push(Action::GatherRows(*buffer), &args, each, dtype, GATHER_NS / 2.0);
        }
        let positions = self.positions(index, each);
        self.push(Action::Gather(*buffer), &[positions], each, dtype, GATHER_NS)
    }

    /// An index as the sum of one for each row, and one that is the same in every row.
    fn separate(&self, index: &Index) -> Option<[Index; 2]> {
        let (mut starts, mut offsets) = (index.clone(), Index { offset: 0, ..index.clone() });
        starts.terms.retain(|(term, _)| !self.stages[term.0].varies);
        offsets.terms.retain(|(term, _)| self.stages[term.0].varies);
        offsets.strides[..self.nest.rows.len()].fill(0);
        let is_fixed = offsets.terms.iter().all(|(term, _)| self.is_fixed[term.0]);
        is_fixed.then_some([starts, offsets])
    }

    fn positions(&mut self, index: &Index, each: Each) -> Register {
        let walk = self.walk(index, each);
        let cost_ns = walk.cost_ns();
        let affine = self.push(Action::Positions(walk), &[], each, Dtype::I64, cost_ns);
        self.add_terms(affine, index, each)
    }

    fn add_terms(&mut self, mut sum: Register, index: &Index, each: Each) -> Register {
        const I64: Dtype = Dtype::I64;
        for &(term, factor) in &index.terms {
            let mut part = self.value(term, each);
            if factor != 1 {
                let factor = self.constant(Scalar::from_bits(I64, factor as u64));
                part = self.map(Op::Mul, &[part, factor], each, I64, I64);
            }
            sum = self.map(Op::Add, &[sum, part], each, I64, I64);
        }
        sum
    }

    fn walk(&self, index: &Index, each: Each) -> Walk {
        match each {
            Each::Row => Walk::of(index, &self.nest.rows),
            Each::Point | Each::Task => super::walk_points(self.nest, index, self.tiling.by_column),
        }
    }
}
