//! Brings a job's events to a follower on any node. The follower keeps asking all nodes, and
//! whichever runs the job, now or later, sends them no faster than they are taken.

use std::collections::VecDeque;
use std::pin::pin;
use std::sync::{Arc, Weak};
use std::time::Duration;

use async_nats::{Message, Request, Subscriber};
use bytes::{Buf, Bytes};
use foldhash::HashMap;
use futures_util::{Stream, StreamExt, stream};
use serde::{Deserialize, Serialize};
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::feed;
use super::unended::Entry;
use crate::Service;
use crate::peers::Peers;
use crate::tenants::Tenant;
use crate::text::to_json;

const SUBJECT: &str = "wavegate.nodes.follow";
const ASKING_INTERVAL: Duration = Duration::from_secs(1);
/// A relay that has nothing to send ends if it is not asked again within this.
const LEASE: Duration = Duration::from_secs(5);
/// How long an ended job's follower waits for the rest from a node that may have died.
const LAST_WORDS: Duration = Duration::from_secs(2);
const CHUNK_BYTES: usize = 128 << 10;

#[derive(Serialize, Deserialize)]
struct Wish {
    tenant: String,
    job: String,
    last_seen: u64,
    /// Each message to it is a relay's number and then bytes of frames. Only the last wants no reply.
    inbox: String,
}

struct Follower {
    peers: Arc<Peers>,
    job: Arc<Entry>,
    wish: Wish,
    asked_at: Instant,
    messages: Subscriber,
    /// For each relay that has not ended, the start of a frame.
    partial: HashMap<u64, Vec<u8>>,
    frames: VecDeque<Bytes>,
}

pub async fn follow(
    peers: &Arc<Peers>,
    tenant: &Tenant,
    job: Arc<Entry>,
    last_seen: u64,
) -> impl Stream<Item = Bytes> + use<> {
    let inbox = peers.client.new_inbox();
    let mut follower = peers.client.subscribe(inbox.clone()).await.ok().map(|messages| Follower {
        peers: peers.clone(),
        wish: Wish { tenant: tenant.name.clone(), job: job.id.clone(), last_seen, inbox },
        job,
        asked_at: Instant::now(),
        messages,
        partial: HashMap::default(),
        frames: VecDeque::new(),
    });
    if let Some(follower) = &mut follower {
        follower.ask().await;
    }
    stream::unfold(follower, |follower| async {
        let mut follower = follower?;
        Some((follower.next().await?, Some(follower)))
    })
}

impl Follower {
    async fn ask(&mut self) {
        _ = self.peers.client.publish(SUBJECT, to_json(&self.wish)).await;
        self.asked_at = Instant::now();
    }

    async fn next(&mut self) -> Option<Bytes> {
        while self.frames.is_empty() {
            let last_words = if self.partial.is_empty() { Duration::ZERO } else { LAST_WORDS };
            let is_over = self.job.has_ended();
            tokio::select! {
                biased;
                () = sleep_until(self.asked_at + ASKING_INTERVAL), if !is_over => self.ask().await,
                message = self.messages.next() => self.take(message?).await,
                () = self.job.end(), if !is_over => {}
                () = sleep(last_words), if is_over => return None,
            }
        }
        self.frames.pop_front()
    }

    async fn take(&mut self, Message { mut payload, reply, .. }: Message) {
        let Ok(relay) = payload.try_get_u64() else { return };
        let Some(reply) = reply else { return drop(self.partial.remove(&relay)) };
        _ = self.peers.client.publish(reply, Bytes::new()).await;
        let partial = self.partial.entry(relay).or_default();
        for line in payload.split_inclusive(|&byte| byte == b'\n') {
            partial.extend_from_slice(line);
            if !partial.ends_with(b"\n\n") {
                continue;
            }
            let frame = std::mem::take(partial);
            // A run on another node repeats the values since the last checkpoint.
            match feed::number(&frame) {
                Some(number) if number <= self.wish.last_seen => continue,
                Some(number) => self.wish.last_seen = number,
                None => {}
            }
            self.frames.push_back(frame.into());
        }
    }
}

pub async fn serve(service: &Arc<Service>, peers: &Arc<Peers>) -> anyhow::Result<()> {
    let mut wishes = peers.client.subscribe(SUBJECT).await?;
    let mut relays = HashMap::<String, Weak<Notify>>::default();
    while let Some(message) = wishes.next().await {
        let Ok(wish) = serde_json::from_slice::<Wish>(&message.payload) else { continue };
        if let Some(renewal) = relays.get(&wish.inbox).and_then(Weak::upgrade) {
            renewal.notify_one();
            continue;
        } else if relays.len() == relays.capacity() {
            relays.retain(|_, renewal| renewal.strong_count() > 0);
        }
        let renewal = Arc::default();
        relays.insert(wish.inbox.clone(), Arc::downgrade(&renewal));
        tokio::spawn(relay(service.clone(), peers.clone(), wish, renewal));
    }
    Ok(())
}

async fn relay(
    service: Arc<Service>,
    peers: Arc<Peers>,
    wish: Wish,
    renewal: Arc<Notify>,
) -> Option<()> {
    let find = || service.tenants.find(&wish.tenant)?.queue.entry(&wish.job);
    let job = match find() {
        Some(job) => job,
        None => service.tenants.catch_up().await.ok().and_then(|()| find())?,
    };
    let mut batches = pin!(feed::follow(job.feed.subscribe(), wish.last_seen));
    let number = fastrand::u64(..).to_be_bytes();
    let send = |chunk: &[u8]| {
        let request = Request::new().payload([&number, chunk].concat().into());
        let request = request.timeout(Some(service.limits.client_timeout));
        peers.client.send_request(wish.inbox.clone(), request)
    };
    // The follower then waits for this relay, even if the job's end overtakes its first frames.
    send(&[]).await.ok()?;
    loop {
        let unwanted = async { while timeout(LEASE, renewal.notified()).await.is_ok() {} };
        let Some(frames) = (tokio::select! {
            frames = batches.next() => frames,
            () = unwanted => None,
        }) else {
            break;
        };
        for chunk in frames.concat().chunks(CHUNK_BYTES.min(peers.client.max_payload() / 2)) {
            send(chunk).await.ok()?;
        }
    }
    peers.client.publish(wish.inbox, number.to_vec().into()).await.ok()
}
