//! From a request's body to a job.

use std::borrow::Cow;
use std::collections::HashSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use serde_json::value::RawValue;
use wavegate_wave::json::{self, NameOr, TensorJson, TensorSource};
use wavegate_wave::{Code, Error, Result, limits};

use super::bundle::Bundle;
use super::descriptor::{Descriptor, Job, Program, Protocol, Write, check_count, check_port_name};
use super::{Form, within};
use crate::broker::{Selector, Tensor};
use crate::near::Near;
use crate::tenants::{Action, Held, Scope, Tenant, View};
use crate::worker::Worker;
use crate::{blocking, safetensors};

/// Where a job is decoded, and for whom.
#[derive(Clone, Copy)]
pub struct Decoder<'a> {
    pub worker: &'a Arc<Worker>,
    pub tenant: &'a Arc<Tenant>,
    pub scope: &'a Scope,
}

impl Decoder<'_> {
    /// A large body is decoded on another thread.
    pub async fn decode(self, body: Bytes, protocol: Protocol) -> Result<Job> {
        if body.len() <= limits::INLINE_WORK_BYTES {
            return self.decode_here(&body, protocol).await;
        }
        let turn = self.tenant.admit_decode().await;
        let owned = (self.worker.clone(), self.tenant.clone(), self.scope.clone());
        blocking::run(move || {
            let ((worker, tenant, scope), _turn) = (&owned, turn);
            blocking::wait(Decoder { worker, tenant, scope }.decode_here(&body, protocol))
        })
        .await
    }

    async fn decode_here(self, body: &[u8], protocol: Protocol) -> Result<Job> {
        let (Self { worker, tenant, scope }, started) = (self, Instant::now());
        let is_bundle = !matches!(protocol, Protocol::Inference(_)) && safetensors::is_file(body);
        let bundle = is_bundle.then(|| Bundle::read(body).map(Box::new)).transpose()?;
        let (json, binary) = match (&protocol, &bundle) {
            (Protocol::Inference(call), _) => call.split(body)?,
            (_, Some(bundle)) => (bundle.descriptor.as_bytes(), &[][..]),
            (_, None) => (body, &[][..]),
        };
        let text = crate::decode_text(json)?;
        let text =
            json::Abridged::new(&text, tenant.usual_inline_wave().as_deref().map(|it| &*it.json));
        let (view, mut args) = (worker.service.tenants.view(tenant).within(scope), None);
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
        let deadline = started + self.timeout(&descriptor)?;
        let selector = descriptor.device.as_deref().map_or(Ok(Selector::Auto), str::parse);
        let selector = selector.map_err(|error| error.within("device"))?;
        let target = worker.service.broker.target(selector, descriptor.candidate)?;
        let program = self.program(&descriptor, &view, deadline).await?;
        let mut held = None;
        let inputs = self.inputs(&descriptor, &program, &view, &mut held);
        let inputs = inputs.map_err(|error| text.explain(error))?;
        let writes = self.writes(&descriptor, &program)?;
        Ok(Job {
            worker: worker.clone(),
            tenant: Near::to(tenant),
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

    fn timeout(self, descriptor: &Descriptor<'_>) -> Result<Duration> {
        let most_ms = self.tenant.terms().quota.max_timeout_ms;
        let default = self.worker.service.limits.default_timeout;
        match descriptor.limits.timeout_ms {
            None => Ok(default.min(Duration::from_millis(most_ms))),
            Some(ms) if ms.get() <= most_ms => Ok(Duration::from_millis(ms.get())),
            Some(_) => {
                let detail = format!("the tenant's `max_timeout_ms` quota is {most_ms}");
                Err(Error::new(Code::LimitExceeded, detail).within("timeout_ms").within("limits"))
            }
        }
    }

    async fn program(
        self,
        descriptor: &Descriptor<'_>,
        view: &View,
        deadline: Instant,
    ) -> Result<Program> {
        let Self { worker, tenant, .. } = self;
        let refuse = |code, field, detail| Err(Error::new(code, detail).within(field));
        match (&descriptor.wave, &descriptor.module) {
            (Some(_), None) if descriptor.args.is_some() => refuse(
                Code::InvalidField,
                "args",
                "`args` is for a module, and a wave has only `inputs`",
            ),
            (Some(wave), None) => {
                let view = match wave {
                    NameOr::Name(_) => Cow::Borrowed(view),
                    NameOr::Inline(_) => view.disclosed(),
                };
                let wave =
                    within(deadline, "its wave to be checked", tenant.wave(&view, wave)).await?;
                wave.map(Program::Wave).map_err(|error| error.within("wave"))
            }
            (None, Some(module)) => {
                let code = Box::pin(worker.service.tenants.code(tenant, view, module)).await;
                let guest = worker.guest(code.map_err(|error| error.within("module"))?).await?;
                let args = descriptor.args.map_or("null", RawValue::get).to_owned();
                Ok(Program::Module { guest, args })
            }
            (None, None) => refuse(Code::MissingField, "wave", "a job has a `wave` or a `module`"),
            (Some(_), Some(_)) => {
                refuse(Code::InvalidField, "module", "a job has a `wave` or a `module`, not both")
            }
        }
    }

    /// `held` comes to stand for their part of `host_memory_bytes`.
    fn inputs(
        self,
        descriptor: &Descriptor<'_>,
        program: &Program,
        view: &View,
        held: &mut Option<Held>,
    ) -> Result<Vec<(String, Arc<Tensor>)>> {
        check_count("inputs", descriptor.inputs.0.len())?;
        let mut held_bytes = 0;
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
                    held_bytes += elements.ty().bytes();
                    self.tenant.hold_memory(held, held_bytes, "decoding the inputs")?;
                    let (ty, arena) = (elements.ty().clone(), self.worker.arena());
                    Tensor::fill(ty, arena, |into| elements.decode(into)).map(Arc::new)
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

    fn writes(self, descriptor: &Descriptor<'_>, program: &Program) -> Result<Vec<Write>> {
        check_count("store", descriptor.store.0.len())?;
        check_count("keep", descriptor.keep.0.len())?;
        let (mut writes, mut names, mut outputs) = (Vec::new(), HashSet::new(), HashSet::new());
        for (entries, is_saved) in [(&descriptor.store, true), (&descriptor.keep, false)] {
            for (output, name) in &entries.0 {
                let write = Write { output: output.to_string(), name: name.clone(), is_saved };
                let allowed = self.tenant.check_writable(self.scope, Action::Write, name);
                allowed.map_err(|error| write.place(error))?;
                if !names.insert(name) || !outputs.insert(output) {
                    let detail =
                        "`store` and `keep` can name each output, and each tensor, only once";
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
}
