//! Cuts a segment that is long into slices: a few steps, or some of one launch's workgroups. How
//! much makes a slice is learnt by measuring, since a tenant's kernel cannot be estimated.

use std::ops::Range;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use crate::Segment;

/// One measurement may have met a busy device.
const LONG_WORKGROUP_SIGHTINGS: u32 = 3;
const UNKNOWN_NS: u64 = u64::MAX;

/// What a runner is given at one time.
#[derive(Clone, Debug, Default)]
pub struct Slice {
    pub segment: usize,
    /// `None` for the whole segment, which alone may be recorded or repeated on the device.
    pub part: Option<Part>,
}

/// Part of one turn of a segment.
#[derive(Clone, Debug)]
pub struct Part {
    pub steps: Range<usize>,
    /// If there is one step, and it is a launch that is cut.
    pub groups: Option<Range<u32>>,
    opens: bool,
    closes: bool,
}

impl Slice {
    /// Whether it is the first of its run.
    pub fn opens_run(&self) -> bool {
        self.segment == 0 && self.part.as_ref().is_none_or(|part| part.opens)
    }

    /// Whether it is the last of its segment.
    pub fn closes(&self) -> bool {
        self.part.as_ref().is_none_or(|part| part.closes)
    }

    /// Its steps, in the order they run.
    pub fn sequence(&self, segments: &[Segment]) -> impl Iterator<Item = usize> + use<> {
        let Segment { steps, turns, .. } = &segments[self.segment];
        let (steps, turns) = self.part.as_ref().map_or((steps, *turns), |part| (&part.steps, 1));
        std::iter::repeat_n(steps.clone(), turns).flatten()
    }

    /// The workgroups that it runs of a launch with so many.
    pub fn groups(&self, all: u32) -> Range<u32> {
        self.part.as_ref().and_then(|part| part.groups.clone()).unwrap_or(0..all)
    }
}

/// A launch's workgroups, and the fewest that keep the device busy.
#[derive(Clone, Copy)]
pub struct Grid {
    pub groups: u32,
    pub least: u32,
}

/// What an executable's segments and steps took when they last ran.
pub struct Timings {
    segments_ns: Vec<AtomicU64>,
    steps: Vec<StepTiming>,
    long_workgroups: Duration,
}

struct StepTiming {
    /// `None` for a library's call.
    grid: Option<Grid>,
    ns: AtomicU64,
    /// Slices in a row that could not have been smaller, and were long.
    sightings: AtomicU32,
}

/// Where a run is.
#[derive(Default)]
pub struct Cursor {
    /// The slice that is in flight or has just ended.
    pub slice: Slice,
    /// It could not have been smaller, and has been long each time of late.
    pub has_long_workgroups: bool,
    /// The time of that slice, and of the earlier parts of its step and its segment with it.
    slice_ns: u64,
    step_ns: u64,
    segment_ns: u64,
}

impl Timings {
    /// `step_time` is an estimate, if one can be made.
    pub fn new(
        segments: &[Segment],
        grids: impl Iterator<Item = Option<Grid>>,
        step_time: Option<Duration>,
        long_workgroups: Duration,
    ) -> Self {
        let estimate = |segment: &Segment| match (segment.sequence().count() as u64, step_time) {
            (0, _) => 0,
            (steps, Some(time)) => steps.saturating_mul(time.as_nanos() as u64),
            (_, None) => UNKNOWN_NS,
        };
        let step = |grid| StepTiming { grid, ns: UNKNOWN_NS.into(), sightings: 0.into() };
        Self {
            segments_ns: segments.iter().map(|segment| estimate(segment).into()).collect(),
            steps: grids.map(step).collect(),
            long_workgroups,
        }
    }

    /// The first slice of a segment, which should take about `pace`.
    pub fn begin(&self, segments: &[Segment], segment: usize, pace: Duration) -> Cursor {
        let (steps, pace_ns) = (&segments[segment].steps, pace.as_nanos() as u64);
        let is_long = self.segments_ns[segment].load(Relaxed) > 2 * pace_ns && !steps.is_empty();
        let part = is_long.then(|| self.part_from(steps, steps.start, pace_ns));
        Cursor { slice: Slice { segment, part }, ..Cursor::default() }
    }

    /// Moves on from a slice that does not close its segment.
    pub fn advance(&self, segments: &[Segment], cursor: &mut Cursor, pace: Duration) {
        let (steps, pace_ns) = (&segments[cursor.slice.segment].steps, pace.as_nanos() as u64);
        let part = cursor.slice.part.as_mut().expect("a whole segment closes");
        let grid = self.steps[part.steps.start].grid;
        *part = match part.groups.clone().zip(grid) {
            Some((done, grid)) if done.end < grid.groups => {
                let count = grid.fitting(done.len() as u32, cursor.slice_ns, pace_ns);
                grid.part(steps, part.steps.start, done.end, count)
            }
            _ => {
                cursor.step_ns = 0;
                self.part_from(steps, part.steps.end, pace_ns)
            }
        };
    }

    fn part_from(&self, segment: &Range<usize>, first: usize, pace_ns: u64) -> Part {
        let mut total_ns = 0u64;
        let fitting = self.steps[first..segment.end].iter().take_while(|step| {
            total_ns = total_ns.saturating_add(step.ns.load(Relaxed));
            total_ns <= pace_ns
        });
        let (count, StepTiming { grid, ns, .. }) = (fitting.count(), &self.steps[first]);
        if let Some(grid) = grid.filter(|_| count == 0) {
            let count = grid.fitting(grid.groups, ns.load(Relaxed), pace_ns);
            return grid.part(segment, first, 0, count);
        }
        let steps = first..first + count.max(1);
        let (opens, closes) = (first == segment.start, steps.end == segment.end);
        Part { steps, groups: None, opens, closes }
    }

