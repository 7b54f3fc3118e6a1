//! The waves and contracts of one job's expressions. A loop finds them here, where it takes no
//! lock that other jobs take and makes no digest.

use std::hash::{BuildHasher, Hash, Hasher};
use std::sync::Arc;

use foldhash::HashMap;
use smallvec::SmallVec;
use wavegate_wave::json::NameOr;
use wavegate_wave::{Result, TensorType, limits};

use super::habits::Pattern;
use super::text::{Name, Written};
use super::{Operand, Recipe};
use crate::broker::ReadyWave;
use crate::job::descriptor::Job;

#[derive(Default)]
pub struct KnownWaves {
    /// By their JSON.
    waves: HashMap<String, Known>,
    text_bytes: usize,
    /// The outputs of operators that have been checked, by [`Recipe::write_key`].
    types: HashMap<Vec<u8>, Arc<[TensorType]>>,
    types_bytes: usize,
    key: Vec<u8>,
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
        let wave = job.tenant.wave(&job.view, &NameOr::Inline(&json)).await?.clone();
        let names: Vec<_> = (0..inputs.len()).map(|at| Name::Input(at).to_string()).collect();
        let names: SmallVec<[&str; 4]> = names.iter().map(String::as_str).collect();
        let known = Known { order: wave.linked.order_inputs(&names)?, wave };
        let found = arrange(&known);
        if self.waves.len() == limits::GUEST_WAVES || self.text_bytes > limits::ARGUMENT_BYTES {
            self.waves.clear();
            self.text_bytes = 0;
        }
        self.text_bytes += json.len();
        self.waves.insert(json, known);
        Ok(found)
    }

    /// The recipe's outputs, if one like it has been checked, and its pattern.
    pub fn types(&mut self, recipe: &Recipe) -> (Option<Arc<[TensorType]>>, Pattern) {
        recipe.write_key(&mut self.key);
        let mut pattern = self.types.hasher().build_hasher();
        pattern.write(&self.key);
        recipe.values().for_each(|value| value.new_pattern().hash(&mut pattern));
        (self.types.get(&self.key).cloned(), pattern.finish())
    }

    /// Only for a recipe whose outputs do not depend on its tensors' elements.
    pub fn remember_types(&mut self, recipe: &Recipe, types: Arc<[TensorType]>) {
        if self.types_bytes > limits::ARGUMENT_BYTES {
            self.types.clear();
            self.types_bytes = 0;
        }
        recipe.write_key(&mut self.key);
        self.types_bytes += self.key.len() + size_of_val(&*types);
        self.types.insert(self.key.clone(), types);
    }
}

impl Recipe {
    /// Bytes that tell it from any recipe with another contract.
    fn write_key(&self, key: &mut Vec<u8>) {
        key.clear();
        key.extend([self.outputs, self.operands.len()].map(usize::to_le_bytes).as_flattened());
        for operand in &self.operands {
            let (kind, ty, elements) = match operand {
                Operand::Absent => {
                    key.push(b'a');
                    continue;
                }
                Operand::Constant(tensor) => (b'c', tensor.ty(), tensor.bytes()),
                Operand::Value(value) => (b'v', value.ty(), &[][..]),
            };
            key.extend([kind, ty.dtype() as u8, ty.rank() as u8]);
            ty.shape().iter().for_each(|extent| key.extend(extent.to_le_bytes()));
            key.extend(elements);
        }
        key.extend(self.head.as_bytes());
    }
}
