use axum::body::Body;

use super::{Caller, Reply, body, typed};
use crate::job;

pub async fn run(Caller { worker, tenant }: Caller, body: Body) -> Reply {
    let _admitted = tenant.admit_job()?;
    let result = job::run(&worker, &tenant, body::read(body).await?).await;
    tenant.meter(worker.index).count_job(result.is_err());
    Ok(typed("application/json", result?))
}
