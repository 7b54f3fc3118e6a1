//! All the device memory that one run of a validated plan will use. It is taken whole or not at
//! all, so runs never hold parts of the device while they wait for each other's.

use std::sync::Arc;
use std::time::Instant;

use smallvec::SmallVec;
use wavegate_wave::{Code, Error, Result};

use crate::charge::Charge;
use crate::frames::ChargedFrame;
use crate::job::Job;
use crate::plan::Plan;
use crate::resident::{Pin, Presence, Resident};
use crate::state::State;
use crate::survive;

pub struct Reservation {
    pub plan: Arc<Plan>,
    pub route: usize,
    /// For the job's resident inputs, and then the plan's constants.
    operands: SmallVec<[Pin; 8]>,
    idle_frame: Option<ChargedFrame>,
    /// For the outputs, and for a frame if there is no idle one.
    charge: Charge,
}

type Output = (Arc<Resident>, Pin);

/// What a reservation has become.
pub struct Backing {
    pub frame: ChargedFrame,
    pub operands: SmallVec<[Pin; 8]>,
    /// One for each output; `None` where it is staged.
    pub outputs: SmallVec<[Option<Output>; 2]>,
}

/// The tensors that a run reads from the device, in the order of its pins.
pub fn operands<'a>(plan: &'a Plan, job: &'a Job) -> impl Iterator<Item = &'a Arc<Resident>> {
    job.inputs.iter().filter_map(|input| input.resident()).chain(&plan.constants)
}

/// Refuses a run that would wait for ever. Its plan fits the device, but a stored tensor that has
/// grown takes more than the plan knows of.
pub fn check_fits(state: &State, (plan, route): (&Plan, usize), job: &Job) -> Result<()> {
    let operand_bytes: u64 = operands(plan, job).map(|tensor| tensor.bytes).sum();
    let (bytes, room) = (operand_bytes + plan.reserved_bytes(route), state.ledger.budget_bytes());
    if bytes <= room {
        return Ok(());
    }
    let detail = format!(
        "the wave needs {bytes} bytes on {}, with the room that its tensors have to grow, and the \
         device has {room}",
        state.device.info().id
    );
    Err(Error::new(Code::MemoryLimit, detail).within("wave"))
}

impl Reservation {
    /// Fails if the device has no room just now, or if a tensor is away and `may_fetch` is false.
    pub fn new(
        state: &State,
        (plan, route): (&Arc<Plan>, usize),
        job: &Job,
        may_fetch: impl FnOnce() -> bool,
        now: Instant,
    ) -> Option<Self> {
        let (ledger, mut bytes) = (&state.ledger, plan.resident_output_bytes);
        let pins = operands(plan, job).map(|tensor| match tensor.pin(now) {
            Presence::Here(pin) => Some(Some(pin)),
            Presence::Leaving => None,
            Presence::Away => {
                bytes += tensor.bytes;
                Some(None)
            }
        });
        let pins: SmallVec<[_; 8]> = pins.collect::<Option<_>>()?;
        if pins.iter().any(Option::is_none) && !may_fetch() {
            return None;
        }
        let idle_frame = ledger.frames.lock().unpark(plan, route);
        bytes += if idle_frame.is_some() { 0 } else { plan.planner.route(route).frame_bytes() };
        let Some(mut charge) = ledger.charge(bytes) else {
            idle_frame.into_iter().for_each(|frame| ledger.frames.lock().park(plan, route, frame));
            return None;
        };
        let operands = operands(plan, job).zip(pins).map(|(tensor, pin)| {
            pin.unwrap_or_else(|| {
                let pin = tensor.admit(charge.split_off(tensor.bytes));
                ledger.enlist(tensor, now);
                pin
            })
        });
        Some(Self { plan: plan.clone(), route, operands: operands.collect(), idle_frame, charge })
    }

    /// Turns what was reserved into memory. Tensors that were away have yet to be fetched.
    pub fn back(mut self, state: &State, job: &Job) -> Result<Backing> {
        let plan = &self.plan;
        let frame = match self.idle_frame {
            Some(frame) => frame,
            None => {
                let (route, donor) =
                    (plan.planner.route(self.route), state.ledger.frames.lock().donor(plan));
                let (donor, _donor_charge) = donor.map(|donor| (donor.frame, donor.charge)).unzip();
                let frame = route.frame(donor).map_err(survive)?;
                ChargedFrame { frame, charge: self.charge.split_off(route.frame_bytes()) }
            }
        };
        let outputs = plan.contract.outputs().iter().enumerate().map(|(output, ty)| {
            if !plan.spec.allocates(output) {
                return Ok(None);
            }
            let memory = state.device.allocate(ty.bytes()).map_err(survive)?;
            Ok(Some(Resident::on_device(memory, self.charge.split_off(ty.bytes() as u64))))
        });
        let mut outputs: SmallVec<_> = outputs.collect::<Result<_>>()?;
        for pair in &plan.spec.in_place {
            let earlier = job.inputs[..pair.operand].iter().filter_map(|input| input.resident());
            let pin = self.operands[earlier.count()].clone();
            outputs[pair.output] = job.inputs[pair.operand].resident().map(|it| (it.clone(), pin));
        }
        Ok(Backing { frame, operands: self.operands, outputs })
    }
}
