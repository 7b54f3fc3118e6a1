//! `wavegate tenants` and `wavegate usage`.

use serde_json::{Map, Value, json};
use ureq::http::Method;

use crate::output::{Output, cell, fields};
use crate::place::Place;

const TENANTS: &str = "/v1/admin/tenants";

#[derive(clap::Args)]
#[command(after_help = "These need the operator's token, which can be in WAVEGATE_ADMIN_TOKEN.")]
pub struct Arguments {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    place: Place,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Create a tenant, and print its token, which is not shown again.
    Create {
        name: String,
        #[command(flatten)]
        quota: Quota,
    },
}

#[derive(clap::Args)]
struct Quota {
    /// A field of the quota, such as concurrent_jobs=8. It can be repeated.
    #[arg(long = "quota", value_name = "FIELD=NUMBER", value_parser = field)]
    fields: Vec<(String, Value)>,
}

fn field(text: &str) -> Result<(String, Value), &'static str> {
    let parsed = text.split_once('=').and_then(|(field, number)| {
        Some((field.to_owned(), number.replace('_', "").parse::<u64>().ok()?.into()))
    });
    parsed.ok_or("write a field and a whole number, such as concurrent_jobs=8")
}

pub fn manage(Arguments { action, place }: Arguments, output: Output) -> anyhow::Result<()> {
    place.for_operator().enter_lasting(move |client| match action {
        Action::Create { name, quota } => {
            let tenant = json!({"name": name, "quota": Map::from_iter(quota.fields)});
            let created = client.send_json(Method::POST, TENANTS, &tenant)?;
            Ok(output.print(&created, |created| cell("token", &created["token"]))?)
        }
    })
}

pub fn usage(place: Place, output: Output) -> anyhow::Result<()> {
    place.enter_lasting(move |client| Ok(output.print(&client.get("/v1/usage")?, fields)?))
}
