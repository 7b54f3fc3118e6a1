use std::borrow::Cow;

use bytes::Bytes;
use serde::Serialize;
use wavegate_wave::{Code, Error, Result};

/// A file or body as text: UTF-8, or whatever its byte order mark says.
pub fn decode_text(bytes: &[u8]) -> Result<Cow<'_, str>> {
    match encoding_rs::UTF_8.decode(bytes) {
        (text, _, false) => Ok(text),
        (_, encoding, true) => {
            Err(Error::new(Code::BadJson, format!("this is not valid {} text", encoding.name())))
        }
    }
}

/// For the service's own messages and records, which always have a JSON form.
pub fn to_json(value: &impl Serialize) -> Bytes {
    serde_json::to_vec(value).expect("it is plain data").into()
}
