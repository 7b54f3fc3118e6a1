//! `wavegate tenants` and `wavegate usage`.

use serde_json::{Map, Value, json};
use ureq::http::Method;

use crate::client::{self, escape, query};
use crate::output::{Output, cell, fields, table};
use crate::place::{Place, Placed};

const TENANTS: &str = "/v1/admin/tenants";
const COLUMNS: &[&str] =
    &["name", "suspended", "usage/running_jobs", "usage/jobs", "usage/stored_bytes"];
const USAGE_COLUMNS: &[&str] =
    &["tenant", "jobs", "device_ns", "guest_ns", "device_byte_seconds", "stored_byte_seconds"];
const AUDIT_COLUMNS: &[&str] = &["time", "action", "tenant", "details"];

pub type Arguments = Placed<Action>;

#[derive(clap::Subcommand)]
pub enum Action {
    /// Create a tenant, and print its token, which is not shown again.
    Create {
        name: String,
        #[command(flatten)]
        terms: Terms,
    },
    /// List the tenants, with their use.
    List,
    /// Show a tenant's use and quota.
    Get { name: String },
    /// Change fields of a tenant's quota, or its grant for native kernels.
    Set {
        name: String,
        #[command(flatten)]
        terms: Terms,
    },
    /// Stop a tenant's jobs and refuse its requests, but keep its data.
    Suspend { name: String },
    /// End a suspension.
    Resume { name: String },
    /// Print a new main token for a tenant. The old one stops working.
    NewToken { name: String },
    /// Delete a tenant, with all that it has stored.
    Delete { name: String },
    /// Show metered use over a period: one tenant's, or that of all, the deleted too.
    Usage {
        name: Option<String>,
        /// The start, such as 2030-01-01 or 2030-01-01T12:00:00Z [default: the beginning].
        #[arg(long, value_name = "TIME")]
        from: Option<String>,
        /// The end, which is not included [default: now].
        #[arg(long, value_name = "TIME")]
        to: Option<String>,
    },
    /// Show the log of the operator's actions: on one tenant, or all of it.
    Audit {
        name: Option<String>,
        /// Only the entries after this id, or from this date on.
        #[arg(long, value_name = "ID")]
        after: Option<String>,
    },
}

#[derive(clap::Args)]
pub struct Terms {
    /// A field of the quota, such as concurrent_jobs=8 or weight=default. It can be repeated.
    #[arg(long = "quota", value_name = "FIELD=NUMBER", value_parser = field)]
    fields: Vec<(String, Value)>,
    /// Let it run CUDA C++, PTX, OpenCL C and SPIR-V. `--native-kernels=false` takes that back.
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    native_kernels: Option<bool>,
}

impl Terms {
    fn into_json(self) -> Value {
        let mut terms = json!({"quota": Map::from_iter(self.fields)});
        if let Some(is_granted) = self.native_kernels {
            terms["native_kernels"] = is_granted.into();
        }
        terms
    }
}

fn field(text: &str) -> Result<(String, Value), &'static str> {
    let parsed = text.split_once('=').and_then(|(field, number)| {
        let value = match number {
            "default" => Value::Null,
            _ => number.replace('_', "").parse::<u64>().ok()?.into(),
        };
        Some((field.to_owned(), value))
    });
    parsed.ok_or("write a field and a whole number, such as concurrent_jobs=8, or `default`")
}

pub fn manage(Arguments { action, place }: Arguments, output: Output) -> anyhow::Result<()> {
    let place = place.adding(matches!(action, Action::Create { .. }));
    place.for_operator().enter_lasting(move |client| {
        let path = |name: &str| format!("{TENANTS}/{}", escape(name));
        let amend = |name: &str, change| client.send_json(Method::PATCH, &path(name), &change);
        let token = |tenant: &Value| cell("token", &tenant["token"]);
        let tenant = match action {
            Action::Create { name, terms } => {
                let mut tenant = terms.into_json();
                tenant["name"] = name.into();
                return Ok(output.print(&client.send_json(Method::POST, TENANTS, &tenant)?, token)?);
            }
            Action::NewToken { name } => {
                let request = client.request(Method::POST, &(path(&name) + "/token"));
                return Ok(output.print(&client::json(client.send(request, "")?)?, token)?);
            }
            Action::List => {
                let all = client.list(TENANTS, "", "tenants")?;
                return Ok(output.print(&all, |all| table(all, COLUMNS))?);
            }
            Action::Delete { name } => {
                client.delete(&path(&name))?;
                return Ok(output.deleted(&[name])?);
            }
            Action::Usage { name, from, to } => {
                let query = query([("tenant", &name), ("from", &from), ("to", &to)]);
                if name.is_none() {
                    let all = client.list("/v1/admin/usage", &query, "usage")?;
                    return Ok(output.print(&all, |all| table(all, USAGE_COLUMNS))?);
                }
                client.get(&format!("/v1/admin/usage?{query}"))?
            }
            Action::Audit { name, after } => {
                let query = query([("tenant", &name)]);
                let all = client.list_after("/v1/admin/audit", &query, "entries", after)?;
                return Ok(output.print(&all, |all| table(all, AUDIT_COLUMNS))?);
            }
            Action::Get { name } => client.get(&path(&name))?,
            Action::Set { name, terms } => amend(&name, terms.into_json())?,
            Action::Suspend { name } => amend(&name, json!({"suspended": true}))?,
            Action::Resume { name } => amend(&name, json!({"suspended": false}))?,
        };
        Ok(output.print(&tenant, fields)?)
    })
}

pub fn usage(place: Place, output: Output) -> anyhow::Result<()> {
    place.enter_lasting(move |client| Ok(output.print(&client.get("/v1/usage")?, fields)?))
}
