//! What an entry point starts with: its bindings, its zeroed variables and its built-in values.

use std::cell::RefCell;
use std::collections::HashMap;

use naga::valid::ModuleInfo;
use naga::{
    AddressSpace, BuiltIn, Function, GlobalVariable, Handle, Module, Span, Type, TypeInner,
};
use wavegate_compiler::ir::{Pointer, SUBGROUP, VECTOR_BYTES, Val};
use wavegate_compiler::shader::{Parameter, Storage};
use wavegate_wave::{Dtype, limits};

use crate::draft::Draft;
use crate::entry::Role;
use crate::function::{Frame, Item};
use crate::interface::Interface;
use crate::place::{Place, Sharing};
use crate::problem::{Problem, Result};
use crate::types::Types;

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
    pub arrays: RefCell<HashMap<(usize, Handle<Type>), Pointer<'b>>>,
}

impl<'b> Unit<'_, 'b> {
    pub fn run(mut self, role: Role) -> Result<()> {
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
            let own = (builder.item(), builder.word(vectors), builder.workgroup());
            let clear = |vector: Val<'b>| memory.store_vector(vector * 4, &[builder.word(0); 4]);
            draft.unbroken(|| builder.each(own, clear));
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
        self.draft.unbroken(|| place.clear(self.draft, &self.types, ty));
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
            Some(BuiltIn::SubgroupSize) => subgroups(builder.word(SUBGROUP)),
            Some(BuiltIn::SubgroupId) => subgroups(item / SUBGROUP),
            Some(BuiltIn::SubgroupInvocationId) => subgroups(item % SUBGROUP),
            Some(BuiltIn::NumSubgroups) => {
                subgroups(builder.word(builder.workgroup().div_ceil(SUBGROUP)))
            }
            _ => return Err(Problem::unsupported(Span::UNDEFINED)),
        })
    }
}
