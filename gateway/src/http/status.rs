//! What the service says of itself.

use std::sync::Arc;

use axum::extract::State;
use axum::response::Response;
use serde_json::json;
use wavegate_wave::{Code, Error};

use super::{Caller, Reply, json};
use crate::worker::Worker;

pub async fn health() -> Response {
    json(json!({"status": "ok"}))
}

pub fn shutting_down() -> Error {
    Error::new(Code::ShuttingDown, "the service is draining, and will then stop")
}

pub async fn readiness(State(worker): State<Arc<Worker>>) -> Reply {
    if worker.service.is_draining() {
        return Err(shutting_down().into());
    }
    match worker.service.broker.devices().iter().find(|device| !device.is_ready()) {
        Some(device) => Err(Error::new(
            Code::DeviceFailed,
            format!("{} has no sidecar that responds", device.info.id),
        )
        .into()),
        None => Ok(json(json!({"status": "ready"}))),
    }
}

pub async fn devices(caller: Caller) -> Response {
    let broker = &caller.worker.service.broker;
    let devices = broker.devices().iter().map(|device| {
        let mut described = json!(device.info);
        described["budget_bytes"] = device.budget_bytes().into();
        described["ready"] = device.is_ready().into();
        described
    });
    json(json!({"devices": devices.collect::<Vec<_>>(), "unavailable": broker.unavailable()}))
}

pub async fn usage(caller: Caller) -> Response {
    json(caller.tenant.usage())
}
