//! Every node tells every other, twice a second, that it is there.

use std::collections::HashSet;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use anyhow::Context;
use bytes::Bytes;
use futures_util::StreamExt;
use serde::{Deserialize, Serialize};
use tokio::time::{sleep, timeout};
use wavegate_wave::limits;

use super::need::stands_in;
use super::{Card, Device, Node, Peers, State};
use crate::text::to_json;
use crate::{Service, Tls};

const SUBJECT: &str = "wavegate.nodes.beat";
const INTERVAL: Duration = Duration::from_millis(500);
/// However many nodes ask for a beat at once.
const LEAST_INTERVAL: Duration = Duration::from_millis(20);
/// A card is sent when it changes or is asked for, and this often in case it was missed.
const CARD_INTERVAL: Duration = Duration::from_secs(10);

#[derive(Serialize, Deserialize)]
struct Beat {
    id: String,
    state: State,
    running: HashSet<String>,
    card: Option<Arc<Card>>,
    /// The sender has just started, or has heard a node whose card it lacks.
    wants_cards: bool,
}

/// This node's side of the exchange.
pub struct Announcer {
    pub service: Arc<Service>,
    pub peers: Arc<Peers>,
    /// Where it listens.
    pub address: SocketAddr,
    pub tls: Option<Arc<Tls>>,
}

/// What the next beat is to have.
struct Owed {
    card: AtomicBool,
    question: AtomicBool,
}

impl Announcer {
    /// It ends only if the connection to NATS is closed for good.
    pub async fn run(self) -> anyhow::Result<()> {
        let mut beats = self.peers.client.subscribe(SUBJECT).await?;
        let owed = Owed { card: true.into(), question: true.into() };
        let listen = async {
            while let Some(message) = beats.next().await {
                let Ok(beat) = serde_json::from_slice::<Beat>(&message.payload) else { continue };
                let is_asked = beat.wants_cards && beat.id != self.peers.id;
                let is_known = self.peers.hear(beat);
                owed.card.fetch_or(is_asked, Relaxed);
                owed.question.fetch_or(!is_known, Relaxed);
                if is_asked {
                    self.peers.news.notify_one();
                }
            }
        };
        tokio::select! {
            () = listen => None.context("the connection to NATS was closed"),
            () = self.speak(&owed) => Ok(()),
        }
    }

    async fn speak(&self, owed: &Owed) {
        let (mut told, mut told_at) = (Bytes::new(), Instant::now());
        loop {
            let card = self.card();
            let json = to_json(&card);
            let is_due =
                owed.card.swap(false, Relaxed) || json != told || told_at.elapsed() > CARD_INTERVAL;
            if is_due {
                (told, told_at) = (json, Instant::now());
            }
            let running =
                self.peers.running.lock().iter().take(limits::TOLD_JOBS).cloned().collect();
            let beat = Beat {
                id: self.peers.id.clone(),
                state: if self.service.is_draining() { State::Draining } else { State::Serving },
                running,
                card: is_due.then(|| card.into()),
                wants_cards: owed.question.swap(false, Relaxed),
            };
            self.peers.send(&beat).await;
            self.peers.forget_the_long_gone();
            sleep(LEAST_INTERVAL).await;
            _ = timeout(INTERVAL - LEAST_INTERVAL, self.peers.news.notified()).await;
        }
    }

    fn card(&self) -> Card {
        let mut address = self.peers.advertised.unwrap_or(self.address);
        if address.ip().is_unspecified()
            && let Ok(as_nats_sees_it) = self.peers.client.server_info().client_ip.parse()
        {
            address.set_ip(as_nats_sees_it);
        }
        Card {
            host: rustix::system::uname().nodename().to_string_lossy().into_owned(),
            version: env!("CARGO_PKG_VERSION").to_owned(),
            address,
            certificate: self.tls.as_ref().map(|tls| tls.fingerprint()),
            key: self.peers.key,
            devices: Device::all(&self.service.broker),
            warm: self.peers.warm.lock().iter().map(|(&tensor, ())| tensor).collect(),
        }
    }
}

impl Peers {
    async fn send(&self, beat: &Beat) {
        if let Err(error) = self.client.publish(SUBJECT, to_json(beat)).await {
            tracing::warn!(%error, "could not tell the other nodes of this one");
        }
    }

    pub(super) async fn say_goodbye(&self) {
        let (id, running) = (self.id.clone(), HashSet::new());
        self.send(&Beat { id, state: State::Gone, running, card: None, wants_cards: false }).await;
    }

    /// Says whether the sender's card is known.
    fn hear(&self, Beat { id, state, running, card, .. }: Beat) -> bool {
        let mut nodes = self.nodes.lock();
        let before = nodes.get(&id);
        let Some(card) = card.or_else(|| before.map(|node| node.card.clone())) else {
            return false;
        };
        if before.is_none() {
            tracing::info!(node = id, host = card.host, address = %card.address, "a node has joined");
            self.is_mixed.fetch_or(self.lacks_some_of(&card), Relaxed);
        }
        let pool = before.map(|node| node.pool.clone()).unwrap_or_default();
        let heard_at = Instant::now();
        nodes.insert(id.clone(), Arc::new(Node { id, card, state, running, heard_at, pool }));
        true
    }

    fn forget_the_long_gone(&self) {
        let mut nodes = self.nodes.lock();
        let count = nodes.len();
        nodes.retain(|_, node| node.heard_at.elapsed() < limits::NODE_MEMORY);
        if nodes.len() < count {
            self.is_mixed.store(nodes.values().any(|node| self.lacks_some_of(&node.card)), Relaxed);
        }
    }

    fn lacks_some_of(&self, card: &Card) -> bool {
        let has = |theirs: &Device| self.devices.iter().any(|own| stands_in(own, &theirs.info));
        !card.devices.iter().all(has)
    }
}
