//! Runs instructions on one worker's registers.

use smallvec::SmallVec;
use wavegate_wave::arithmetic::Number;

use super::code::{Action, Code, Each, Instruction, Mapping, Register};
use super::narrow::{self, Way};
use super::{Points, Walk, moves, softmax};
use crate::ahead::Region;
use crate::folds::Grid;
use crate::loops::widest;
use crate::span::{Span, with_width};
use crate::vectorized::Buffers;
use crate::workspace::{CACHE_LINE, room};

/// The loads and stores whose next tile is fetched, unless it is so small that there may be none.
const STREAMS: usize = 4;
const LEAST_STREAM_BYTES: usize = 1536;

/// The extra cache line keeps registers from all falling in the same sets of the cache.
pub fn register_bytes(points: usize) -> usize {
    room::<u64>(points) + CACHE_LINE
}

/// Some rows, and some of their points. Points are numbered in the order of the nest's walks.
#[derive(Clone, Default)]
pub struct Tile {
    pub rows: Points,
    pub points: Points,
    /// In an epilogue, the product from the first point on.
    pub product: Span,
}

pub struct Machine<'a> {
    buffers: Buffers<'a>,
    memory: Span,
    register_bytes: usize,
    by_column: bool,
    /// Where each register's elements are now: in `memory`, or where a load found them.
    registers: SmallVec<[Span; 16]>,
    upcoming: Upcoming,
}

impl<'a> Machine<'a> {
    /// No tile will have more than `points`.
    pub fn new(buffers: Buffers<'a>, memory: &'a mut [u8], code: &Code, points: usize) -> Self {
        let (memory, register_bytes) = (Span::of(memory), register_bytes(points));
        let registers = SmallVec::from_elem(Span::default(), code.registers);
        let mut machine = Self {
            buffers,
            memory,
            register_bytes,
            by_column: code.by_column,
            registers,
            upcoming: Upcoming { loops: code.loops(), ..Upcoming::default() },
        };
        machine.run(&code.constants, &Tile { points: (0..points).into(), ..Tile::default() });
        machine
    }

    pub fn register(&self, register: Register) -> Span {
        self.registers[register]
    }

    pub fn run(&mut self, instructions: &[Instruction], tile: &Tile) {
        for instruction in instructions {
            let own =
                self.memory.skip(instruction.to * self.register_bytes).take(self.register_bytes);
            let points = if instruction.each == Each::Row { tile.rows } else { tile.points };
            let (buffers, rows) = (self.buffers, tile.rows.count());
            let dense = |buffer, walk: &Walk| {
                Some(buffers.span(buffer).skip(walk.dense(points)? * instruction.width))
            };
            let mut args = [own; 3];
            args.iter_mut()
                .zip(&instruction.args)
                .for_each(|(arg, &from)| *arg = self.registers[from]);
            self.registers[instruction.to] = match &instruction.action {
                Action::Product => tile.product,
                Action::Load { buffer, walk, copy: false }
                    if let Some(span) = dense(*buffer, walk) =>
                {
                    self.upcoming.follow(span, points.count() * instruction.width, false);
                    span
                }
                Action::Map(map, into) => {
                    let to = into
                        .as_ref()
                        .and_then(|(buffer, walk)| dense(*buffer, walk))
                        .unwrap_or(own);
                    // SAFETY: the result goes to this worker's register or this tile's part of a
                    // buffer, and is no argument. Nothing writes an argument meanwhile.
                    unsafe { self.map(map, to, args, points, rows) };
                    if to.address() != own.address() {
                        self.upcoming.follow(to, points.count() * instruction.width, true);
                    }
                    self.upcoming.fetch();
                    to
                }
                Action::Store(buffer, walk)
                    if dense(*buffer, walk).map(Span::address) == Some(args[0].address()) =>
                {
                    own
                }
                Action::Fold(fold) => {
                    let columns = points.count() / rows;
                    let grid = Grid { rows, columns, by_column: self.by_column };
                    // SAFETY: as above, since totals are always in a register's own memory.
                    unsafe { fold.call(args[0], args[1], grid) };
                    self.upcoming.fetch();
                    own
                }
                action => {
                    let moving = Move { action, own, args, points, rows };
                    with_width!(instruction.width, Bits => self.transfer::<Bits>(moving));
                    own
                }
            };
        }
    }

