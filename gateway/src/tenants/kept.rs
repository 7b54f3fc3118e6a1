//! Kept tensors in a cluster. Every node has the record of one, but its bytes stay on the node that
//! made it, and any other that wants them asks that one.

use std::convert::Infallible;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::Arc;
use std::time::Duration;

use async_nats::{Client, Message, RequestErrorKind};
use bytes::Bytes;
use futures_util::StreamExt;
use serde::{Deserialize, Serialize};
use tokio::time::timeout;
use wavegate_wave::{Code, Error, Result};

use super::{Held, Kind, Tenants};
use crate::blocking;
use crate::text::to_json;

const SUBJECT: &str = "wavegate.kept";
/// How long a keeper may take to read a tensor from its device, or to send a part of it.
const PATIENCE: Duration = Duration::from_secs(30);

/// A tensor that another node keeps.
pub struct Afar {
    pub(super) client: Client,
    pub(super) node: String,
    pub(super) which: Which,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Which {
    pub tenant: String,
    pub name: String,
    pub version: String,
}

impl Afar {
    /// The keeper answers once it has the bytes. It then sends them to an inbox, each part when the
    /// one before has been taken.
    pub async fn fetch(&self, into: &File, bytes: usize) -> Result<()> {
        let inbox = self.client.new_inbox();
        let mut parts = self.client.subscribe(inbox.clone()).await.map_err(blocking::failed)?;
        let question = to_json(&(&self.which, inbox));
        let request = async_nats::Request::new().payload(question).timeout(Some(PATIENCE));
        match self.client.send_request(format!("{SUBJECT}.{}", self.node), request).await {
            Ok(answer) => serde_json::from_slice::<Result<()>>(&answer.payload)
                .map_err(blocking::failed)??,
            Err(error) if error.kind() == RequestErrorKind::NoResponders => {
                return Err(lost("its node has gone"));
            }
            Err(error) => return Err(blocking::failed(error)),
        }
        let mut received = 0;
        while received < bytes {
            let Ok(Some(Message { payload, reply: Some(reply), .. })) =
                timeout(PATIENCE, parts.next()).await
            else {
                return Err(lost("its node stopped sending it"));
            };
            self.client.publish(reply, Bytes::new()).await.map_err(blocking::failed)?;
            into.write_all_at(&payload, received as u64).map_err(blocking::failed)?;
            received += payload.len();
        }
        Ok(())
    }
}

fn lost(cause: &str) -> Error {
    Error::new(Code::TensorLost, format!("a tensor that was kept on another node is lost: {cause}"))
}

impl Tenants {
    pub async fn lend_kept_tensors(self: &Arc<Self>) -> Infallible {
        if let Some(cluster) = self.store.cluster() {
            let (client, subject) = (cluster.client(), format!("{SUBJECT}.{}", cluster.node()));
            let mut questions = client.subscribe(subject).await.expect("the client is open");
            while let Some(question) = questions.next().await {
                tokio::spawn(self.clone().lend(client.clone(), question));
            }
        }
        std::future::pending().await
    }

    /// A failure here is the asker's to report.
    async fn lend(self: Arc<Self>, client: Client, question: Message) -> Option<()> {
        let (which, inbox): (Which, String) = serde_json::from_slice(&question.payload).ok()?;
        let found = self.kept_bytes(&which).await;
        client.publish(question.reply?, to_json(&found.as_ref().map(drop))).await.ok()?;
        let bytes = found.ok()?;
        for part in bytes.chunks(client.max_payload() / 2) {
            client.request(inbox.clone(), bytes.slice_ref(part)).await.ok()?;
        }
        Some(())
    }

    async fn kept_bytes(&self, Which { tenant, name, version }: &Which) -> Result<Bytes> {
        // The asker may have come to its commit before this node did.
        self.catch_up().await?;
        let found = self.find(tenant).and_then(|tenant| {
            let thing = tenant.catalog.load().get(Kind::Tensor, name)?.clone();
            let tensor = thing.tensor().filter(|it| !it.is_afar() && thing.has_version(version))?;
            Some((tenant, tensor.clone()))
        });
        let (tenant, tensor) = found.ok_or_else(|| lost("it has been replaced or deleted"))?;
        Ok(Held::attach(tenant.hold_reply(tensor.ty().bytes())?, tensor.bytes().await?))
    }
}
