//! Makes a kernel of an entry point: its grid, its variables, and the checks on the whole.

use std::cell::RefCell;
use std::collections::HashMap;

use naga::valid::ModuleInfo;
use naga::{
    AddressSpace, BuiltIn, Function, GlobalVariable, Handle, Module, Span, Type, TypeInner,
};
use wavegate_compiler::ir::{self, Lifetimes, Pointer, Statement, VECTOR_BYTES, Val};
use wavegate_compiler::shader::{Entry, Grid, Parameter, Storage};
use wavegate_wave::{Dtype, limits};

use crate::draft::{self, Draft};
use crate::function::{Frame, Item};
use crate::interface::Interface;
use crate::place::{Place, Sharing};
use crate::problem::{Problem, Result};
use crate::subgroup::LANES;
use crate::trips::Histories;
use crate::types::Types;
use crate::{polls, queue, tally, uniformity};

const LIBRARY_FUNCTION_WEIGHT: usize = 50;

#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    /// The node launches it.
    First,
    /// It drains one of the queue's lists.
    Child(usize),
}

/// What a workgroup knows of the launch that it belongs to.
#[derive(Clone, Copy)]
pub struct Launch<'b> {
    pub group: [Val<'b>; 3],
    pub groups: [Val<'b>; 3],
    pub arguments: [Val<'b>; 4],
}

/// What all the functions of one kernel share.
pub struct Unit<'m, 'b> {
    pub draft: &'m Draft<'b>,
    pub module: &'m Module,
    pub info: &'m ModuleInfo,
    pub types: Types<'m>,
    pub interface: &'m Interface,
    pub children: &'m [String],
    pub launch: Launch<'b>,
    pub globals: HashMap<Handle<GlobalVariable>, Place<'b>>,
    /// Private arrays by their owner's address and their type. Nothing recurses, so all the calls
    /// of a function can use the same ones.
    arrays: RefCell<HashMap<(usize, Handle<Type>), Pointer<'b>>>,
}

/// `module` has one entry point.
pub fn build(
    module: &Module,
    info: &ModuleInfo,
    interface: &Interface,
    children: &[String],
    role: Role,
) -> Result<(Entry, Grid)> {
    let size = module.entry_points[0].workgroup_size;
    let items = size.iter().fold(1, |items: usize, &extent| items.saturating_mul(extent as usize));
    Problem::check_limit(items, limits::WORKGROUP_ITEMS, "work-items in a workgroup")?;
    let builder = draft::builder(items);
    let draft = Draft::new(&builder);
    let mut group = [ir::Value::Group; 3];
    let mut run = |launch| {
        let Launch { group: coordinates, .. } = launch;
        group = coordinates.map(Val::value);
        let (types, globals, arrays) = (Types::new(module), HashMap::new(), RefCell::default());
        let unit = Unit {
            draft: &draft,
            module,
            info,
            types,
            interface,
            children,
            launch,
            globals,
            arrays,
        };
        unit.run(role)
    };
    let (body, translated) = builder.block(|| match role {
        Role::First => run(first_launch(&draft)),
        Role::Child(list) => queue::drain(&draft, list, run),
    });
    translated?;
    check_size(&body)?;
    let body = tally::defer(&builder, body);
    let histories = Histories::new(&body);
    let convergence = uniformity::analyse(&draft, &body, &histories)?;
    let cost = polls::add(&draft, body, (&convergence, &histories), role, !children.is_empty());
    let ports = draft.finish();
    let mut entry = draft::entry(builder, ports, cost);
    entry.kernel.polls = true;
    check_memory(&entry.kernel).map(|()| (entry, Grid { group, size }))
}

/// The workgroup's position among all of the node's.
pub fn first_group<'b>(draft: &Draft<'b>) -> Val<'b> {
    draft.builder.group() + draft.parameter(Parameter::Earlier)
}

fn first_launch<'b>(draft: &Draft<'b>) -> Launch<'b> {
    let groups = [0, 1, 2].map(|axis| draft.parameter(Parameter::Groups(axis)));
    let divide = |position: Val<'b>, axis| {
        let [multiplier, shift] = [Parameter::Multiplier(axis), Parameter::Shift(axis)];
        position.quotient(draft.parameter(multiplier), draft.parameter(shift))
    };
    let group = coordinates(first_group(draft), groups, divide);
    Launch { group, groups, arguments: [draft.builder.word(0); 4] }
}

