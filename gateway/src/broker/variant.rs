//! A signature as sidecars see it: with each tensor staged or resident, and perhaps a pinned
//! candidate. Each sidecar can quote for it, and prepare a plan for it.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::time::Duration;

use arc_swap::ArcSwapOption;
use futures_util::future::try_join_all;
use wavegate_protocol::{
    Answer, DeviceId, DeviceKind, Duty, PlanId, PlanSpec, Quote, Request, Share,
};
use wavegate_wave::{Code, Result, limits};

use super::allotment::Allotment;
use super::allowance::{HasPlans, Recency, Turn};
use super::health::Health;
use super::per_sidecar::PerSidecar;
use super::sidecar::{Sidecar, unexpected};
use super::tensor::Resident;
use super::{PlanAllowance, ReadyWave, Tensor, fresh_id};
use crate::near::Near;
use crate::tenants::Tenant;

/// A plan's runs are counted this far, which is as far as they matter to placement.
pub const SETTLED_RUNS: u64 = 32;

#[repr(align(128))]
pub struct Variant {
    pub spec: PlanSpec,
    pub constants: Arc<[Arc<Tensor>]>,
    /// The primitives that it lowers to.
    pub nodes: usize,
    allowance: Arc<PlanAllowance>,
    health: Arc<Health>,
    recency: Recency,
    /// Whether a sidecar has found that its workgroups keep others waiting.
    has_long_workgroups: AtomicBool,
    /// How often a device has been chosen for it.
    pub placements: AtomicU64,
    /// A refusal is remembered too.
    quotes: PerSidecar<Result<Quote>>,
    plans: PerSidecar<Plan>,
    /// The last of those to be made, which workers find without a lock.
    newest_plan: ArcSwapOption<Plan>,
}

/// A plan in a sidecar, which frees it when this is dropped.
#[repr(align(128))]
pub struct Plan {
    pub handle: Arc<PlanHandle>,
    pub variant: Weak<Variant>,
    pub share: Share,
    pub health: Arc<Health>,
    pub allotment: Option<Arc<Allotment>>,
    pub reserved_bytes: u64,
    run_ns: AtomicU64,
    runs: AtomicU64,
}

pub struct PlanHandle {
    pub id: PlanId,
    pub sidecar: Arc<Sidecar>,
    _constants: Vec<Arc<Resident>>,
}

impl Drop for PlanHandle {
    fn drop(&mut self) {
        self.sidecar.tell(Request::ReleasePlan(self.id));
    }
}

impl Plan {
    pub fn run_ns(&self) -> u64 {
        self.run_ns.load(Relaxed)
    }

    pub fn runs(&self) -> u64 {
        self.runs.load(Relaxed)
    }

    /// Every worker reads these, so they are written only when they change.
    pub fn record(&self, run_ns: u64) {
        if self.run_ns() != run_ns {
            self.run_ns.store(run_ns, Relaxed);
        }
        if self.runs() < SETTLED_RUNS {
            self.runs.fetch_add(1, Relaxed);
        }
    }
}

impl Variant {
    pub fn new(spec: PlanSpec, wave: &ReadyWave, nodes: usize, tenant: &Tenant) -> Self {
        let (constants, health) = (wave.constants.clone(), wave.health.clone());
        let (recency, has_long_workgroups, placements, quotes, plans) = Default::default();
        Self {
            spec,
            constants,
            nodes,
            allowance: tenant.plans.clone(),
            health,
            recency,
            has_long_workgroups,
            placements,
            quotes,
            plans,
            newest_plan: ArcSwapOption::empty(),
        }
    }

    /// Whether it should keep out of the main sidecar, which has this plan for it.
    pub fn is_long_work(&self, plan: &Plan) -> bool {
        let sidecar = &plan.handle.sidecar;
        sidecar.device.kind != DeviceKind::Cpu
            && (self.has_long_workgroups.load(Relaxed)
                || sidecar.estate.is_exiled(self.spec.share.tenant)
                || Duration::from_nanos(plan.run_ns()) > limits::UNSTOPPABLE_RUN)
    }

    pub fn allotment(&self, device: DeviceId) -> Option<Arc<Allotment>> {
        self.allowance.allotments.on(device, self.spec.share)
    }

    pub fn set_long_work(&self, is_long: bool) {
        self.has_long_workgroups.store(is_long, Relaxed);
    }

