//! Runs instructions on one worker's registers.

use std::ops::Range;

use smallvec::SmallVec;
use wavegate_wave::arithmetic::Number;

use super::code::{Action, Code, Each, Instruction, Register};
use super::{TILE, Walk, moves};
use crate::loops::widest;
use crate::memory::Workspace;
use crate::span::{Span, with_width};
use crate::vectorized::Buffers;

/// The extra cache line keeps registers from all falling in the same sets of the cache.
const REGISTER_BYTES: usize = TILE * size_of::<u64>() + 64;

/// Some rows, and some of their points. Points are numbered in the order of the nest's walks.
#[derive(Clone, Default)]
pub struct Tile {
    pub rows: Range<usize>,
    pub points: Range<usize>,
    /// In an epilogue, the product from the first point on.
    pub product: Span,
}

pub struct Machine<'a> {
    buffers: Buffers<'a>,
    memory: Workspace,
    /// Where each register's elements are now: in `memory`, or where a load found them.
    registers: SmallVec<[Span; 16]>,
}

impl<'a> Machine<'a> {
    /// No tile will have more than `points`.
    pub fn new(buffers: Buffers<'a>, code: &Code, points: usize) -> Self {
        let memory = Workspace::new(code.registers * REGISTER_BYTES);
        let registers = SmallVec::from_elem(Span::default(), code.registers);
        let mut machine = Self { buffers, memory, registers };
        machine.run(&code.constants, &Tile { points: 0..points, ..Tile::default() });
        machine
    }

    pub fn register(&self, register: Register) -> Span {
        self.registers[register]
    }

    pub fn run(&mut self, instructions: &[Instruction], tile: &Tile) {
        for instruction in instructions {
            let own = self.memory.span().skip(instruction.to * REGISTER_BYTES).take(REGISTER_BYTES);
            let range = if instruction.each == Each::Row { &tile.rows } else { &tile.points };
            let dense = |buffer, walk: &Walk| {
                Some(self.buffers.span(buffer).skip(walk.dense(range)? * instruction.width))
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
                    span
                }
                Action::Map(map, into) => {
                    let to = into
                        .as_ref()
                        .and_then(|(buffer, walk)| dense(*buffer, walk))
                        .unwrap_or(own);
                    // SAFETY: the result goes to this worker's register or this tile's part of a
                    // buffer, and is no argument. Nothing writes an argument meanwhile.
                    unsafe { map.call(to, args, range.len()) };
                    to
                }
                Action::Store(buffer, walk)
                    if dense(*buffer, walk).map(Span::address) == Some(args[0].address()) =>
                {
                    own
                }
                Action::Fold(fold) => {
                    let rows = tile.rows.len();
                    // SAFETY: as above, since totals are always in a register's own memory.
                    unsafe { fold.call(args[0], args[1], rows, range.len() / rows) };
                    own
                }
                action => {
                    let moving = Move {
                        action,
                        own,
                        from: args[0],
                        range: range.clone(),
                        rows: tile.rows.len(),
                    };
                    with_width!(instruction.width, Bits => self.transfer::<Bits>(moving));
                    own
                }
            };
        }
    }

    fn transfer<B: Number>(&self, Move { action, own, from, range, rows }: Move) {
        let all = 0..range.len();
        widest(
            #[inline(always)]
            // SAFETY: `own` is this worker's and differs from `from`. The plan lets no two stores
            // meet, and lets a stored element be loaded only at its own point, in this tile.
            || unsafe {
                match action {
                    Action::Fill(bits) => own.write(all).fill(B::from_word(*bits)),
                    Action::Positions(walk) => moves::positions(walk, range, own.write(all)),
                    Action::Load { buffer, walk, .. } => {
                        moves::load::<B>(self.buffers.span(*buffer), walk, range, 0, own.write(all))
                    }
                    Action::LoadRows(buffer, walk) => moves::load_rows::<B>(
                        self.buffers.span(*buffer),
                        walk,
                        range.start,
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
                        moves::store::<B>(self.buffers.span(*buffer), walk, range, from.read(all))
                    }
                    Action::Product | Action::Map(..) | Action::Fold(_) => {
                        unreachable!("it moves nothing")
                    }
                }
            },
        );
    }
}

struct Move<'a> {
    action: &'a Action,
    own: Span,
    from: Span,
    range: Range<usize>,
    rows: usize,
}
