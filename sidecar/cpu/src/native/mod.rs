//! `generic-native-cpu` and `specialized-native-cpu`: the compiler's kernels as machine code, by
//! Cranelift. A generic kernel takes shapes as arguments and serves every wave that has its form.
//! A specialized one has them as constants, and serves only launches with exactly those values.

mod builtin;
mod emit;
mod items;
mod kernels;
mod operation;

use std::collections::HashSet;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use smallvec::SmallVec;
use wavegate_compiler::plan::{Buffer, MatMul, Nest, Plan, Step, Term, TermKind};
use wavegate_compiler::schedule::{self, Command, Launch, Schedule, Tier};
use wavegate_compiler::target::Target;
use wavegate_device::Result;
use wavegate_wave::limits::COMPILED_STEPS;
use wavegate_wave::program::{Op, Value};

use self::items::Frames;
use self::kernels::{Compiled, Source};
pub use self::kernels::{Kernels, serve_compiler};
use crate::loops;
use crate::route::{Cost, Draft, Executable};
use crate::run::{Outcome, Run};
use crate::workspace::room;

/// A launch is cut into so many tasks for each core.
const TASKS_PER_CORE: usize = 4;
const COMPILE_TIME: Duration = Duration::from_micros(500);
const COMPILE_TIME_PER_VARIABLE: Duration = Duration::from_micros(10);
const LAUNCH_NS: f64 = 50.0;
const OPERATION_NS: f64 = 0.25;
/// Calling the arithmetic for one element, besides its own work.
const CALL_NS: f64 = 8.0;
const BYTE_NS: f64 = 0.1;
/// What knowing the shapes leaves of the time.
const SPECIALIZED_SHARE: f64 = 0.9;

#[derive(Clone, Copy, PartialEq)]
pub enum Shapes {
    Arguments,
    Constants,
}

pub fn schedule(plan: &Plan, cores: usize) -> Result<Arc<Schedule>, String> {
    fn count(step: &Step) -> usize {
        if let Step::Repeat(repeat) = step { repeat.body.iter().map(count).sum() } else { 1 }
    }
    if !cfg!(any(target_arch = "x86_64", target_arch = "aarch64")) {
        return Err("native code is made only for x86-64 and AArch64".into());
    }
    match plan.steps.iter().map(count).sum() {
        ..=COMPILED_STEPS => {
            schedule::schedule(plan, &Target::cpu(cores), Tier::Generated).map(Arc::new)
        }
        steps => {
            Err(format!("the wave has {steps} steps, and at most {COMPILED_STEPS} are compiled"))
        }
    }
}

/// A guess at the time that a step spends in calls, which a schedule counts as simple operations.
fn calls_ns(buffers: &[Buffer], step: &Step) -> f64 {
    let in_nest = |nest: &Nest| {
        let call_ns = |term: &Term| match term.kind {
            TermKind::Map(op, ref args) => {
                let argument = nest.terms[args[0].0].dtype;
                let own_ns = loops::cost_ns(op, argument);
                let converts_half = op == Op::Cast && (argument.is_half() || term.dtype.is_half());
                if converts_half || argument.is_float() && own_ns >= loops::FUNCTION_NS {
                    CALL_NS + own_ns
                } else {
                    0.0
                }
            }
            _ => 0.0,
        };
        // A pass over the columns computes again what it needs of the earlier ones.
        let passes = nest.stages().iter().map(|stage| stage.reductions).fold(1, usize::max);
        (passes * nest.row_count() * nest.column_count()) as f64
            * nest.terms.iter().map(call_ns).sum::<f64>()
    };
    match step {
        Step::Nest(nest) => in_nest(nest),
        Step::MatMul(MatMul { left, k, epilogue, .. }) => {
            let widened = if buffers[left.buffer.0].dtype.is_half() { *k } else { 0 };
            in_nest(epilogue) + CALL_NS * widened as f64 * epilogue.row_count() as f64
        }
        Step::Repeat(repeat) => repeat.body.iter().map(|step| calls_ns(buffers, step)).sum(),
        _ => 0.0,
    }
}

pub fn draft(
    plan: &Plan,
    schedule: Arc<Schedule>,
    shapes: Shapes,
    kernels: &Arc<Kernels>,
    cores: usize,
) -> Draft {
    let (work, mut cost) = (schedule.work, Cost::default());
    let share = if shapes == Shapes::Constants { SPECIALIZED_SHARE } else { 1.0 };
    cost.add(work.launches as f64 * LAUNCH_NS, 1);
    cost.add(share * (work.operations as f64 * OPERATION_NS + work.bytes as f64 * BYTE_NS), cores);
    cost.add(plan.steps.iter().map(|step| calls_ns(&plan.buffers, step)).sum(), cores);
    let (literals, scratch_bytes) = (schedule.literals.clone(), schedule.scratch_bytes);
    let frames = schedule.kernels.iter().filter_map(|kernel| Frames::of(kernel));
    let workspace_bytes = frames.map(|frames| room::<u8>(frames.bytes)).max().unwrap_or(0);
    let native =
        Native { schedule, shapes, kernels: kernels.clone(), cores, calls: OnceLock::new() };
    Draft { executable: Box::new(native), literals, scratch_bytes, workspace_bytes, cost }
}