    /// # Safety
    /// As for [`crate::loops::Map::call`].
    unsafe fn map(
        &self,
        mapping: &Mapping,
        to: Span,
        args: [Span; 3],
        points: Points,
        rows: usize,
    ) {
        let count = points.count();
        // SAFETY: the caller has promised it, and the nest does not store to a run's buffer.
        unsafe {
            match mapping {
                Mapping::Whole(map) => map.call(to, args, count),
                Mapping::Softmax => {
                    softmax::apply(to.write(0..count), args[0].read(0..count), count / rows)
                }
                Mapping::ByRow(op) => widest(
                    #[inline(always)]
                    || {
                        let (to, from, columns) =
                            (to.write(0..count), args[0].read(0..count), count / rows);
                        for (row, &scalar) in args[1].read(0..rows).iter().enumerate() {
                            let run = row * columns..(row + 1) * columns;
                            op.apply(&mut to[run.clone()], &from[run], scalar);
                        }
                    },
                ),
                Mapping::ByRun(op, buffer, walk) => widest(
                    #[inline(always)]
                    || {
                        let (to, from) = (to.write(0..count), args[0].read(0..count));
                        let scalars = self.buffers.span(*buffer);
                        walk.runs(
                            points,
                            #[inline(always)]
                            |run, at| {
                                let scalar = scalars.read(at as usize..at as usize + 1)[0];
                                op.apply(&mut to[run.clone()], &from[run], scalar);
                            },
                        );
                    },
                ),
            }
        }
    }

    fn transfer<B: Number>(
        &self,
        Move { action, own, args: [from, offsets, _], points, rows }: Move,
    ) {
        let (buffers, all) = (self.buffers, 0..points.count());
        widest(
            #[inline(always)]
            // SAFETY: `own` is this worker's and differs from `from`. The plan lets no two stores
            // meet, and lets a stored element be loaded only at its own point, in this tile.
            || unsafe {
                match action {
                    Action::Fill(bits) => own.write(all).fill(B::from_word(*bits)),
                    Action::Positions(walk) => moves::positions(walk, points, own.write(all)),
                    Action::Load { buffer, walk, .. } if walk.is_narrow() => {
                        narrow::transfer::<B>(Way::Load, buffers.span(*buffer), walk, points, own)
                    }
                    Action::Store(buffer, walk) if walk.is_narrow() => {
                        narrow::transfer::<B>(Way::Store, buffers.span(*buffer), walk, points, from)
                    }
                    Action::Load { buffer, walk, .. } => {
                        moves::load::<B>(buffers.span(*buffer), walk, points, 0, own.write(all))
                    }
                    Action::LoadRows(buffer, walk) => {
                        let (buffer, shifts) = (buffers.span(*buffer), from.read(0..rows));
                        moves::load_rows::<B>(buffer, walk, points.first(), shifts, own.write(all))
                    }
                    Action::Gather(buffer) => {
                        let positions = from.read(all.clone());
                        moves::gather::<B>(buffers.span(*buffer), positions, own.write(all))
                    }
                    Action::GatherRows(buffer) => {
                        let (buffer, starts) = (buffers.span(*buffer), from.read(0..rows));
                        let offsets = offsets.read(0..all.len() / rows);
                        moves::gather_rows::<B>(buffer, starts, offsets, own.write(all))
                    }
                    Action::Spread => {
                        moves::spread::<B>(from.read(0..rows), self.by_column, own.write(all))
                    }
                    Action::Store(buffer, walk) => {
                        moves::store::<B>(buffers.span(*buffer), walk, points, from.read(all))
                    }
                    Action::Product | Action::Map(..) | Action::Fold(_) => {
                        unreachable!("it moves nothing")
                    }
                }
            },
        );
    }
}

/// The addresses that the next tile will load and store. Fetching a few after each loop lets memory
/// work while the core computes, where otherwise they would take turns.
#[derive(Default)]
struct Upcoming {
    /// Each is what the next loop will fetch, and where the stream ends.
    streams: [(Region, usize); STREAMS],
    latest: usize,
    /// Those of one tile.
    loops: usize,
}

impl Upcoming {
    fn follow(&mut self, moved: Span, bytes: usize, is_written: bool) {
        // A lone loop goes straight on into the next tile, which the processor foresees.
        if bytes < LEAST_STREAM_BYTES || self.loops == 1 {
            return;
        }
        let (address, each) =
            (moved.address() + bytes, bytes.div_ceil(self.loops).next_multiple_of(CACHE_LINE));
        self.latest = (self.latest + 1) % STREAMS;
        self.streams[self.latest] =
            (Region { address, count: 1, bytes: each, pitch: 0, is_written }, address + bytes);
    }

    #[inline]
    fn fetch(&mut self) {
        for (part, _) in self.streams.iter_mut().filter(|(part, end)| part.address < *end) {
            part.fetch();
            part.address += part.bytes;
        }
    }
}

struct Move<'a> {
    action: &'a Action,
    own: Span,
    args: [Span; 3],
    points: Points,
    rows: usize,
}
