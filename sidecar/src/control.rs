//! Answers the gateway's requests, away from the dispatch thread.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::sync::Arc;

use rayon::ThreadPoolBuilder;
use wavegate_protocol::{Answer, Envelope, Frozen, PlanId, PlanSpec, Request, TensorId, socket};
use wavegate_wave::{Result, limits};

use crate::link::Link;
use crate::plan::Plan;
use crate::resident::Resident;
use crate::spill::Extent;
use crate::state::{STACK_BYTES, State};
use crate::{failed, growth};

pub fn spawn(state: Arc<State>, socket: UnixStream) -> anyhow::Result<()> {
    let pool = ThreadPoolBuilder::new()
        .num_threads(limits::CONTROL_THREADS)
        .thread_name(|_| "control".into());
    let pool = pool.stack_size(STACK_BYTES).build()?;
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
    let adopt =
        |files, is_stored| state.ledger.spill.adopt(only(files)?.into(), is_stored).map_err(failed);
    match request {
        Request::Load { tensor, is_stored } => {
            return load(state, tensor, adopt(files, is_stored)?);
        }
        Request::Extend(extension) => growth::extend(state, extension, adopt(files, true)?)?,
        Request::Read(id) => return read(state, id, &only(files)?),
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

fn load(state: &State, id: TensorId, file: Extent) -> Result<Answer> {
    let bytes = file.bytes as u64;
    state.check_fits(bytes)?;
    state.tensors.lock().insert(id, Resident::in_files(bytes, vec![(0, Arc::new(file))]));
    Ok(Answer::Done)
}

fn read(state: &State, id: TensorId, file: &OwnedFd) -> Result<Answer> {
    let tensor = state.tensor(id)?;
    Frozen::fill_from_peer(file.as_fd(), |into| tensor.read(into)).map_err(failed)??;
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

fn only(mut files: Vec<OwnedFd>) -> Result<OwnedFd> {
    files.pop().ok_or_else(|| failed(io::Error::other("a request came without its file")))
}
