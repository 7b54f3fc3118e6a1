//! An operation is routed and described in one step, so that the two cannot drift apart.

use std::sync::Arc;

use axum::Router;
use axum::handler::Handler;
use axum::http::Method;
use axum::routing::on;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};

use crate::worker::Worker;

const JSON: &str = "application/json";
/// A name that may have slashes. The router passes it on with whatever follows it.
const WILDCARD: &str = "{*name}";

/// Schemas are made only when the document is.
type Describe = Box<dyn Fn(&mut SchemaGenerator) -> Schema>;

#[derive(Default)]
pub struct Api {
    pub router: Router<Arc<Worker>>,
    pub operations: Vec<Operation>,
}

pub struct Operation {
    pub method: Method,
    pub path: String,
    pub summary: String,
    pub is_public: bool,
    pub query: Option<Describe>,
    pub headers: Vec<Header>,
    pub bodies: Vec<Content>,
    pub replies: Vec<(u16, Option<Content>)>,
}

#[derive(Clone, Copy)]
pub struct Header {
    pub name: &'static str,
    pub meaning: &'static str,
    pub schema: fn(&mut SchemaGenerator) -> Schema,
}

pub const fn header<T: JsonSchema>(name: &'static str, meaning: &'static str) -> Header {
    Header { name, meaning, schema: T::json_schema }
}

pub struct Content {
    pub media_type: &'static str,
    pub schema: Describe,
    pub example: Option<&'static str>,
}

impl Api {
    /// `line` is like `GET /healthz`. Operations that differ only after a wildcard share a handler.
    pub fn add<T: 'static>(
        &mut self,
        line: &str,
        summary: &str,
        handler: impl Handler<T, Arc<Worker>>,
    ) -> &mut Operation {
        let (method, path) = line.split_once(' ').expect("it has a method and a path");
        let method: Method = method.parse().expect("it is a method");
        if !self.operations.iter().any(|it| it.method == method && routed(&it.path) == routed(path))
        {
            let handler = on(method.clone().try_into().expect("axum routes it"), handler);
            self.router = std::mem::take(&mut self.router).route(routed(path), handler);
        }
        let (is_public, query, headers, bodies, replies) = Default::default();
        let (path, summary) = (path.to_owned(), summary.to_owned());
        self.operations.push(Operation {
            method,
            path,
            summary,
            is_public,
            query,
            headers,
            bodies,
            replies,
        });
        self.operations.last_mut().expect("it has been pushed")
    }
}

fn routed(path: &str) -> &str {
    path.find(WILDCARD).map_or(path, |at| &path[..at + WILDCARD.len()])
}

impl Operation {
    pub fn public(&mut self) -> &mut Self {
        self.is_public = true;
        self
    }

    pub fn query<T: JsonSchema + 'static>(&mut self) -> &mut Self {
        self.query = Some(Box::new(T::json_schema));
        self
    }

    pub fn headers(&mut self, headers: &[Header]) -> &mut Self {
        self.headers.extend(headers);
        self
    }

    pub fn takes(&mut self, content: Content) -> &mut Self {
        self.bodies.push(content);
        self
    }

    pub fn gives(&mut self, status: u16, content: impl Into<Option<Content>>) -> &mut Self {
        self.replies.push((status, content.into()));
        self
    }
}

impl Content {
    fn new(
        media_type: &'static str,
        schema: impl Fn(&mut SchemaGenerator) -> Schema + 'static,
    ) -> Self {
        Self { media_type, schema: Box::new(schema), example: None }
    }

    pub fn like(self, json: &'static str) -> Self {
        Self { example: Some(json), ..self }
    }
}

pub fn json<T: JsonSchema + 'static>() -> Content {
    Content::new(JSON, SchemaGenerator::subschema_for::<T>)
}

pub fn file(media_type: &'static str) -> Content {
    Content::new(media_type, |_| json_schema!({"type": "string", "format": "binary"}))
}

pub fn text(media_type: &'static str) -> Content {
    Content::new(media_type, |_| json_schema!({}))
}

/// A page of a list, whose items are under `field`.
pub fn page<T: JsonSchema + 'static>(field: &str) -> Content {
    let field = field.to_owned();
    let schema = move |generator: &mut SchemaGenerator| {
        let next = "Pass it as `after` for the next page. Null on the last.";
        json_schema!({
            "type": "object",
            "properties": {
                &field: generator.subschema_for::<Vec<T>>(),
                "next": {"type": ["string", "null"], "description": next},
            },
            "required": [&field, "next"],
        })
    };
    Content::new(JSON, schema)
}
