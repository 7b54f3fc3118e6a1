//! A ring with an honest peer, and with one that writes anything anywhere in it.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use serde::de::DeserializeOwned;
use wavegate_protocol::ring::{Receiver, Ring, Sender};
use wavegate_protocol::{Completion, Doorbell, Order};
use wavegate_wave::limits::RING_BYTES;

pub fn ring(input: &[u8]) {
    match input {
        [0, rest @ ..] => scribble::<Order>(rest),
        [1, rest @ ..] => scribble::<Completion>(rest),
        [2, rest @ ..] => converse(rest),
        _ => {}
    }
}

fn ends<T: DeserializeOwned>() -> (Sender<Vec<u8>>, Receiver<T>, File) {
    let (ring, file) = Ring::create().unwrap();
    let sender = Sender::new(ring, Arc::new(Doorbell::new().unwrap()));
    (sender, Receiver::new(Ring::open(&file).unwrap()), file)
}

/// Each of the input's parts is a step: the rest of it is a message, or where and what to write.
fn scribble<T: DeserializeOwned>(input: &[u8]) {
    let (mut sender, mut receiver, file) = ends::<T>();
    let (mut written, data) = (0, file.metadata().unwrap().len() - RING_BYTES as u64);
    for step in input.split(|&byte| byte == 0xfe) {
        match step {
            [0, body @ ..] if written < RING_BYTES as u64 / 2 => {
                let frame = [&(body.len() as u32).to_le_bytes(), body].concat();
                _ = file.write_all_at(&frame, data + written);
                written += frame.len() as u64;
                file.write_all_at(&written.to_le_bytes(), 0).unwrap();
            }
            [1, place, bytes @ ..] => _ = file.write_all_at(bytes, 4 * u64::from(*place)),
            _ => {
                sender.push(&step.to_vec());
                sender.flush();
            }
        }
        if receiver.fetch().is_ok() {
            while let Ok(Some(_)) = receiver.pop() {}
        }
        receiver.sleep();
    }
}

/// Messages of any sizes arrive whole and in order, however the two ends take turns.
fn converse(input: &[u8]) {
    let (mut sender, mut receiver, _) = ends::<Vec<u8>>();
    let (mut sent, mut received) = (Vec::new(), Vec::new());
    let mut receive = || {
        receiver.fetch().unwrap();
        received.extend(std::iter::from_fn(|| receiver.pop().unwrap()));
    };
    for &step in input.iter().take(16) {
        match step {
            0 => _ = sender.flush(),
            1 => receive(),
            size => {
                sent.push(vec![size; usize::from(size).pow(2) + 1024]);
                sender.push(&sent[sent.len() - 1]);
            }
        }
    }
    while !sender.flush() {
        receive();
    }
    receive();
    assert!(received == sent);
}
