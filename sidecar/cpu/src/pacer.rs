//! Pauses a run between its slices, at points where none of its tasks is in progress.

use std::task::Waker;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};
use wavegate_protocol::DeviceTime;

#[derive(Default)]
pub struct Pacer {
    state: Mutex<State>,
    resumed: Condvar,
}

#[derive(Default)]
struct State {
    /// `None` if the run is not to pause.
    slice: Option<Duration>,
    /// When the present slice began. `None` while the run is paused.
    since: Option<Instant>,
    /// What its earlier slices have taken.
    taken: Duration,
    is_paused: bool,
    waker: Option<Waker>,
}

impl Pacer {
    pub fn set_slice(&self, slice: Duration) {
        self.state.lock().slice = Some(slice);
    }

    pub fn set_waker(&self, waker: &Waker) {
        self.state.lock().waker = Some(waker.clone());
    }

    /// Runs something that may pause, and gives the time that it took apart from its pauses.
    pub fn time<T>(&self, run: impl FnOnce() -> T) -> (T, DeviceTime) {
        let mut state = self.state.lock();
        (state.since, state.taken) = (Some(Instant::now()), Duration::ZERO);
        drop(state);
        let outcome = run();
        (outcome, self.state.lock().end_slice())
    }

    /// Waits for the next slice, if this one is over.
    pub fn give_way(&self) {
        let mut state = self.state.lock();
        if state.since.zip(state.slice).is_some_and(|(since, slice)| since.elapsed() > slice) {
            state.end_slice();
            state.is_paused = true;
            state.waker.iter().for_each(Waker::wake_by_ref);
            self.resumed.wait_while(&mut state, |state| state.is_paused);
            state.since = Some(Instant::now());
        }
    }

    /// If the run is paused, the time that it has taken.
    pub fn pause(&self) -> Option<DeviceTime> {
        let mut state = self.state.lock();
        state.is_paused.then(|| state.end_slice())
    }

    pub fn resume(&self) {
        self.state.lock().is_paused = false;
        self.resumed.notify_all();
    }

    /// Lets the run go on to its end with no more pauses.
    pub fn release(&self) {
        self.state.lock().slice = None;
        self.resume();
    }
}

impl State {
    fn end_slice(&mut self) -> DeviceTime {
        self.taken += self.since.take().map_or(Duration::ZERO, |since| since.elapsed());
        DeviceTime { ns: self.taken.as_nanos() as u64 }
    }
}
