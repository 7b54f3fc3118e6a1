use serde::{Deserialize, Serialize};
use strum::VariantArray;

/// One of the nine ways to execute part of a wave.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    Hash,
    Serialize,
    Deserialize,
    strum::Display,
    VariantArray,
    schemars::JsonSchema,
)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum Candidate {
    SharedRuntime,
    GenericNativeCpu,
    SpecializedNativeCpu,
    VectorizedNativeCpu,
    CpuLibrary,
    ProviderOperation,
    ProviderLibrary,
    ProviderGraph,
    ProviderFusion,
}

/// A set of candidates, which serialises as a list.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, schemars::JsonSchema,
)]
#[serde(from = "Vec<Candidate>", into = "Vec<Candidate>")]
pub struct Candidates(u16);

/// A set as its bits, which unlike a list takes no allocation.
#[derive(Serialize, Deserialize)]
#[serde(remote = "Candidates")]
pub(crate) struct Bits(u16);

impl Candidates {
    #[must_use]
    pub fn with(self, candidate: Candidate) -> Self {
        Self(self.0 | 1 << candidate as u16)
    }

    pub fn contains(self, candidate: Candidate) -> bool {
        self.with(candidate) == self
    }

    pub fn iter(self) -> impl Iterator<Item = Candidate> {
        Candidate::VARIANTS.iter().copied().filter(move |&candidate| self.contains(candidate))
    }
}

impl FromIterator<Candidate> for Candidates {
    fn from_iter<I: IntoIterator<Item = Candidate>>(candidates: I) -> Self {
        candidates.into_iter().fold(Self::default(), Self::with)
    }
}

impl From<Vec<Candidate>> for Candidates {
    fn from(candidates: Vec<Candidate>) -> Self {
        candidates.into_iter().collect()
    }
}

impl From<Candidates> for Vec<Candidate> {
    fn from(candidates: Candidates) -> Self {
        candidates.iter().collect()
    }
}
