//! One dispatch, through its seven stages. Only a [`Reservation`] can become a [`Run`], and a run
//! gives its memory back only when the device has finished with it.

use std::sync::Arc;
use std::task::{Poll, Waker};
use std::time::{Duration, Instant};

use smallvec::SmallVec;
use wavegate_device::{Armed, Bindings, Finished, Memory, Source};
use wavegate_protocol::{Dispatch, GraphUpdate, HostStages, Report, Trace};
use wavegate_wave::{Code, Error, Result, limits};

use crate::job::{Job, JobInput, JobOutput};
use crate::lanes::Lanes;
use crate::ledger::{Charge, ChargedFrame};
use crate::plan::Plan;
use crate::state::{Resident, State};
use crate::survive;

/// All the device memory that one run of a validated plan will use.
pub struct Reservation {
    plan: Arc<Plan>,
    route: usize,
    frame: ReservedFrame,
    /// One for each output; `None` where it is staged or in place.
    outputs: SmallVec<[Option<Charge>; 2]>,
}

enum ReservedFrame {
    Idle(ChargedFrame),
    New { charge: Charge, donor: Option<ChargedFrame> },
}

impl Reservation {
    /// Fails if the device has no room just now.
    pub fn new(state: &State, plan: &Arc<Plan>, route: usize) -> Option<Self> {
        let ledger = &state.ledger;
        let outputs = plan.contract.outputs().iter().enumerate().map(|(output, ty)| {
            match plan.spec.allocates(output) {
                true => ledger.charge(ty.bytes() as u64).map(Some),
                false => Some(None),
            }
        });
        let outputs = outputs.collect::<Option<_>>()?;
        let frame = match ledger.unpark(plan, route) {
            Some(frame) => ReservedFrame::Idle(frame),
            None => {
                let charge = ledger.charge(plan.planner.route(route).frame_bytes())?;
                ReservedFrame::New { charge, donor: ledger.donor(plan) }
            }
        };
        Some(Self { plan: plan.clone(), route, frame, outputs })
    }
}

pub struct Run {
    pub jobs: Vec<Job>,
    pub plan: Arc<Plan>,
    pub started: Instant,
    pub armed: Armed,
    pub expected: Duration,
    route: usize,
    frame: ChargedFrame,
    outputs: SmallVec<[Option<Arc<Resident>>; 2]>,
    stages: HostStages,
    graph_update: Option<GraphUpdate>,
    stopped_at: Option<Instant>,
}

/// Jobs that did not get as far as the device, and why.
pub type NotSubmitted = (Vec<Job>, Error);

struct Stopwatch(Instant);

impl Stopwatch {
    fn lap_ns(&mut self) -> u64 {
        let previous = std::mem::replace(&mut self.0, Instant::now());
        (self.0 - previous).as_nanos() as u64
    }
}

impl Run {
    /// Takes `jobs` through the stages and onto a free lane. Reserving began at `started`.
    pub fn start(
        state: &State,
        lanes: &mut Lanes,
        reservation: Reservation,
        jobs: Vec<Job>,
        started: Instant,
    ) -> Result<(), NotSubmitted> {
        let mut watch = Stopwatch(started);
        let reserve_ns = watch.lap_ns();
        let (plan, route) = (reservation.plan.clone(), reservation.route);
        let (frame, mut outputs) = match back(state, reservation) {
            Ok(backing) => backing,
            Err(error) => return Err((jobs, error)),
        };
        for pair in &plan.spec.in_place {
            if let JobInput::Resident(tensor) = &jobs[0].inputs[pair.operand] {
                outputs[pair.output] = Some(tensor.clone());
            }
        }
        let mut run = Self {
            expected: Duration::from_nanos(plan.planner.run_ns()),
            jobs,
            plan,
            started,
            armed: Armed::Polled,
            route,
            frame,
            outputs,
            stages: HostStages {
                contract_validate_and_reserve: reserve_ns,
                ..HostStages::default()
            },
            graph_update: None,
            stopped_at: None,
        };
        match run.launch(lanes, &state.doorbell.clone().into(), watch) {
            Ok(lane) => lanes.occupy(lane, run),
            Err(error) => return Err((run.jobs, survive(error))),
        }
        Ok(())
    }