/// Where a position lies in a box. `divide` divides by the extent of an axis.
pub fn coordinates<'b>(
    position: Val<'b>,
    extents: [Val<'b>; 3],
    divide: impl Fn(Val<'b>, usize) -> Val<'b>,
) -> [Val<'b>; 3] {
    let rows = divide(position, 0);
    let z = divide(rows, 1);
    [position - rows * extents[0], rows - z * extents[1], z]
}

fn check_size(body: &[Statement]) -> Result<()> {
    let (mut statements, barriers, mut nesting) = (0, uniformity::count_barriers(body), 0);
    ir::walk(body, &mut |statement, depth| {
        statements += weight(statement);
        nesting = nesting.max(depth);
    });
    let inlined = |what| format!("{what} with its functions inlined");
    Problem::check_limit(statements, limits::KERNEL_STATEMENTS, inlined("scalar operations"))?;
    Problem::check_limit(barriers, limits::KERNEL_BARRIERS, inlined("barriers"))?;
    Problem::check_limit(nesting, limits::KERNEL_NESTING, inlined("levels of nesting"))
}

/// A device's compiler inlines its math library.
fn weight(statement: &Statement) -> usize {
    use ir::Expression::{Intrinsic, Map};
    use ir::Intrinsic::{Acosh, Asinh, Atan2, Atanh, Log2};
    use wavegate_wave::program::Op::{Acos, Asin, Atan, Cos, Cosh, Log, Pow, Sin, Sinh, Tan, Tanh};
    match statement {
        Statement::Let(
            _,
            Map(Acos | Asin | Atan | Cos | Cosh | Log | Pow | Sin | Sinh | Tan | Tanh, _)
            | Intrinsic(Acosh | Asinh | Atan2 | Atanh | Log2, _),
        ) => LIBRARY_FUNCTION_WEIGHT,
        _ => 1,
    }
}

fn check_memory(kernel: &ir::Kernel) -> Result<()> {
    let lifetimes = Lifetimes::of(kernel);
    let mut changes = vec![0isize; lifetimes.statements + 2];
    for life in &lifetimes.variables {
        changes[life.start] += 1;
        changes[life.end] -= 1;
    }
    let sums =
        changes.iter().scan(0, |live, change| Some(*live + change).inspect(|&sum| *live = sum));
    let live = sums.max().unwrap_or(0) as usize;
    Problem::check_limit(live, limits::KERNEL_LIVE_VALUES, "scalars in use at once")?;
    // On a CPU each of these is a store and a load to compile.
    let saved = lifetimes.across_barriers().iter().map(Vec::len).sum();
    Problem::check_limit(
        saved,
        limits::KERNEL_SAVED_VALUES,
        "scalars in use summed over barriers",
    )?;
    let private = kernel.private.iter().sum();
    Problem::check_limit(private, limits::PRIVATE_BYTES, "bytes of arrays for each work-item")?;
    Problem::check_limit(
        kernel.workgroup_bytes,
        limits::WORKGROUP_BYTES,
        "bytes of workgroup memory",
    )
}

impl<'b> Unit<'_, 'b> {
    fn run(mut self, role: Role) -> Result<()> {
        let (module, info) = (self.module, self.info.get_entry_point(0));
        let mut shared = Vec::new();
        for (handle, global) in module.global_variables.iter() {
            if !info[handle].is_empty() {
                let span = module.global_variables.get_span(handle);
                let place = self.global(global, &mut shared).map_err(|p| p.or_at(span))?;
                self.globals.insert(handle, place);
            }
        }
        self.clear_workgroup_memory(&shared, role);
        let function = &module.entry_points[0].function;
        let arguments = self.arguments(function)?;
        Frame::call(&self, function, info, arguments).map(drop)
    }

    /// Adds a workgroup variable's memory, and its size in vectors, to `shared`.
    fn global(
        &self,
        global: &GlobalVariable,
        shared: &mut Vec<(Pointer<'b>, usize)>,
    ) -> Result<Place<'b>> {
        let (draft, ty) = (self.draft, self.types.get(global.ty));
        match global.space {
            AddressSpace::Private => {
                let place = self.variable(std::ptr::from_ref(global).addr(), global.ty)?;
                if let Some(init) = global.init {
                    place.store(&self.types, ty, &self.constant(init)?);
                }
                Ok(place)
            }
            AddressSpace::WorkGroup => {
                let bytes = self.types.bytes(ty);
                Problem::check_limit(bytes, limits::WORKGROUP_BYTES, "bytes of workgroup memory")?;
                let vectors = bytes.div_ceil(VECTOR_BYTES);
                let memory = draft.builder.array(Dtype::U8, vectors * VECTOR_BYTES);
                let place = Place::memory(memory, Sharing::Shared, 0, draft.builder.word(1));
                match draft.builder.workgroup() {
                    // With no barrier after them, zeros of another type could be stored too late.
                    1 => place.clear(draft, &self.types, ty),
                    _ => shared.push((memory.retyped(Dtype::U32), vectors)),
                }
                Ok(place)
            }
            AddressSpace::Uniform | AddressSpace::Storage { .. } => {
                let (binding, is_written) = self.interface.bind(&self.types, global)?;
                let sharing = if is_written { Sharing::Shared } else { Sharing::ReadOnly };
                let memory = draft.buffer(Storage::Binding(binding), Dtype::U8);
                Ok(Place::memory(memory, sharing, 0, draft.parameter(Parameter::Length(binding))))
            }
            _ => Err(Problem::unsupported(Span::UNDEFINED)),
        }
    }

    fn clear_workgroup_memory(&self, shared: &[(Pointer<'b>, usize)], role: Role) {
        let (draft, builder) = (self.draft, self.draft.builder);
        if shared.is_empty() {
            return;
        } else if role != Role::First {
            // Others may still be at work on the previous workgroup of the list.
            draft.barrier(Span::UNDEFINED);
        }
        for &(memory, vectors) in shared {
            builder.each((builder.item(), builder.word(vectors), builder.workgroup()), |vector| {
                memory.store_vector(vector * 4, &[builder.word(0); 4]);
            });
        }
        draft.barrier(Span::UNDEFINED);
    }

    /// A work-item's own variable, as zeros. `owner` tells it from the others of its type.
    pub fn variable(&self, owner: usize, handle: Handle<Type>) -> Result<Place<'b>> {
        let ty = self.types.get(handle);
        self.draft.spend(self.types.count(ty).min(limits::PRIVATE_BYTES))?;
        let what = "bytes in a work-item's variable";
        Problem::check_limit(self.types.bytes(ty), limits::PRIVATE_BYTES, what)?;
        if !self.types.has_array(ty) {
            return Ok(Place::variables(self.draft, &self.types, ty));
        }
        let place = self.array(owner, handle);
        place.clear(self.draft, &self.types, ty);
        Ok(place)
    }

    /// Private memory with unspecified contents.
    pub fn array(&self, owner: usize, ty: Handle<Type>) -> Place<'b> {
        let builder = self.draft.builder;
        let allocate = || builder.private_array(self.types.bytes(self.types.get(ty)));
        let memory = *self.arrays.borrow_mut().entry((owner, ty)).or_insert_with(allocate);
        Place::memory(memory, Sharing::Private, 0, builder.word(1))
    }

    fn arguments(&self, function: &Function) -> Result<Vec<Item<'b>>> {
        let argument = |argument: &naga::FunctionArgument| {
            let parts = match self.types.get(argument.ty) {
                TypeInner::Struct { members, .. } => members.iter().map(|m| &m.binding).collect(),
                _ => vec![&argument.binding],
            };
            let parts = parts.into_iter().map(|binding| self.built_in(binding.as_ref()));
            Ok(Item::Data(parts.collect::<Result<Vec<_>>>()?.concat().into()))
        };
        function.arguments.iter().map(argument).collect()
    }

    fn built_in(&self, binding: Option<&naga::Binding>) -> Result<Vec<Val<'b>>> {
        let (builder, Launch { group, groups, .. }) = (self.draft.builder, self.launch);
        let size = self.module.entry_points[0].workgroup_size.map(|e| builder.word(e as usize));
        // Knowing the bound, a device's compiler can drop most clamps on workgroup arrays.
        let item = builder.item().min(builder.workgroup() - 1);
        let local = || [item % size[0], item / size[0] % size[1], item / (size[0] * size[1])];
        let subgroups = |value| {
            self.interface.uses_subgroups.set(true);
            vec![value]
        };
        Ok(match binding.and_then(naga::Binding::to_built_in) {
            Some(BuiltIn::LocalInvocationIndex) => vec![item],
            Some(BuiltIn::LocalInvocationId) => local().into(),
            Some(BuiltIn::GlobalInvocationId) => local()
                .into_iter()
                .enumerate()
                .map(|(at, own)| group[at] * size[at] + own)
                .collect(),
            Some(BuiltIn::WorkGroupId) => group.into(),
            Some(BuiltIn::NumWorkGroups) => groups.into(),
            Some(BuiltIn::SubgroupSize) => subgroups(builder.word(LANES)),
            Some(BuiltIn::SubgroupId) => subgroups(item / LANES),
            Some(BuiltIn::SubgroupInvocationId) => subgroups(item % LANES),
            Some(BuiltIn::NumSubgroups) => {
                subgroups(builder.word(builder.workgroup().div_ceil(LANES)))
            }
            _ => return Err(Problem::unsupported(Span::UNDEFINED)),
        })
    }
}
