//! The OpenAPI document and the descriptor's JSON Schema, from the routes and their types.

use std::sync::LazyLock;

use axum::response::Response;
use schemars::generate::SchemaSettings;
use schemars::transform::{RecursiveTransform, Transform};
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde_json::{Map, Value, json};
use wavegate_wave::json::schema::Name;

use super::api::{Content, Header, Operation};
use super::problem::{self, Problem};
use super::{Caller, routes, typed};
use crate::blocking;
use crate::job::Descriptor;

pub async fn serve() -> Response {
    static TEXT: LazyLock<String> = LazyLock::new(|| document().to_string());
    typed("application/json", blocking::run(|| TEXT.as_str()).await)
}

pub async fn serve_job_schema(_: Caller) -> Response {
    static TEXT: LazyLock<String> = LazyLock::new(|| job_schema().to_string());
    typed("application/schema+json", blocking::run(|| TEXT.as_str()).await)
}

pub fn job_schema() -> Value {
    schemars::schema_for!(Descriptor).to_value()
}

/// A type with defaults has one schema for reading it and another for writing it.
struct Generators {
    requests: SchemaGenerator,
    replies: SchemaGenerator,
}

pub fn document() -> Value {
    let settings = SchemaSettings::draft2020_12().with(|settings| {
        settings.definitions_path = "/components/schemas".into();
        settings.transforms.push(Box::new(RecursiveTransform(bound_integer)));
    });
    let mut generators = Generators {
        requests: settings.clone().for_deserialize().into_generator(),
        replies: settings.for_serialize().into_generator(),
    };
    let mut paths = json!({});
    for operation in routes::api().operations {
        let (path, method) =
            (operation.path.replace('*', ""), operation.method.as_str().to_lowercase());
        paths[&path][&method] = generators.describe(&operation, &path, &method);
    }
    let problem = json!({"schema": generators.replies.subschema_for::<Problem>()});
    // What is both, such as a wave, comes back as it was sent.
    let mut schemas = generators.replies.take_definitions(true);
    schemas.extend(generators.requests.take_definitions(true));
    schemas.sort_keys();
    json!({
        "openapi": "3.1.0",
        "info": {
            "title": "Wavegate",
            "version": env!("CARGO_PKG_VERSION"),
            "description": "GPU compute as a service that strangers can share.",
        },
        "security": [{"token": []}],
        "paths": paths,
        "components": {
            "schemas": schemas,
            "responses": {
                "Problem": {"description": "A failure", "content": {problem::MEDIA_TYPE: problem}},
            },
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
        },
    })
}

/// Only a `format` would say how large it can be, and validators do not read that.
fn bound_integer(schema: &mut Schema) {
    let most = match schema.get("format").and_then(Value::as_str) {
        Some("uint32") => u32::MAX.into(),
        Some("uint" | "uint64") => u64::MAX,
        _ => return,
    };
    schema.insert("maximum".into(), most.into());
}

impl Generators {
    fn describe(&mut self, operation: &Operation, path: &str, method: &str) -> Value {
        let words = path.split(['/', '.']).map(|word| word.trim_matches(['{', '}']));
        let id = Vec::from_iter(words).join("_");
        let mut described = json!({
            "operationId": format!("{method}{id}"),
            "summary": operation.summary,
            "parameters": self.parameters(operation, path),
            "responses": self.responses(operation),
        });
        if operation.is_public {
            described["security"] = json!([]);
        }
        for content in &operation.bodies {
            described["requestBody"]["required"] = true.into();
            add(&mut described["requestBody"], content, &mut self.requests);
        }
        described
    }

    fn parameters(&mut self, operation: &Operation, path: &str) -> Vec<Value> {
        let names = path.split('/').filter_map(|part| part.strip_prefix('{')?.strip_suffix('}'));
        let schema = Name::json_schema(&mut self.requests);
        let in_path = names
            .map(|name| json!({"name": name, "in": "path", "required": true, "schema": schema}));
        let mut bounded = |describe: &dyn Fn(&mut SchemaGenerator) -> Schema| {
            let mut schema = describe(&mut self.requests);
            RecursiveTransform(bound_integer).transform(&mut schema);
            schema
        };
        let query = operation.query.as_ref().map(|schema| bounded(schema));
        let in_headers = operation.headers.iter().map(|Header { name, meaning, schema }| {
            json!({"name": name, "in": "header", "description": meaning, "schema": bounded(schema)})
        });
        let fields = query.and_then(|it| it.get("properties")?.as_object().cloned());
        in_path.chain(in_headers).chain(in_query(fields.unwrap_or_default())).collect()
    }

    fn responses(&mut self, operation: &Operation) -> Value {
        let mut responses = json!({});
        for (status, content) in &operation.replies {
            let response = &mut responses[status.to_string()];
            let reason = axum::http::StatusCode::from_u16(*status).ok();
            response["description"] = json!(reason.and_then(|it| it.canonical_reason()));
            content.iter().for_each(|content| add(response, content, &mut self.replies));
        }
        for failures in ["4XX", "5XX"] {
            responses[failures] = json!({"$ref": "#/components/responses/Problem"});
        }
        responses
    }
}

/// A query has no null: it leaves the field out.
fn in_query(fields: Map<String, Value>) -> impl Iterator<Item = Value> {
    fields.into_iter().map(|(name, mut schema)| {
        if let Some(ty) = schema["type"].get(0) {
            schema["type"] = ty.clone();
        }
        schema.as_object_mut().map(|fields| fields.remove("default"));
        json!({"name": name, "in": "query", "schema": schema})
    })
}

/// Adds one more form that a body can have.
fn add(body: &mut Value, content: &Content, generator: &mut SchemaGenerator) {
    let (place, schema) =
        (&mut body["content"][content.media_type]["schema"], (content.schema)(generator));
    *place = match place.take() {
        Value::Null => schema.to_value(),
        other => json!({"anyOf": [other, schema]}),
    };
    if let Some(example) = content.example {
        body["content"][content.media_type]["example"] = example.parse().expect("it is JSON");
    }
}

#[cfg(test)]
mod tests {
    /// A router shows its paths only when it is printed.
    #[test]
    fn every_routed_path_is_described() {
        let (router, document) = (format!("{:?}", crate::http::routes()), super::document());
        let quoted = router.split('"').skip(1).step_by(2);
        let paths =
            Vec::from_iter(quoted.filter(|it| it.starts_with('/') && !it.contains("__private")));
        assert!(paths.contains(&"/v1/tensors/{*name}"), "{router}");
        for path in paths.iter().filter(|&&path| path != "/") {
            let described = &document["paths"][path.replace('*', "")];
            assert!(described.is_object(), "{path} is routed, but it is not in the document");
        }
    }
}
