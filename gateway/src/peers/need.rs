//! What a job asks of a node's devices.

use std::collections::BTreeSet;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use wavegate_protocol::{Candidate, DeviceId, DeviceInfo, NativeEnqueue};

use crate::job::{Bundle, Job};
use crate::{blocking, safetensors};

/// By default, nothing that some node could lack.
#[derive(Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct Need {
    /// A kind or an id.
    #[serde(skip_serializing_if = "Option::is_none")]
    device: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    candidate: Option<Candidate>,
    /// Those of its native kernels.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    languages: BTreeSet<String>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    native_enqueue: bool,
}

#[derive(Deserialize)]
struct Pins {
    device: Option<String>,
    candidate: Option<Candidate>,
}

/// A descriptor has its pins at its top, and an inference request among its `parameters`.
#[derive(Default, Deserialize)]
struct Outline {
    device: Option<String>,
    candidate: Option<Candidate>,
    parameters: Option<Pins>,
}

impl Need {
    /// A body that makes no sense needs nothing, and is refused by whoever reads all of it.
    pub async fn of_body(body: Bytes) -> Self {
        blocking::run_sized(body.len(), move || {
            let bundle = safetensors::is_file(&body).then(|| Bundle::read(&body).ok()).flatten();
            let body = bundle.as_ref().map_or(&body[..], |bundle| bundle.descriptor.as_bytes());
            let text = crate::decode_text(body);
            // Tensors' bytes may follow the JSON.
            let json = text.as_ref().map_or(body, |text| text.as_bytes());
            let outline = Outline::deserialize(&mut serde_json::Deserializer::from_slice(json));
            let Outline { device, candidate, parameters } = outline.unwrap_or_default();
            let Pins { device, candidate } = parameters.unwrap_or(Pins { device, candidate });
            let spelt = |name: String| name.parse::<DeviceId>().map_or(name, String::from);
            let device = device.filter(|name| name != "auto").map(spelt);
            Self { device, candidate, ..Self::default() }
        })
        .await
    }

    pub fn with_kernels_of(mut self, job: &Job) -> Self {
        for kernel in job.wave().iter().flat_map(|wave| wave.linked.native_kernels()) {
            self.languages.insert(kernel.language.to_string());
            self.native_enqueue |= kernel.capacity.is_some();
        }
        self
    }

    pub fn is_met_by(&self, device: &DeviceInfo) -> bool {
        let is_named =
            |name: &String| *name == device.id.kind.to_string() || *name == device.id.to_string();
        self.device.as_ref().is_none_or(is_named)
            && self.candidate.is_none_or(|pinned| device.candidates.contains(pinned))
            && self.languages.iter().all(|language| device.native_languages.contains(language))
            && (!self.native_enqueue || device.enqueue.native.contains(&NativeEnqueue::Supported))
    }

    pub fn is_none(&self) -> bool {
        *self == Self::default()
    }

    /// `auto`, or the kind of device.
    pub fn kind(&self) -> &str {
        self.device.as_deref().and_then(|name| name.split(':').next()).unwrap_or("auto")
    }
}

/// Whether every need that one device meets is met by another.
pub fn stands_in(device: &DeviceInfo, other: &DeviceInfo) -> bool {
    device.id == other.id
        && device.candidates == other.candidates
        && device.native_languages == other.native_languages
        && device.enqueue.native == other.enqueue.native
}
