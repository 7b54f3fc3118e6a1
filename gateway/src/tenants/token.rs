use std::io::{self, Write};
use std::path::Path;

use anyhow::{Context, ensure};

/// A token has 256 random bits, so a fast hash is as safe to store as a slow one.
pub fn digest(token: &[u8]) -> [u8; 32] {
    blake3::hash(token).into()
}

pub fn new_token() -> io::Result<String> {
    let mut secret = [0; 32];
    getrandom::fill(&mut secret).map_err(|error| io::Error::other(error.to_string()))?;
    Ok(format!("wg_{}", hex::encode(secret)))
}

/// The operator's token: the one given, or else the data folder's, which is made the first time.
pub fn admin_token(given: Option<String>, data: &Path) -> anyhow::Result<String> {
    let path = data.join("admin.token");
    if given.is_none() && !path.try_exists()? {
        // A temporary file has mode 0600 from the start.
        let mut file = tempfile::NamedTempFile::new_in(data)?;
        writeln!(file, "{}", new_token()?)?;
        file.as_file().sync_all()?;
        file.persist(&path)?;
    }
    let read = || {
        std::fs::read_to_string(&path).with_context(|| format!("cannot read {}", path.display()))
    };
    let token = given.map_or_else(read, Ok)?.trim().to_owned();
    let is_sendable = !token.is_empty() && token.bytes().all(|byte| byte.is_ascii_graphic());
    ensure!(
        is_sendable,
        "the operator's token, from WAVEGATE_ADMIN_TOKEN or admin.token, must be one word of printable ASCII"
    );
    Ok(token)
}
