//! Finds the devices, in child processes, so that the gateway never loads a driver.

use std::io;

use serde::Serialize;
use strum::VariantArray;
use wavegate_protocol::child::Child;
use wavegate_protocol::{DeviceInfo, DeviceKind, socket};
use wavegate_wave::limits;

use crate::Config;

/// Where providers share one physical memory, the first has this many parts to each other's one.
const FIRST_PROVIDER_PARTS: u64 = 3;

#[derive(Default, Serialize)]
pub struct Inventory {
    /// In order of preference among devices that share a memory.
    pub devices: Vec<DeviceInfo>,
    pub unavailable: Vec<Unavailable>,
}

#[derive(Clone, Serialize, schemars::JsonSchema)]
pub struct Unavailable {
    pub provider: DeviceKind,
    pub reason: String,
}

impl Inventory {
    pub fn probe(config: &Config) -> Self {
        let ask = |&kind: &DeviceKind| {
            let spawn = || Child::spawn(&["describe", &kind.to_string()], None);
            (kind, config.devices.contains(&kind).then(spawn))
        };
        let children: Vec<_> = DeviceKind::VARIANTS.iter().map(ask).collect();
        let mut inventory = Self::default();
        for (provider, child) in children {
            let found = match child.map(|child| answer(&child?)) {
                None => Err("it is not among the configuration's `devices`".to_owned()),
                Some(Err(error)) => Err(format!("its driver crashed or did not answer: {error}")),
                Some(Ok(found)) => found,
            };
            match found {
                Ok(devices) => inventory.devices.extend(devices),
                Err(reason) => inventory.unavailable.push(Unavailable { provider, reason }),
            }
        }
        inventory
    }

    /// A device's part of its physical memory, which is never promised twice.
    pub fn budget_bytes(&self, device: &DeviceInfo, config: &Config) -> u64 {
        let sharers: Vec<_> =
            self.devices.iter().filter(|other| other.memory == device.memory).collect();
        // The host has other work, and a GPU's drivers and libraries need room of their own.
        let usable_percent = if device.memory == "host" { 50 } else { 90 };
        let usable_bytes = sharers[0].memory_bytes / 100 * usable_percent;
        let parts = if sharers[0].id == device.id { FIRST_PROVIDER_PARTS } else { 1 };
        let part_bytes = usable_bytes / (FIRST_PROVIDER_PARTS + sharers.len() as u64 - 1) * parts;
        part_bytes.min(device.memory_bytes).min(config.device_memory_bytes.unwrap_or(u64::MAX))
    }
}

fn answer(child: &Child) -> io::Result<Result<Vec<DeviceInfo>, String>> {
    child.socket.set_read_timeout(Some(limits::DEVICE_START_TIME))?;
    Ok(socket::receive(&child.socket)?.0)
}
