//! A signature as sidecars see it: with each tensor staged or resident, and perhaps a pinned
//! candidate. Each sidecar can quote for it, and prepare a plan for it.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use futures_util::future::try_join_all;
use tokio::sync::OwnedSemaphorePermit;
use wavegate_protocol::{Answer, PlanId, PlanSpec, Quote, Request};
use wavegate_wave::{Code, Result};

use super::per_sidecar::PerSidecar;
use super::sidecar::{Sidecar, unexpected};
use super::tensor::Resident;
use super::{PlanAllowance, Tensor, fresh_id};

/// A plan's runs are counted this far, which is as far as they matter to placement.
pub const SETTLED_RUNS: u64 = 32;

pub struct Variant {
    pub spec: PlanSpec,
    pub constants: Arc<[Arc<Tensor>]>,
    /// The primitives that it lowers to.
    pub nodes: usize,
    allowance: Arc<PlanAllowance>,
    /// How often a device has been chosen for it.
    pub placements: AtomicU64,
    /// A refusal is remembered too.
    quotes: PerSidecar<Result<Quote>>,
    plans: PerSidecar<Plan>,
}

/// A plan in a sidecar, which frees it when this is dropped.
pub struct Plan {
    pub handle: Arc<PlanHandle>,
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
    pub fn new(
        spec: PlanSpec,
        constants: Arc<[Arc<Tensor>]>,
        nodes: usize,
        allowance: Arc<PlanAllowance>,
    ) -> Self {
        let (placements, quotes, plans) = Default::default();
        Self { spec, constants, nodes, allowance, placements, quotes, plans }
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
        (*self.quotes.get_or_make(sidecar, ask).await?).clone()
    }

    pub fn prepared(&self, sidecar: &Sidecar) -> Option<Arc<Plan>> {
        self.plans.get(sidecar)
    }

    pub fn forget_plans(&self) {
        self.plans.clear();
    }

    pub async fn plan(self: &Arc<Self>, sidecar: &Arc<Sidecar>) -> Result<Arc<Plan>> {
        match self.prepared(sidecar) {
            Some(plan) => Ok(plan),
            None => Box::pin(self.make_plan(sidecar)).await,
        }
    }

    async fn make_plan(self: &Arc<Self>, sidecar: &Arc<Sidecar>) -> Result<Arc<Plan>> {
        if !self.constants.is_empty() {
            // A wave that is refused must not have put its constants on the device.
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
            self.allowance.make_room(self);
        }
        self.plans
            .get_or_make(sidecar, || prepare(sidecar.clone(), self.spec.clone(), residents, turn))
            .await
    }
}

async fn prepare(
    sidecar: Arc<Sidecar>,
    spec: PlanSpec,
    residents: Vec<Arc<Resident>>,
    turn: OwnedSemaphorePermit,
) -> Result<Arc<Plan>> {
    let constants = residents.iter().map(|resident| resident.id).collect();
    let handle = Arc::new(PlanHandle { id: PlanId(fresh_id()), sidecar, _constants: residents });
    let request = Request::Prepare { plan: handle.id, spec, constants };
    let quote = into_quote(handle.sidecar.ask(request, None, (handle.clone(), turn)).await?)?;
    Ok(Arc::new(Plan {
        handle,
        reserved_bytes: quote.reserved_bytes,
        run_ns: quote.run_ns.into(),
        runs: 0.into(),
    }))
}

fn into_quote(answer: Answer) -> Result<Quote> {
    match answer {
        Answer::Quote(quote) => Ok(quote),
        answer => Err(unexpected(&answer)),
    }
}
