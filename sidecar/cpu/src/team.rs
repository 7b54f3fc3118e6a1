//! Shares a step's tasks among a lane's threads.
//!
//! A wave has many short steps, and waking a thread takes longer than most of them. So helpers stay
//! awake from one step to the next. Nobody waits for a helper that is late: its share is taken.

use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicPtr, AtomicU64, AtomicUsize};
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};

use crate::run::{Outcome, Stopped, split};

/// How long a thread waits awake during a run.
const PATIENCE: Duration = Duration::from_millis(1);
/// The same, while other lanes want the cores.
const SHORT_PATIENCE: Duration = Duration::from_micros(20);
/// After a run, threads wait for the next one for this fraction of the time that it took. If it
/// came soon after the last, they wait twice as long as that was, but no longer than it took.
const LINGERING: u32 = 8;
const LONGEST_LINGERING: Duration = Duration::from_millis(4);
/// The helpers that one thread wakes. They wake the rest.
const RECRUITS: usize = 4;
/// The looks that a waiting thread takes before it offers its core to others.
const SPINS: usize = 64;

type Task<'a> = &'a (dyn Fn(usize) -> Outcome + Sync);

/// Has two cache lines to itself, since they are fetched in pairs.
#[derive(Default)]
#[repr(align(128))]
pub struct Apart<T>(pub T);

#[derive(Default)]
pub struct Team {
    /// One for each thread, so that it meets the same part of a tensor in each step.
    shares: Box<[Apart<Share>]>,
    /// The leader's [`Task`], which may be read only by who holds an unfinished index.
    task: Apart<AtomicPtr<()>>,
    /// Counts steps.
    posted: Apart<AtomicUsize>,
    unfinished: Apart<AtomicUsize>,
    helpers: AtomicUsize,
    wanted: AtomicUsize,
    patience_ns: AtomicU64,
    /// The runs in progress on all of the device's lanes.
    runs: Arc<AtomicUsize>,
    /// How many of them are this lane's.
    own_runs: AtomicUsize,
    ended: Mutex<Option<Instant>>,
    /// Held by the thread that is waiting to lead the next run.
    watching: Mutex<()>,
    leading: Apart<Mutex<()>>,
    finished: Apart<(Mutex<()>, Condvar)>,
}

impl Team {
    pub fn new(threads: usize, runs: Arc<AtomicUsize>) -> Self {
        let shares = (0..threads).map(|_| Apart::default()).collect();
        Self { shares, runs, ..Self::default() }
    }

    pub fn threads(&self) -> usize {
        self.shares.len()
    }

    /// The calling thread's number.
    pub fn seat(&self) -> usize {
        rayon::current_thread_index().expect("it is one of the lane's threads")
    }

    /// Does a run, during which helpers stay awake.
    pub fn attend(&self, run: impl FnOnce()) {
        let start = Instant::now();
        self.patience_ns.store(PATIENCE.as_nanos() as u64, Relaxed);
        self.own_runs.fetch_add(1, Relaxed);
        self.runs.fetch_add(1, Relaxed);
        run();
        self.runs.fetch_sub(1, Relaxed);
        self.own_runs.fetch_sub(1, Relaxed);
        let (took, now) = (start.elapsed(), Instant::now());
        let gap = self.ended.lock().replace(now).map(|ended| start.duration_since(ended));
        let expected = gap.filter(|&gap| gap < took.min(LONGEST_LINGERING));
        let expected = expected.map(|gap| (2 * gap).min(took).min(LONGEST_LINGERING));
        let lingering = PATIENCE.min(took / LINGERING).max(expected.unwrap_or_default());
        self.patience_ns.store(lingering.as_nanos() as u64, Relaxed);
    }

    /// Stays awake as the helpers do, to lead the runs that follow.
    pub fn linger(&self) {
        if let Some(_watching) = self.watching.try_lock() {
            while self.spin_until(|| rayon::yield_now() == Some(rayon::Yield::Executed)) {}
        }
    }

    /// Runs the tasks, and wakes helpers until there are so many workers. Once a task has been
    /// stopped, others may be left out.
    pub fn each(self: &Arc<Self>, tasks: usize, workers: usize, task: Task) {
        let Some(_leading) = self.leading.0.try_lock() else {
            // The lane's last run was abandoned, and has not stopped yet.
            _ = (0..tasks).try_for_each(task);
            return;
        };
        self.wanted.store(tasks.min(workers) - 1, Relaxed);
        for part in split(0..tasks, u32::MAX as usize) {
            let lead = || self.lead(part.len(), &|index| task(part.start + index));
            // Helpers may be using this stack, so it must not unwind.
            catch_unwind(AssertUnwindSafe(lead)).unwrap_or_else(|_| std::process::abort());
        }
    }

    fn lead(self: &Arc<Self>, tasks: usize, task: Task) {
        self.task.0.store((&raw const task).cast_mut().cast(), Relaxed);
        self.unfinished.0.store(tasks, Relaxed);
        let edge = |seat: usize| (seat * tasks).div_ceil(self.threads());
        for (seat, share) in self.shares.iter().enumerate() {
            share.0.fill(edge(seat)..edge(seat + 1));
        }
        self.posted.0.fetch_add(1, SeqCst);
        self.recruit();
        self.work();
        let is_done = || self.unfinished.0.load(Acquire) == 0;
        if !self.spin_until(is_done) {
            let (lock, finished) = &self.finished.0;
            finished.wait_while(&mut lock.lock(), |()| !is_done());
        }
    }

