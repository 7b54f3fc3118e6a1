//! Makes the map after a convolution its epilogue, so that the sums are never written out.

use wavegate_compiler::fuse;
use wavegate_compiler::plan::{Buffer, Conv, Nest, Role, TermKind};

use super::nest::Walk;

/// The epilogue, and the regions of the map that do not read the convolution, such as a padding.
/// `reads` is how often the plan reads each buffer.
pub fn map_after(
    conv: &Conv,
    map: &Nest,
    buffers: &[Buffer],
    reads: &[usize],
) -> Option<(Nest, Vec<Nest>)> {
    let (sums, operands) = (conv.output.0, [conv.input.0, conv.weights.0]);
    let loads = |nest: &Nest| nest.loads().filter(|load| load.buffer == sums).count();
    let is_only_reader = matches!(buffers[sums.0].role, Role::Temporary)
        && reads[sums.0] == loads(map)
        && map.columns.is_empty()
        && !map.terms.iter().any(|term| matches!(term.kind, TermKind::Reduce(..)))
        && map.stores.iter().all(|store| !operands.contains(&store.to.buffer));
    let regions = is_only_reader.then(|| fuse::regions(map))?;
    let (reading, others): (Vec<_>, _) = regions.into_iter().partition(|nest| loads(nest) > 0);
    let [mut epilogue] = <[Nest; 1]>::try_from(reading).ok()?;
    if epilogue.row_count() != conv.output.1.iter().product::<usize>() {
        return None;
    }
    for term in &mut epilogue.terms {
        if let TermKind::Load(load) = &term.kind
            && load.buffer == sums
        {
            let is_in_order = Walk::dense_start(&load.index, &epilogue.rows) == Some(0);
            term.kind = is_in_order.then_some(TermKind::Product)?;
        }
    }
    Some((epilogue, others))
}
