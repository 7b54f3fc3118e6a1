//! One family's waiting jobs, and how fast they have been moving.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use crate::batch::Family;
use crate::job::Job;

/// The pace is believed after so many runs, and its older half is forgotten after so many.
const TELLING_RUNS: u32 = 4;
const REMEMBERED_RUNS: u32 = 64;

/// A family, for as long as a job keeps it alive.
pub type FamilyId = *const Family;

pub struct Line {
    pub family: FamilyId,
    pub jobs: VecDeque<Job>,
    /// From the first run on, while jobs have been waiting all along.
    pace: Option<Pace>,
}

struct Pace {
    since: Instant,
    runs: u32,
    jobs: u32,
}

impl Line {
    pub fn new(family: FamilyId) -> Self {
        Self { family, jobs: VecDeque::new(), pace: None }
    }

    /// Removes the jobs at these ascending positions.
    pub fn remove(&mut self, positions: &[usize]) -> Vec<Job> {
        let positions = positions.iter().enumerate();
        positions.filter_map(|(gone, position)| self.jobs.remove(position - gone)).collect()
    }

    pub fn count_run(&mut self, jobs: usize, now: Instant) {
        let Some(pace) = &mut self.pace else {
            return self.pace = Some(Pace { since: now, runs: 0, jobs: 0 });
        };
        (pace.runs, pace.jobs) = (pace.runs + 1, pace.jobs + jobs as u32);
        if pace.runs == REMEMBERED_RUNS {
            let since = pace.since + (now - pace.since) / 2;
            *pace = Pace { since, runs: pace.runs / 2, jobs: pace.jobs / 2 };
        }
    }

    /// How long a job that joined now would wait, if that can be told.
    pub fn wait(&self, now: Instant) -> Option<Duration> {
        let pace = self.pace.as_ref().filter(|pace| pace.runs >= TELLING_RUNS)?;
        Some((now - pace.since) / pace.jobs * self.jobs.len() as u32)
    }
}
