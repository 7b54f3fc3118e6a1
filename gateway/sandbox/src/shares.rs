//! Deals the guests' threads out among tenants by weight, however many guests each one has.
//!
//! A guest computes for a tick at a time, and the next turn goes to the tenant whose time so far,
//! divided by its weight, is least.

use std::collections::{BTreeMap, VecDeque};
use std::num::NonZero;
use std::sync::LazyLock;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::oneshot;

static GATE: LazyLock<Mutex<Gate<oneshot::Sender<Turn>>>> =
    LazyLock::new(|| Mutex::new(Gate::new(threads())));

pub fn threads() -> usize {
    std::thread::available_parallelism().map_or(1, NonZero::get)
}

/// Whose a guest's time is.
#[derive(Clone, Copy, Debug, Default)]
pub struct Share {
    pub tenant: u64,
    pub weight: u32,
}

/// The use of one thread, until this is dropped.
pub struct Turn {
    share: Share,
    pub spent: Duration,
}

/// Joins the line at once, before the future is polled.
pub fn turn(share: Share) -> oneshot::Receiver<Turn> {
    let (sender, turn) = oneshot::channel();
    GATE.lock().enter(share, sender);
    deal();
    turn
}

impl Drop for Turn {
    fn drop(&mut self) {
        GATE.lock().leave(self.share, self.spent);
        deal();
    }
}

fn deal() {
    let next = GATE.lock().next(|waiter| !waiter.is_closed());
    if let Some((share, waiter)) = next {
        _ = waiter.send(Turn { share, spent: Duration::ZERO });
    }
}

struct Gate<W> {
    free_threads: usize,
    lines: BTreeMap<u64, Line<W>>,
    /// The use of the tenant that was served last. One that has been away starts from here, so
    /// it cannot save up time.
    floor: u128,
}

struct Line<W> {
    /// Its time over its weight, in units small enough for any weight.
    used: u128,
    running: usize,
    waiting: VecDeque<(Share, W)>,
}

impl<W> Gate<W> {
    fn new(free_threads: usize) -> Self {
        Self { free_threads, lines: BTreeMap::new(), floor: 0 }
    }

    fn enter(&mut self, share: Share, waiter: W) {
        let new = || Line { used: 0, running: 0, waiting: VecDeque::new() };
        let line = self.lines.entry(share.tenant).or_insert_with(new);
        line.used = line.used.max(self.floor);
        line.waiting.push_back((share, waiter));
    }

    fn leave(&mut self, share: Share, spent: Duration) {
        let line = self.lines.get_mut(&share.tenant).expect("a line stays while it has a turn");
        line.used += (spent.as_nanos() << 32) / u128::from(share.weight.max(1));
        line.running -= 1;
        self.free_threads += 1;
    }

    fn next(&mut self, is_there: impl Fn(&W) -> bool) -> Option<(Share, W)> {
        self.free_threads.checked_sub(1)?;
        self.lines.retain(|_, line| {
            while line.waiting.pop_front_if(|(_, waiter)| !is_there(waiter)).is_some() {}
            line.running > 0 || !line.waiting.is_empty() || line.used > self.floor
        });
        let lines = self.lines.values_mut().filter(|line| !line.waiting.is_empty());
        let line = lines.min_by_key(|line| line.used)?;
        self.floor = self.floor.max(line.used);
        self.free_threads -= 1;
        line.running += 1;
        line.waiting.pop_front()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The turns that each tenant gets of 700, given its weight and its number of guests.
    fn turns(gate: &mut Gate<()>, tenants: &[(u32, usize)]) -> Vec<usize> {
        for (tenant, &(weight, guests)) in (0..).zip(tenants) {
            (0..guests).for_each(|_| gate.enter(Share { tenant, weight }, ()));
        }
        let (mut counts, mut running) = (vec![0; tenants.len()], VecDeque::new());
        for _ in 0..700 {
            running.extend(std::iter::from_fn(|| gate.next(|()| true)));
            let (share, ()) = running.pop_front().unwrap();
            counts[share.tenant as usize] += 1;
            gate.enter(share, ());
            gate.leave(share, Duration::from_micros(500));
        }
        running.into_iter().for_each(|(share, ())| gate.leave(share, Duration::ZERO));
        assert!(gate.next(|()| false).is_none());
        counts
    }

    #[track_caller]
    fn assert_near(counts: &[usize], expected: &[usize]) {
        assert!(counts.iter().zip(expected).all(|(a, b)| a.abs_diff(*b) <= 10), "{counts:?}");
    }

    #[test]
    fn shares_follow_weights_and_not_numbers_of_guests() {
        assert_near(&turns(&mut Gate::new(4), &[(1, 90), (2, 4), (4, 4)]), &[100, 200, 400]);
        assert_near(&turns(&mut Gate::new(1), &[(1, 90), (6, 1)]), &[100, 600]);
    }

    #[test]
    fn time_is_neither_wasted_nor_saved_up() {
        let mut gate = Gate::new(2);
        assert_near(&turns(&mut gate, &[(1, 8), (1, 0)]), &[700, 0]);
        assert_near(&turns(&mut gate, &[(1, 8), (1, 8)]), &[350, 350]);
    }
}