struct Native {
    schedule: Arc<Schedule>,
    shapes: Shapes,
    kernels: Arc<Kernels>,
    cores: usize,
    calls: OnceLock<Vec<Call>>,
}

enum Call {
    Launch { code: Arc<Compiled>, launch: Launch, arguments: Vec<u64> },
    Repeat { running: schedule::Place, body: Vec<Call> },
}

impl Native {
    fn source(&self, launch: &Launch) -> Source {
        let constants = (self.shapes == Shapes::Constants).then(|| launch.arguments.clone());
        Source { kernel: self.schedule.kernels[launch.kernel].clone(), constants }
    }

    fn sources(&self, commands: &[Command], found: &mut HashSet<Source>) {
        for command in commands {
            match command {
                Command::Launch(launch) => _ = found.insert(self.source(launch)),
                Command::Repeat(repeat) => self.sources(&repeat.body, found),
                _ => unreachable!("the target has no libraries"),
            }
        }
    }

    fn compile(&self, commands: &[Command]) -> Result<Vec<Call>> {
        let compile = |command: &Command| match command {
            Command::Launch(launch) => Ok(Call::Launch {
                code: self.kernels.get(self.source(launch))?,
                launch: launch.clone(),
                arguments: launch.arguments.iter().map(|argument| argument.bits()).collect(),
            }),
            Command::Repeat(repeat) => {
                Ok(Call::Repeat { running: repeat.running, body: self.compile(&repeat.body)? })
            }
            _ => unreachable!("the target has no libraries"),
        };
        commands.iter().map(compile).collect()
    }

    fn call(&self, run: &Run, call: &Call) -> Outcome {
        match call {
            Call::Launch { code, launch, arguments } => self.launch(run, code, launch, arguments),
            Call::Repeat { running, body } => {
                run.repeat(*running, || body.iter().try_for_each(|call| self.call(run, call)))
            }
        }
    }

    fn launch(&self, run: &Run, code: &Compiled, launch: &Launch, arguments: &[u64]) -> Outcome {
        let buffers: SmallVec<[_; 8]> =
            launch.buffers.iter().map(|&place| run.at(place).address()).collect();
        run.in_parts(launch.groups as usize, |part| {
            let together = part.len().div_ceil(self.cores * TASKS_PER_CORE);
            run.pieces(part.len(), together, &|groups| {
                // SAFETY: this task starts no other.
                let frames = code.frames(unsafe { run.workspace() });
                groups.map(|group| part.start + group).try_for_each(|group| {
                    // SAFETY: the schedule keeps the kernel inside these buffers. Only a tenant's
                    // workgroups can meet, in memory that Rust does not touch meanwhile.
                    unsafe { code.call(&buffers, arguments, run.stop, frames, group as u32) };
                    run.check()
                })
            })
        })
    }
}

impl Executable for Native {
    fn products(&self) -> Vec<Vec<Value>> {
        fn launches(command: &Command) -> usize {
            if let Command::Repeat(it) = command { it.body.iter().map(launches).sum() } else { 1 }
        }
        let mut rest = self.schedule.products.iter();
        let stored = |command| rest.by_ref().take(launches(command)).flatten().copied().collect();
        self.schedule.commands.iter().map(stored).collect()
    }

    fn preparation(&self) -> Duration {
        let mut sources = HashSet::new();
        if self.calls.get().is_none() {
            self.sources(&self.schedule.commands, &mut sources);
        }
        let missing = sources.iter().filter(|source| !self.kernels.has(source));
        missing
            .map(|source| {
                COMPILE_TIME + COMPILE_TIME_PER_VARIABLE * source.kernel.variables.len() as u32
            })
            .sum()
    }

    fn build(&self) -> Result<()> {
        if self.calls.get().is_none() {
            let calls = self.compile(&self.schedule.commands)?;
            self.calls.get_or_init(|| calls);
        }
        Ok(())
    }

    fn run(&self, run: &Run) -> Outcome {
        self.calls.get().expect("the route is built").iter().try_for_each(|call| {
            let label =
                if let Call::Launch { launch, .. } = call { launch.label } else { "repeat" };
            run.timed(label, || self.call(run, call))
        })
    }
}
