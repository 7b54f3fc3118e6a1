//! The operator's routes.

use std::sync::Arc;

use axum::body::Body;
use axum::extract::FromRequestParts;
use axum::http::request::Parts;
use axum::http::{StatusCode, Uri};
use axum::response::IntoResponse;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use wavegate_wave::json::parse_object;
use wavegate_wave::json::schema::NAME_PART;
use wavegate_wave::{Code, Error, Result, limits};

use super::head::{Names, names};
use super::page::{Page, query};
use super::things::Named;
use super::{Caller, Failure, Reply, body, json};
use crate::blocking;
use crate::tenants::{Amendment, NewToken, QuotaFields, Tenant, Tenants, Usage};
use crate::worker::Worker;

/// A caller with the operator's token.
pub struct Operator(pub Caller);

impl FromRequestParts<Arc<Worker>> for Operator {
    type Rejection = Failure;

    async fn from_request_parts(
        request: &mut Parts,
        worker: &Arc<Worker>,
    ) -> Result<Self, Failure> {
        match Caller::from_request_parts(request, worker).await? {
            caller if caller.tenant.is_operator() => Ok(Self(caller)),
            _ => Err(Error::new(Code::Forbidden, "this route needs the operator's token").into()),
        }
    }
}

impl Operator {
    /// The registry's calls block.
    pub async fn manage<T: Send + 'static>(
        self,
        work: impl FnOnce(&Tenants) -> T + Send + 'static,
    ) -> T {
        blocking::run(move || work(self.0.tenants())).await
    }
}

#[derive(Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a tenant object")]
pub struct NewTenant {
    #[schemars(pattern(format!("^{NAME_PART}$")), length(max = limits::NAME_BYTES))]
    name: String,
    #[serde(default, deserialize_with = "wavegate_wave::json::object_if_given")]
    quota: Option<QuotaFields>,
    #[serde(default)]
    native_kernels: bool,
}

#[derive(Serialize, schemars::JsonSchema)]
pub struct MainToken {
    name: String,
    /// The secret, which is not shown again.
    token: String,
}

#[derive(Serialize, schemars::JsonSchema)]
#[schemars(rename = "Tenant")]
pub struct TenantState<'a> {
    name: &'a str,
    suspended: bool,
    native_kernels: bool,
    usage: Usage,
}

pub async fn create(operator: Operator, body: Body) -> Reply {
    let NewTenant { name, quota, native_kernels } = parse(&operator, body).await?;
    let create = move |tenants: &Tenants| {
        tenants
            .create(&name, quota.unwrap_or_default(), native_kernels)
            .map(|token| MainToken { name, token })
    };
    Ok((StatusCode::CREATED, json(operator.manage(create).await?)).into_response())
}

pub async fn list(operator: Operator, uri: Uri) -> Reply {
    let page: Page = query(&uri)?;
    let tenants = operator.0.tenants().page(&page.prefix, &page.after, page.limit() + 1);
    Ok(page.reply("tenants", tenants.iter().map(|tenant| (&*tenant.name, describe(tenant)))))
}

pub async fn read(operator: Operator, Named { name, .. }: Named) -> Reply {
    Ok(json(describe(&*operator.0.tenants().named(&name)?)))
}

pub async fn amend(operator: Operator, Named { name, .. }: Named, body: Body) -> Reply {
    let amendment = Amendment::parse(&crate::decode_text(&body::read(&operator.0, body).await?)?)?;
    Ok(json(describe(&*operator.manage(move |tenants| tenants.amend(&name, amendment)).await?)))
}

pub async fn replace_token(operator: Operator, Named { name, .. }: Named) -> Reply {
    let replace = move |tenants: &Tenants| {
        tenants.replace_token(&name).map(|token| MainToken { name, token })
    };
    Ok(json(operator.manage(replace).await?))
}

pub async fn tokens(operator: Operator, Named { name, .. }: Named) -> Reply {
    let tokens = operator.manage(move |tenants| tenants.tokens(&name)).await?;
    Ok(json(json!({"tokens": tokens, "next": null})))
}

pub async fn issue_token(operator: Operator, Named { name, .. }: Named, body: Body) -> Reply {
    let wanted: NewToken = parse(&operator, body).await?;
    let issued = operator.manage(move |tenants| tenants.issue_token(&name, wanted)).await?;
    Ok((StatusCode::CREATED, json(issued)).into_response())
}

pub async fn revoke_token(operator: Operator, path: Names<(String, String)>) -> Reply {
    let (name, id) = names(path)?;
    operator.manage(move |tenants| tenants.revoke_token(&name, &id)).await?;
    Ok(StatusCode::NO_CONTENT.into_response())
}

pub async fn delete(operator: Operator, Named { name, .. }: Named) -> Reply {
    operator
        .manage(move |tenants| {
            tenants.delete(&name)?;
            // The deletion stands even if its last use has to be saved later.
            _ = tenants.save_usage_of(&name);
            Ok::<_, Error>(())
        })
        .await?;
    Ok(StatusCode::NO_CONTENT.into_response())
}

async fn parse<T: DeserializeOwned>(operator: &Operator, body: Body) -> Result<T> {
    parse_object(&crate::decode_text(&body::read(&operator.0, body).await?)?)
}

fn describe(tenant: &Tenant) -> Value {
    let terms = tenant.terms();
    json!(TenantState {
        name: &tenant.name,
        suspended: terms.is_suspended,
        native_kernels: terms.native_kernels,
        usage: tenant.usage(),
    })
}
