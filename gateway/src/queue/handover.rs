//! A node that draws a job whose large tensors it would have to load offers the ticket to a node
//! that has used them lately. That one takes it unless it is much the busier.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use async_nats::Request;
use futures_util::StreamExt;
use serde::{Deserialize, Serialize};
use wavegate_wave::limits;

use super::Crew;
use super::tickets::{Receipt, Ticket};
use super::unended::Entry;
use crate::job::Job;
use crate::peers::Peers;
use crate::tenants::Tenant;
use crate::text::to_json;

/// After this the job runs where it is, and perhaps there too.
const PATIENCE: Duration = Duration::from_millis(500);
const YES: &[u8] = b"yes";

#[derive(Serialize, Deserialize)]
struct Offer {
    tenant: String,
    ticket: Ticket,
    /// The async jobs that the sender is running.
    running: usize,
}

fn subject(node: &str) -> String {
    format!("wavegate.nodes.hand.{node}")
}

/// Stands for the largest stored tensor that a job names, if it is worth going to.
pub fn load(job: &Job) -> Option<u64> {
    let inputs = job.inputs.iter().map(|(_, tensor)| tensor);
    let tensors = inputs.chain(job.wave().into_iter().flat_map(|wave| wave.constants()));
    let stored: Vec<_> = tensors.filter_map(|tensor| tensor.pieces()).collect();
    let bytes: usize = stored.iter().map(|pieces| pieces.bytes()).sum();
    let largest = stored.into_iter().max_by_key(|pieces| pieces.bytes())?;
    let digest = u64::from_str_radix(&largest.first().blob.digest()[..16], 16).ok();
    digest.filter(|_| bytes >= limits::WARM_BYTES)
}

/// Says whether another node has taken the ticket.
pub async fn offer(peers: &Peers, tenant: &Tenant, job: &Entry, receipt: &Receipt) -> bool {
    let state = job.state();
    let Some(node) = state.load.and_then(|load| peers.warmer(load, &state.need)) else {
        return false;
    };
    let ticket = Ticket { job: job.id.clone(), receipt: Some(receipt.clone()), is_offered: true };
    let offer = Offer { tenant: tenant.name.clone(), ticket, running: peers.count_running() };
    let request = Request::new().payload(to_json(&offer)).timeout(Some(PATIENCE));
    peers.client.send_request(subject(&node.id), request).await.is_ok_and(|it| it.payload == YES)
}

pub async fn serve(crew: &Crew, peers: &Peers) -> anyhow::Result<()> {
    let mut offers = peers.client.subscribe(subject(&peers.id)).await?;
    while let Some(message) = offers.next().await {
        let (Ok(offer), Some(reply)) = (serde_json::from_slice(&message.payload), message.reply)
        else {
            continue;
        };
        let answer = if accept(crew, offer).is_some() { YES } else { b"no" };
        peers.client.publish(reply, answer.into()).await?;
    }
    Ok(())
}

fn accept(crew: &Crew, Offer { tenant, ticket, running }: Offer) -> Option<()> {
    let tenant = crew.service().tenants.find(&tenant)?;
    let mut lanes = tenant.queue.lanes().into_iter();
    let lane = lanes.find(|lane| lane.jobs.lock().contains_key(&ticket.job))?;
    let in_hand = lane.in_hand.load(Relaxed);
    let busyness = in_hand.max(crew.service().peers.as_ref()?.count_running());
    let has_room =
        in_hand < limits::RUNNING_ASYNC_JOBS && busyness < running + limits::WARM_SURPLUS_JOBS;
    (has_room && !crew.service().is_draining()).then(|| crew.start(&tenant, &lane, ticket))
}
