//! The command line's side of the HTTP API.

use std::fs::File;
use std::sync::Arc;

use anyhow::{Context, anyhow};
use serde::Deserialize;
use ureq::http::Response;
use ureq::tls::TlsConfig;
use ureq::{Agent, Body, Proxy};

pub struct Client {
    agent: Agent,
    url: String,
    authorization: String,
}

#[derive(Deserialize)]
struct Problem {
    code: String,
    detail: String,
    pointer: Option<String>,
    log: Option<String>,
}

impl Client {
    pub fn new(url: &str, token: &str, proxy: Option<Proxy>) -> Self {
        #[expect(deprecated, reason = "the other provider needs a much larger C build")]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let tls = TlsConfig::builder().unversioned_rustls_crypto_provider(provider).build();
        let config = Agent::config_builder()
            .http_status_as_error(false)
            .max_redirects(0)
            .proxy(proxy)
            .tls_config(tls);
        let (url, authorization) =
            (url.trim_end_matches('/').to_owned(), format!("Bearer {}", token.trim()));
        Self { agent: config.build().into(), url, authorization }
    }

    /// The result's JSON.
    pub fn run(&self, descriptor: &str) -> anyhow::Result<Body> {
        let request = self
            .agent
            .post(format!("{}/v1/jobs", self.url))
            .header("Authorization", &self.authorization);
        self.accept(request.content_type("application/json").send(descriptor))
    }

    pub fn put(&self, path: &str, media_type: &str, file: File) -> anyhow::Result<()> {
        let request = self
            .agent
            .put(format!("{}{path}", self.url))
            .header("Authorization", &self.authorization);
        self.accept(request.content_type(media_type).send(file)).map(drop)
    }

    pub fn delete(&self, path: &str) -> anyhow::Result<()> {
        let request = self
            .agent
            .delete(format!("{}{path}", self.url))
            .header("Authorization", &self.authorization);
        self.accept(request.call()).map(drop)
    }

    fn accept(&self, response: Result<Response<Body>, ureq::Error>) -> anyhow::Result<Body> {
        let (head, body) =
            response.with_context(|| format!("cannot reach {}", self.url))?.into_parts();
        if head.status.is_success() {
            return Ok(body);
        }
        let problem = serde_json::from_reader(body.into_reader());
        let Problem { code, detail, pointer, log } =
            problem.map_err(|_| anyhow!("{} answered {}", self.url, head.status))?;
        let place = pointer.map(|pointer| format!("\n  at {pointer}")).unwrap_or_default();
        let log =
            log.map(|log| format!("\nthe guest's log:\n{}", log.trim_end())).unwrap_or_default();
        Err(anyhow!("{code}: {detail}{place}{log}"))
    }
}
