//! `wavegate tokens`.

use serde_json::{Value, json};
use ureq::http::Method;

use crate::client::escape;
use crate::output::{Output, cell, table};
use crate::place::Placed;

const COLUMNS: &[&str] = &["id", "label", "actions", "prefixes", "expires"];

pub type Arguments = Placed<Action>;

#[derive(clap::Subcommand)]
pub enum Action {
    /// Issue one more token for a tenant, and print it. It is not shown again.
    Create {
        tenant: String,
        /// A note on who has it.
        #[arg(long, default_value = "", hide_default_value = true)]
        label: String,
        /// What it may do, with commas between [default: everything].
        #[arg(long, value_delimiter = ',', value_parser = ["read", "write", "delete", "run"])]
        actions: Option<Vec<String>>,
        /// Only names that start with this. It can be repeated.
        #[arg(long = "prefix", value_name = "PREFIX")]
        prefixes: Option<Vec<String>>,
        /// When it stops working: after a time such as 90m, 12h or 30d, or at 2030-01-31T12:00:00Z.
        #[arg(long, value_name = "WHEN")]
        expires: Option<String>,
    },
    /// List a tenant's tokens.
    List { tenant: String },
    /// Revoke a token at once, which also ends its requests and streams.
    Revoke { tenant: String, id: String },
}

pub fn manage(Arguments { action, place }: Arguments, output: Output) -> anyhow::Result<()> {
    let path = |tenant: &str| format!("/v1/admin/tenants/{}/tokens", escape(tenant));
    place.for_operator().enter_lasting(move |client| match action {
        Action::Create { tenant, label, actions, prefixes, expires } => {
            let mut wanted = json!({"label": label, "actions": actions, "prefixes": prefixes});
            match expires.as_deref().and_then(seconds) {
                Some(seconds) => wanted["expires_in_seconds"] = seconds.into(),
                None => wanted["expires"] = expires.into(),
            }
            let issued = client.send_json(Method::POST, &path(&tenant), &wanted)?;
            Ok(output.print(&issued, |issued: &Value| cell("token", &issued["token"]))?)
        }
        Action::List { tenant } => {
            let all = client.list(&path(&tenant), "", "tokens")?;
            Ok(output.print(&all, |all| table(all, COLUMNS))?)
        }
        Action::Revoke { tenant, id } => {
            client.delete(&format!("{}/{}", path(&tenant), escape(&id)))?;
            Ok(output.deleted(&[id])?)
        }
    })
}

fn seconds(span: &str) -> Option<u64> {
    let units = [('s', 1), ('m', 60), ('h', 60 * 60), ('d', 24 * 60 * 60)];
    let count =
        |(unit, seconds)| span.strip_suffix(unit)?.parse::<u64>().ok()?.checked_mul(seconds);
    units.into_iter().find_map(count)
}
