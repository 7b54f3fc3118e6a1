use std::borrow::Cow;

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
