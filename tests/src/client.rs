use std::path::{Path, PathBuf};
use std::thread;

use serde_json::Value;
use ureq::{Agent, http};

use crate::Reply;
use crate::process::PATIENCE;
use crate::server::read_log;

/// Connections that a client keeps open, enough for the busiest test.
const CONNECTIONS: usize = 64;
/// Lines of the server's log that a failed test shows.
const LOG_LINES: usize = 30;

/// An HTTP client for one server, with one token or none.
#[derive(Clone)]
pub struct Client {
    agent: Agent,
    url: String,
    token: Option<String>,
    server_folder: PathBuf,
}

impl Client {
    pub(crate) fn new(url: &str, token: Option<&str>, server_folder: &Path) -> Self {
        let config = Agent::config_builder()
            .proxy(None)
            .http_status_as_error(false)
            .timeout_global(Some(PATIENCE))
            .max_idle_connections(CONNECTIONS)
            .max_idle_connections_per_host(CONNECTIONS);
        Self {
            agent: config.build().into(),
            url: url.to_owned(),
            token: token.map(str::to_owned),
            server_folder: server_folder.to_owned(),
        }
    }

    pub fn token(&self) -> &str {
        self.token.as_deref().expect("this client has no token")
    }

    pub fn request(&self, method: &str, path: &str) -> Request<'_> {
        let builder = http::Request::builder().method(method).uri(format!("{}{path}", self.url));
        let request = Request { agent: &self.agent, builder };
        match &self.token {
            Some(token) => request.header("authorization", &format!("Bearer {token}")),
            None => request,
        }
    }

    #[track_caller]
    pub fn get(&self, path: &str) -> Reply {
        self.request("GET", path).send()
    }

    #[track_caller]
    pub fn delete(&self, path: &str) -> Reply {
        self.request("DELETE", path).send()
    }

    #[track_caller]
    pub fn put(&self, path: &str, body: &Value) -> Reply {
        self.request("PUT", path).json(body)
    }

    #[track_caller]
    pub fn post(&self, path: &str, body: &Value) -> Reply {
        self.request("POST", path).json(body)
    }

    #[track_caller]
    pub fn job(&self, descriptor: &Value) -> Reply {
        self.post("/v1/jobs", descriptor)
    }

    /// The result of a job that must succeed.
    #[track_caller]
    pub fn run(&self, descriptor: &Value) -> Value {
        let result = self.job(descriptor).expect(200).json();
        assert_eq!(result["status"], "succeeded", "{result}");
        result
    }

    /// One figure of `/v1/usage`.
    #[track_caller]
    pub fn usage(&self, figure: &str) -> u64 {
        let usage = self.get("/v1/usage").expect(200).json();
        let Some(value) = usage[figure].as_u64() else { panic!("no {figure} in {usage}") };
        value
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        if thread::panicking() {
            let log = read_log(&self.server_folder);
            let lines: Vec<_> = log.lines().collect();
            let end = &lines[lines.len().saturating_sub(LOG_LINES)..];
            eprintln!("the server's log ends:\n{}", end.join("\n"));
        }
    }
}

#[must_use]
pub struct Request<'a> {
    agent: &'a Agent,
    builder: http::request::Builder,
}

impl Request<'_> {
    pub fn header(self, name: &str, value: &str) -> Self {
        Self { builder: self.builder.header(name, value), ..self }
    }

    #[track_caller]
    pub fn send(self) -> Reply {
        Reply::read(self.agent.run(self.builder.body(()).unwrap()).unwrap())
    }

    /// Does something between the reply's head and its body.
    #[track_caller]
    pub fn send_then(self, meanwhile: impl FnOnce()) -> Reply {
        let response = self.agent.run(self.builder.body(()).unwrap()).unwrap();
        meanwhile();
        Reply::read(response)
    }

    /// `None` if the server goes away. A null is no body.
    pub fn attempt(self, body: &Value) -> Option<Reply> {
        let response = match body {
            Value::Null => self.agent.run(self.builder.body(()).unwrap()),
            body => self.agent.run(self.builder.body(body.to_string()).unwrap()),
        };
        response.and_then(Reply::try_read).ok()
    }

    #[track_caller]
    pub fn json(self, body: &Value) -> Reply {
        self.body("application/json", body.to_string())
    }

    #[track_caller]
    pub fn body(self, media_type: &str, body: impl AsRef<[u8]>) -> Reply {
        let request = self.builder.header("content-type", media_type).body(body.as_ref());
        Reply::read(self.agent.run(request.unwrap()).unwrap())
    }
}