    pub async fn quote(&self, sidecar: &Arc<Sidecar>) -> Result<Quote> {
        if let Some(quote) = self.quotes.get(sidecar) {
            return (*quote).clone();
        }
        let turn = self.allowance.turn().await;
        let ask = || {
            let (sidecar, spec) = (sidecar.clone(), self.spec.clone());
            async move {
                match sidecar.ask(Request::Quote(spec), None, turn).await.and_then(into_quote) {
                    Err(error) if error.code == Code::DeviceFailed => Err(error),
                    quote => Ok(Arc::new(quote)),
                }
            }
        };
        let quote = self.quotes.get_or_make(sidecar, ask).await;
        (*quote.inspect_err(|_| self.health.fail(sidecar))?).clone()
    }

    pub fn prepared(&self, sidecar: &Sidecar) -> Option<Near<Plan>> {
        match &*self.newest_plan.load() {
            Some(plan) if plan.handle.sidecar.serial == sidecar.serial => Some(Near::to(plan)),
            _ => self.plans.get(sidecar).as_ref().map(Near::to),
        }
    }

    /// The same, for a wave that is to run there.
    pub fn used_in(&self, sidecar: &Sidecar) -> Option<Near<Plan>> {
        self.recency.touch();
        self.prepared(sidecar)
    }

    pub async fn plan(self: &Arc<Self>, sidecar: &Arc<Sidecar>) -> Result<Near<Plan>> {
        match self.used_in(sidecar) {
            Some(plan) => Ok(plan),
            None => Box::pin(self.make_plan(sidecar)).await.map(|plan| Near::to(&plan)),
        }
    }

    async fn make_plan(self: &Arc<Self>, sidecar: &Arc<Sidecar>) -> Result<Arc<Plan>> {
        // A wave that is refused must not have had its constants copied. A stored one is only
        // opened, which is not worth planning twice for: one that grows has a plan for each length.
        if self.constants.iter().any(|tensor| !tensor.is_saved()) {
            self.quote(sidecar).await?;
        }
        let mut residents = Vec::new();
        // Each load holds two descriptors, so a wave's thousands of constants go a few at a time.
        for few in self.constants.chunks(16) {
            residents
                .extend(try_join_all(few.iter().map(|tensor| tensor.resident(sidecar))).await?);
        }
        let turn = self.allowance.turn().await;
        if !self.plans.has(sidecar) {
            self.allowance.make_room(self, self.nodes);
        }
        let plan = self.plans.get_or_make(sidecar, || self.prepare(sidecar, residents, turn)).await;
        // It may have been forgotten already.
        self.newest_plan.store(self.plans.get(sidecar));
        plan.inspect_err(|_| self.health.fail(sidecar))
    }

    fn prepare(
        self: &Arc<Self>,
        sidecar: &Arc<Sidecar>,
        residents: Vec<Arc<Resident>>,
        turn: Turn,
    ) -> impl Future<Output = Result<Arc<Plan>>> + use<> {
        let constants = residents.iter().map(|resident| resident.id).collect();
        let (id, sidecar) = (PlanId(fresh_id()), sidecar.clone());
        let (mut spec, share) = (self.spec.clone(), self.spec.share);
        sidecar.payers.add(share.tenant, &self.allowance);
        let allotment = self.allotment(sidecar.device);
        // A native wave is billed for all of its stay, so it must not be made to wait there.
        spec.share.device_ms_per_minute.take_if(|_| sidecar.duty == Duty::Native);
        let handle = Arc::new(PlanHandle { id, sidecar, _constants: residents });
        let request = Request::Prepare { plan: id, spec, constants };
        let (variant, health) = (Arc::downgrade(self), self.health.clone());
        async move {
            let answer = handle.sidecar.ask(request, None, (handle.clone(), turn)).await?;
            let Quote { reserved_bytes, run_ns, .. } = into_quote(answer)?;
            let (run_ns, runs) = (run_ns.into(), 0.into());
            Ok(Arc::new(Plan {
                handle,
                variant,
                share,
                health,
                allotment,
                reserved_bytes,
                run_ns,
                runs,
            }))
        }
    }
}

impl HasPlans for Variant {
    fn recency(&self) -> &Recency {
        &self.recency
    }

    fn forget_plans(&self) {
        self.plans.clear();
        self.newest_plan.store(None);
    }
}

fn into_quote(answer: Answer) -> Result<Quote> {
    match answer {
        Answer::Quote(quote) => Ok(quote),
        answer => Err(unexpected(&answer)),
    }
}
