//! Which of a program's values each kernel stores, so that a trace can lead back to the wave.

use wavegate_wave::program::Value;

use crate::plan::{Buffer, BufferId, Role};

/// The first kernel to use a buffer is the one that writes it.
pub struct Products {
    values: Vec<Option<Value>>,
    is_written: Vec<bool>,
    /// `None` for a kernel that has only prepared the next one's work.
    kernels: Vec<Option<Vec<Value>>>,
}

impl Products {
    pub fn new(buffers: &[Buffer]) -> Self {
        let is_given = |it: &Buffer| matches!(it.role, Role::Operand(_) | Role::Literal(_));
        Self {
            values: buffers.iter().map(|it| it.value.filter(|_| !is_given(it))).collect(),
            is_written: buffers.iter().map(is_given).collect(),
            kernels: Vec::new(),
        }
    }

    /// Adds a kernel that uses these buffers. Any that the plan lacks are ignored.
    pub fn kernel(&mut self, used: &[BufferId]) {
        let used = || used.iter().map(|it| it.0).filter(|&it| it < self.values.len());
        let fresh = Vec::from_iter(used().filter(|&it| !self.is_written[it]));
        let stored = match fresh.is_empty() {
            // It works in place, on what depends on all else that it uses.
            true => Vec::from_iter(used().filter_map(|it| self.values[it]).max()),
            false => fresh.iter().filter_map(|&it| self.values[it]).collect(),
        };
        self.kernels.push((fresh.is_empty() || !stored.is_empty()).then_some(stored));
        fresh.into_iter().for_each(|it| self.is_written[it] = true);
    }

    pub fn count(&self) -> usize {
        self.kernels.len()
    }

    /// Makes one of the kernels from `first` on, as for a loop that is timed as a whole.
    pub fn join(&mut self, first: usize) {
        let stored = self.kernels.drain(first..).flatten().flatten().collect();
        self.kernels.push(Some(stored));
    }

    pub fn finish(mut self) -> Vec<Vec<Value>> {
        for next in (1..self.kernels.len()).rev() {
            if self.kernels[next - 1].is_none() {
                self.kernels[next - 1] = self.kernels[next].clone();
            }
        }
        self.kernels.into_iter().map(Option::unwrap_or_default).collect()
    }
}
