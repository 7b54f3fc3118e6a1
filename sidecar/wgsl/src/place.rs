//! What a WGSL pointer stands for. Every access to a tenant's memory is made here.
//!
//! Each index is clamped to its array, so a read gives some element of the same variable. A write
//! through an index that had to be clamped is dropped.

use std::rc::Rc;

use naga::TypeInner;
use wavegate_compiler::ir::{Atomic, Pointer, VECTOR_BYTES, Val, unsigned};
use wavegate_wave::{Dtype, Scalar};

use crate::draft::Draft;
use crate::types::{Elements, Run, Types};

#[derive(Clone)]
pub enum Place<'b> {
    Memory(Address<'b>),
    /// A variable with no array in it has one IR variable for each scalar. The place starts at
    /// the one whose condition is true.
    Variables {
        all: Rc<[Val<'b>]>,
        starts: Vec<(Val<'b>, usize)>,
    },
}

#[derive(Clone)]
pub struct Address<'b> {
    memory: Pointer<'b>,
    sharing: Sharing,
    offset: usize,
    /// Clamped indices, with their strides.
    terms: Vec<(Val<'b>, usize)>,
    /// Whether no index had to be clamped.
    inside: Val<'b>,
    /// Of the variable's runtime-sized array: at least 1.
    length: Val<'b>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Sharing {
    ReadOnly,
    Shared,
    Private,
}

impl<'b> Place<'b> {
    pub fn memory(memory: Pointer<'b>, sharing: Sharing, offset: usize, length: Val<'b>) -> Self {
        let inside = truth(length);
        Self::Memory(Address { memory, sharing, offset, terms: Vec::new(), inside, length })
    }

    /// New variables, which start as zeros.
    pub fn variables(draft: &Draft<'b>, types: &Types, ty: &TypeInner) -> Self {
        let builder = draft.builder;
        let all = types.dtypes(ty).map(|dtype| builder.copy(builder.zero(dtype))).collect();
        Self::Variables { all, starts: vec![(truth(builder.word(0)), 0)] }
    }

    /// Reads as zeros, and drops writes.
    pub fn nowhere() -> Self {
        Self::Variables { all: Rc::default(), starts: Vec::new() }
    }

    /// Part of a place of type `ty`. A struct's index is a constant.
    pub fn part(&self, types: &Types, ty: &TypeInner, index: Val<'b>) -> Self {
        let mut place = self.clone();
        let member = index.known().unwrap_or_default() as usize;
        match (&mut place, ty, types.elements(ty)) {
            (Self::Memory(address), _, Some(elements)) => address.advance(&elements, index),
            (Self::Memory(address), TypeInner::Struct { members, .. }, _) => {
                address.offset += members[member].offset as usize;
            }
            (Self::Variables { starts, .. }, _, Some(Elements { count, scalars, .. })) => {
                let choices = |&(chosen, start): &(Val<'b>, usize)| {
                    let choice = move |at| (chosen & index.eq(at), start + at * scalars);
                    (0..count.unwrap_or_default()).map(choice)
                };
                *starts = starts.iter().flat_map(choices).collect();
                starts.retain(|(chosen, _)| chosen.known() != Some(0));
            }
            (Self::Variables { starts, .. }, ..) => {
                starts.iter_mut().for_each(|(_, start)| *start += types.member(ty, member));
            }
            _ => unreachable!("{ty:?} has no parts"),
        }
        place
    }

    pub fn load(&self, draft: &Draft<'b>, types: &Types, ty: &TypeInner) -> Vec<Val<'b>> {
        let builder = draft.builder;
        match (self, ty) {
            (_, &TypeInner::Atomic(scalar)) => {
                vec![self.atomic(Atomic::Load, builder.zero(crate::types::dtype(scalar)))]
            }
            (Self::Memory(address), _) => {
                types.runs(ty).into_iter().flat_map(|run| address.load(draft, run)).collect()
            }
            (Self::Variables { all, starts }, _) => {
                let scalar = |(at, dtype)| {
                    starts.iter().fold(builder.zero(dtype), |other, &(chosen, start)| {
                        chosen.select(builder.copy(all[start + at]), other)
                    })
                };
                types.dtypes(ty).enumerate().map(scalar).collect()
            }
        }
    }

    /// Loads what no work-item can be writing.
    pub fn load_steady(&self, draft: &Draft<'b>, types: &Types, ty: &TypeInner) -> Vec<Val<'b>> {
        let address = Address { sharing: Sharing::ReadOnly, ..self.address().clone() };
        types.runs(ty).into_iter().flat_map(|run| address.load(draft, run)).collect()
    }

    pub fn store(&self, types: &Types, ty: &TypeInner, mut values: &[Val<'b>]) {
        let builder = values[0].builder();
        match (self, ty) {
            (_, TypeInner::Atomic(_)) => _ = self.atomic(Atomic::Exchange, values[0]),
            (Self::Memory(address), _) => builder.when(address.inside, || {
                for run in types.runs(ty) {
                    address.store(run, values.split_off(..run.count).expect("the types agree"));
                }
            }),
            (Self::Variables { all, starts }, _) => starts.iter().for_each(|&(chosen, start)| {
                builder.when(chosen, || builder.assign(&all[start..][..values.len()], values));
            }),
        }
    }

    /// Stores zeros, as the dtypes that will be loaded, in code that does not grow with arrays.
    pub fn clear(&self, draft: &Draft<'b>, types: &Types, ty: &TypeInner) {
        let builder = draft.builder;
        let clear = |index, part| self.part(types, ty, index).clear(draft, types, types.get(part));
        match ty {
            TypeInner::Array { base, .. } => {
                let count = types.elements(ty).and_then(|elements| elements.count);
                builder.times(count.unwrap_or(1), |index| clear(index, *base));
            }
            TypeInner::Struct { members, .. } => {
                members.iter().enumerate().for_each(|(at, part)| clear(builder.word(at), part.ty));
            }
            _ => {
                let zeros: Vec<_> = types.dtypes(ty).map(|dtype| builder.zero(dtype)).collect();
                self.store(types, ty, &zeros);
            }
        }
    }

    /// Gives 0, and does nothing, outside the array.
    pub fn atomic(&self, atomic: Atomic, operand: Val<'b>) -> Val<'b> {
        let (address, builder, dtype) = (self.address(), operand.builder(), operand.dtype());
        let old = || address.memory.retyped(dtype).atomic(atomic, address.index(0, dtype), operand);
        builder.choose(address.inside, || vec![old()], || vec![builder.zero(dtype)])[0]
    }

    pub fn length(&self) -> Val<'b> {
        self.address().length
    }

    fn address(&self) -> &Address<'b> {
        match self {
            Self::Memory(address) => address,
            Self::Variables { .. } => unreachable!("validation allows this only in memory"),
        }
    }
}

impl<'b> Address<'b> {
    fn advance(&mut self, elements: &Elements, index: Val<'b>) {
        let length = elements.count.map_or(self.length, |count| index.builder().word(count));
        self.inside = self.inside & index.lt(length);
        let clamped = index.min(length - 1);
        match clamped.known() {
            Some(at) => self.offset += at as usize * elements.stride,
            None => self.terms.push((clamped, elements.stride)),
        }
    }

    fn index(&self, offset: usize, dtype: Dtype) -> Val<'b> {
        let start = self.length.builder().word((self.offset + offset) / dtype.bytes());
        self.terms
            .iter()
            .fold(start, |sum, &(index, stride)| index * (stride / dtype.bytes()) + sum)
    }

    /// Cuts a run into the widest vectors that are aligned whatever the indices.
    ///
    /// Scalars move as unsigned integers, so that a C compiler knows that a vector of them may
    /// be the same memory. Halves in a vector are another type, so written ones move singly.
    fn pieces(&self, run: Run) -> impl Iterator<Item = (Pointer<'b>, Val<'b>, usize)> {
        let (bytes, carrier) = (run.dtype.bytes(), unsigned(run.dtype.bytes()));
        let widest = match self.sharing {
            Sharing::Private => 1,
            _ if bytes < 4 && (bytes < 2 || self.sharing == Sharing::Shared) => 1,
            _ => VECTOR_BYTES / bytes,
        };
        let strides = self.terms.iter().fold(0, |bits, (_, stride)| bits | stride);
        let mut done = 0;
        std::iter::from_fn(move || {
            let offset = run.offset + done * bytes;
            let aligned = (1 << ((self.offset + offset) | strides | 32).trailing_zeros()) / bytes;
            let count = 1 << (run.count - done).min(widest).min(aligned).checked_ilog2()?;
            done += count;
            Some((self.memory.retyped(carrier), self.index(offset, carrier), count))
        })
    }

    fn load(&self, draft: &Draft<'b>, run: Run) -> Vec<Val<'b>> {
        let pieces = self.pieces(run);
        let bits: Vec<_> =
            pieces.flat_map(|(from, at, count)| from.load_vector(at, count)).collect();
        if self.sharing == Sharing::ReadOnly {
            draft.note_steady(&bits);
        }
        bits.into_iter().map(|bits| retyped(bits, run.dtype)).collect()
    }

    fn store(&self, run: Run, values: &[Val<'b>]) {
        let carrier = unsigned(run.dtype.bytes());
        let mut bits = values.iter().map(|&value| retyped(value, carrier));
        for (to, at, count) in self.pieces(run) {
            to.store_vector(at, &bits.by_ref().take(count).collect::<Vec<_>>());
        }
    }
}

fn retyped(value: Val, dtype: Dtype) -> Val {
    if [dtype, value.dtype()].contains(&Dtype::Bool) {
        value.cast(dtype)
    } else {
        value.bitcast(dtype)
    }
}

fn truth(beside: Val) -> Val {
    beside.builder().constant(Scalar::from_bits(Dtype::Bool, 1))
}
