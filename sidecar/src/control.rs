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
use crate::state::{Notice, STACK_BYTES, State};
use crate::{failed, growth};

pub fn spawn(state: Arc<State>, socket: UnixStream) -> anyhow::Result<()> {
    let pool = |name: &'static str| {
        let pool = ThreadPoolBuilder::new().num_threads(limits::CONTROL_THREADS);
        pool.thread_name(move |_| name.into()).stack_size(STACK_BYTES).build()
    };
    let (quick, bulk) = (pool("control")?, pool("bulk")?);
    std::thread::Builder::new().name("socket".into()).spawn(move || {
        while let Ok((Envelope { serial, body }, files)) = socket::receive(&socket) {
            let pool = match &body {
                // These must keep their order.
                &Request::BeginOuting(outing) => {
                    state.notify(Notice::BeginOuting(serial, outing));
                    continue;
                }
                &Request::EndOuting(outing) => {
                    state.notify(Notice::EndOuting(outing));
                    continue;
                }
                // No tenant waits behind another's compiling. The gateway bounds each one's threads.
                Request::Quote(_) | Request::Prepare { .. } => None,
                Request::Read(_) | Request::Extend(_) if files.iter().any(is_bulky) => Some(&bulk),
                _ => Some(&quick),
            };
            let state = state.clone();
            let work = move || state.replies.answer(serial, answer(&state, body, files));
            match pool {
                Some(pool) => pool.spawn_fifo(work),
                None => {
                    let thread = std::thread::Builder::new().name("prepare".into());
                    thread.stack_size(STACK_BYTES).spawn(work).expect("a thread starts");
                }
            }
        }
        // The gateway has gone.
        crate::vanish()
    })?;
    Ok(())
}

fn is_bulky(file: &OwnedFd) -> bool {
    rustix::fs::fstat(file).is_ok_and(|stat| stat.st_size as usize > limits::BULK_BYTES)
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
            state.notify(Notice::Link(link));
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
        Request::BeginOuting(_) | Request::EndOuting(_) => unreachable!("the dispatcher has them"),
    }
    // There may be room for a wave that waits.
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
    let plan = Plan::new(state, state.waves.share(spec), constants)?;
    plan.check_constants()?;
    plan.planner.build_quickest()?;
    let quote = plan.ready_quote();
    let prepared = Arc::new(state.families.enrol(plan));
    state.plans.lock().insert(id, prepared);
    Ok(Answer::Quote(quote))
}

fn only(mut files: Vec<OwnedFd>) -> Result<OwnedFd> {
    files.pop().ok_or_else(|| failed(io::Error::other("a request came without its file")))
}
