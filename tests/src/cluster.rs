//! Real NATS servers, and nodes on them.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream};
use std::ops::{Deref, DerefMut};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::proxy::proxy;
use crate::server::{dismiss, janitor};
use crate::{Client, Process, Server, Setup, eventually};

/// Servers with JetStream on loopback ports, which are one cluster if there are several.
pub struct Nats {
    members: Vec<Member>,
    _folder: TempDir,
}

struct Member {
    address: SocketAddr,
    folder: PathBuf,
    /// With its janitor.
    running: Option<[Child; 2]>,
}

/// Below the ports that the kernel hands out, so that it is still free when its server restarts.
fn free_address() -> SocketAddr {
    let any = || TcpListener::bind((Ipv4Addr::LOCALHOST, fastrand::u16(10_000..32_000))).ok();
    std::iter::repeat_with(any).flatten().next().unwrap().local_addr().unwrap()
}

impl Nats {
    pub fn start(count: usize) -> Self {
        Self::start_with(count, "")
    }

    /// `settings` are added to each server's configuration file.
    pub fn start_with(count: usize, settings: &str) -> Self {
        let folder = TempDir::with_prefix("wavegate-test-nats-").unwrap();
        let routes = Vec::from_iter((0..count).map(|_| free_address()));
        let urls = Vec::from_iter(routes.iter().map(|route| format!("'nats://{route}'"))).join(",");
        let member = |(index, route)| {
            let (address, folder) = (free_address(), folder.path().join(format!("{index}")));
            let mut text = format!(
                "server_name: n{index}\nlisten: '{address}'\njetstream {{ store_dir: '.' }}\n{settings}\n"
            );
            if count > 1 {
                // A node that learnt of the servers' own addresses would get round its proxies.
                text += &format!(
                    "cluster {{ name: test, listen: '{route}', no_advertise: true, routes: [{urls}] }}"
                );
            }
            fs::create_dir(&folder).unwrap();
            fs::write(folder.join("nats.conf"), text).unwrap();
            Member { address, folder, running: None }
        };
        let mut nats =
            Self { members: routes.iter().enumerate().map(member).collect(), _folder: folder };
        (0..count).for_each(|index| nats.restart(index));
        nats
    }

    pub fn kill(&mut self, index: usize) {
        self.members[index].stop();
    }

    /// Starts a server that has been killed, with its data and its port.
    pub fn restart(&mut self, index: usize) {
        let Member { address, folder, running } = &mut self.members[index];
        let log = File::options().create(true).append(true).open(folder.join("log")).unwrap();
        let mut command = Command::new("nats-server");
        // Debian puts it where only root's PATH looks.
        command.env("PATH", std::env::var("PATH").unwrap_or_default() + ":/usr/sbin");
        command
            .args(["--config", "nats.conf"])
            .current_dir(&folder)
            .stdin(Stdio::null())
            .stderr(log);
        let server = command.spawn().expect("no `nats-server` on the PATH: run scripts/setup");
        let [_, server] = running.insert([janitor(&server, folder), server]);
        eventually("NATS listens", || {
            let log = || fs::read_to_string(folder.join("log")).unwrap();
            assert!(server.try_wait().unwrap().is_none(), "NATS has ended:\n{}", log());
            TcpStream::connect(*address).is_ok()
        });
    }

    /// The same, but it and the other servers refuse each other from now on.
    pub fn restart_apart(&mut self, index: usize) {
        let path = self.members[index].folder.join("nats.conf");
        let text = fs::read_to_string(&path).unwrap();
        fs::write(path, text.replace("name: test", "name: apart")).unwrap();
        self.restart(index);
    }

    pub fn process(&self, index: usize) -> Process {
        Process(self.members[index].running.as_ref().expect("it has been killed")[1].id())
    }

    /// What `--cluster` takes.
    pub fn urls(&self) -> String {
        urls(self.members.iter().map(|member| member.address))
    }

    /// The answer to a request with no body, once JetStream has one that is not an error.
    pub fn ask(&self, subject: &str) -> Value {
        let mut answer = None;
        eventually(&format!("NATS answers {subject}"), || {
            let running = self.members.iter().filter(|member| member.running.is_some());
            answer =
                running.filter_map(|it| it.ask(subject, "")).find(|it| it.get("error").is_none());
            answer.is_some()
        });
        answer.unwrap()
    }

