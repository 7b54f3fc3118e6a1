//! Downloads that a client makes last.

use std::io::Read;
use std::net::TcpStream;

use serde_json::json;
use wavegate_tests::{Client, Server, Setup, eventually};

use crate::npy;
use crate::tenants::{ACME, acme};
use crate::wire::Posted;

/// More than a connection's buffers hold.
const BYTES: usize = 24 << 20;
const PATH: &str = "/v1/tensors/t";

fn store(client: &Client, value: u8) {
    let file = npy::file("|u1", &format!("({BYTES},)"), &vec![value; BYTES]);
    client.request("PUT", PATH).body("application/x-npy", file).ok();
}

/// The reply's status, and the connection with the rest unread.
fn begin(server: &Server, client: &Client) -> (u16, TcpStream) {
    let headers = "accept: application/x-npy\r\nconnection: close\r\n";
    let posted = Posted::request(server, client, &format!("GET {PATH}"), headers);
    let (mut stream, mut line) = (posted.into_stream(), [0; 12]);
    stream.read_exact(&mut line).unwrap();
    (str::from_utf8(&line[9..]).unwrap().parse().unwrap(), stream)
}

#[test]
fn a_download_ends_with_its_token() {
    let server = Server::start(Setup::without_drivers());
    let (tenant, unbounded) = (acme(&server), json!({"quota": {"stored_bytes": u64::MAX}}));
    server.admin().request("PATCH", ACME).json(&unbounded).ok();
    store(&tenant, 1);
    let rest = |mut stream: TcpStream| stream.read_to_end(&mut Vec::new()).unwrap();
    assert!(rest(begin(&server, &tenant).1) > BYTES);
    let (status, stream) = begin(&server, &tenant);
    server.admin().post(&format!("{ACME}/token"), &json!({})).ok();
    assert!(status == 200 && rest(stream) < BYTES);
}

#[test]
fn downloads_keep_only_a_quotas_worth_of_deleted_tensors_on_the_disk() {
    let server = Server::start(Setup::without_drivers());
    let tenant = server.tenant_with(json!({"stored_bytes": BYTES}));
    let mut open = Vec::new();
    for value in 0..2 {
        store(&tenant, value);
        open.extend([(); 3].map(|()| begin(&server, &tenant)));
    }
    assert!(open.iter().all(|(status, _)| *status == 200));
    store(&tenant, 2);
    assert_eq!(begin(&server, &tenant).0, 429);
    drop(open);
    eventually("there is room again", || begin(&server, &tenant).0 == 200);
}
