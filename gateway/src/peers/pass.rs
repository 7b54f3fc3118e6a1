//! How one node vouches for a caller to another, so that a token never leaves the node that it
//! was sent to. A pass is good for one path, at one process, while the token is.

use axum::http::{HeaderName, HeaderValue};

use super::{Node, Peers};
use crate::tenants::TokenKey;

pub const PASS: HeaderName = HeaderName::from_static("wavegate-pass");

fn seal(key: &[u8; 32], token: &[u8; 32], path: &str) -> blake3::Hash {
    blake3::Hasher::new_keyed(key).update(token).update(path.as_bytes()).finalize()
}

impl Node {
    pub fn pass(&self, TokenKey(token): TokenKey, path: &str) -> HeaderValue {
        let pass = format!("{}{}", hex::encode(token), seal(&self.card.key, &token, path));
        pass.try_into().expect("it is ASCII")
    }
}

impl Peers {
    pub fn honour(&self, pass: &HeaderValue, path: &str) -> Option<TokenKey> {
        let (token, given) = pass.as_bytes().split_at_checked(64)?;
        let token = hex::FromHex::from_hex(token).ok()?;
        // Hashes are compared in constant time.
        (blake3::Hash::from_hex(given).ok()? == seal(&self.key, &token, path))
            .then_some(TokenKey(token))
    }
}
