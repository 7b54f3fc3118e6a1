//! Gaps for the driver calls that stall a whole context, such as loading a module.
//!
//! Such a call waits for every running kernel, and meanwhile holds up all launches. So it is made
//! only while no long slice is on the device, and no new one begins while it waits. Short runs go
//! on throughout. Gaps take at most half of the time from long work.

use std::task::Waker;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};

/// Long work is held back no longer than this at a stretch, once the device is clear of it.
const LONGEST_GAP: Duration = Duration::from_millis(10);

/// A process has one device.
pub static GAPS: Gaps = Gaps::new();

pub struct Gaps {
    state: Mutex<State>,
    cleared: Condvar,
}

struct State {
    long_slices: usize,
    /// Those that wait for a gap or are in one.
    calls: usize,
    /// Since when long work has been refused a clear device, and who is to hear that it may go on.
    held: Option<(Instant, Waker)>,
    /// Until then long work does not give way.
    owed_until: Option<Instant>,
}

/// A long slice that is on the device, until this is dropped.
pub struct LongSlice(&'static Gaps);

impl Gaps {
    const fn new() -> Self {
        let state = State { long_slices: 0, calls: 0, held: None, owed_until: None };
        Self { state: Mutex::new(state), cleared: Condvar::new() }
    }

    /// Makes a stalling call. Never called on the dispatch thread.
    pub fn stall<T>(&self, call: impl FnOnce() -> T) -> T {
        let mut state = self.state.lock();
        state.calls += 1;
        self.cleared.wait_while(&mut state, |state| state.long_slices > 0);
        drop(state);
        let outcome = call();
        let mut state = self.state.lock();
        state.calls -= 1;
        state.held.iter().for_each(|(_, waker)| waker.wake_by_ref());
        outcome
    }

    pub fn is_wanted(&self) -> bool {
        self.state.lock().calls > 0
    }

    /// `None` while a gap is being made or used.
    pub fn begin_long_slice(&'static self, waker: &Waker, now: Instant) -> Option<LongSlice> {
        let mut state = self.state.lock();
        let gives_way = state.calls > 0 && state.owed_until.is_none_or(|until| now > until);
        if gives_way
            && (state.long_slices > 0
                || now - state.held.get_or_insert_with(|| (now, waker.clone())).0 < LONGEST_GAP)
        {
            return None;
        }
        if let Some((since, _)) = state.held.take() {
            state.owed_until = Some(now + LONGEST_GAP.min(now - since));
        }
        state.long_slices += 1;
        Some(LongSlice(self))
    }
}

impl Drop for LongSlice {
    fn drop(&mut self) {
        self.0.state.lock().long_slices -= 1;
        self.0.cleared.notify_all();
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;
    use std::thread;

    use super::*;

    #[test]
    fn a_call_waits_for_long_work_which_then_waits_for_it_but_not_for_long() {
        static GAPS: Gaps = Gaps::new();
        let (now, waker) = (Instant::now(), Waker::noop());
        let slice = GAPS.begin_long_slice(waker, now).unwrap();
        let ((entered, has_entered), (leave, may_leave)) = (mpsc::channel(), mpsc::channel::<()>());
        let call =
            thread::spawn(move || GAPS.stall(|| entered.send(()).map(|()| may_leave.recv())));
        while !GAPS.is_wanted() {
            thread::yield_now();
        }
        assert!(GAPS.begin_long_slice(waker, now).is_none());
        assert!(has_entered.try_recv().is_err());
        drop(slice);
        has_entered.recv().unwrap();
        assert!(GAPS.begin_long_slice(waker, now).is_none());
        assert!(GAPS.begin_long_slice(waker, now + LONGEST_GAP).is_some());
        assert!(GAPS.begin_long_slice(waker, now + LONGEST_GAP * 2).is_some());
        assert!(GAPS.begin_long_slice(waker, now + LONGEST_GAP * 3).is_none());
        drop(leave);
        assert!(call.join().unwrap().is_ok());
    }
}
