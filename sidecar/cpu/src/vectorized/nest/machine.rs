//! Runs instructions on one worker's registers.

use std::ops::Range;

use smallvec::SmallVec;
use wavegate_wave::arithmetic::Number;

use super::code::{Action, Code, Each, Instruction, Register};
use super::{Points, Walk, moves};
use crate::loops::{prefetch, widest};
use crate::span::{Span, with_width};
use crate::vectorized::Buffers;
use crate::workspace::{CACHE_LINE, room};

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
    /// Where each register's elements are now: in `memory`, or where a load found them.
    registers: SmallVec<[Span; 16]>,
}

impl<'a> Machine<'a> {
    /// No tile will have more than `points`.
    pub fn new(buffers: Buffers<'a>, memory: &'a mut [u8], code: &Code, points: usize) -> Self {
        let (memory, register_bytes) = (Span::of(memory), register_bytes(points));
        let registers = SmallVec::from_elem(Span::default(), code.registers);
        let mut machine = Self { buffers, memory, register_bytes, registers };
        machine.run(&code.constants, &Tile { points: (0..points).into(), ..Tile::default() });
        machine
    }

    pub fn register(&self, register: Register) -> Span {
        self.registers[register]
    }

    pub fn run(&mut self, instructions: &[Instruction], tile: &Tile) {
        let mut upcoming = Upcoming::default();
        for instruction in instructions {
            let own =
                self.memory.skip(instruction.to * self.register_bytes).take(self.register_bytes);
            let points = if instruction.each == Each::Row { &tile.rows } else { &tile.points };
            let dense = |buffer, walk: &Walk| {
                Some(self.buffers.span(buffer).skip(walk.dense(*points)? * instruction.width))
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
                    upcoming.follow(span, points.count() * instruction.width);
                    span
                }
                Action::Map(map, into) => {
                    let to = into
                        .as_ref()
                        .and_then(|(buffer, walk)| dense(*buffer, walk))
                        .unwrap_or(own);
                    // SAFETY: the result goes to this worker's register or this tile's part of a
                    // buffer, and is no argument. Nothing writes an argument meanwhile.
                    unsafe { map.call(to, args, points.count()) };
                    upcoming.fetch();
                    to
                }
                Action::Store(buffer, walk)
                    if dense(*buffer, walk).map(Span::address) == Some(args[0].address()) =>
                {
                    own
                }
                Action::Fold(fold) => {
                    let rows = tile.rows.count();
                    // SAFETY: as above, since totals are always in a register's own memory.
                    unsafe { fold.call(args[0], args[1], rows, points.count() / rows) };
                    own
                }
                action => {
                    let moving =
                        Move { action, own, from: args[0], points, rows: tile.rows.count() };
                    with_width!(instruction.width, Bits => self.transfer::<Bits>(moving));
                    own
                }
            };
        }
    }

    fn transfer<B: Number>(&self, Move { action, own, from, points, rows }: Move) {
        let all = 0..points.count();
        widest(
            #[inline(always)]
            // SAFETY: `own` is this worker's and differs from `from`. The plan lets no two stores
            // meet, and lets a stored element be loaded only at its own point, in this tile.
            || unsafe {
                match action {
                    Action::Fill(bits) => own.write(all).fill(B::from_word(*bits)),
                    Action::Positions(walk) => moves::positions(walk, *points, own.write(all)),
                    Action::Load { buffer, walk, .. } => moves::load::<B>(
                        self.buffers.span(*buffer),
                        walk,
                        *points,
                        0,
                        own.write(all),
                    ),
                    Action::LoadRows(buffer, walk) => moves::load_rows::<B>(
                        self.buffers.span(*buffer),
                        walk,
                        points.first(),
                        from.read(0..rows),
                        own.write(all),
                    ),
                    Action::Gather(buffer) => moves::gather::<B>(
                        self.buffers.span(*buffer),
                        from.read(all.clone()),
                        own.write(all),
                    ),
                    Action::Spread => moves::spread::<B>(from.read(0..rows), own.write(all)),
                    Action::Store(buffer, walk) => {
                        moves::store::<B>(self.buffers.span(*buffer), walk, *points, from.read(all))
                    }
                    Action::Product | Action::Map(..) | Action::Fold(_) => {
                        unreachable!("it moves nothing")
                    }
                }
            },
        );
    }
}

/// The addresses that the next tile will load. Fetching a few after each map lets memory work
/// while the core computes, where otherwise they would take turns.
#[derive(Default)]
struct Upcoming(SmallVec<[Range<usize>; 4]>);

impl Upcoming {
    fn follow(&mut self, loaded: Span, bytes: usize) {
        self.0.push(loaded.address() + bytes..loaded.address() + 2 * bytes);
    }

    fn fetch(&mut self) {
        const LINES: usize = 8;
        if let Some(next) = self.0.iter_mut().find(|next| next.start < next.end) {
            (0..LINES).for_each(|line| prefetch((next.start + line * CACHE_LINE) as *const u8));
            next.start += LINES * CACHE_LINE;
        }
    }
}

struct Move<'a> {
    action: &'a Action,
    own: Span,
    from: Span,
    points: &'a Points,
    rows: usize,
}