    pub fn stream(&self, name: &str) -> Value {
        self.ask(&format!("$JS.API.STREAM.INFO.{name}"))
    }

    /// Whether any message that the cluster's state is kept in has these bytes.
    pub fn holds(&self, bytes: &[u8]) -> bool {
        let has = |stream: &str, sequence: u64| {
            let (subject, body) =
                (format!("$JS.API.STREAM.MSG.GET.{stream}"), json!({"seq": sequence}));
            let mut answer = None;
            eventually("NATS answers", || {
                answer = self.members.iter().find_map(|it| it.ask(&subject, &body.to_string()));
                answer.is_some()
            });
            let data =
                BASE64_STANDARD.decode(answer.unwrap()["message"]["data"].as_str().unwrap_or(""));
            data.unwrap().windows(bytes.len()).any(|window| window == bytes)
        };
        ["WAVEGATE_LOG", "WAVEGATE_BLOBS"].iter().any(|stream| {
            let state = self.stream(stream)["state"].take();
            let [first, last] = ["first_seq", "last_seq"].map(|end| state[end].as_u64().unwrap());
            (first.max(1)..=last).any(|sequence| has(stream, sequence))
        })
    }

    /// The index of the running server that leads a stream.
    pub fn leader_of(&self, stream: &str) -> usize {
        let mut leader = None;
        eventually(&format!("{stream} has a leader"), || {
            let name = self.stream(stream)["cluster"]["leader"].take();
            leader = name.as_str().and_then(|name| name[1..].parse::<usize>().ok());
            leader.is_some_and(|index| self.members[index].running.is_some())
        });
        leader.unwrap()
    }

    /// That of the log of commits.
    pub fn leader(&self) -> usize {
        self.leader_of("WAVEGATE_LOG")
    }

    pub fn link(&self) -> Link {
        let is_cut = Arc::default();
        Link {
            urls: urls(self.members.iter().map(|member| proxy(member.address, &is_cut))),
            is_cut,
        }
    }

    pub fn node(&self, mut setup: Setup) -> Node {
        let link = self.link();
        setup.args.push(format!("--cluster={}", link.urls));
        Node { server: Server::start(setup), link }
    }
}

fn urls(addresses: impl Iterator<Item = SocketAddr>) -> String {
    Vec::from_iter(addresses.map(|address| format!("nats://{address}"))).join(",")
}

impl Member {
    fn stop(&mut self) {
        self.running.take().iter_mut().flatten().for_each(dismiss);
    }

    fn ask(&self, subject: &str, body: &str) -> Option<Value> {
        let (mut stream, inbox) = (TcpStream::connect(self.address).ok()?, fastrand::u64(..));
        stream.set_read_timeout(Some(Duration::from_secs(1))).ok()?;
        let request = format!(
            "CONNECT {{}}\r\nSUB {inbox} 1\r\nPUB {subject} {inbox} {}\r\n{body}\r\n",
            body.len()
        );
        stream.write_all(request.as_bytes()).ok()?;
        let mut reader = BufReader::new(stream);
        let head =
            reader.by_ref().lines().map_while(Result::ok).find(|it| it.starts_with("MSG "))?;
        serde_json::from_reader(reader.take(head.rsplit(' ').next()?.parse().ok()?)).ok()
    }
}

impl Drop for Member {
    fn drop(&mut self) {
        self.stop();
    }
}

/// One client's way to all of the servers.
pub struct Link {
    pub urls: String,
    is_cut: Arc<AtomicBool>,
}

impl Link {
    pub fn cut(&self) {
        self.is_cut.store(true, Relaxed);
    }

    pub fn heal(&self) {
        self.is_cut.store(false, Relaxed);
    }
}

/// A server in a cluster, with a link to NATS of its own.
pub struct Node {
    server: Server,
    link: Link,
}

impl Node {
    pub fn cut(&self) {
        self.link.cut();
    }

    pub fn heal(&self) {
        self.link.heal();
    }

    /// A client of this node, with another's token.
    pub fn as_(&self, client: &Client) -> Client {
        self.client(Some(client.token()))
    }
}

impl Deref for Node {
    type Target = Server;

    fn deref(&self) -> &Server {
        &self.server
    }
}

impl DerefMut for Node {
    fn deref_mut(&mut self) -> &mut Server {
        &mut self.server
    }
}
