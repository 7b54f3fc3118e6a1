//! The devices that a job allows, by its `device` and its `candidate`.

use std::str::FromStr;
use std::sync::Arc;

use smallvec::SmallVec;
use strum::VariantArray;
use wavegate_protocol::{Candidate, DeviceId, DeviceKind};
use wavegate_wave::{Code, Error, Result};

use super::{Broker, Device};

/// A descriptor's `device`.
#[derive(Clone, Copy)]
pub enum Selector {
    Auto,
    Kind(DeviceKind),
    Id(DeviceId),
}

impl FromStr for Selector {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let auto = || (text == "auto").then_some(Self::Auto);
        let selector = text.parse().map(Self::Kind).ok().or_else(auto);
        selector.or_else(|| text.parse().map(Self::Id).ok()).ok_or_else(|| {
            let kinds = Vec::from_iter(DeviceKind::VARIANTS.iter().map(DeviceKind::to_string));
            let known = ["auto"].into_iter().chain(kinds.iter().map(String::as_str));
            Error::unknown(Code::DeviceUnavailable, "device", text, known)
        })
    }
}

impl Selector {
    fn selects(self, device: &Device) -> bool {
        match self {
            Self::Auto => true,
            Self::Kind(kind) => device.info.id.kind == kind,
            Self::Id(id) => device.info.id == id,
        }
    }
}

/// Where a job's waves may run.
#[derive(Clone)]
pub struct Target {
    /// Places in the broker's list, at least one.
    devices: SmallVec<[usize; 4]>,
    selector: Selector,
    pub(super) candidate: Option<Candidate>,
}

impl Target {
    /// Whether the job allows a device, even one that is passed over for its twin.
    pub(super) fn allows(&self, device: &Device) -> bool {
        self.selector.selects(device)
    }
}

impl Broker {
    /// Pointers in errors are relative to the job descriptor.
    pub fn target(&self, selector: Selector, candidate: Option<Candidate>) -> Result<Target> {
        let mut devices = SmallVec::<[usize; 4]>::new();
        for (index, device) in self.devices.iter().enumerate() {
            // Of two providers for one physical device, the first is the better.
            let is_twin = |&other: &usize| {
                let (other, this) = (&self.devices[other].info, &device.info);
                other.memory == this.memory && other.id.kind != this.id.kind
            };
            let has_candidate =
                candidate.is_none_or(|pinned| device.info.candidates.contains(pinned));
            if selector.selects(device) && has_candidate && !devices.iter().any(is_twin) {
                devices.push(index);
            }
        }
        if !devices.is_empty() {
            return Ok(Target { devices, selector, candidate });
        }
        let selected: Vec<_> = self.devices.iter().filter(|it| selector.selects(it)).collect();
        match candidate {
            Some(pinned) if !selected.is_empty() => {
                let detail = format!("{pinned} is not a candidate of {}", names(selected));
                Err(Error::new(Code::CandidateUnavailable, detail).within("candidate"))
            }
            _ => Err(Error::new(Code::DeviceUnavailable, self.absence(selector)).within("device")),
        }
    }

    pub fn devices_of(&self, target: &Target) -> impl Iterator<Item = &Arc<Device>> {
        target.devices.iter().map(|&index| &self.devices[index])
    }

    pub(super) fn only_device(&self, target: &Target) -> Option<&Arc<Device>> {
        let [only] = target.devices[..] else { return None };
        Some(&self.devices[only])
    }

    fn absence(&self, selector: Selector) -> String {
        let (kind, name) = match selector {
            Selector::Auto => return "this service has no devices".to_owned(),
            Selector::Kind(kind) => (kind, kind.to_string()),
            Selector::Id(id) => (id.kind, id.to_string()),
        };
        match self.unavailable.iter().find(|unavailable| unavailable.provider == kind) {
            Some(unavailable) => format!("{name} is unavailable: {}", unavailable.reason),
            None => format!("there is no {name}; the devices are {}", names(&self.devices)),
        }
    }
}

fn names<'a>(devices: impl IntoIterator<Item = &'a Arc<Device>>) -> String {
    devices.into_iter().map(|device| device.info.id.to_string()).collect::<Vec<_>>().join(", ")
}
