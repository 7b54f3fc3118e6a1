//! Frames between runs. They stay charged, with their graphs, until the room is wanted.

use std::sync::{Arc, Weak};
use std::time::Instant;

use foldhash::HashMap;
use wavegate_device::Frame;
use wavegate_wave::limits;

use crate::charge::Charge;
use crate::plan::Plan;

pub struct ChargedFrame {
    pub frame: Box<dyn Frame>,
    pub charge: Charge,
}

#[derive(Default)]
pub struct IdleFrames {
    /// Each wave's are in the order in which they became idle.
    waves: HashMap<u64, Vec<IdleFrame>>,
    count: usize,
}

struct IdleFrame {
    frame: ChargedFrame,
    plan: Weak<Plan>,
    route: usize,
    since: Instant,
}

impl IdleFrames {
    pub fn park(&mut self, plan: &Arc<Plan>, route: usize, frame: ChargedFrame) {
        frame.charge.end_use();
        let frame = IdleFrame { frame, plan: Arc::downgrade(plan), route, since: Instant::now() };
        self.waves.entry(plan.spec.wave_id).or_default().push(frame);
        self.count += 1;
        if self.count > limits::IDLE_FRAMES {
            self.free_oldest();
        }
    }

    pub fn unpark(&mut self, plan: &Arc<Plan>, route: usize) -> Option<ChargedFrame> {
        self.take(plan, |idle| idle.plan.as_ptr() == Arc::as_ptr(plan) && idle.route == route)
    }

    /// A frame of the same wave at shapes that were used only once, so that a stream of ever-new
    /// shapes passes one frame along instead of leaving one behind for each.
    pub fn donor(&mut self, plan: &Arc<Plan>) -> Option<ChargedFrame> {
        self.take(plan, |idle| {
            idle.plan
                .upgrade()
                .is_some_and(|other| !Arc::ptr_eq(&other, plan) && other.planner.runs() == 1)
        })
    }

    fn take(&mut self, plan: &Plan, wanted: impl Fn(&IdleFrame) -> bool) -> Option<ChargedFrame> {
        let frames = self.waves.get_mut(&plan.spec.wave_id)?;
        let frame = frames.remove(frames.iter().rposition(wanted)?).frame;
        frame.charge.begin_use();
        self.count -= 1;
        Some(frame)
    }

    pub fn oldest(&self) -> Option<Instant> {
        self.waves.values().filter_map(|frames| Some(frames.first()?.since)).min()
    }

    pub fn free_oldest(&mut self) {
        let waves = self.waves.values_mut().filter(|frames| !frames.is_empty());
        if let Some(frames) = waves.min_by_key(|frames| frames[0].since) {
            frames.remove(0);
            self.count -= 1;
        }
    }

    /// Frees some of those that have been idle too long, or whose plans are gone.
    pub fn sweep(&mut self, now: Instant) {
        let least = self.count.saturating_sub(limits::SWEPT_FRAMES);
        self.waves.retain(|_, frames| {
            frames.retain(|idle| {
                let is_wanted =
                    idle.plan.strong_count() > 0 && now - idle.since < limits::FRAME_IDLE_TIME;
                let stays = is_wanted || self.count == least;
                self.count -= usize::from(!stays);
                stays
            });
            !frames.is_empty()
        });
    }
}
