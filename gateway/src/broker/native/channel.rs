//! The arena and rings of a tenant's own sidecar. They are shared with no worker and no other
//! tenant, and the peer may scribble on all of them.

use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::fs::FileExt;
use std::sync::Arc;
use std::time::Duration;

use wavegate_protocol::ring::{Receiver, Sender};
use wavegate_protocol::{Completion, Doorbell, Order, Region, Submission};
use wavegate_wave::{Code, Error, limits};

use crate::broker::link::rings;
use crate::broker::tensor::copy_of_part;

/// How often a wait looks whether the sidecar has exited.
const EXIT_INTERVAL: Duration = Duration::from_millis(10);
const ALIGNMENT: usize = 64;

pub struct Channel {
    /// Read and written by system calls, so that no reference ever points into it.
    arena: File,
    orders: Sender<Order>,
    completions: Receiver<Completion>,
    doorbell: Doorbell,
}

impl Channel {
    /// Also gives the descriptors for an `Attach`.
    pub fn new(sidecar: Arc<Doorbell>) -> io::Result<(Self, [OwnedFd; 4])> {
        let ((_, arena), doorbell) = (Region::create(limits::ARENA_BYTES)?, Doorbell::new()?);
        let (orders, completions, files) = rings(&arena, &doorbell)?;
        let completions = Receiver::within(completions, limits::UNTRUSTED_MESSAGE_BYTES);
        Ok((Self { arena, orders: Sender::new(orders, sidecar), completions, doorbell }, files))
    }

    /// The room that a tensor takes in the arena, where one wave's lie end to end.
    pub fn span(bytes: usize) -> usize {
        bytes.max(1).next_multiple_of(ALIGNMENT)
    }

    pub fn write(&self, offset: usize, bytes: &[u8]) -> io::Result<()> {
        self.arena.write_all_at(bytes, offset as u64)
    }

    pub fn read(&self, offset: usize, bytes: usize) -> io::Result<Vec<u8>> {
        let mut copy = vec![0; bytes];
        self.arena.read_exact_at(&mut copy, offset as u64).map(|()| copy)
    }

    /// Blocks until the completion comes, the ring is corrupt or the sidecar has exited.
    pub fn run(
        &mut self,
        submission: Submission,
        has_exited: impl Fn() -> bool,
    ) -> io::Result<Completion> {
        self.orders.push(&Order::Submit(submission));
        while !has_exited() {
            let is_sent = self.orders.flush();
            self.completions.fetch()?;
            if let Some(completion) = self.completions.pop()? {
                return Ok(Completion {
                    outcome: completion.outcome.map_err(distrust),
                    ..completion
                });
            } else if self.completions.sleep() {
                self.doorbell.wait(if is_sent { EXIT_INTERVAL } else { limits::SHORT_RUN });
            }
        }
        Err(io::ErrorKind::UnexpectedEof.into())
    }
}

/// What an error from a tenant's sidecar may say. Any other code would have the gateway log the
/// tenant's text as its own fault, run the job again for ever, or tell a client that its token is bad.
pub fn distrust(Error { code, mut detail, pointer }: Error) -> Error {
    let code = match code {
        Code::InvalidKernel
        | Code::InvalidAttribute
        | Code::LimitExceeded
        | Code::MemoryLimit
        | Code::DeviceUnavailable
        | Code::CandidateUnavailable
        | Code::IndexOutOfRange
        | Code::EnqueueOverflow
        | Code::Overloaded => code,
        _ => Code::KernelFailed,
    };
    detail.truncate(detail.floor_char_boundary(limits::NATIVE_DETAIL_BYTES));
    let pointer = pointer.filter(|pointer| pointer.len() <= limits::NATIVE_DETAIL_BYTES);
    Error { code, detail, pointer }
}

/// A file's bytes in a new one. The original may be a stored blob, which other tenants share.
pub fn private_copy(file: OwnedFd) -> io::Result<OwnedFd> {
    let file = File::from(file);
    copy_of_part(&file, 0, file.metadata()?.len() as usize).map(OwnedFd::from)
}

#[cfg(test)]
mod tests {
    use std::os::fd::AsFd;

    use wavegate_protocol::ring::Ring;
    use wavegate_protocol::{DeviceTime, PlanId};

    use super::*;

    /// What the gateway makes of a completion that a peer has left on the ring.
    fn receive(code: Code, detail_bytes: usize) -> io::Result<Completion> {
        let bell = || Arc::new(Doorbell::new().unwrap());
        let (mut channel, [_, _, completions, _]) = Channel::new(bell()).unwrap();
        let mut peer = Sender::new(Ring::open(completions.as_fd()).unwrap(), bell());
        let outcome = Err(Error::new(code, "é".repeat(detail_bytes / 2)));
        let device_time = DeviceTime::default();
        peer.push(&Completion { ticket: 7, device_time, is_long_work: true, outcome });
        peer.flush();
        let (inputs, outputs, patience_us, explain, may_move) = Default::default();
        let plan = PlanId(0);
        let order = Submission { ticket: 0, plan, inputs, outputs, explain, patience_us, may_move };
        channel.run(order, || false)
    }

    #[test]
    fn a_forged_completion_is_cut_down_and_never_blames_the_service() {
        use Code::*;
        for code in [StorageFull, StorageFailed, DeviceFailed, ShuttingDown, Unauthorized] {
            let completion = receive(code, limits::NATIVE_DETAIL_BYTES + 100).unwrap();
            let Error { code, detail, .. } = completion.outcome.unwrap_err();
            assert_eq!((code, detail.len()), (KernelFailed, limits::NATIVE_DETAIL_BYTES));
        }
        assert_eq!(receive(MemoryLimit, 2).unwrap().outcome.unwrap_err().code, MemoryLimit);
        assert!(receive(MemoryLimit, limits::UNTRUSTED_MESSAGE_BYTES).is_err());
    }
}
