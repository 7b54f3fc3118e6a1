//! Moves runs that are too short to take one at a time, such as the colours of a pixel.

use std::ops::Range;

use wavegate_wave::arithmetic::Number;

use super::walk::{Points, Walk};
use crate::loops::widest;
use crate::span::Span;

#[derive(Clone, Copy)]
pub enum Way {
    Load,
    Store,
}

/// Evenly spaced runs of a buffer, which lie end to end in a tile.
struct Runs<B> {
    buffer: *mut B,
    tile: *mut B,
    count: usize,
    pitch: isize,
    stride: isize,
}

/// # Safety
/// What is written is the caller's alone, and nothing writes what is read.
pub unsafe fn transfer<B: Number>(way: Way, buffer: Span, walk: &Walk, points: Points, tile: Span) {
    let (starts, length) = walk.of_runs();
    let stride = walk.stride();
    let move_runs = |within: Range<usize>, start: i64, length: usize| {
        let (count, pitch) = (within.len() / length, starts.stride());
        buffer.strided::<B>(start + (length as i64 - 1) * stride, pitch, count);
        let runs = Runs {
            buffer: buffer.strided::<B>(start, pitch, count),
            tile: tile.strided(within.start as i64, 1, within.len()),
            count,
            pitch: pitch as isize,
            stride: stride as isize,
        };
        // SAFETY: the corners have been checked, and the caller has promised the rest.
        unsafe { runs.transfer(way, length) };
    };
    for (line, along) in points.each_line().enumerate() {
        let within = |points: Range<usize>| {
            let before = line * along.len();
            before + points.start - along.start..before + points.end - along.start
        };
        let head = along.start..along.end.min(along.start.next_multiple_of(length));
        let tail = head.end.max(along.end - along.end % length)..along.end;
        for part in [&head, &tail].into_iter().filter(|part| !part.is_empty()) {
            move_runs(within(part.clone()), walk.position(part.start), part.len());
        }
        starts.runs((head.end / length..tail.start / length).into(), |runs, start| {
            let points = head.end + runs.start * length..head.end + runs.end * length;
            move_runs(within(points), start, length);
        });
    }
}

impl<B: Number> Runs<B> {
    /// Loops of a fixed shape become shuffles.
    unsafe fn transfer(self, way: Way, length: usize) {
        widest(
            #[inline(always)]
            // SAFETY: as for the function of this name above.
            || unsafe {
                match (way, length, self.pitch) {
                    (Way::Load, 2, 1) => self.load_neighbours(2),
                    (Way::Load, 3, 1) => self.load_neighbours(3),
                    (Way::Load, 4, 1) => self.load_neighbours(4),
                    (Way::Load, ..) => self.copy_across(Way::Load, length),
                    (Way::Store, ..) => self.copy_across(Way::Store, length),
                }
            },
        );
    }

    /// For runs that each start one element after the last.
    #[inline(always)]
    unsafe fn load_neighbours(&self, length: usize) {
        for run in 0..self.count {
            for step in 0..length {
                let position = run as isize + step as isize * self.stride;
                // SAFETY: it is within the runs.
                unsafe { self.copy_one(Way::Load, run * length + step, position) };
            }
        }
    }

    #[inline(always)]
    unsafe fn copy_across(&self, way: Way, length: usize) {
        for step in 0..length {
            for run in 0..self.count {
                let position = run as isize * self.pitch + step as isize * self.stride;
                // SAFETY: it is within the runs.
                unsafe { self.copy_one(way, run * length + step, position) };
            }
        }
    }

    #[inline(always)]
    unsafe fn copy_one(&self, way: Way, point: usize, position: isize) {
        // SAFETY: the caller keeps both within the runs.
        unsafe {
            let (tile, buffer) = (self.tile.add(point), self.buffer.offset(position));
            match way {
                Way::Load => tile.write(buffer.read()),
                Way::Store => buffer.write(tile.read()),
            }
        }
    }
}