    fn launch(
        &mut self,
        lanes: &Lanes,
        waker: &Waker,
        mut watch: Stopwatch,
    ) -> wavegate_device::Result<usize> {
        self.bind()?;
        let (stages, frame) = (&mut self.stages, &mut self.frame.frame);
        stages.backing_and_input_encode = watch.lap_ns();
        self.graph_update = frame.encode()?;
        stages.provider_node_encode = watch.lap_ns();

        let mut enclosing = Stopwatch(watch.0);
        let lane = lanes.first_free();
        stages.lane_reserve = watch.lap_ns();
        frame.submit(lane)?;
        stages.device_runtime_submit = watch.lap_ns();
        // The work is on the device now, so no failure can mean that it was not submitted.
        self.armed = frame.arm(waker).unwrap_or_else(|error| crate::exit(&error.to_string()));
        stages.completion_arm = watch.lap_ns();
        stages.lane_reserve_submit_and_arm = enclosing.lap_ns();
        Ok(lane)
    }

    fn bind(&mut self) -> wavegate_device::Result<()> {
        let first = &self.jobs[0];
        let pieces = |index: usize| -> SmallVec<[&[u8]; 1]> {
            let jobs = if first.is_batched(index) { &self.jobs[..] } else { &self.jobs[..1] };
            let staged = jobs.iter().filter_map(|job| match job.inputs[index] {
                JobInput::Staged(bytes) => Some(bytes),
                JobInput::Resident(_) => None,
            });
            staged.collect()
        };
        let pieces: SmallVec<[_; 4]> = (0..first.inputs.len()).map(pieces).collect();
        let inputs = first.inputs.iter().zip(&pieces).map(|(input, pieces)| match input {
            JobInput::Staged(_) => Source::Host(pieces),
            JobInput::Resident(tensor) => Source::Resident(&tensor.memory),
        });
        let constants =
            self.plan.constants.iter().map(|constant| Source::Resident(&constant.memory));
        let operands: SmallVec<[_; 16]> = inputs.chain(constants).collect();
        let mut outputs: SmallVec<[Option<Arc<dyn Memory>>; 4]> =
            self.outputs.iter().map(|output| Some(output.as_ref()?.memory.clone())).collect();
        outputs.resize(self.plan.contract.program().outputs.len(), None);
        let profile = self.jobs.iter().any(|job| job.explain);
        self.frame.frame.bind(Bindings { operands: &operands, outputs: &outputs, profile })
    }

    pub fn reserved_bytes(&self) -> u64 {
        self.plan.reserved_bytes(self.route)
    }

    pub fn is_young(&self, now: Instant) -> bool {
        now - self.started < limits::LONG_RUN
    }

    pub fn stop(&mut self) {
        self.stopped_at.get_or_insert_with(Instant::now);
        self.frame.frame.stop();
    }

    /// Whether it is inside one kernel so long that only the sidecar's exit will stop it.
    pub fn is_stuck(&self, now: Instant) -> bool {
        self.stopped_at.is_some_and(|stopped_at| now - stopped_at > limits::STOP_TIME)
    }

    pub fn poll(&mut self) -> Poll<Result<Finished>> {
        self.frame.frame.poll().map_err(survive)
    }

