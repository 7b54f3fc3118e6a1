//! The command line's side of the HTTP API.

use std::fmt;
use std::fs::File;
use std::io::Read;
use std::path::Path;
use std::sync::{Arc, Mutex};

use anyhow::{Context, anyhow, ensure};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use ureq::http::{Method, Request, request};
use ureq::tls::{PemItem, RootCerts, TlsConfig, parse_pem};
use ureq::{Agent, AsSendBody, Body, Proxy, SendBody};

use crate::things::WASM;
use crate::{model, progress};

pub struct Client {
    agent: Agent,
    url: String,
    authorization: String,
    /// The paths of things that were stored for this command alone.
    passing: Mutex<Vec<String>>,
}

/// A service's refusal.
#[derive(Debug, Serialize, Deserialize)]
pub struct Problem {
    code: String,
    detail: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pointer: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    log: Option<String>,
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}: {}", self.code, self.detail)?;
        self.pointer.iter().try_for_each(|pointer| write!(f, "\n  at {pointer}"))?;
        // A trap's detail has a short log in it already.
        let mut log = self.log.iter().filter(|log| !self.detail.contains(log.trim_end()));
        log.try_for_each(|log| write!(f, "\nthe guest's log:\n{}", log.trim_end()))
    }
}

impl std::error::Error for Problem {}

impl Client {
    pub fn new(url: &str, token: &str, proxy: Option<Proxy>, roots: RootCerts) -> Self {
        #[expect(deprecated, reason = "the other provider needs a much larger C build")]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let tls = TlsConfig::builder()
            .root_certs(roots)
            .unversioned_rustls_crypto_provider(provider)
            .build();
        let config = Agent::config_builder()
            .http_status_as_error(false)
            .max_redirects(0)
            .proxy(proxy)
            .tls_config(tls);
        Self {
            agent: config.build().into(),
            url: url.trim_end_matches('/').to_owned(),
            authorization: format!("Bearer {}", token.trim()),
            passing: Mutex::default(),
        }
    }

    pub fn request(&self, method: Method, path: &str) -> request::Builder {
        let request = Request::builder().method(method).uri(format!("{}{path}", self.url));
        request.header("Authorization", &self.authorization)
    }

    /// The body of a reply that is a success.
    pub fn send(&self, request: request::Builder, body: impl AsSendBody) -> anyhow::Result<Body> {
        let response =
            request.body(body).map_err(ureq::Error::from).and_then(|it| self.agent.run(it));
        let (head, body) =
            response.with_context(|| format!("cannot reach {}", self.url))?.into_parts();
        if head.status.is_success() {
            return Ok(body);
        }
        match serde_json::from_reader::<_, Problem>(body.into_reader()) {
            Ok(problem) => Err(problem.into()),
            Err(_) => Err(anyhow!("{} answered {}", self.url, head.status)),
        }
    }

    pub fn get(&self, path: &str) -> anyhow::Result<Value> {
        json(self.send(self.request(Method::GET, path), ())?)
    }

    /// The items under `field` in all the pages of a list.
    pub fn list(&self, path: &str, query: &str, field: &str) -> anyhow::Result<Value> {
        self.list_after(path, query, field, None)
    }

    pub fn list_after(
        &self,
        path: &str,
        query: &str,
        field: &str,
        after: Option<String>,
    ) -> anyhow::Result<Value> {
        let (mut all, mut after) = (Vec::new(), after.unwrap_or_default());
        loop {
            let mut page = self.get(&format!("{path}?{query}&after={}", escape(&after)))?;
            all.append(page[field].as_array_mut().context("the service's answer is no list")?);
            let Some(next) = page["next"].as_str() else { return Ok(all.into()) };
            after = next.to_owned();
        }
    }

    pub fn send_json(&self, method: Method, path: &str, body: &Value) -> anyhow::Result<Value> {
        let request = self.request(method, path).header("Content-Type", "application/json");
        json(self.send(request, body.to_string())?)
    }

    /// Streams a file to the service, and gives what that says of it.
    pub fn put_file(&self, path: &str, media_type: &str, file: &Path) -> anyhow::Result<Value> {
        self.send_file(self.request(Method::PUT, path), media_type, file)
    }

    pub fn send_file(
        &self,
        request: request::Builder,
        media_type: &str,
        file: &Path,
    ) -> anyhow::Result<Value> {
        let name = file.display();
        let (opened, length): (Box<dyn Read>, _) = if media_type == wavegate_onnx::MEDIA_TYPE {
            model::body(file).map(|(body, length)| (body, Some(length)))?
        } else {
            let opened = File::open(file).with_context(|| format!("cannot read {name}"))?;
            let metadata = opened.metadata()?;
            ensure!(!metadata.is_dir(), "{name} is a folder, not a file");
            // A pipe has no length.
            (Box::new(opened), metadata.is_file().then_some(metadata.len()))
        };
        let mut request = request.header("Content-Type", media_type);
        if let Some(length) = length {
            request = request.header("Content-Length", length);
        }
        let doing = if media_type == WASM { "compiling" } else { "sending" };
        let bar = progress::transfer(&format!("{doing} {name}"), length.unwrap_or(0));
        let sent = self.send(request, SendBody::from_reader(&mut bar.wrap_read(opened)));
        json(sent.with_context(|| format!("cannot send {name} as {media_type}"))?)
    }

    pub fn delete(&self, path: &str) -> anyhow::Result<()> {
        self.send(self.request(Method::DELETE, path), ()).map(drop)
    }

    pub fn delete_later(&self, paths: impl IntoIterator<Item = String>) {
        self.passing.lock().unwrap().extend(paths);
    }

    /// Deletes all that `delete_later` has been given, and is given meanwhile.
    pub fn tidy(&self) {
        let next = || self.passing.lock().unwrap().pop();
        while let Some(path) = next() {
            if let Err(error) = self.delete(&path) {
                eprintln!("warning: {path} is still stored: {error:#}");
            }
        }
    }
}

/// The certificates in a PEM file, as the only ones that a service's may descend from.
pub fn roots(file: &Path) -> anyhow::Result<RootCerts> {
    let pem = std::fs::read(file).with_context(|| format!("cannot read {}", file.display()))?;
    let certificates = Vec::from_iter(parse_pem(&pem).filter_map(|item| match item {
        Ok(PemItem::Certificate(certificate)) => Some(certificate),
        _ => None,
    }));
    ensure!(!certificates.is_empty(), "{} has no PEM certificate", file.display());
    Ok(RootCerts::new_with_certs(&certificates))
}

pub fn json(body: Body) -> anyhow::Result<Value> {
    let reader = std::io::BufReader::new(body.into_reader());
    serde_json::from_reader(reader).context("the service's answer is not JSON")
}

/// A user's text, as one part of a URL's path or a value in its query.
pub fn escape(text: &str) -> String {
    const UNSAFE: &AsciiSet = &NON_ALPHANUMERIC.remove(b'.').remove(b'_').remove(b'-');
    utf8_percent_encode(text, UNSAFE).to_string()
}

/// A URL's query, of the parameters that are given.
pub fn query<const N: usize>(parameters: [(&str, &Option<String>); N]) -> String {
    let given = parameters.iter().filter_map(|(key, value)| Some((key, value.as_ref()?)));
    Vec::from_iter(given.map(|(key, value)| format!("{key}={}", escape(value)))).join("&")
}
