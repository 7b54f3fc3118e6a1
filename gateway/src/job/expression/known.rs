//! The waves of one job's expressions. A loop finds them here, where it takes no lock that other
//! jobs take and makes no digest.

use std::sync::Arc;

use foldhash::HashMap;
use smallvec::SmallVec;
use wavegate_wave::json::NameOr;
use wavegate_wave::{Result, limits};

use super::text::{Name, Written};
use crate::broker::ReadyWave;
use crate::job::descriptor::Job;

/// By their JSON.
#[derive(Default)]
pub struct KnownWaves {
    waves: HashMap<String, Known>,
    text_bytes: usize,
}

struct Known {
    wave: Arc<ReadyWave>,
    /// For each of the wave's inputs, the number in its name.
    order: SmallVec<[usize; 4]>,
}

impl KnownWaves {
    /// The wave, and its inputs in their order.
    pub async fn find<T: Clone>(
        &mut self,
        job: &Job,
        Written { json, inputs }: Written<T>,
    ) -> Result<(Arc<ReadyWave>, SmallVec<[T; 2]>)> {
        let arrange = |Known { wave, order }: &Known| {
            (wave.clone(), order.iter().map(|&number| inputs[number].clone()).collect())
        };
        if let Some(known) = self.waves.get(&json) {
            return Ok(arrange(known));
        }
        let wave = job.tenant.wave(&job.view, &NameOr::Inline(&json)).await?;
        let names: Vec<_> = (0..inputs.len()).map(|at| Name::Input(at).to_string()).collect();
        let names: SmallVec<[&str; 4]> = names.iter().map(String::as_str).collect();
        let known = Known { order: wave.linked.order_inputs(&names)?, wave };
        let found = arrange(&known);
        if self.waves.len() == limits::GUEST_WAVES || self.text_bytes > limits::ARGUMENT_BYTES {
            *self = Self::default();
        }
        self.text_bytes += json.len();
        self.waves.insert(json, known);
        Ok(found)
    }
}
