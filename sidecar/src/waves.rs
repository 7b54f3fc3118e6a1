//! Each plan arrives with a copy of its wave, which can be far larger than its program.

use std::sync::{Arc, Weak};

use foldhash::HashMap;
use parking_lot::Mutex;
use wavegate_protocol::PlanSpec;
use wavegate_wave::LinkedWave;

/// The one copy that all the plans of a wave keep.
#[derive(Default)]
pub struct Waves(Mutex<HashMap<u64, Weak<LinkedWave>>>);

impl Waves {
    pub fn share(&self, spec: PlanSpec) -> PlanSpec {
        let mut waves = self.0.lock();
        let known = waves.entry(spec.wave_id).or_default();
        let wave = known.upgrade().unwrap_or_else(|| spec.wave.clone());
        *known = Arc::downgrade(&wave);
        PlanSpec { wave, ..spec }
    }

    pub fn sweep(&self) {
        self.0.lock().retain(|_, wave| wave.strong_count() > 0);
    }
}
