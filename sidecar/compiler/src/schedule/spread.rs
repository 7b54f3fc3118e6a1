//! Large maps on a GPU, for which one task for each work-item, in order, would starve its memory.

use wavegate_wave::{Dtype, Shape};

use super::nest::VECTOR_TERMS;
use super::scheduler::Scheduler;
use super::terms::{Point, Terms};
use crate::ir::Val;
use crate::plan::Nest;

/// The tasks of a work-item, where each moves little.
const TASKS: usize = 4;
/// With more axes, so many tasks would take too many arguments.
const MOST_AXES: usize = 4;
/// The neighbours that read one memory transaction together.
const BAND: usize = 8;

pub struct Spread<'n> {
    nest: &'n Nest,
    /// The neighbouring points in a task.
    width: usize,
    /// Each work-item takes so many, a workgroup apart, and starts all their loads together.
    tasks: usize,
    /// The axis along which a transposing load is dense. Neighbouring work-items take a band of it.
    banded: Option<usize>,
}

impl<'n> Spread<'n> {
    /// `None` if the plain order serves.
    pub fn new(scheduler: &Scheduler, nest: &'n Nest, width: usize) -> Option<Self> {
        let fills = (nest.row_count() / width) / scheduler.capacity();
        if scheduler.target.subgroup.is_none() || scheduler.index != Dtype::U32 || fills == 0 {
            return None;
        }
        let is_thin = width < TASKS
            && fills >= TASKS
            && nest.rows.len() <= MOST_AXES
            && TASKS * width * nest.terms.len() <= VECTOR_TERMS;
        let (tasks, banded) = (if is_thin { TASKS } else { 1 }, transposed_axis(nest, width));
        (is_thin || banded.is_some()).then_some(Self { nest, width, tasks, banded })
    }

    pub fn launch(self, scheduler: &mut Scheduler) {
        let (nest, width, workgroup) = (self.nest, self.width, scheduler.workgroup());
        let count: usize = self.grid().iter().product();
        scheduler.launch("map", count.div_ceil(self.tasks * workgroup), |b| {
            let (terms, stores) = (Terms::new(b, nest), Vec::from_iter(&nest.stores));
            let (first, last) =
                (b.group() * (self.tasks * workgroup) + b.item(), b.size(count - 1));
            let known = terms.constants();
            let begin = |number: usize| {
                let task = first + number * workgroup;
                let (coordinates, is_inside) = self.locate(task.min(last));
                let mut point = Point { coordinates, width, ..known.clone() };
                terms.compute_loads(&mut point, |_| true);
                (!last.lt(task) & is_inside, point)
            };
            let mut points: Vec<_> = (0..self.tasks).map(begin).collect();
            for (_, point) in &mut points {
                terms.compute(point, stores.iter().map(|store| store.value));
            }
            for (is_real, point) in &mut points {
                b.when(*is_real, || terms.store(point, &stores));
            }
        });
    }

    /// The tasks along each axis, and then those in a band.
    fn grid(&self) -> Shape {
        let mut grid = self.nest.rows.clone();
        grid[self.nest.rows.len() - 1] /= self.width;
        if let Some(axis) = self.banded {
            grid[axis] = grid[axis].div_ceil(BAND);
            grid.push(BAND);
        }
        grid
    }

    /// A task's first point, and whether the task is real. The last band may have too many.
    fn locate<'b>(&self, task: Val<'b>) -> (Vec<Val<'b>>, Val<'b>) {
        let (b, rows) = (task.builder(), &self.nest.rows);
        let band = if self.banded.is_some() { BAND } else { 1 };
        let mut coordinates = (task / band).coordinates(&self.grid()[..rows.len()]);
        coordinates[rows.len() - 1] = coordinates[rows.len() - 1] * self.width;
        let Some(axis) = self.banded else { return (coordinates, b.flag(true)) };
        let (own, last) = (coordinates[axis] * BAND + task % BAND, b.size(rows[axis] - 1));
        coordinates[axis] = own.min(last);
        (coordinates, !last.lt(own))
    }
}

/// An axis along which some load is dense, though it leaps from each task to the next.
fn transposed_axis(nest: &Nest, width: usize) -> Option<usize> {
    let rows = &nest.rows;
    let fastest = rows.len().checked_sub(if rows.last() == Some(&width) { 2 } else { 1 })?;
    let leaps = nest.loads().map(|load| &load.index.strides);
    leaps.filter(|strides| strides[fastest].unsigned_abs() as usize >= BAND * width).find_map(
        |strides| {
            let is_dense = |&axis: &usize| (1..=width as i64).contains(&strides[axis].abs());
            (0..fastest).filter(|&axis| rows[axis] >= 2 * BAND).find(is_dense)
        },
    )
}
