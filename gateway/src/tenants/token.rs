use std::io;

/// A token has 256 random bits, so a fast hash is as safe to store as a slow one.
pub fn digest(token: &[u8]) -> [u8; 32] {
    blake3::hash(token).into()
}

pub fn new_token() -> io::Result<String> {
    let mut secret = [0; 32];
    getrandom::fill(&mut secret).map_err(|error| io::Error::other(error.to_string()))?;
    Ok(format!("wg_{}", hex::encode(secret)))
}
