//! Device-side enqueue, as lists of launches that are drained a generation at a time.
//!
//! A child starts after every work-item of its parent's generation has ended, which is late enough
//! for all three flags. Each entry point has a list of records in the queue, and a block of
//! counters among the status words. A tenant's code can name neither.

use naga::{Module, Span};
use wavegate_compiler::ir::{Atomic, Pointer, Val};
use wavegate_compiler::shader::{Entry, Parameter, RECORD_WORDS, Storage};
use wavegate_wave::kernel::Fault;
use wavegate_wave::program::Op;
use wavegate_wave::{Code, Dtype, Error, limits};

use crate::draft::{self, Draft};
use crate::entry::coordinates;
use crate::function::{Data, Item};
use crate::problem::{Problem, Result};
use crate::unit::{Launch, Unit};

const ENQUEUE_PREFIX: &str = "enqueue_";
const LAST_FLAG: usize = 2;
const ADVANCING_ITEMS: usize = 128;

// The status words that all lists share.
const FAULT: usize = 0;
/// Launches of no workgroups, which count but take no record.
const EMPTY_LAUNCHES: usize = 1;
const GENERATION: usize = 2;
/// The size of that block, and of each list's after it.
const BLOCK_WORDS: usize = 8;
// A list's records in all, and the sum and the greatest of its waiting launches' workgroups beyond
// their first. So the commonest launch, of one workgroup, takes one atomic operation.
const RECORDS: usize = 0;
const FURTHER_GROUPS: usize = 1;
const MOST_FURTHER: usize = 2;
/// The current generation: its first record, its end, its workgroups, and how many of those each
/// launch has, or 0 if they differ.
const CURRENT: usize = 4;
/// A record is a launch's three counts of workgroups, how many of its generation's come before
/// them, and its four arguments.
const EARLIER_GROUPS: usize = 3;
const ARGUMENTS: usize = 4;

/// WGSL that declares what a kernel with these children can call. [`call`] supplies the bodies.
pub fn declarations(children: &[String]) -> wavegate_wave::Result<String> {
    if children.is_empty() {
        return Ok(String::new());
    }
    let mut text = "\nconst NO_WAIT = 0u; const WAIT_KERNEL = 1u; const WAIT_WORK_GROUP = 2u;\n\
                    fn launch_args() -> vec4<u32> { return vec4<u32>(); }\n"
        .to_owned();
    for (at, name) in children.iter().enumerate() {
        if name.len() > limits::NAME_BYTES || !name.chars().all(|c| c.is_alphanumeric() || c == '_')
        {
            let error = Error::new(Code::InvalidKernel, "this cannot be an entry point's name");
            return Err(error.within(at).within("entries").within("enqueue"));
        }
        text += &format!(
            "fn {ENQUEUE_PREFIX}{name}(flag: u32, groups: vec3<u32>, args: vec4<u32>) {{}}\n"
        );
    }
    Ok(text)
}

/// WGSL lets a shader give the name `u32` to another type, and the [`declarations`] would then
/// promise other values than [`call`] takes and gives.
pub fn check_declarations(module: &Module) -> Result<()> {
    let mut functions = module.functions.iter().map(|(_, function)| function);
    let declared = functions.find(|function| function.name.as_deref() == Some("launch_args"));
    let result = declared.and_then(|function| function.result.as_ref());
    match result.and_then(|result| module.types[result.ty].inner.scalar()) {
        Some(naga::Scalar::U32) => Ok(()),
        _ => Err(Problem::new(Span::UNDEFINED, "a kernel with `enqueue` cannot redefine `u32`")),
    }
}

/// What a function returns, if it is one of the [`declarations`].
pub fn call<'b>(unit: &Unit<'_, 'b>, name: &str, arguments: &[Item<'b>]) -> Option<Data<'b>> {
    if name == "launch_args" && !unit.children.is_empty() {
        return Some(unit.launch.arguments.into());
    }
    let child = name.strip_prefix(ENQUEUE_PREFIX)?;
    let list = unit.children.iter().position(|known| known == child)?;
    let [Item::Data(flag), Item::Data(groups), Item::Data(arguments)] = arguments else {
        return None;
    };
    List::new(unit.draft, unit.draft.builder.word(list)).append(flag[0], groups, arguments);
    Some(Data::default())
}

pub fn has_fault<'b>(draft: &Draft<'b>) -> Val<'b> {
    let (status, builder) = (draft.buffer(Storage::Status, Dtype::U32), draft.builder);
    !status.atomic(Atomic::Load, builder.word(FAULT), builder.word(0)).eq(0)
}

