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
const LAUNCHES_PER_TEST: usize = 48;
const TURNS_PER_TEST: usize = 16;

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
