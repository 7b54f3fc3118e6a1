//! Requests written by hand, for what an HTTP client will not do: stop halfway, or not wait.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;

use serde_json::Value;
use wavegate_tests::{Client, Device, PATIENCE, Server, eventually};

use crate::descriptor::endless;

/// The most that the default quota allows, which is longer than any test waits.
pub const LONG_MS: u64 = 300_000;

/// A job's request on a connection of its own, which closes when this is dropped.
pub struct Posted(TcpStream);

impl Posted {
    /// Sends `body`, which may be only the start of the `length` bytes that it announces.
    pub fn partly(server: &Server, client: &Client, length: usize, body: &str) -> Self {
        Self::start(server, client, "", length).then(body)
    }

    /// Asks for the job's events. The server closes the connection after the last.
    pub fn following(server: &Server, client: &Client, descriptor: &Value) -> TcpStream {
        let (headers, body) =
            ("accept: text/event-stream\r\nconnection: close\r\n", descriptor.to_string());
        Self::start(server, client, headers, body.len()).then(&body).0
    }

    /// The server closes the connection after its reply.
    pub fn get(server: &Server, client: &Client, path: &str) -> Self {
        Self::request(server, client, &format!("GET {path}"), "connection: close\r\n")
    }

    pub fn into_stream(self) -> TcpStream {
        self.0
    }

    fn start(server: &Server, client: &Client, headers: &str, length: usize) -> Self {
        let headers =
            format!("{headers}content-type: application/json\r\ncontent-length: {length}\r\n");
        Self::request(server, client, "POST /v1/jobs", &headers)
    }

    pub fn request(server: &Server, client: &Client, line: &str, headers: &str) -> Self {
        let address = server.url().trim_start_matches("http://");
        let stream = TcpStream::connect(address).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        let request = format!(
            "{line} HTTP/1.1\r\nhost: {address}\r\nauthorization: Bearer {}\r\n{headers}\r\n",
            client.token(),
        );
        Self(stream).then(&request)
    }

    /// Sends more of the body.
    pub fn then(mut self, rest: &str) -> Self {
        self.0.write_all(rest.as_bytes()).unwrap();
        self
    }

    pub fn new(server: &Server, client: &Client, descriptor: &Value) -> Self {
        let body = descriptor.to_string();
        Self::partly(server, client, body.len(), &body)
    }

    /// Starts a loop that outlasts the test, and waits until the device has taken it.
    pub fn endless(server: &Server, client: &Client, device: &Device) -> Self {
        let posted = Self::new(server, client, &device.pin(&endless(LONG_MS)));
        posted.wait_until_running(client);
        posted
    }

    /// `client` has no other job.
    pub fn wait_until_running(&self, client: &Client) {
        self.0.set_nonblocking(true).unwrap();
        eventually("the job runs", || {
            let mut reply = [0; 1000];
            if let Ok(length) = self.0.peek(&mut reply) {
                panic!("the job has ended: {}", String::from_utf8_lossy(&reply[..length]));
            }
            client.usage("reserved_bytes") > 0
        });
        self.0.set_nonblocking(false).unwrap();
    }

    /// Waits for the reply.
    pub fn status(self) -> u16 {
        let mut line = String::new();
        BufReader::new(self.0).read_line(&mut line).unwrap();
        line.split(' ').nth(1).expect("the connection closed with no reply").parse().unwrap()
    }
}
