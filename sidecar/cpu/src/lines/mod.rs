//! The primitives that go through whole dense buffers in order, and so are never fused.

mod keys;
pub mod scan;
pub mod scatter;
pub mod sort;
pub mod top;

use wavegate_compiler::plan::Lines;

/// The position of the first element of a line, when lines have `length` elements.
fn first(lines: Lines, length: usize, line: usize) -> usize {
    line / lines.inner * length * lines.inner + line % lines.inner
}
