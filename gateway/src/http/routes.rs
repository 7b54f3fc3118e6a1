//! Every operation of the API: its handler, and what `/openapi.json` says of it.

use std::collections::BTreeSet;

use wavegate_wave::json::TensorJson;
use wavegate_wave::json::schema::WaveJson;

use super::api::{Api, Header, Operation, file, header, json, page, text};
use super::page::Page;
use super::queue::Summary;
use super::stream::EVENT_STREAM;
use super::things::Described;
use super::{
    accounts, admin, console, folders, inference, jobs, nodes, openapi, queue, status, things,
};
use crate::job::{self, Descriptor, JobResult};
use crate::tenants::{About, Amendment, AuditEntry, Issued, Kind, NewToken, Usage};
use crate::{npy, safetensors};

const PRECONDITIONS: &[Header] = &[
    header::<String>("If-Match", "Only if the ETag is one of these."),
    header::<String>(
        "If-None-Match",
        "Only if the ETag is none of these. `*` means only if the name is free.",
    ),
];

pub fn api() -> Api {
    let mut api = Api::default();
    add_service(&mut api);
    add_console(&mut api);
    add_jobs(&mut api);
    add_things(&mut api, Kind::Tensor);
    add_things(&mut api, Kind::Wave);
    add_things(&mut api, Kind::Module);
    add_inference(&mut api);
    add_tenants(&mut api);
    add_accounts(&mut api);
    api
}

fn add_service(api: &mut Api) {
    api.add("GET /healthz", "Whether the gateway runs", status::health)
        .public()
        .gives(200, json::<status::Health>());
    api.add("GET /readyz", "Whether every device can take jobs", status::readiness)
        .public()
        .gives(200, json::<status::Health>());
    api.add("GET /openapi.json", "This document", openapi::serve)
        .public()
        .gives(200, text("application/json"));
    api.add("GET /v1/schema", "The JSON Schema of a job", openapi::serve_job_schema)
        .gives(200, text("application/schema+json"));
    api.add("GET /v1/devices", "List the devices", nodes::devices)
        .gives(200, json::<nodes::Devices>());
    api.add("GET /v1/admin/nodes", "List a cluster's nodes", nodes::list)
        .gives(200, json::<nodes::Nodes>());
    api.add("GET /v1/usage", "The tenant's use and quota", status::usage)
        .gives(200, json::<Usage>());
}

fn add_console(api: &mut Api) {
    api.add("GET /", "The console", console::file).public().gives(200, text("text/html"));
    let file = api.add("GET /console/{file}", "A file of the console's", console::file).public();
    let media_types = BTreeSet::from_iter(wavegate_console::FILES.iter().map(|it| it.media_type));
    media_types.into_iter().fold(file, |file, media_type| file.gives(200, text(media_type)));
}

fn add_jobs(api: &mut Api) {
    api.add("POST /v1/jobs", "Run a job", jobs::run)
        .headers(&[
            header::<String>("Prefer", "`respond-async` queues the job."),
            header::<String>(
                "Cache-Control",
                "`no-cache` sees all that other nodes have acknowledged.",
            ),
            header::<String>(
                "Idempotency-Key",
                "Gives the async job that already has this key, if there is one.",
            ),
        ])
        .takes(json::<Descriptor>().like(include_str!("../../../examples/softmax.json")))
        .takes(file(safetensors::MEDIA_TYPE))
        .gives(200, json::<JobResult>())
        .gives(200, file(npy::MEDIA_TYPE))
        .gives(200, file(safetensors::MEDIA_TYPE))
        .gives(200, text(EVENT_STREAM))
        .gives(202, json::<Summary>());
    api.add("GET /v1/jobs", "List async jobs", queue::list)
        .query::<Page>()
        .gives(200, page::<Summary>("jobs"));
    api.add("GET /v1/jobs/{id}", "An async job's result, or else its status", queue::read)
        .gives(200, json::<JobResult>())
        .gives(200, json::<Summary>());
    api.add("DELETE /v1/jobs/{id}", "Cancel an async job", queue::cancel)
        .query::<queue::Deletion>()
        .gives(200, json::<Summary>())
        .gives(204, None);
    api.add("GET /v1/jobs/{id}/events", "Follow an async job", queue::follow)
        .headers(&[header::<u64>("Last-Event-ID", "Leaves out what was emitted up to this.")])
        .gives(200, text(EVENT_STREAM));
    api.add("POST /v1/contracts", "The types that one operator gives", jobs::contract)
        .takes(json::<job::Question>())
        .gives(200, json::<job::Answer>());
}

