use wavegate_compiler::plan::Lines;
use wavegate_wave::arithmetic::Number;
use wavegate_wave::{Dtype, with_number};

use crate::run::{Outcome, Run, TASK_ELEMENTS, piece};
use crate::span::Span;
use crate::total::Totalled;

/// Neighbouring lines are summed together, this many at most.
const BAND: usize = 64;
pub const ELEMENT_NS: f64 = 2.0;

/// Writes the running sums of `source` to `sums`, which is another buffer.
pub fn scan(run: &Run, dtype: Dtype, lines: Lines, source: Span, sums: Span) -> Outcome {
    with_number!(dtype, A => scan_as::<A>(run, lines, source, sums))
}

fn scan_as<A: Totalled>(run: &Run, lines: Lines, source: Span, sums: Span) -> Outcome {
    let Lines { outer, length, inner } = lines;
    let bands = inner.div_ceil(BAND);
    let together = TASK_ELEMENTS.div_ceil(length * inner.min(BAND));
    run.pieces(outer * bands, together, &|piece_of_bands| {
        for band in piece_of_bands {
            let across = piece(inner, BAND, band % bands);
            let mut totals = [A::Total::from_word(0); BAND];
            for along in 0..length {
                run.check()?;
                let start = (band / bands * length + along) * inner;
                let range = start + across.start..start + across.end;
                // SAFETY: the step only reads its source, and each band belongs to one task.
                let (from, to) = unsafe { (source.read::<A>(range.clone()), sums.write(range)) };
                for ((total, element), sum) in totals.iter_mut().zip(from).zip(to) {
                    *total = total.plus(element.to_total());
                    *sum = A::from_total(*total);
                }
            }
        }
        Ok(())
    })
}
