//! A job's checked form.

use std::borrow::Cow;
use std::collections::HashSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use serde_json::value::RawValue;
use wavegate_protocol::Candidate;
use wavegate_sandbox::Guest;
use wavegate_wave::json::{self, NameOr, TensorJson, TensorSource};
use wavegate_wave::{Code, Error, Result, limits};

use super::Form;
use super::bundle::Bundle;
use super::inference::Call;
use crate::broker::{ReadyWave, Selector, Target, Tensor};
use crate::near::Near;
use crate::tenants::{Action, Held, Scope, Tenant, View};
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
    pub(super) source: Option<Box<super::reading::Source>>,
    /// The inputs' part of `host_memory_bytes`.
    _held: Option<Held>,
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
    fn place(&self, error: Error) -> Error {
        error.within(Error::excerpt(&self.output)).within(if self.is_saved {
            "store"
        } else {
            "keep"
        })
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

    pub async fn read(
        worker: Arc<Worker>,
        tenant: Near<Tenant>,
        scope: &Scope,
        body: &[u8],
        protocol: Protocol,
    ) -> Result<Self> {
        let started = Instant::now();
        let is_bundle =
            !matches!(protocol, Protocol::Inference(_)) && crate::safetensors::is_file(body);
        let bundle = is_bundle.then(|| Bundle::read(body).map(Box::new)).transpose()?;
        let (json, binary) = match (&protocol, &bundle) {
            (Protocol::Inference(call), _) => call.split(body)?,
            (_, Some(bundle)) => (bundle.descriptor.as_bytes(), &[][..]),
            (_, None) => (body, &[][..]),
        };
        let text = crate::decode_text(json)?;
        let text =
            json::Abridged::new(&text, tenant.usual_inline_wave().as_deref().map(|it| &*it.json));
        let (view, mut args) = (worker.service.tenants.view(&tenant).within(scope), None);
        let (mut descriptor, form) = match protocol {
            Protocol::Own(form) => (text.descriptor()?, form),
            Protocol::Unplaced => {
                let mut descriptor: Descriptor = text.descriptor()?;
                (descriptor.device, descriptor.candidate) = (None, None);
                (descriptor, Form::Json)
            }
            Protocol::Inference(call) => {
                let (descriptor, wishes) =
                    call.translate(text.descriptor()?, binary, &view, &mut args)?;
                (descriptor, Form::Inference(wishes))
            }
        };
        if let Some(bundle) = &bundle {
            bundle.add_inputs(&mut descriptor)?;
        }
        let deadline =
            started + timeout(&descriptor, &tenant, worker.service.limits.default_timeout)?;
        let selector = descriptor.device.as_deref().map_or(Ok(Selector::Auto), str::parse);
        let selector = selector.map_err(|error| error.within("device"))?;
        let target = worker.service.broker.target(selector, descriptor.candidate)?;
        let program = program(&descriptor, &worker, &tenant, &view, deadline).await?;
        let (mut held, mut held_bytes) = (None, 0);
        let hold = |bytes| {
            held_bytes += bytes;
            tenant.hold_memory(&mut held, held_bytes, "decoding the inputs")
        };
        let inputs = inputs(&descriptor, &program, &worker, &view, hold);
        let inputs = inputs.map_err(|error| text.explain(error))?;
        let writes = writes(&descriptor, &program, &tenant, scope)?;
        Ok(Self {
            worker,
            tenant,
            view,
            program,
            inputs,
            target,
            deadline,
            explain: descriptor.explain,
            form,
            writes,
            source: None,
            _held: held,
        })
    }
}

fn timeout(descriptor: &Descriptor<'_>, tenant: &Tenant, default: Duration) -> Result<Duration> {
    let most = Duration::from_millis(tenant.terms().quota.max_timeout_ms);
    match descriptor.limits.timeout_ms.map(|timeout_ms| Duration::from_millis(timeout_ms.get())) {
        None => Ok(default.min(most)),
        Some(timeout) if timeout <= most => Ok(timeout),
        Some(_) => {
            let detail = format!("the tenant's `max_timeout_ms` quota is {}", most.as_millis());
            Err(Error::new(Code::LimitExceeded, detail).within("timeout_ms").within("limits"))
        }
    }
}

