//! A job's checked form.

use std::sync::Arc;
use std::time::Instant;

use wavegate_protocol::Candidate;
use wavegate_sandbox::Guest;
use wavegate_wave::{Code, Error, Result, json, limits};

use super::Form;
use super::inference::Call;
use super::reading::Source;
use crate::broker::{ReadyWave, Target, Tensor};
use crate::near::Near;
use crate::tenants::{Held, Tenant, View};
use crate::worker::Worker;

pub type Descriptor<'a> = json::Descriptor<'a, Candidate>;

/// How to read a request's body.
#[derive(Clone)]
pub enum Protocol {
    /// As a descriptor, whose result is wanted in this form.
    Own(Form),
    Inference(Call),
    /// As a descriptor for a device that only other nodes have. Such a job is checked, but not run.
    Unplaced,
}

/// Everything that a run of a job needs. None of it changes, so the job can be run again.
pub struct Job {
    pub worker: Arc<Worker>,
    pub tenant: Near<Tenant>,
    pub view: View,
    pub program: Program,
    pub inputs: Vec<(String, Arc<Tensor>)>,
    pub target: Target,
    pub deadline: Instant,
    pub explain: bool,
    pub form: Form,
    pub writes: Vec<Write>,
    pub(super) source: Option<Box<Source>>,
    /// The inputs' part of `host_memory_bytes`.
    pub(super) _held: Option<Held>,
}

pub enum Program {
    Wave(Near<ReadyWave>),
    Module { guest: Guest, args: String },
}

/// An entry of `store` or `keep`.
pub struct Write {
    pub output: String,
    pub name: String,
    pub is_saved: bool,
}

impl Write {
    pub(super) fn place(&self, error: Error) -> Error {
        let field = if self.is_saved { "store" } else { "keep" };
        error.within(Error::excerpt(&self.output)).within(field)
    }

    /// Where its output is among a job's.
    pub fn position<'a>(
        &self,
        mut outputs: impl Iterator<Item = &'a str> + Clone,
    ) -> Result<usize> {
        let known = outputs.clone();
        let position = outputs.position(|output| output == self.output);
        position.ok_or_else(|| {
            self.place(Error::unknown(Code::UndefinedName, "output", &self.output, known))
        })
    }
}

impl Job {
    pub fn wave(&self) -> Option<&ReadyWave> {
        let Program::Wave(wave) = &self.program else { return None };
        Some(wave)
    }
}

pub fn check_count(field: &str, count: usize) -> Result<()> {
    if count <= limits::WAVE_PORTS {
        return Ok(());
    }
    let detail = format!("`{field}` has at most {} entries", limits::WAVE_PORTS);
    Err(Error::new(Code::LimitExceeded, detail).within(field))
}

pub fn check_port_name(name: &str) -> Result<()> {
    if (1..=limits::NAME_BYTES).contains(&name.len()) {
        return Ok(());
    }
    Err(Error::new(Code::InvalidName, format!("a name has 1 to {} bytes", limits::NAME_BYTES)))
}