    /// Takes in what the cursor's slice has taken.
    pub fn record(&self, segments: &[Segment], cursor: &mut Cursor, ns: u64) {
        let (segment, segment_ns) = (cursor.slice.segment, &self.segments_ns[cursor.slice.segment]);
        let Some(part) = &cursor.slice.part else { return segment_ns.store(ns, Relaxed) };
        cursor.slice_ns = ns;
        cursor.step_ns += ns;
        cursor.segment_ns += ns;
        if part.closes {
            segment_ns.store(cursor.segment_ns * segments[segment].turns as u64, Relaxed);
        }
        match (&self.steps[part.steps.clone()], &part.groups) {
            ([step @ StepTiming { grid: Some(grid), .. }], Some(groups)) => {
                let whole_ns = u128::from(cursor.step_ns) * u128::from(grid.groups);
                step.ns.store((whole_ns / u128::from(groups.end)) as u64, Relaxed);
                let is_long = Duration::from_nanos(ns) > self.long_workgroups;
                if !is_long {
                    step.sightings.store(0, Relaxed);
                } else if groups.len() < 2 * grid.least as usize {
                    cursor.has_long_workgroups =
                        step.sightings.fetch_add(1, Relaxed) >= LONG_WORKGROUP_SIGHTINGS - 1;
                }
            }
            ([step], _) => step.ns.store(ns, Relaxed),
            (steps, _) => {
                let expected_ns = steps.iter().map(|step| step.ns.load(Relaxed));
                if ns / 2 > expected_ns.fold(0, u64::saturating_add) {
                    steps.iter().for_each(|step| step.ns.store(UNKNOWN_NS, Relaxed));
                }
            }
        }
    }
}

impl Grid {
    /// How many workgroups take `pace_ns`, if `sample` of them took `sample_ns`.
    fn fitting(self, sample: u32, sample_ns: u64, pace_ns: u64) -> u32 {
        let fitting = u128::from(sample) * u128::from(pace_ns) / u128::from(sample_ns.max(1));
        (fitting.min(self.groups.into()) as u32 / self.least).max(1) * self.least
    }

    /// A remainder too small to keep the device busy goes with the rest.
    fn part(self, segment: &Range<usize>, step: usize, first: u32, count: u32) -> Part {
        let is_last = (self.groups - first).saturating_sub(count) < self.least;
        Part {
            steps: step..step + 1,
            groups: Some(first..if is_last { self.groups } else { first + count }),
            opens: step == segment.start && first == 0,
            closes: step + 1 == segment.end && is_last,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PACE: Duration = Duration::from_millis(2);

    /// Runs one segment of launches, given as their workgroups and the time of each. Checks that
    /// each workgroup runs once and in order, and gives each slice's time.
    fn run(timings: &Timings, segments: &[Segment], launches: &[(u32, u64)]) -> (Vec<u64>, Cursor) {
        let (mut cursor, mut times) = (timings.begin(segments, 0, PACE), Vec::new());
        let mut next = (0, 0);
        loop {
            assert_eq!(cursor.slice.opens_run(), times.is_empty());
            let mut ns = 0;
            for step in cursor.slice.sequence(segments) {
                let (all, group_ns) = launches[step];
                let groups = cursor.slice.groups(all);
                assert_eq!((step, groups.start), next);
                next = if groups.end == all { (step + 1, 0) } else { (step, groups.end) };
                ns += groups.len() as u64 * group_ns;
            }
            timings.record(segments, &mut cursor, ns);
            times.push(ns);
            if cursor.slice.closes() {
                assert_eq!(next, (launches.len(), 0));
                return (times, cursor);
            }
            timings.advance(segments, &mut cursor, PACE);
        }
    }

    fn unmeasured(launches: &[(u32, u64)]) -> (Timings, [Segment; 1]) {
        let steps = 0..launches.len();
        let segments =
            [Segment { steps, turns: 1, running: None, loops: false, next_if_running: 1, next: 1 }];
        let grids = launches.iter().map(|&(groups, _)| Some(Grid { groups, least: 16 }));
        (Timings::new(&segments, grids, None, 3 * PACE), segments)
    }

    #[test]
    fn every_workgroup_runs_once_in_slices_near_the_pace() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..300 {
            let mut launch =
                |_| (1 + (random.u32(..100_000) >> random.u32(..17)), random.u64(1..2000));
            let launches: Vec<_> = (0..5).map(&mut launch).collect();
            let (timings, segments) = unmeasured(&launches);
            run(&timings, &segments, &launches);
            let ((times, cursor), pace_ns) =
                (run(&timings, &segments, &launches), PACE.as_nanos() as u64);
            assert!(times.iter().all(|&ns| ns <= 2 * pace_ns), "{launches:?}");
            assert!(times.len() as u64 <= times.iter().sum::<u64>() * 11 / 10 / pace_ns + 6);
            assert!(!cursor.has_long_workgroups);
        }
    }

    #[test]
    fn workgroups_that_no_slice_can_shorten_are_noticed() {
        let launches = [(100, 1_000_000)];
        let (timings, segments) = unmeasured(&launches);
        assert!(run(&timings, &segments, &launches).1.has_long_workgroups);
    }
}