    fn recruit(self: &Arc<Self>) {
        let one_more = |helpers| (helpers < self.wanted.load(Relaxed)).then_some(helpers + 1);
        for _ in 0..RECRUITS {
            if self.helpers.fetch_update(SeqCst, SeqCst, one_more).is_err() {
                return;
            }
            let team = self.clone();
            rayon::spawn(move || team.help());
        }
    }

    fn help(self: Arc<Self>) {
        if self.unfinished.0.load(Relaxed) > 0 {
            self.recruit();
        }
        let mut seen = self.posted.0.load(SeqCst);
        loop {
            self.work();
            if !self.spin_until(|| self.posted.0.load(Relaxed) != seen) {
                break;
            }
            seen = self.posted.0.load(SeqCst);
        }
        self.helpers.fetch_sub(1, SeqCst);
        // The leader may have counted on this one for a step that it has just posted.
        if self.posted.0.load(SeqCst) != seen {
            self.recruit();
        }
    }

    /// Does its own share from the front, and then what is left of the others from the back.
    fn work(&self) {
        let (before, after) = self.shares.split_at(self.seat());
        for (turn, Apart(share)) in after.iter().chain(before).enumerate() {
            let mut done = 0;
            while let Some(index) = share.take(turn == 0) {
                // SAFETY: the leader set it before it filled the shares, and keeps it until this
                // index has been counted as finished.
                let task = unsafe { *self.task.0.load(Relaxed).cast::<Task>() };
                done += 1 + task(index).map_or_else(|Stopped| share.clear(), |()| 0);
            }
            if done > 0 && self.unfinished.0.fetch_sub(done, AcqRel) == done {
                let (lock, finished) = &self.finished.0;
                drop(lock.lock());
                finished.notify_one();
                return;
            }
        }
    }

    /// Whether no other lane is running.
    fn is_alone(&self) -> bool {
        self.runs.load(Relaxed) <= self.own_runs.load(Relaxed)
    }

    /// Gives false if its patience ran out first.
    fn spin_until(&self, is_ready: impl Fn() -> bool) -> bool {
        let mut since = None;
        loop {
            for _ in 0..SPINS {
                if is_ready() {
                    return true;
                }
                std::hint::spin_loop();
            }
            let patience = match self.is_alone() {
                true => Duration::from_nanos(self.patience_ns.load(Relaxed)),
                false => SHORT_PATIENCE,
            };
            if since.get_or_insert_with(Instant::now).elapsed() > patience {
                return false;
            }
            std::thread::yield_now();
        }
    }
}

/// The indices that nobody has taken yet: the first in the low half, and their end in the high.
#[derive(Default)]
struct Share(AtomicU64);

impl Share {
    fn pack(indices: Range<usize>) -> u64 {
        indices.start as u64 | (indices.end as u64) << u32::BITS
    }

    fn unpack(word: u64) -> Range<usize> {
        word as u32 as usize..(word >> u32::BITS) as usize
    }

    fn fill(&self, indices: Range<usize>) {
        self.0.store(Self::pack(indices), Release);
    }

    fn take(&self, from_front: bool) -> Option<usize> {
        let mut taken = None;
        let update = self.0.fetch_update(Acquire, Relaxed, |word| {
            let mut left = Self::unpack(word);
            taken = if from_front { left.next() } else { left.next_back() };
            taken.map(|_| Self::pack(left))
        });
        update.ok().and(taken)
    }

    /// Takes them all, and gives their number.
    fn clear(&self) -> usize {
        Self::unpack(self.0.swap(0, Acquire)).len()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const THREADS: usize = 5;

    fn on_a_lane(run: impl FnOnce(&Arc<Team>) + Send) -> Arc<Team> {
        let pool = rayon::ThreadPoolBuilder::new().num_threads(THREADS).build().unwrap();
        let team = Arc::new(Team::new(THREADS, Arc::default()));
        pool.install(|| team.attend(|| run(&team)));
        team
    }

    #[test]
    fn each_task_runs_once_and_within_its_step() {
        on_a_lane(|team| {
            let rng = &mut fastrand::Rng::with_seed(0);
            for _ in 0..2000 {
                let counts: Vec<_> = (0..rng.usize(1..40)).map(|_| AtomicUsize::new(0)).collect();
                let slow = rng.usize(..4000);
                let task = |index: usize| {
                    if index == slow {
                        std::thread::sleep(2 * PATIENCE);
                    }
                    counts[index].fetch_add(1, Relaxed);
                    Ok(())
                };
                team.each(counts.len(), rng.usize(1..=THREADS), &task);
                assert!(counts.iter().all(|count| count.load(Relaxed) == 1));
            }
        });
    }

    #[test]
    fn every_thread_comes_to_help_and_leaves_after_the_run() {
        let team = on_a_lane(|team| {
            let all = std::sync::Barrier::new(THREADS);
            for pause in [Duration::ZERO, PATIENCE, 5 * PATIENCE] {
                std::thread::sleep(pause);
                team.each(THREADS, THREADS, &|_| {
                    all.wait();
                    Ok(())
                });
            }
        });
        let deadline = Instant::now() + Duration::from_secs(10);
        while team.helpers.load(Relaxed) > 0 {
            assert!(Instant::now() < deadline);
            std::thread::sleep(PATIENCE);
        }
    }

    #[test]
    fn a_stopped_step_leaves_its_tasks_undone() {
        on_a_lane(|team| {
            let started = AtomicUsize::new(0);
            team.each(1 << 33, THREADS, &|_| {
                started.fetch_add(1, Relaxed);
                Err(Stopped)
            });
            assert!(started.into_inner() <= 3 * THREADS * THREADS);
        });
    }
}
