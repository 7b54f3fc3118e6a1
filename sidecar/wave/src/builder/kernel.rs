//! Tenants' kernels.

use std::sync::Arc;

use super::{Builder, Tensor};
use crate::kernel::{Dispatch, Queue, STATUS_WORDS, Translation};
use crate::program::Prim;
use crate::{Code, Dtype, Error, Result, limits};

impl Builder {
    /// Gives the kernel's status words. The arguments are those of a [`Dispatch`].
    pub fn kernel(
        &self,
        translation: &Arc<Translation>,
        buffers: &[Tensor],
        lengths: Vec<u32>,
        groups: [u32; 3],
        queue: Option<Queue>,
        arguments: Vec<u32>,
    ) -> Result<Tensor<'_>> {
        self.kernel_bytes.update(|bytes| bytes + translation.code.len());
        if self.kernel_bytes.get() > limits::WAVE_KERNEL_BYTES {
            let most = limits::WAVE_KERNEL_BYTES;
            let detail = format!("a wave's kernels translate to at most {most} bytes in all");
            return Err(Error::new(Code::LimitExceeded, detail));
        }
        let buffers = buffers.iter().map(|buffer| buffer.value).collect();
        let dispatch = Dispatch {
            translation: translation.clone(),
            buffers,
            lengths,
            groups,
            queue,
            arguments,
        };
        self.push(Prim::Kernel(Box::new(dispatch)), Dtype::U32, &[STATUS_WORDS])
    }
}

impl<'b> Tensor<'b> {
    /// What this kernel leaves in a binding that started as `initial`.
    pub fn written(self, binding: usize, initial: Self) -> Result<Self> {
        let prim = Prim::Written { kernel: self.value, binding };
        self.builder.push(prim, initial.dtype(), &initial.shape())
    }
}
