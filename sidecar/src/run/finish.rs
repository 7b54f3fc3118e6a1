//! The end of a run: each job's outputs, and its report.

use wavegate_device::Finished;
use wavegate_protocol::{Dispatch, Report, Trace};
use wavegate_wave::Result;

use super::{Run, stopped};
use crate::job::{Job, JobOutput};
use crate::reservation::Backing;
use crate::state::State;

impl Run {
    /// Ends the reservation. On success each job's outputs are in place, and it has a report.
    pub fn finish(mut self, state: &State, finished: Finished) -> (Vec<Job>, Result<Vec<Report>>) {
        if finished.stopped {
            return (self.jobs, Err(stopped()));
        }
        self.plan.planner.record(self.route, self.busy);
        self.plan.review_urgency(self.first_urgency, self.busy);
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
        state.ledger.frames.lock().park(&self.plan, self.route, self.backing.frame);
        (self.jobs, reports)
    }

    fn check_fault(&self) -> Result<()> {
        let contract = &self.plan.contract;
        if !contract.makes_checks() {
            return Ok(());
        }
        let word = self.backing.frame.frame.output(contract.outputs().len());
        match u32::from_le_bytes(*word.first_chunk().expect("the fault word is a u32")) {
            0 => Ok(()),
            word => Err(contract.fault(word)),
        }
    }

    fn deliver(&mut self, state: &State) {
        let Backing { frame, outputs, .. } = &mut self.backing;
        for (index, resident) in outputs.iter_mut().enumerate() {
            let mut offset = 0;
            for job in &mut self.jobs {
                match &mut job.outputs[index] {
                    JobOutput::Staged(into) => {
                        into.copy_from_slice(&frame.frame.output(index)[offset..][..into.len()]);
                        offset += into.len();
                    }
                    JobOutput::Resident(id) => {
                        let (tensor, _pin) =
                            resident.take().expect("a job with a resident output runs alone");
                        if self.plan.spec.allocates(index) {
                            state.ledger.enlist(&tensor, self.since);
                        }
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
            queued_ns: self.launched.map_or(0, |at| (at - job.queued_at).as_nanos() as u64),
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
            kernels: self.plan.explain_kernels(self.route, &finished.kernels),
            reserved_bytes: self.reserved_bytes(),
            batch_size: self.jobs.len(),
            unbatchable: job.prepared.rows.as_ref().err().cloned(),
        }
    }
}
