//! A schedule with its kernels loaded and its library calls prepared.

use std::sync::Arc;

use wavegate_compiler::schedule::Launch;

use crate::slice::Timings;
use crate::{Backend, Layout, Segment, Slice};

pub struct Executable<B: Backend> {
    pub steps: Vec<Step<B>>,
    pub segments: Vec<Segment>,
    pub layout: Layout,
    /// Whether segments are recorded and replayed, and not launched a step at a time.
    pub graph: bool,
    /// Whether a kernel polls the stop flag, and so may end with its work undone.
    pub polls: bool,
    pub(crate) timings: Timings,
    pub(crate) literals: Vec<u8>,
}

pub enum Step<B: Backend> {
    Launch(Launch, Arc<B::Kernel>),
    Call { label: &'static str, call: B::Call },
}

impl<B: Backend> Step<B> {
    pub(crate) fn label(&self) -> &'static str {
        match self {
            Self::Launch(Launch { label, .. }, _) | Self::Call { label, .. } => label,
        }
    }
}

impl<B: Backend> Executable<B> {
    /// Whether a slice is the one that copies the mirror's outputs out.
    pub fn is_last(&self, slice: &Slice) -> bool {
        slice.segment + 1 == self.segments.len() && slice.closes()
    }
}
