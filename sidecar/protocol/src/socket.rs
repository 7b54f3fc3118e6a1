//! Messages over a Unix stream socket, each with a few file descriptors. These calls block.

use std::io::{self, IoSlice, IoSliceMut, Read, Write};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;

use rustix::io::retry_on_intr;
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags,
};
use serde::Serialize;
use serde::de::DeserializeOwned;
use wavegate_wave::limits;

use crate::frame;

/// Room for the four descriptors of an `Attach`, which has the most.
const ANCILLARY_BYTES: usize = rustix::cmsg_space!(ScmRights(4));

pub fn send<T: Serialize>(
    mut socket: &UnixStream,
    message: &T,
    files: &[OwnedFd],
) -> io::Result<()> {
    let mut bytes = Vec::new();
    frame::append(message, &mut bytes);
    let files: Vec<_> = files.iter().map(AsFd::as_fd).collect();
    let mut space = [MaybeUninit::uninit(); ANCILLARY_BYTES];
    let mut ancillary = SendAncillaryBuffer::new(&mut space);
    assert!(files.is_empty() || ancillary.push(SendAncillaryMessage::ScmRights(&files)));
    let data = [IoSlice::new(&bytes)];
    let sent =
        retry_on_intr(|| rustix::net::sendmsg(socket, &data, &mut ancillary, SendFlags::NOSIGNAL))?;
    socket.write_all(&bytes[sent..])
}

/// Fails with `UnexpectedEof` when the peer has gone.
pub fn receive<T: DeserializeOwned>(socket: &UnixStream) -> io::Result<(T, Vec<OwnedFd>)> {
    receive_within(socket, limits::MESSAGE_BYTES)
}

/// The same, and fails at a message of more than `most_bytes`.
pub fn receive_within<T: DeserializeOwned>(
    mut socket: &UnixStream,
    most_bytes: usize,
) -> io::Result<(T, Vec<OwnedFd>)> {
    let mut header = frame::Header::default();
    let mut space = [MaybeUninit::uninit(); ANCILLARY_BYTES];
    let mut ancillary = RecvAncillaryBuffer::new(&mut space);
    // Descriptors come with the first byte of their message.
    let received = retry_on_intr(|| {
        let data = &mut [IoSliceMut::new(&mut header)];
        rustix::net::recvmsg(socket, data, &mut ancillary, RecvFlags::CMSG_CLOEXEC)
    })?;
    let mut files = Vec::new();
    for message in ancillary.drain() {
        if let RecvAncillaryMessage::ScmRights(rights) = message {
            files.extend(rights);
        }
    }
    socket.read_exact(&mut header[received.bytes..])?;
    let mut body = vec![0; frame::length(header, most_bytes)?];
    socket.read_exact(&mut body)?;
    Ok((frame::decode(&body)?, files))
}