/// Runs `body` for this workgroup's share of the workgroups in a list's current generation.
pub fn drain<'b>(
    draft: &Draft<'b>,
    list: usize,
    body: impl FnOnce(Launch<'b>) -> Result<()>,
) -> Result<()> {
    let builder = draft.builder;
    let list = List::new(draft, builder.word(list));
    let [first, end, total, width] = list.steady(list.status, list.counter(CURRENT));
    let mut translated = Ok(());
    builder.repeat(
        &[builder.group()],
        |position| position[0].lt(total),
        |position| {
            let position = position[0];
            let single = || {
                let (zero, one) = (builder.word(0), builder.word(1));
                vec![first + position, zero, zero, zero, one, one, one]
            };
            let found =
                builder.choose(width.eq(1), single, || list.locate([first, end, width], position));
            let [group, groups] = [1, 4].map(|at| [found[at], found[at + 1], found[at + 2]]);
            let arguments = list.steady(list.records, list.record(found[0]) + ARGUMENTS);
            translated = body(Launch { group, groups, arguments });
            vec![position + draft.parameter(Parameter::Launched)]
        },
    );
    translated
}

/// The kernel that makes the waiting launches current, and holds the lists' sums to their bounds.
pub fn advance(lists: usize) -> Entry {
    let builder = draft::builder(ADVANCING_ITEMS);
    let draft = Draft::new(&builder);
    let status = draft.buffer(Storage::Status, Dtype::U32);
    let word = |at: usize| status.load(builder.word(at));
    let (zero, all) = (builder.word(0), (builder.word(0), builder.word(lists), 1));
    let sums = builder.fold(all, &[word(EMPTY_LAUNCHES), zero], |number, sums| {
        let Waiting { end, groups, .. } = List::new(&draft, number).waiting();
        vec![sums[0] + end, sums[1].binary(Op::Max, groups)]
    });
    let found = first_unmet([
        (Fault::Groups, sums[1].lt(limits::KERNEL_GROUPS + 1)),
        (Fault::Capacity, !draft.parameter(Parameter::Capacity).lt(sums[0])),
    ]);
    let (earlier, generation) = (word(FAULT), word(GENERATION));
    let fault = earlier.eq(0).select(found, earlier);
    builder.times(lists, |number| List::new(&draft, number).advance(fault.eq(0)));
    builder.when(builder.item().eq(0), || {
        draft.buffer(Storage::Running, Dtype::Bool).store(zero, fault.eq(0) & !sums[1].eq(0));
        status.store(builder.word(FAULT), fault);
        status.store(builder.word(GENERATION), generation + 1);
    });
    let ports = draft.finish();
    draft::entry(builder, ports, 1)
}

/// The first fault whose condition does not hold, or 0.
fn first_unmet<'b, const N: usize>(demands: [(Fault, Val<'b>); N]) -> Val<'b> {
    let none = demands[0].1.builder().word(0);
    demands.into_iter().rfold(none, |later, (fault, holds)| holds.select(later, fault as usize))
}

/// A list's launches that have yet to run: their slots, and their workgroups.
struct Waiting<'b> {
    first: Val<'b>,
    end: Val<'b>,
    groups: Val<'b>,
}

struct List<'a, 'b> {
    draft: &'a Draft<'b>,
    number: Val<'b>,
    status: Pointer<'b>,
    records: Pointer<'b>,
}

impl<'a, 'b> List<'a, 'b> {
    fn new(draft: &'a Draft<'b>, number: Val<'b>) -> Self {
        let [status, records] =
            [Storage::Status, Storage::Queue].map(|at| draft.buffer(at, Dtype::U32));
        Self { draft, number, status, records }
    }