async fn program(
    descriptor: &Descriptor<'_>,
    worker: &Arc<Worker>,
    tenant: &Arc<Tenant>,
    view: &View,
    deadline: Instant,
) -> Result<Program> {
    match (&descriptor.wave, &descriptor.module) {
        (Some(_), None) if descriptor.args.is_some() => Err(Error::new(
            Code::InvalidField,
            "`args` is for a module, and a wave has only `inputs`",
        )
        .within("args")),
        (Some(wave), None) => {
            let view = match wave {
                NameOr::Name(_) => Cow::Borrowed(view),
                NameOr::Inline(_) => view.disclosed(),
            };
            super::within(deadline, "its wave to be checked", tenant.wave(&view, wave))
                .await?
                .map(Program::Wave)
                .map_err(|error| error.within("wave"))
        }
        (None, Some(module)) => {
            let code = Box::pin(worker.service.tenants.code(tenant, view, module)).await;
            let guest = worker.guest(code.map_err(|error| error.within("module"))?).await?;
            Ok(Program::Module {
                guest,
                args: descriptor.args.map_or("null", RawValue::get).to_owned(),
            })
        }
        (None, None) => {
            Err(Error::new(Code::MissingField, "a job has a `wave` or a `module`").within("wave"))
        }
        (Some(_), Some(_)) => {
            Err(Error::new(Code::InvalidField, "a job has a `wave` or a `module`, not both")
                .within("module"))
        }
    }
}

fn inputs(
    descriptor: &Descriptor<'_>,
    program: &Program,
    worker: &Worker,
    view: &View,
    mut hold: impl FnMut(usize) -> Result<()>,
) -> Result<Vec<(String, Arc<Tensor>)>> {
    check_count("inputs", descriptor.inputs.0.len())?;
    let mut tensor = |name: &str, json: &TensorJson| {
        let declared = match program {
            Program::Wave(wave) => wave.linked.declared_dtype(name),
            Program::Module { .. } => None,
        };
        check_port_name(name)?;
        match json.source(declared)? {
            TensorSource::Stored(name) => {
                view.disclosed().tensor(name).map_err(|error| error.within("ref"))
            }
            TensorSource::Given(elements) => {
                hold(elements.ty().bytes())?;
                Tensor::fill(elements.ty().clone(), worker.arena(), |into| elements.decode(into))
                    .map(Arc::new)
            }
        }
    };
    if let Program::Wave(wave) = program {
        let given = descriptor.inputs.0.iter().map(|(name, _)| &**name);
        // A misspelt name is the cause of its tensor's having no dtype, so it is reported first.
        if !given.clone().eq(wave.linked.input_names()) {
            wave.linked.order_inputs(&given.collect::<Vec<_>>())?;
        }
    }
    let input = |(name, json): &(Cow<str>, TensorJson)| match tensor(name, json) {
        Ok(tensor) => Ok((name.to_string(), tensor)),
        Err(error) => Err(error.within(Error::excerpt(name)).within("inputs")),
    };
    descriptor.inputs.0.iter().map(input).collect()
}

fn writes(
    descriptor: &Descriptor<'_>,
    program: &Program,
    tenant: &Tenant,
    scope: &Scope,
) -> Result<Vec<Write>> {
    check_count("store", descriptor.store.0.len())?;
    check_count("keep", descriptor.keep.0.len())?;
    let (mut writes, mut names, mut outputs) = (Vec::new(), HashSet::new(), HashSet::new());
    for (entries, is_saved) in [(&descriptor.store, true), (&descriptor.keep, false)] {
        for (output, name) in &entries.0 {
            let write = Write { output: output.to_string(), name: name.clone(), is_saved };
            tenant
                .check_writable(scope, Action::Write, name)
                .map_err(|error| write.place(error))?;
            if !names.insert(name) || !outputs.insert(output) {
                let detail = "`store` and `keep` can name each output, and each tensor, only once";
                return Err(write.place(Error::new(Code::DuplicateName, detail)));
            }
            if let Program::Wave(wave) = program {
                write.position(wave.linked.output_names().iter().map(String::as_str))?;
            }
            writes.push(write);
        }
    }
    Ok(writes)
}

pub fn check_count(field: &str, count: usize) -> Result<()> {
    if count <= limits::WAVE_PORTS {
        return Ok(());
    }
    Err(Error::new(
        Code::LimitExceeded,
        format!("`{field}` has at most {} entries", limits::WAVE_PORTS),
    )
    .within(field))
}

pub fn check_port_name(name: &str) -> Result<()> {
    if (1..=limits::NAME_BYTES).contains(&name.len()) {
        return Ok(());
    }
    Err(Error::new(Code::InvalidName, format!("a name has 1 to {} bytes", limits::NAME_BYTES)))
}
