//! What a workgroup does with its finished tile of a product.

use wavegate_wave::program::{Combine, Op};

use crate::ir::{Builder, Val};
use crate::plan::{BufferId, MatMul, TermKind};
use crate::schedule::sort;
use crate::schedule::team::Lanes;
use crate::schedule::terms::{Point, Terms};

/// The part of a product that one workgroup computes. [`Placed::finish`] needs powers of two.
#[derive(Clone, Copy)]
pub struct Tile {
    pub rows: usize,
    pub columns: usize,
}

#[derive(Clone, Copy)]
pub enum Output {
    /// The epilogue's stores.
    Stores,
    /// For each row of each tile, only the least sort key of what the one store would write.
    Best { keys: BufferId, descending: bool, subgroup: Option<u32> },
}

/// A workgroup's tile, in a kernel.
pub struct Placed<'b, 'm> {
    product: &'m MatMul,
    tile: Tile,
    /// The batch's coordinates, then the first row and column.
    pub corner: Vec<Val<'b>>,
    /// What is known of the epilogue at the work-item's only element, if it has no more.
    early: Option<Point<'b>>,
}

impl Tile {
    pub fn count(self, product: &MatMul) -> usize {
        self.grid(product).iter().product()
    }

    /// Rows vary fastest, so that workgroups that run together share the right operand.
    fn grid(self, MatMul { batch, m, n, .. }: &MatMul) -> Vec<usize> {
        [&batch[..], &[n.div_ceil(self.columns), m.div_ceil(self.rows)]].concat()
    }

    pub fn place<'b, 'm>(self, b: &'b Builder, product: &'m MatMul) -> Placed<'b, 'm> {
        let (mut corner, at) = (b.group().coordinates(&self.grid(product)), product.batch.len());
        (corner[at], corner[at + 1]) = (corner[at + 1] * self.rows, corner[at] * self.columns);
        Placed { product, tile: self, corner, early: None }
    }
}

impl<'b, 'm> Placed<'b, 'm> {
    pub fn first_row(&self) -> Val<'b> {
        self.corner[self.corner.len() - 2]
    }

    pub fn first_column(&self) -> Val<'b> {
        self.corner[self.corner.len() - 1]
    }

    /// Starts the epilogue's loads, so that they arrive while the product is summed.
    pub fn preload(&mut self, output: Output) {
        let (b, Tile { rows, columns }) = (self.corner[0].builder(), self.tile);
        if matches!(output, Output::Stores) && rows * columns <= b.workgroup() {
            let terms = Terms::new(b, &self.product.epilogue);
            let row = (self.first_row() + b.item() / columns).min(b.size(self.product.m - 1));
            let column = (self.first_column() + b.item() % columns).min(b.size(self.product.n - 1));
            let mut point = terms.point(self.coordinates(row, column), 1);
            terms.compute_loads(&mut point, |_| true);
            self.early = Some(point);
        }
    }

    fn coordinates(&self, row: Val<'b>, column: Val<'b>) -> Vec<Val<'b>> {
        [&self.corner[..self.corner.len() - 2], &[row, column]].concat()
    }

    /// `sum` gives the product at a row and column of the tile, from workgroup memory.
    pub fn finish(&self, output: Output, sum: impl Fn(Val<'b>, Val<'b>) -> Val<'b>) {
        let (b, Tile { rows, columns }) = (self.corner[0].builder(), self.tile);
        let epilogue = &self.product.epilogue;
        let terms = Terms::new(b, epilogue);
        let rows_left = (b.size(self.product.m) - self.first_row()).min(rows);
        let columns_left = (b.size(self.product.n) - self.first_column()).min(columns);
        let point = |row, column| self.point(&terms, row, column, sum(row, column));
        b.barrier();
        let Output::Best { keys, descending, subgroup } = output else {
            let store = |at: Val<'b>| {
                let (row, column) = (at / columns, at % columns);
                b.when(row.lt(rows_left) & column.lt(columns_left), || {
                    terms.store(&mut point(row, column), &Vec::from_iter(&epilogue.stores));
                });
            };
            return match self.early {
                Some(_) => store(b.item()),
                None => b.each((b.item(), b.word(rows * columns), b.workgroup()), store),
            };
        };
        let lanes = Lanes { count: (b.workgroup() / rows).clamp(1, columns), spacing: 1, subgroup };
        let (teams, (team, lane)) = (b.workgroup() / lanes.count, lanes.locate(b));
        let score = epilogue.stores[0].value;
        let dtype = sort::key_dtype(epilogue.terms[score.0].dtype);
        b.times(rows.div_ceil(teams), |turn| {
            let row = turn * teams + team;
            let real = row.lt(rows_left);
            let range = (lane, real.select(columns_left.cast(lane.dtype()), 0), lanes.count);
            let own =
                b.fold(range, &[b.constant(Combine::Min.identity(dtype))], |column, least| {
                    let mut point = point(row, column);
                    terms.compute(&mut point, [score]);
                    vec![least[0].min(sort::key(point.value(score, 0), descending))]
                });
            let least = lanes.combine(Op::Min, own[0]);
            let line = (self.first_row() + row) * b.size(self.product.n.div_ceil(columns));
            let at = line + self.first_column() / columns;
            b.when(real & lane.eq(0), || b.buffer(keys, dtype).store(at, least));
        });
    }

    fn point(
        &self,
        terms: &Terms<'b, 'm>,
        row: Val<'b>,
        column: Val<'b>,
        sum: Val<'b>,
    ) -> Point<'b> {
        let mut point = self.early.clone().unwrap_or_else(|| {
            terms.point(self.coordinates(self.first_row() + row, self.first_column() + column), 1)
        });
        for (term, values) in self.product.epilogue.terms.iter().zip(&mut point.values) {
            if term.kind == TermKind::Product {
                values.push(sum.cast(term.dtype));
            }
        }
        point
    }
}
