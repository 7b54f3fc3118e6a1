//! What all of a shader's kernels ask of the node and the device.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;

use naga::{AddressSpace, GlobalVariable, Span, StorageAccess};
use wavegate_wave::kernel::Binding;
use wavegate_wave::{Error, limits};

use crate::problem::{Problem, Result};
use crate::types::Types;

/// Constant arrays start at multiples of this, as buffers do.
const TABLE_ALIGNMENT: usize = 16;

#[derive(Default)]
pub struct Interface {
    pub bindings: RefCell<Vec<Binding>>,
    pub table: RefCell<Vec<u8>>,
    offsets: RefCell<HashMap<Vec<u8>, usize>>,
    pub uses_subgroups: Cell<bool>,
}

impl Interface {
    /// A buffer's position among the bindings, and whether it can be written.
    pub fn bind(&self, types: &Types, global: &GlobalVariable) -> Result<(usize, bool)> {
        let Some(naga::ResourceBinding { group: 0, binding: slot }) = global.binding else {
            return Err(Problem::new(Span::UNDEFINED, "a node's tensors are all in @group(0)"));
        };
        let is_written = matches!(global.space,
            AddressSpace::Storage { access } if access.contains(StorageAccess::STORE));
        let ty = types.get(global.ty);
        let tail = types.tail(ty);
        let binding = Binding {
            slot: slot as usize,
            name: Error::excerpt(global.name.as_deref().unwrap_or_default()).to_owned(),
            is_written,
            least_bytes: tail.map_or(types.bytes(ty), |(offset, stride)| offset + stride),
            stride: tail.map(|(_, stride)| stride),
            float: types.sole_dtype(ty).filter(|dtype| dtype.is_float()),
        };
        let mut bindings = self.bindings.borrow_mut();
        let position = match bindings.iter().position(|known| known.slot == binding.slot) {
            Some(position) if bindings[position] == binding => position,
            Some(_) => {
                let message = format!("the entry points have two variables at @binding({slot})");
                return Err(Problem::new(Span::UNDEFINED, message));
            }
            None => {
                bindings.push(binding);
                bindings.len() - 1
            }
        };
        Problem::check_limit(bindings.len(), limits::KERNEL_BINDINGS, "bindings")?;
        Ok((position, is_written))
    }

    /// Where a constant array lies in the table.
    pub fn constant(&self, bytes: Vec<u8>) -> usize {
        *self.offsets.borrow_mut().entry(bytes).or_insert_with_key(|bytes| {
            let mut table = self.table.borrow_mut();
            let offset = table.len().next_multiple_of(TABLE_ALIGNMENT);
            table.resize(offset, 0);
            table.extend(bytes);
            offset
        })
    }
}