fn add_things(api: &mut Api, kind: Kind) {
    let (all, one) = (format!("/v1/{kind}s"), format!("/v1/{kind}s/{{*name}}"));
    let forms = || match kind {
        Kind::Tensor => {
            vec![json::<TensorJson>(), file(npy::MEDIA_TYPE), file(safetensors::MEDIA_TYPE)]
        }
        Kind::Wave => vec![json::<WaveJson>(), file(wavegate_onnx::MEDIA_TYPE)],
        _ => vec![file("application/wasm")],
    };
    let list = move |caller, uri| things::list(kind, caller, uri);
    api.add(&format!("GET {all}"), &format!("List {kind}s"), list)
        .query::<Page>()
        .gives(200, page::<Described>(&format!("{kind}s")));

    let write = move |caller, named, body| things::write(kind, caller, named, body);
    let put = api.add(&format!("PUT {one}"), &format!("Store a {kind}"), write);
    put.headers(PRECONDITIONS).gives(200, json::<Described>()).gives(201, json::<Described>());
    forms().into_iter().fold(&mut *put, Operation::takes);
    match kind {
        Kind::Tensor => {
            put.gives(200, json::<folders::StoredFile>()).gives(201, json::<folders::StoredFile>())
        }
        Kind::Wave => put.query::<wavegate_onnx::Settings>(),
        _ => put.takes(file(inference::BINARY)),
    };

    let read = move |caller, named| things::read(kind, caller, named);
    let get = api.add(&format!("GET {one}"), &format!("Fetch a {kind}"), read);
    forms()
        .into_iter()
        .fold(get, |get, form| get.gives(200, form))
        .headers(PRECONDITIONS)
        .gives(304, None);

    let delete = move |caller, named| things::delete(kind, caller, named);
    api.add(&format!("DELETE {one}"), &format!("Delete a {kind}"), delete)
        .headers(PRECONDITIONS)
        .gives(204, None);
    if kind == Kind::Tensor {
        api.add(&format!("POST {one}/rows"), "Append rows to a tensor", things::append)
            .headers(PRECONDITIONS)
            .takes(json::<TensorJson>())
            .takes(file(npy::MEDIA_TYPE))
            .gives(200, json::<Described>());
    }
}

fn add_inference(api: &mut Api) {
    api.add("GET /v2", "The server's metadata", inference::server)
        .gives(200, json::<inference::ServerMetadata>());
    api.add("GET /v2/health/live", "Whether the server runs", inference::live)
        .gives(200, json::<inference::ServerState>());
    api.add("GET /v2/health/ready", "Whether the server can take requests", inference::ready)
        .gives(200, json::<inference::ServerState>());
    for model in ["/v2/models/{*name}", "/v2/models/{*name}/versions/1"] {
        api.add(&format!("GET {model}"), "A model's inputs and outputs", inference::read)
            .gives(200, json::<inference::ModelMetadata>());
        api.add(&format!("GET {model}/config"), "The same, in Triton's form", inference::read)
            .gives(200, json::<inference::ModelConfig>());
        api.add(&format!("GET {model}/ready"), "Whether a model can run", inference::read)
            .gives(200, json::<inference::ModelState>());
        api.add(&format!("POST {model}/infer"), "Run a stored wave or module", inference::infer)
            .headers(&[header::<usize>(
                inference::JSON_BYTES,
                "The JSON's length, where tensors follow it.",
            )])
            .takes(json::<job::inference::Request>())
            .takes(file(inference::BINARY))
            .gives(200, json::<job::inference::Response>())
            .gives(200, file(inference::BINARY));
    }
}

fn add_tenants(api: &mut Api) {
    let at = |method: &str, rest: &str| format!("{method} /v1/admin/tenants{rest}");
    api.add(&at("POST", ""), "Create a tenant", admin::create)
        .takes(json::<admin::NewTenant>())
        .gives(201, json::<admin::MainToken>());
    api.add(&at("GET", ""), "List tenants", admin::list)
        .query::<Page>()
        .gives(200, page::<admin::TenantState>("tenants"));
    api.add(&at("GET", "/{name}"), "A tenant's terms and use", admin::read)
        .gives(200, json::<admin::TenantState>());
    api.add(&at("PATCH", "/{name}"), "Change a tenant's terms", admin::amend)
        .takes(json::<Amendment>())
        .gives(200, json::<admin::TenantState>());
    api.add(&at("DELETE", "/{name}"), "Delete a tenant", admin::delete).gives(204, None);
    api.add(&at("POST", "/{name}/token"), "Replace the main token", admin::replace_token)
        .gives(200, json::<admin::MainToken>());
    api.add(&at("POST", "/{name}/tokens"), "Issue a token", admin::issue_token)
        .takes(json::<NewToken>())
        .gives(201, json::<Issued>());
    api.add(&at("GET", "/{name}/tokens"), "List a tenant's tokens", admin::tokens)
        .gives(200, page::<About>("tokens"));
    api.add(&at("DELETE", "/{name}/tokens/{id}"), "Revoke a token", admin::revoke_token)
        .gives(204, None);
}

fn add_accounts(api: &mut Api) {
    api.add("GET /v1/admin/audit", "The log of the operator's actions", accounts::audit)
        .query::<accounts::AuditQuery>()
        .gives(200, page::<AuditEntry>("entries"));
    api.add("GET /v1/admin/usage", "Metered use over a period", accounts::usage)
        .query::<accounts::UsageQuery>()
        .gives(200, json::<accounts::Statement>())
        .gives(200, page::<accounts::Statement>("usage"));
    api.add("GET /metrics", "The metrics", accounts::metrics)
        .gives(200, text("application/openmetrics-text"));
}
