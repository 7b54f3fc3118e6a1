use axum::body::Body;
use axum::http::StatusCode;
use axum::response::IntoResponse;
use serde::Deserialize;
use wavegate_wave::{Code, Error, json};

use super::{Caller, Reply, body};
use crate::tenants::QuotaFields;

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a tenant object")]
struct NewTenant {
    name: String,
    quota: Option<QuotaFields>,
}

pub async fn create_tenant(caller: Caller, body: Body) -> Reply {
    if !caller.tenant.is_operator() {
        return Err(Error::new(Code::Forbidden, "only the operator manages tenants").into());
    }
    let NewTenant { name, quota } =
        json::parse_object(&crate::decode_text(&body::read(body).await?)?)?;
    let token = caller.tenants().create(name.clone(), quota.unwrap_or_default()).await?;
    Ok((StatusCode::CREATED, super::json(serde_json::json!({"name": name, "token": token})))
        .into_response())
}
