use serde_json::{Value, json};
use wavegate_gateway::Inventory;

use crate::output::{Output, cell};
use crate::place::Place;

pub fn list(place: &Place, output: Output) -> anyhow::Result<()> {
    let inventory = match place.service()? {
        Some(client) => client.get("/v1/devices")?,
        None => json!(Inventory::probe(&place.settings.load()?)),
    };
    Ok(output.print(&inventory, describe)?)
}

fn describe(inventory: &Value) -> String {
    let items = |list: &Value| list.as_array().cloned().unwrap_or_default().into_iter();
    let devices = items(&inventory["devices"]).map(|device| {
        let [id, name, memory] = ["id", "name", "memory_bytes"].map(|it| cell(it, &device[it]));
        let candidates: Vec<_> = items(&device["candidates"]).map(|it| cell("", &it)).collect();
        format!("{id:<10}{name}, {memory}\n{:<10}{}", "", candidates.join(", "))
    });
    let unavailable = items(&inventory["unavailable"]).map(|absent| {
        let [provider, reason] = ["provider", "reason"].map(|it| cell(it, &absent[it]));
        format!("{provider:<10}unavailable: {reason}")
    });
    devices.chain(unavailable).collect::<Vec<_>>().join("\n")
}
