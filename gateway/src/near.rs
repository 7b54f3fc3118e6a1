//! References to what all workers use. Counting in an `Arc` that other cores count in too is a
//! cache miss each time, and a job would have a dozen of those.

use std::any::Any;
use std::cell::RefCell;
use std::ops::Deref;
use std::sync::{Arc, Weak};

/// How many things a thread remembers.
const REMEMBERED: usize = 16;

/// One thread's references to a thing all share one of its `Arc`s. A clone is a plain `Arc`.
#[expect(clippy::redundant_allocation, reason = "only one core counts in the outer one")]
pub struct Near<T>(Arc<Arc<T>>);

/// It keeps nothing alive, so an address counts only while its reference does.
#[derive(Default)]
struct Memory {
    addresses: [usize; REMEMBERED],
    references: [Option<Weak<dyn Any + Send + Sync>>; REMEMBERED],
    oldest: usize,
}

thread_local! {
    static MEMORY: RefCell<Memory> = RefCell::default();
}

impl<T: Send + Sync + 'static> Near<T> {
    pub fn to(shared: &Arc<T>) -> Self {
        let address = Arc::as_ptr(shared).addr();
        MEMORY.with_borrow_mut(|memory| {
            let known = memory.addresses.iter().position(|&other| other == address);
            let alive = known.and_then(|at| memory.references[at].as_ref()?.upgrade());
            if let Some(Ok(reference)) = alive.map(Arc::downcast) {
                return Self(reference);
            }
            let at = known.unwrap_or_else(|| {
                memory.oldest = (memory.oldest + 1) % REMEMBERED;
                memory.oldest
            });
            let reference = Arc::new(shared.clone());
            memory.addresses[at] = address;
            memory.references[at] = Some(Arc::downgrade(&reference) as _);
            Self(reference)
        })
    }
}

impl<T> Deref for Near<T> {
    type Target = Arc<T>;

    fn deref(&self) -> &Arc<T> {
        &self.0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn references_share_a_count_and_keep_nothing_after_they_end() {
        let things = Vec::from_iter((0..3 * REMEMBERED).map(Arc::new));
        for _ in 0..2 {
            let pairs = Vec::from_iter(things.iter().map(|it| [Near::to(it), Near::to(it)]));
            for (number, [first, second]) in pairs.iter().enumerate() {
                assert_eq!((***first, ***second, Arc::strong_count(first)), (number, number, 2));
            }
        }
        assert!(things.iter().all(|thing| Arc::strong_count(thing) == 1));
    }
}
