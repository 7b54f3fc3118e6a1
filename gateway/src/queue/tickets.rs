//! A cluster's tickets: one JetStream work queue, with a subject and a consumer for each lane. So
//! no tenant waits behind another, and a node is offered only what it can run.

use std::time::Duration;

use async_nats::jetstream::consumer::{self, AckPolicy, PullConsumer, pull};
use async_nats::jetstream::stream::{self, RetentionPolicy};
use async_nats::jetstream::{self, AckKind};
use futures_util::{Stream, StreamExt};
use serde::{Deserialize, Serialize};
use tokio::time::{sleep, timeout};
use wavegate_wave::limits;

use crate::peers::{Need, Peers};
use crate::tenants::Tenant;
use crate::text::to_json;

const STREAM: &str = "WAVEGATE_JOBS";
const SUBJECTS: &str = "wavegate.jobs";
/// How long a pull waits for tickets. One that a failing server has dropped costs twice that.
pub const PULL_TIME: Duration = Duration::from_secs(1);
const REQUEST_TIME: Duration = Duration::from_secs(2);
/// These clear away what deleted tenants and idle lanes leave. What is still wanted is made again.
const TICKET_LIFE: Duration = Duration::from_secs(24 * 60 * 60);
const IDLE_CONSUMER_LIFE: Duration = Duration::from_secs(60 * 60);

/// The turn to run one job.
#[derive(Serialize, Deserialize)]
pub struct Ticket {
    pub job: String,
    /// None on a single node.
    pub receipt: Option<Receipt>,
    /// Whether it has come from another node, and so goes no further.
    pub is_offered: bool,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Receipt {
    /// Any node can answer to it.
    subject: String,
    /// How often the ticket has been given to a node.
    pub deliveries: u64,
}

impl Receipt {
    /// An answer that is lost brings the ticket back later, which does no harm.
    pub async fn answer(&self, peers: &Peers, answer: AckKind) {
        _ = peers.client.publish(self.subject.clone(), answer.into()).await;
    }

    /// Keeps the ticket from going to another node, for ever.
    pub async fn renew(&self, peers: &Peers) -> ! {
        loop {
            sleep(limits::TICKET_LEASE / 5).await;
            self.answer(peers, AckKind::Progress).await;
        }
    }
}

/// A tenant's name is not always fit for a subject.
pub fn lane_name(tenant: &Tenant, need: &Need) -> String {
    blake3::hash(&to_json(&(&tenant.name, need))).to_hex()[..24].to_owned()
}

fn context(peers: &Peers) -> jetstream::Context {
    jetstream::ContextBuilder::new().timeout(REQUEST_TIME).build(peers.client.clone())
}

pub async fn create_stream(peers: &Peers) -> anyhow::Result<()> {
    let config = stream::Config {
        name: STREAM.to_owned(),
        subjects: vec![format!("{SUBJECTS}.*")],
        retention: RetentionPolicy::WorkQueue,
        num_replicas: peers.replicas,
        max_age: TICKET_LIFE,
        ..Default::default()
    };
    Ok(context(peers).get_or_create_stream(config).await.map(drop)?)
}

/// Nobody waits for the stream's answer, since a ticket that is lost is issued again.
pub async fn issue(peers: &Peers, lane: &str, job: &str) {
    _ = peers.client.publish(format!("{SUBJECTS}.{lane}"), job.to_owned().into()).await;
}

/// One lane's consumer.
pub struct Dispenser(PullConsumer);

impl Dispenser {
    pub async fn find(peers: &Peers, lane: &str) -> anyhow::Result<Self> {
        Ok(Self(context(peers).get_consumer_from_stream(lane, STREAM).await?))
    }

    /// Makes or changes one that lets so many tickets be out at once, over all nodes.
    pub async fn install(peers: &Peers, lane: &str, most: usize) -> anyhow::Result<Self> {
        let config = pull::Config {
            durable_name: Some(lane.to_owned()),
            filter_subject: format!("{SUBJECTS}.{lane}"),
            ack_policy: AckPolicy::Explicit,
            ack_wait: limits::TICKET_LEASE,
            max_ack_pending: most as i64,
            max_waiting: limits::PULLING_NODES as i64,
            inactive_threshold: IDLE_CONSUMER_LIFE,
            ..Default::default()
        };
        create_stream(peers).await?;
        Ok(Self(context(peers).create_consumer_on_stream(config, STREAM).await?))
    }

    /// As it stood when it was found.
    pub fn info(&self) -> &consumer::Info {
        self.0.cached_info()
    }

    /// Up to `most` tickets, as they come within a short time.
    pub async fn pull(
        &self,
        most: usize,
    ) -> anyhow::Result<impl Stream<Item = anyhow::Result<Ticket>>> {
        let request = self.0.batch().max_messages(most).expires(PULL_TIME).messages();
        let messages = timeout(REQUEST_TIME, request).await??.take_until(sleep(2 * PULL_TIME));
        Ok(messages.map(|message| {
            let message = message.map_err(anyhow::Error::from_boxed)?;
            let deliveries = message.info().map_err(anyhow::Error::from_boxed)?.delivered as u64;
            let receipt = message.reply.as_ref().map(|it| it.to_string());
            let receipt = receipt.map(|subject| Receipt { subject, deliveries });
            let job = str::from_utf8(&message.payload)?.to_owned();
            Ok(Ticket { job, receipt, is_offered: false })
        }))
    }
}
