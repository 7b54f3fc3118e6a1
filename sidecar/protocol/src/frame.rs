//! How a message lies in a stream of bytes: its length, then its postcard encoding.

use std::io;

use serde::Serialize;
use serde::de::DeserializeOwned;

pub type Header = [u8; 4];

pub fn append<T: Serialize>(message: &T, stream: &mut Vec<u8>) {
    let start = stream.len();
    stream.extend(Header::default());
    *stream = postcard::to_extend(message, std::mem::take(stream)).expect("messages serialise");
    let length = (stream.len() - start - size_of::<Header>()) as u32;
    stream[start..][..size_of::<Header>()].copy_from_slice(&length.to_le_bytes());
}

pub fn length(header: Header, most_bytes: usize) -> io::Result<usize> {
    match u32::from_le_bytes(header) as usize {
        length if length <= most_bytes => Ok(length),
        length => Err(io::Error::other(format!("a message claims {length} bytes"))),
    }
}

pub fn decode<T: DeserializeOwned>(body: &[u8]) -> io::Result<T> {
    postcard::from_bytes(body).map_err(io::Error::other)
}