    /// Ends the reservation. On success each job's outputs are in place, and it has a report.
    pub fn finish(mut self, state: &State, finished: Finished) -> (Vec<Job>, Result<Vec<Report>>) {
        if finished.stopped {
            return (self.jobs, Err(cancelled()));
        }
        self.plan.planner.record(self.route, self.started.elapsed());
        let reports = self.check_fault().map(|()| {
            self.deliver(state);
            // A batch says nothing of what one of its jobs costs alone.
            let run_ns = self.jobs[0].prepared.plan.planner.run_ns();
            let trace =
                |job: &Job| job.explain.then(|| Box::new(self.trace(state, job, &finished)));
            let mut dispatch = Some(self.dispatch(&self.jobs[0]));
            let report = |job| Report { run_ns, dispatch: dispatch.take(), trace: trace(job) };
            self.jobs.iter().map(report).collect()
        });
        state.ledger.park(&self.plan, self.route, self.frame);
        (self.jobs, reports)
    }

    fn check_fault(&self) -> Result<()> {
        let contract = &self.plan.contract;
        if !contract.makes_checks() {
            return Ok(());
        }
        let word = self.frame.frame.output(contract.outputs().len());
        match u32::from_le_bytes(*word.first_chunk().expect("the fault word is a u32")) {
            0 => Ok(()),
            word => Err(contract.fault(word)),
        }
    }

    fn deliver(&mut self, state: &State) {
        for (index, resident) in self.outputs.iter_mut().enumerate() {
            let mut offset = 0;
            for job in &mut self.jobs {
                match &mut job.outputs[index] {
                    JobOutput::Staged(into) => {
                        into.copy_from_slice(
                            &self.frame.frame.output(index)[offset..][..into.len()],
                        );
                        offset += into.len();
                    }
                    JobOutput::Resident(id) => {
                        let tensor =
                            resident.take().expect("a job with a resident output runs alone");
                        state.tensors.lock().insert(*id, tensor);
                    }
                }
            }
        }
    }

    fn dispatch(&self, job: &Job) -> Dispatch {
        let mut host_ns = self.stages;
        host_ns.contract_validate_and_reserve += job.check_time.as_nanos() as u64;
        Dispatch {
            host_ns,
            queued_ns: (self.started - job.queued_at).as_nanos() as u64,
            candidates: self.plan.planner.route(self.route).candidates(),
            graph_update: self.graph_update,
        }
    }

    fn trace(&self, state: &State, job: &Job, finished: &Finished) -> Trace {
        let Dispatch { host_ns, queued_ns, candidates, graph_update } = self.dispatch(job);
        Trace {
            candidates,
            considered: self.plan.planner.considered(state.device.info().candidates),
            graph_update,
            host_ns,
            queued_ns,
            device_time: finished.device_time,
            kernels: finished.kernels.iter().take(limits::TRACED_KERNELS).cloned().collect(),
            reserved_bytes: self.reserved_bytes(),
            batch_size: self.jobs.len(),
            unbatchable: job.prepared.rows.as_ref().err().cloned(),
        }
    }
}

type Backing = (ChargedFrame, SmallVec<[Option<Arc<Resident>>; 2]>);

/// Turns what was reserved into memory.
fn back(state: &State, reservation: Reservation) -> Result<Backing> {
    let frame = match reservation.frame {
        ReservedFrame::Idle(frame) => frame,
        ReservedFrame::New { charge, donor } => {
            let (donor, _donor_charge) = donor.map(|donor| (donor.frame, donor.charge)).unzip();
            let frame =
                reservation.plan.planner.route(reservation.route).frame(donor).map_err(survive)?;
            ChargedFrame { frame, charge }
        }
    };
    let allocate = |charge: Charge| {
        let memory = state.device.allocate(charge.bytes() as usize).map_err(survive)?;
        Ok(Arc::new(Resident { memory, charge }))
    };
    let outputs = reservation.outputs.into_iter().map(|charge| charge.map(allocate).transpose());
    Ok((frame, outputs.collect::<Result<_>>()?))
}

/// What a cancelled submission completes with. Nobody is waiting to read it.
pub fn cancelled() -> Error {
    Error::new(Code::DeadlineExceeded, "the wave was cancelled")
}
