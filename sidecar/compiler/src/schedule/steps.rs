//! Walks a plan's steps, and hands each to the code for its kind.

use wavegate_wave::{Dtype, Shape};

use super::overlap::Overlap;
use super::place::Draft;
use super::scheduler::Scheduler;
use super::{
    Command, Dense, LibraryConv, Place, Tier, Work, fourier, matmul, nest, ready, scan, scatter,
    shader, sort, winograd,
};
use crate::plan::{Access, BufferId, Conv, MatMul, Repeat, Step};

/// Up to this many elements, positions are `u32`, with room for padding and for `Val::divide`.
pub const NARROW_ELEMENTS: usize = 1 << 30;
/// The most steps that may stand between attention's scores and its softmax.
const MASK_STEPS: usize = 3;
/// About how many times faster matrix units multiply 16-bit floats than plain arithmetic does.
const MATRIX_UNIT_SPEEDUP: usize = 8;

impl Scheduler<'_> {
    pub fn steps(&mut self, steps: &[Step]) {
        let mut steps = steps.iter();
        while let Some(step) = steps.next() {
            let before = self.work_so_far();
            if let Some(taken) = self.attention(step, steps.as_slice()) {
                self.weigh_since(before);
                steps.nth(taken - 1);
                continue;
            }
            if !matches!(step, Step::Repeat(_)) {
                self.begin(step);
            }
            match step {
                Step::Nest(step) if ready::run_map(self, step) => {}
                Step::Nest(step) => nest::schedule(self, step),
                Step::MatMul(step) => match steps.as_slice().first() {
                    Some(Step::Sort(sort)) if matmul::schedule_top(self, step, sort) => {
                        steps.next();
                    }
                    _ => matmul::schedule(self, step),
                },
                Step::Conv(step) if winograd::schedule(self, step) => {}
                Step::Conv(step) => self.conv(step),
                Step::Fourier(step) => fourier::schedule(self, step),
                Step::Scan(step) => scan::schedule(self, step),
                Step::Sort(step) => sort::schedule(self, step),
                Step::Scatter(step) => scatter::schedule(self, step),
                Step::Repeat(step) => self.repeat(step),
                Step::Kernel(step) => shader::schedule(self, step),
            }
            if !matches!(step, Step::Repeat(_) | Step::Kernel(_)) {
                self.weigh_since(before);
            }
        }
    }

    /// Takes a step's launches to be equal.
    fn weigh_since(&mut self, before: Work) {
        let (work, heaviest) = (self.work_so_far(), &mut self.heaviest);
        let each =
            |now: u64, then| now.saturating_sub(then) / (work.launches - before.launches).max(1);
        heaviest.bytes = heaviest.bytes.max(each(work.bytes, before.bytes));
        heaviest.operations = heaviest.operations.max(each(work.operations, before.operations));
    }

    /// Schedules a step and two later ones as one kernel, after those that make its mask. Gives how
    /// many of the rest it took.
    fn attention(&mut self, first: &Step, rest: &[Step]) -> Option<usize> {
        let (masking, [second, third], fused) = (0..=MASK_STEPS).find_map(|between| {
            let (masking, [second, third, ..]) = rest.split_at_checked(between)? else {
                return None;
            };
            Some((masking, [second, third], matmul::Fused::find(self, [first, second, third])?))
        })?;
        let used = [first.reads(), first.writes()].concat();
        let can_lead = |step: &Step| {
            matches!(step, Step::Nest(_)) && !step.writes().iter().any(|it| used.contains(it))
        };
        masking.iter().all(can_lead).then(|| self.steps(masking))?;
        let indices = [first, second, third].map(|step| {
            self.begin(step);
            self.index
        });
        self.index = if indices.contains(&Dtype::U64) { Dtype::U64 } else { Dtype::U32 };
        fused.launch(self);
        Some(masking.len() + 2)
    }

    /// Chooses a step's index dtype and gate, and counts its work.
    fn begin(&mut self, step: &Step) {
        let writes = step.writes();
        // What a loop carries was first written outside it. The rest of its body is harmless.
        let depth = self.loops.len();
        let mut lasts = false;
        for &buffer in &writes {
            lasts |= *self.first_written.entry(buffer).or_insert(depth) < depth;
        }
        self.gate = self.loops.last().copied().filter(|_| lasts);
        self.is_harmless = matches!(step, Step::Nest(_));

        let mut used = [step.reads(), writes].concat();
        used.sort_unstable();
        used.dedup();
        let used = || used.iter().map(|buffer| &self.buffers[buffer.0]);
        let largest = used().map(|buffer| buffer.elements).max().unwrap_or(0);
        let (points, operations) = match step {
            Step::Nest(nest) => (nest.row_count() * nest.column_count(), nest.terms.len()),
            Step::MatMul(product) => (product.epilogue.row_count(), 2 * product.k),
            Step::Conv(Conv { weights, output, .. }) => {
                (output.1.iter().product(), 2 * weights.1[1..].iter().product::<usize>())
            }
            Step::Kernel(_) => (largest, 1),
            _ => (largest, largest.max(2).ilog2() as usize),
        };
        let touched = points.saturating_mul(operations);
        let bytes = used().map(|buffer| buffer.elements.min(touched) * buffer.dtype.bytes());
        self.work.bytes = self.work.bytes.saturating_add(bytes.sum::<usize>() as u64);
        let on_matrix_units = self.target.matrix_units
            && matches!(step, Step::MatMul(MatMul { left: Access { buffer, .. }, .. })
                | Step::Conv(Conv { input: (buffer, _), .. }) if self.dtype(*buffer).is_half());
        let cost = if on_matrix_units { touched / MATRIX_UNIT_SPEEDUP } else { touched };
        self.work.operations = self.work.operations.saturating_add(cost as u64);
        let reach = largest.max(points).max(operations);
        let narrow = reach <= NARROW_ELEMENTS && self.tier == Tier::Generated;
        self.index = if narrow { Dtype::U32 } else { Dtype::U64 };
    }

    fn repeat(&mut self, repeat @ Repeat { running, body }: &Repeat) {
        let overlap = Overlap::find(self, repeat);
        overlap.iter().for_each(|overlap| overlap.open(self));
        self.loops.push(*running);
        let drafts = self.apart(|scheduler| match &overlap {
            Some(overlap) => overlap.body(scheduler),
            None => scheduler.steps(body),
        });
        self.loops.pop();
        let predicated = !body.iter().any(|step| matches!(step, Step::Repeat(_) | Step::Kernel(_)));
        self.push(Draft::Repeat { running: *running, body: drafts, predicated });
    }

    fn conv(&mut self, conv: &Conv) {
        let Conv { input, weights, output, window } = conv.clone();
        let tensors = [input, weights, output].map(|(id, shape)| (id, self.dtype(id), shape));
        let (buffers, fast_math) = (tensors.iter().map(|(id, ..)| *id).collect(), self.fast_math);
        let call = move |places: &[Place]| {
            let dense = |(buffer, dtype, shape): (BufferId, Dtype, Shape)| Dense {
                place: places[buffer.0],
                dtype,
                shape,
            };
            let [input, weights, output] = tensors.map(dense);
            Command::Conv(LibraryConv { input, weights, output, window, fast_math })
        };
        self.push(Draft::Call { buffers, call: Box::new(call) });
    }
}
