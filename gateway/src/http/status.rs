//! What the service says of itself.

use std::sync::Arc;

use axum::extract::State;
use axum::response::Response;
use schemars::JsonSchema;
use serde::Serialize;
use wavegate_wave::{Code, Error};

use super::{Caller, Reply, json};
use crate::worker::Worker;

#[derive(Serialize, JsonSchema)]
pub struct Health {
    status: &'static str,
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

pub async fn usage(caller: Caller) -> Response {
    json(caller.tenant.usage())
}
