use std::io::Write;

use wavegate_gateway::{Inventory, Unavailable};

use crate::settings::Settings;

#[derive(clap::Args)]
pub struct Arguments {
    /// Print JSON.
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    settings: Settings,
}

pub fn list(arguments: Arguments) -> anyhow::Result<()> {
    let (inventory, mut out) = (Inventory::probe(&arguments.settings.load()?), std::io::stdout());
    if arguments.json {
        return Ok(writeln!(out, "{}", serde_json::to_string_pretty(&inventory)?)?);
    }
    for device in &inventory.devices {
        let gib = device.memory_bytes as f64 / f64::from(1 << 30);
        let candidates: Vec<_> =
            device.candidates.iter().map(|candidate| candidate.to_string()).collect();
        writeln!(
            out,
            "{:<10}{}, {gib:.1} GiB\n{:<10}{}",
            device.id.to_string(),
            device.name,
            "",
            candidates.join(", ")
        )?;
    }
    for Unavailable { provider, reason } in &inventory.unavailable {
        writeln!(out, "{provider:<10}unavailable: {reason}")?;
    }
    Ok(())
}
