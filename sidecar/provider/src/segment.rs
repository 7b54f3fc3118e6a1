//! Cuts a schedule into segments: stretches that a device runs with no help from the host.
//! Between them a run can be stopped, and calls that wait for the whole device get their turn.

use std::ops::Range;
use std::time::Duration;

use wavegate_compiler::schedule::{Command, Place, Repeat};

/// How long a segment should last, by the estimate.
const SEGMENT_TIME: Duration = Duration::from_millis(10);
/// Bounds the host's time to launch or record one segment.
const SEGMENT_STEPS: usize = 512;
/// Launches that a predicated loop makes between tests, so that testing costs little.
const LAUNCHES_PER_TEST: usize = 96;
const TURNS_PER_TEST: usize = 32;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Segment {
    /// Positions in [`Executable::steps`](crate::Executable::steps).
    pub steps: Range<usize>,
    /// How many times the steps run before `running` is read.
    pub turns: usize,
    /// A loop's flag, which decides the next segment.
    pub running: Option<Place>,
    /// Whether this is a loop's whole body, which a device may repeat while `running` is set.
    pub loops: bool,
    pub(crate) next_if_running: usize,
    pub(crate) next: usize,
}

impl Segment {
    /// The steps in the order they run, once for each turn.
    pub fn sequence(&self) -> impl Iterator<Item = usize> + use<> {
        std::iter::repeat_n(self.steps.clone(), self.turns).flatten()
    }
}

/// The launches and library calls of some commands, with loops opened up.
pub(crate) fn leaves(commands: &[Command]) -> Vec<&Command> {
    let opened = commands.iter().flat_map(|command| match command {
        Command::Repeat(repeat) => leaves(&repeat.body),
        leaf => vec![leaf],
    });
    opened.collect()
}

/// Segments over the commands' [`leaves`]. The first and the last each run exactly once.
pub(crate) fn cut(commands: &[Command], step_time: Duration) -> Vec<Segment> {
    let fitting = SEGMENT_TIME.as_nanos() / step_time.as_nanos().max(1);
    let longest = (fitting as usize).clamp(1, SEGMENT_STEPS);
    let mut cutter = Cutter { segments: Vec::new(), open: 0..0, longest };
    cutter.add(commands);
    cutter.close(None);
    cutter.segments
}

struct Cutter {
    segments: Vec<Segment>,
    /// The steps that belong to no segment yet.
    open: Range<usize>,
    longest: usize,
}

impl Cutter {
    fn add(&mut self, commands: &[Command]) {
        for command in commands {
            if let Command::Repeat(repeat) = command {
                self.add_loop(repeat);
                continue;
            }
            if self.open.len() == self.longest {
                self.close(None);
            }
            self.open.end += 1;
        }
    }

    fn add_loop(&mut self, repeat: &Repeat) {
        let before = self.close(Some(repeat.running));
        self.add(&repeat.body);
        let last = self.close(Some(repeat.running));
        self.segments[before].next = last + 1;

        let end = &mut self.segments[last];
        end.next_if_running = before + 1;
        end.loops = last == before + 1;
        if end.loops && repeat.predicated {
            let turns = self.longest.min(LAUNCHES_PER_TEST) / end.steps.len().max(1);
            end.turns = turns.clamp(1, TURNS_PER_TEST);
        }
    }

    /// Ends the open segment, and gives its position.
    fn close(&mut self, running: Option<Place>) -> usize {
        let next = self.segments.len() + 1;
        let steps = self.open.clone();
        self.open.start = self.open.end;
        let segment =
            Segment { steps, turns: 1, running, loops: false, next_if_running: next, next };
        self.segments.push(segment);
        next - 1
    }
}

#[cfg(test)]
mod tests {
    use wavegate_compiler::schedule::{Base, Launch};

    use super::*;

    fn launches(count: usize) -> Vec<Command> {
        let launch = Launch { kernel: 0, groups: 1, buffers: vec![], arguments: vec![], label: "" };
        vec![Command::Launch(launch); count]
    }

    /// The steps of each segment that runs, when loops' flags read as `flags` in turn.
    fn walk(segments: &[Segment], flags: &[bool]) -> Vec<Range<usize>> {
        let (mut flags, mut at, mut walked) = (flags.iter(), 0, Vec::new());
        while let Some(segment) = segments.get(at) {
            walked.push(segment.steps.clone());
            let running = segment.running.is_some() && *flags.next().unwrap();
            at = if running { segment.next_if_running } else { segment.next };
        }
        walked
    }

    #[test]
    fn slow_steps_and_long_lists_are_cut() {
        assert_eq!(walk(&cut(&launches(5), SEGMENT_TIME / 2), &[]), [0..2, 2..4, 4..5]);
        let many = cut(&launches(SEGMENT_STEPS + 1), Duration::ZERO);
        assert_eq!(walk(&many, &[]), [0..SEGMENT_STEPS, SEGMENT_STEPS..SEGMENT_STEPS + 1]);
    }

    #[test]
    fn a_body_that_is_cut_runs_whole_in_each_turn() {
        let running = Place { base: Base::Scratch, offset: 0 };
        let repeat = Command::Repeat(Repeat { running, body: launches(3), predicated: true });
        let segments = cut(&[launches(1), vec![repeat], launches(1)].concat(), SEGMENT_TIME / 2);
        assert!(segments.iter().all(|segment| segment.turns == 1 && !segment.loops));
        assert_eq!(walk(&segments, &[false]), [0..1, 4..5]);
        assert_eq!(walk(&segments, &[true, true, false]), [0..1, 1..3, 3..4, 1..3, 3..4, 4..5]);
    }
}
