//! The operator's token. One node has it as a setting, and a cluster as a record.

use std::io::Write;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, ensure};
use serde::{Deserialize, Serialize};
use wavegate_store::{Commit, Record, Store};

use super::tokens::Token;
use super::{Tenants, TokenKey, new_token, record};

pub(super) const KEY: &str = "operator";
const FILE: &str = "admin.token";

#[derive(Serialize, Deserialize)]
struct Saved {
    #[serde(with = "hex")]
    blake3: [u8; 32],
    /// One that was generated, so that each node can put it in its data folder.
    token: Option<String>,
}

impl Saved {
    fn new(token: String, is_given: bool) -> Self {
        Self { blake3: TokenKey::of(token.as_bytes()).0, token: (!is_given).then_some(token) }
    }

    fn load(store: &Store) -> anyhow::Result<Option<Self>> {
        Ok(store.get(KEY)?.map(|record| serde_json::from_str(&record.value)).transpose()?)
    }
}

/// Gives the digest of the token that is given, or else of the cluster's or the data folder's,
/// which is made the first time. A token that is given becomes the cluster's.
pub(super) fn settle(store: &Store, given: Option<&str>, data: &Path) -> anyhow::Result<[u8; 32]> {
    let own = || match given {
        Some(token) => checked(token).map(|token| Saved::new(token, true)),
        None => Ok(Saved::new(read(data)?.map_or_else(new_token, Ok)?, false)),
    };
    let saved =
        if store.cluster().is_none() { own()? } else { share(store, own()?, given.is_some())? };
    if let Some(token) = saved.token.filter(|_| given.is_none()) {
        write(data, &token)?;
    }
    Ok(saved.blake3)
}

/// Gives the cluster's, once that is `own` if it has none or if that `prevails`.
fn share(store: &Store, own: Saved, prevails: bool) -> anyhow::Result<Saved> {
    loop {
        let since = store.position();
        if let Some(saved) = Saved::load(store)?.filter(|it| !prevails || it.blake3 == own.blake3) {
            return Ok(saved);
        }
        let changes = vec![(KEY.into(), record(&own))];
        match store.commit(Commit { since, changes, is_urgent: true, ..Commit::default() }) {
            Err(wavegate_store::Error::Conflict) => {}
            outcome => outcome?,
        }
    }
}

fn checked(token: &str) -> anyhow::Result<String> {
    let token = token.trim();
    ensure!(
        !token.is_empty() && token.bytes().all(|byte| byte.is_ascii_graphic()),
        "the operator's token, from WAVEGATE_ADMIN_TOKEN or admin.token, must be one word of printable ASCII"
    );
    Ok(token.to_owned())
}

fn read(data: &Path) -> anyhow::Result<Option<String>> {
    let path = data.join(FILE);
    let read = || {
        std::fs::read_to_string(&path).with_context(|| format!("cannot read {}", path.display()))
    };
    path.try_exists()?.then(|| checked(&read()?)).transpose()
}

fn write(data: &Path, token: &str) -> anyhow::Result<()> {
    if read(data)?.is_none_or(|written| written != token) {
        // A temporary file has mode 0600 from the start.
        let mut file = tempfile::NamedTempFile::new_in(data)?;
        writeln!(file, "{token}")?;
        file.as_file().sync_all()?;
        file.persist(data.join(FILE))?;
    }
    Ok(())
}

/// A data folder's token, as a cluster keeps it.
pub(super) fn import(data: &Path) -> anyhow::Result<Option<Record>> {
    Ok(read(data)?.and_then(|token| record(&Saved::new(token, false))))
}

/// Gives a data folder the cluster's token, if that was generated.
pub(super) fn export(record: &Record, data: &Path) -> anyhow::Result<()> {
    serde_json::from_str::<Saved>(&record.value)?.token.map_or(Ok(()), |token| write(data, &token))
}

impl Tenants {
    pub(super) fn admit_operator(&self, blake3: [u8; 32]) {
        let credential = Token::main(blake3, None).credential(self.operator.clone());
        let mut by_token = imbl::HashMap::clone(&self.by_token.load());
        by_token.retain(|_, credential| !credential.tenant.is_operator());
        self.by_token.store(Arc::new(by_token.update(blake3, credential.into())));
        self.operator.review_requests();
    }

    pub(super) fn reload_operator(&self) -> anyhow::Result<()> {
        Saved::load(&self.store)?.into_iter().for_each(|saved| self.admit_operator(saved.blake3));
        Ok(())
    }
}
