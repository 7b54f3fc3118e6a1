//! What the service says of itself.

use std::sync::Arc;

use axum::extract::State;
use axum::response::Response;
use schemars::JsonSchema;
use serde::Serialize;
use wavegate_protocol::DeviceInfo;
use wavegate_wave::{Code, Error};

use super::{Caller, Reply, json};
use crate::Unavailable;
use crate::worker::Worker;

#[derive(Serialize, JsonSchema)]
pub struct Health {
    status: &'static str,
}

#[derive(Serialize, JsonSchema)]
pub struct Devices<'a> {
    devices: Vec<Device<'a>>,
    unavailable: &'a [Unavailable],
}

#[derive(Serialize, JsonSchema)]
struct Device<'a> {
    #[serde(flatten)]
    info: &'a DeviceInfo,
    budget_bytes: u64,
    ready: bool,
}

pub async fn health() -> Response {
    json(Health { status: "ok" })
}

pub fn shutting_down() -> Error {
    Error::new(Code::ShuttingDown, "the service is draining, and will then stop")
}

pub async fn readiness(State(worker): State<Arc<Worker>>) -> Reply {
    check_ready(&worker)?;
    Ok(json(Health { status: "ready" }))
}

pub fn check_ready(worker: &Worker) -> Result<(), Error> {
    if worker.service.is_draining() {
        return Err(shutting_down());
    }
    worker.service.tenants.check_ready()?;
    match worker.service.broker.devices().iter().find(|device| !device.is_ready()) {
        Some(device) => Err(Error::new(
            Code::DeviceFailed,
            format!("{} has no sidecar that responds", device.info.id),
        )),
        None => Ok(()),
    }
}

pub async fn devices(caller: Caller) -> Response {
    let broker = &caller.worker.service.broker;
    let devices = broker.devices().iter().map(|device| Device {
        info: &device.info,
        budget_bytes: device.budget_bytes(),
        ready: device.is_ready(),
    });
    json(Devices { devices: devices.collect(), unavailable: broker.unavailable() })
}

pub async fn usage(caller: Caller) -> Response {
    json(caller.tenant.usage())
}