    fn counter(&self, word: usize) -> Val<'b> {
        (self.number + 1) * BLOCK_WORDS + word
    }

    /// The first word of a record, whose slot is below the capacity.
    fn record(&self, slot: Val<'b>) -> Val<'b> {
        (self.number * self.draft.parameter(Parameter::Capacity) + slot) * RECORD_WORDS
    }

    /// Four words of the current generation, which nothing writes while it runs.
    fn steady(&self, from: Pointer<'b>, at: Val<'b>) -> [Val<'b>; 4] {
        let words = from.load_vector(at, 4);
        self.draft.note_steady(&words);
        std::array::from_fn(|at| words[at])
    }

    fn append(&self, flag: Val<'b>, groups: &[Val<'b>], arguments: &[Val<'b>]) {
        let (draft, builder, status) = (self.draft, self.draft.builder, self.status);
        let (one, capacity) = (builder.word(1), draft.parameter(Parameter::Capacity));
        let most = limits::KERNEL_GROUPS;
        let count = groups.iter().fold(one, |product, &extent| {
            (product.cast(Dtype::U64) * extent).min(most + 1).cast(Dtype::U32)
        });
        // Whatever wraps has passed its bound first, and a fault is never withdrawn.
        let add = |at, amount| status.atomic(Atomic::Add, at, amount);
        let widen = || {
            status.atomic(Atomic::Max, self.counter(MOST_FURTHER), count - 1);
            vec![add(self.counter(FURTHER_GROUPS), count - 1)]
        };
        let further = builder.choose(one.lt(count), widen, || vec![builder.word(0)])[0];
        let generation = status.load(builder.word(GENERATION));
        let slot = builder.choose(
            count.eq(0),
            || vec![add(builder.word(EMPTY_LAUNCHES), one)],
            || vec![add(self.counter(RECORDS), one)],
        )[0];
        let fault = first_unmet([
            (Fault::Flag, flag.lt(LAST_FLAG + 1)),
            (Fault::Depth, generation.lt(draft.parameter(Parameter::Depth))),
            (Fault::Capacity, slot.lt(capacity)),
            (Fault::Groups, (further + count).lt(most + 1)),
        ]);
        let refuse = || _ = status.atomic(Atomic::Max, builder.word(FAULT), fault);
        builder.branch(!fault.eq(0), refuse, || {
            builder.when(!count.eq(0), || {
                let record = self.record(slot.min(capacity - 1));
                self.records.store_vector(record, &[groups, &[count], arguments].concat());
            });
        });
    }

    /// For a workgroup of the generation: its launch's slot, its coordinates, and their extents.
    fn locate(&self, [first, end, width]: [Val<'b>; 3], position: Val<'b>) -> Vec<Val<'b>> {
        let even = || vec![first + position / width, position % width];
        let uneven = || self.search(first, end, position);
        let found = self.draft.builder.choose(width.eq(0), uneven, even);
        let [x, y, z, _] = self.steady(self.records, self.record(found[0]));
        let groups = [x, y, z];
        let group = coordinates(found[1], groups, |position, axis| position / groups[axis]);
        [&found[..1], &group, &groups].concat()
    }

    /// The slot of the launch that has a workgroup of the generation, and which of its own that is.
    fn search(&self, first: Val<'b>, end: Val<'b>, position: Val<'b>) -> Vec<Val<'b>> {
        let earlier = |slot| self.steady(self.records, self.record(slot))[EARLIER_GROUPS];
        let halve = |_, range: &[Val<'b>]| {
            let middle = (range[0] + range[1]) / 2;
            let is_after = position.lt(earlier(middle));
            vec![is_after.select(range[0], middle), is_after.select(middle, range[1])]
        };
        let builder = self.draft.builder;
        // Counted, so that it needs no poll.
        let steps = (builder.word(0), builder.word(limits::ENQUEUE_CAPACITY.ilog2() as usize), 1);
        let slot = builder.fold(steps, &[first, end], halve)[0];
        vec![slot, position - earlier(slot)]
    }

    fn waiting(&self) -> Waiting<'b> {
        let [first, end, further] =
            [CURRENT + 1, RECORDS, FURTHER_GROUPS].map(|word| self.status.load(self.counter(word)));
        Waiting { first, end, groups: end - first + further }
    }

    /// After a fault, the generation is empty.
    fn advance(&self, is_sound: Val<'b>) {
        let (builder, status) = (self.draft.builder, self.status);
        let Waiting { first, end, groups } = self.waiting();
        let (end, total) = (is_sound.select(end, first), is_sound.select(groups, 0));
        let widest = status.load(self.counter(MOST_FURTHER)) + 1;
        let is_even = ((end - first).cast(Dtype::U64) * widest).eq(total);
        self.sum_groups(first, is_even.select(first, end));
        builder.when(builder.item().eq(0), || {
            let current = [first, end, total, is_even.select(widest, 0)];
            status.store_vector(self.counter(CURRENT), &current);
            for word in [FURTHER_GROUPS, MOST_FURTHER] {
                status.store(self.counter(word), builder.word(0));
            }
        });
        // The next list uses the same workgroup memory.
        self.draft.barrier(Span::UNDEFINED);
    }

    /// Replaces each record's count of workgroups by the sum of those before it. All of the
    /// workgroup comes here, and waits once.
    fn sum_groups(&self, first: Val<'b>, end: Val<'b>) {
        let (builder, zero) = (self.draft.builder, self.draft.builder.word(0));
        let share = (end - first + (ADVANCING_ITEMS - 1)) / ADVANCING_ITEMS;
        let start = first + builder.item() * share;
        let own = (start, (start + share).min(end), 1);
        let at = |slot| self.record(slot) + EARLIER_GROUPS;
        let sums = builder.array(Dtype::U32, ADVANCING_ITEMS);
        let sum =
            builder.fold(own, &[zero], |slot, sum| vec![sum[0] + self.records.load(at(slot))]);
        sums.store(builder.item(), sum[0]);
        self.draft.barrier(Span::UNDEFINED);
        let before = (zero, start.lt(end).select(builder.item(), 0), 1);
        let before = builder.fold(before, &[zero], |item, sum| vec![sum[0] + sums.load(item)]);
        builder.fold(own, &before, |slot, sum| {
            let count = self.records.load(at(slot));
            self.records.store(at(slot), sum[0]);
            vec![sum[0] + count]
        });
    }
}
