//! Leaves a window to pad its source as it reads it, so that the padded copy is never written.

use std::collections::HashMap;

use wavegate_compiler::fuse;
use wavegate_compiler::plan::{Buffer, BufferId, Nest, Role, Step, Term, TermKind};

use super::planes::AcrossPlanes;
use super::{Reduction, is_ascending};
use crate::vectorized::nest::Walk;

/// What a padded buffer would have held.
#[derive(Clone)]
pub struct Padding {
    /// The elements inside the padding lie here, one after another.
    pub source: BufferId,
    pub first: usize,
    pub count: usize,
    /// Where each would have gone.
    pub places: Walk,
    pub filler: f32,
}

/// The steps without such padding, which is noted for each buffer that would have had it.
/// `reads` is how often the plan reads each buffer.
pub fn take_paddings(
    steps: &[Step],
    buffers: &[Buffer],
    reads: &[usize],
) -> (Vec<Step>, HashMap<BufferId, Padding>) {
    let (mut kept, mut paddings) = (Vec::new(), HashMap::new());
    for (at, step) in steps.iter().enumerate() {
        if let [Step::Nest(pad), Step::Nest(window), ..] = &steps[at..]
            && let Some(reduction) = Reduction::of(window)
            && let padded = reduction.source.buffer
            && matches!(buffers[padded.0].role, Role::Temporary)
            && reads[padded.0] == 1
            && let Some((padding, inside)) = separate(pad, padded)
            && window.stores.iter().all(|store| store.to.buffer != padding.source)
            && AcrossPlanes::new(&reduction, Some(&padding)).is_some()
        {
            paddings.insert(padded, padding);
            kept.extend(inside.map(Step::Nest));
        } else {
            kept.push(step.clone());
        }
    }
    (kept, paddings)
}

/// A nest's padding, and a nest that stores only what is inside it, unless that is a plain copy.
fn separate(pad: &Nest, padded: BufferId) -> Option<(Padding, Option<Nest>)> {
    let ([store], []) = (&pad.stores[..], &pad.columns[..]) else { return None };
    let constant = |region: &Nest| match region.terms[..] {
        [Term { kind: TermKind::Constant(scalar), .. }] => Some(scalar.bits() as u32),
        _ => None,
    };
    let regions = (store.to.buffer == padded).then(|| fuse::regions(pad))?;
    let (borders, inside): (Vec<_>, _) = regions.into_iter().partition(|it| constant(it).is_some());
    let ([mut inside], filler) = (<[Nest; 1]>::try_from(inside).ok()?, constant(borders.first()?)?);
    let (rows, count) = (inside.rows.clone(), inside.row_count());
    let to = &mut inside.stores[0].to;
    let axes: Vec<_> = rows.iter().copied().zip(to.index.strides.iter().copied()).collect();
    if !is_ascending(&axes) || borders.iter().any(|border| constant(border) != Some(filler)) {
        return None;
    }
    let (places, filler) = (Walk::of(&to.index, &rows), f32::from_bits(filler));
    let padding = Padding { source: padded, first: 0, count, places, filler };
    if let [Term { kind: TermKind::Load(load), .. }] = &inside.terms[..]
        && let Some(first) = Walk::dense_start(&load.index, &rows)
    {
        return Some((Padding { source: load.buffer, first, ..padding }, None));
    }
    let stride = |axis: usize| rows[axis + 1..].iter().product::<usize>() as i64;
    (to.index.offset, to.index.strides) = (0, (0..rows.len()).map(stride).collect());
    Some((padding, Some(inside)))
}
