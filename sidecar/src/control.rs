//! Answers the gateway's requests, away from the dispatch thread.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::sync::Arc;

use wavegate_protocol::{
    Answer, Envelope, Frozen, PlanId, PlanSpec, Region, Request, TensorId, socket,
};
use wavegate_wave::{Code, Error, Result, limits};

use crate::link::Link;
use crate::plan::Plan;
use crate::state::{Resident, STACK_BYTES, State, thread_pool};
use crate::{growth, survive};

pub fn spawn(state: Arc<State>, socket: UnixStream) -> anyhow::Result<()> {
    let pool = thread_pool("control", limits::CONTROL_THREADS)?;
    std::thread::Builder::new().name("socket".into()).spawn(move || {
        while let Ok((Envelope { serial, body }, files)) = socket::receive(&socket) {
            let state = state.clone();
            let compiles = matches!(body, Request::Quote(_) | Request::Prepare { .. });
            let work = move || {
                let reply = Envelope { serial, body: answer(&state, body, files) };
                // If the gateway has gone, the loop around this sees it too.
                _ = socket::send(&state.replies.lock(), &reply, &[]);
            };
            // No tenant waits behind another's compiling. The gateway bounds each one's threads.
            if compiles {
                let thread =
                    std::thread::Builder::new().name("prepare".into()).stack_size(STACK_BYTES);
                thread.spawn(work).expect("a thread starts");
            } else {
                pool.spawn_fifo(work);
            }
        }
        // The gateway has gone.
        crate::vanish()
    })?;
    Ok(())
}

fn answer(state: &State, request: Request, files: Vec<OwnedFd>) -> Result<Answer> {
    match request {
        Request::Load(id) => return load(state, id, only(&files)?),
        Request::Extend(extension) => {
            let file = Frozen::open(only(&files)?).map_err(failed)?;
            return growth::extend(state, extension, &file);
        }
        Request::Read(id) => return read(state, id, only(&files)?),
        Request::Quote(spec) => {
            return Ok(Answer::Quote(Plan::new(state, spec, Vec::new())?.quote()));
        }
        Request::Prepare { plan, spec, constants } => {
            return prepare(state, plan, spec, &constants);
        }
        Request::Attach => {
            let link = Link::attach(files, &*state.device).map_err(failed)?;
            state.new_links.lock().push(link);
        }
        Request::ReleaseTensor(id) => {
            let tensor = state.tensors.lock().remove(&id);
            drop(tensor);
        }
        Request::Withhold(bytes) => {
            if let Answer::NoRoom = state.ledger.withhold(bytes) {
                return Ok(Answer::NoRoom);
            }
        }
        Request::ReleasePlan(id) => {
            let plan = state.plans.lock().remove(&id);
            drop(plan);
        }
    }
    // There is a new link to serve, or room for a wave that waits.
    state.doorbell.ring();
    Ok(Answer::Done)
}

fn load(state: &State, id: TensorId, file: &OwnedFd) -> Result<Answer> {
    let region = Region::open_read_only(file.as_fd()).map_err(failed)?;
    let bytes = region.len() as u64;
    check_fits(state, bytes)?;
    let Some(charge) = state.ledger.charge(bytes) else {
        return Ok(Answer::NoRoom);
    };
    let memory = state.device.load(region).map_err(survive)?;
    state.tensors.lock().insert(id, Arc::new(Resident { memory, charge }));
    Ok(Answer::Done)
}

pub fn check_fits(state: &State, bytes: u64) -> Result<()> {
    let (budget, device) = (state.ledger.budget_bytes(), state.device.info().id);
    if bytes > budget {
        let detail = format!("a tensor of {bytes} bytes cannot fit the {budget} bytes of {device}");
        return Err(Error::new(Code::MemoryLimit, detail));
    }
    Ok(())
}

fn read(state: &State, id: TensorId, file: &OwnedFd) -> Result<Answer> {
    let tensor = state.tensor(id)?;
    Frozen::fill_from_peer(file.as_fd(), |into| tensor.memory.read(into))
        .map_err(failed)?
        .map_err(survive)?;
    Ok(Answer::Done)
}

fn prepare(state: &State, id: PlanId, spec: PlanSpec, constants: &[TensorId]) -> Result<Answer> {
    let constants = constants.iter().map(|&id| state.tensor(id)).collect::<Result<_>>()?;
    let plan = Plan::new(state, spec, constants)?;
    plan.check_constants()?;
    plan.planner.build_quickest()?;
    let quote = plan.quote();
    let prepared = Arc::new(state.families.enrol(plan));
    state.plans.lock().insert(id, prepared);
    Ok(Answer::Quote(quote))
}

fn only(files: &[OwnedFd]) -> Result<&OwnedFd> {
    files.first().ok_or_else(|| failed(io::Error::other("a request came without its file")))
}

fn failed(error: io::Error) -> Error {
    Error::new(Code::DeviceFailed, error.to_string())
}
