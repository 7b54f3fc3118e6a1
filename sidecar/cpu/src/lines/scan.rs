use wavegate_compiler::plan::Lines;
use wavegate_wave::arithmetic::Number;
use wavegate_wave::{Dtype, with_number};

use crate::loops::widest;
use crate::run::{Outcome, Run, TASK_ELEMENTS, piece, split};
use crate::span::Span;
use crate::total::Totalled;

/// Neighbouring lines are summed together. Wide bands read memory in order, and narrow ones leave
/// more to share out.
const BAND: usize = 1024;
const LEAST_BAND: usize = 64;
pub const ELEMENT_NS: f64 = 1.0;

/// Writes the running sums of `source` to `sums`, which is another buffer.
pub fn scan(run: &Run, dtype: Dtype, lines: Lines, source: Span, sums: Span) -> Outcome {
    with_number!(dtype, A => match lines.inner {
        1 => along::<A>(run, lines, source, sums),
        _ => across::<A>(run, lines, source, sums),
    })
}

fn along<A: Totalled>(run: &Run, lines: Lines, source: Span, sums: Span) -> Outcome {
    let Lines { outer, length, .. } = lines;
    let together = run.grain(outer, ELEMENT_NS * (outer * length) as f64);
    run.pieces(outer, together, &|lines| {
        for line in lines {
            let mut total = A::Total::from_word(0);
            for range in split(line * length..(line + 1) * length, TASK_ELEMENTS) {
                run.check()?;
                // SAFETY: the step only reads its source, and each line belongs to one task.
                let (from, to) = unsafe { (source.read::<A>(range.clone()), sums.write(range)) };
                for (element, sum) in from.iter().zip(to) {
                    total = total.plus(element.to_total());
                    *sum = A::from_total(total);
                }
            }
        }
        Ok(())
    })
}

fn across<A: Totalled>(run: &Run, lines: Lines, source: Span, sums: Span) -> Outcome {
    let Lines { outer, length, inner } = lines;
    let width = inner.div_ceil(run.workers.div_ceil(outer)).next_multiple_of(LEAST_BAND).min(BAND);
    let bands = inner.div_ceil(width);
    let together = TASK_ELEMENTS.div_ceil(length * inner.min(width));
    run.pieces(outer * bands, together, &|piece_of_bands| {
        let mut totals = [A::Total::from_word(0); BAND];
        widest(
            #[inline(always)]
            || {
                for band in piece_of_bands {
                    let across = piece(inner, width, band % bands);
                    totals[..across.len()].fill(A::Total::from_word(0));
                    for along in 0..length {
                        run.check()?;
                        let start = (band / bands * length + along) * inner;
                        let range = start + across.start..start + across.end;
                        // SAFETY: the step only reads its source, and each band belongs to one task.
                        let (from, to) =
                            unsafe { (source.read::<A>(range.clone()), sums.write(range)) };
                        for at in 0..from.len().min(to.len()).min(BAND) {
                            totals[at] = totals[at].plus(from[at].to_total());
                            to[at] = A::from_total(totals[at]);
                        }
                    }
                }
                Ok(())
            },
        )
    })
}
