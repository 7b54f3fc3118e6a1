use std::collections::VecDeque;
use std::sync::{Arc, OnceLock};

use arc_swap::{ArcSwap, Guard};
use parking_lot::Mutex;

/// Changing the usual thing is slow, so only one in this many other finds does.
pub const FINDS_FOR_CHANGE: u32 = 64;

/// To be used at once, since a thread has only a few of these that count nowhere.
pub type Found<T> = Guard<Arc<T>>;

/// The `N` things used last. They are searched in that order, which for a few beats hashing.
#[repr(align(128))]
pub struct Recent<T, const N: usize> {
    /// Workers find this one without writing to anything. It is changed under the lock.
    usual: OnceLock<ArcSwap<T>>,
    /// With the number of finds among them.
    others: Mutex<(VecDeque<Arc<T>>, u32)>,
}

impl<T, const N: usize> Default for Recent<T, N> {
    fn default() -> Self {
        Self { usual: OnceLock::new(), others: Mutex::default() }
    }
}

impl<T, const N: usize> Recent<T, N> {
    /// The wanted thing, which `make` may supply if it is not here.
    pub fn find(
        &self,
        wanted: impl Fn(&T) -> bool,
        make: impl FnOnce() -> Option<T>,
    ) -> Option<Found<T>> {
        let usual = || self.usual.get().map(|usual| usual.load()).filter(|item| wanted(item));
        usual().or_else(|| {
            let (others, finds) = &mut *self.others.lock();
            if let Some(item) = usual() {
                return Some(item);
            }
            let item = match others.iter().position(|item| wanted(item)) {
                Some(position) => others.remove(position)?,
                None => Arc::new(make()?),
            };
            *finds = (*finds + 1) % FINDS_FOR_CHANGE;
            match self.usual.get() {
                None => _ = self.usual.set(ArcSwap::new(item.clone())),
                Some(usual) if *finds == 0 => others.push_front(usual.swap(item.clone())),
                Some(_) => others.push_front(item.clone()),
            }
            others.truncate(N - 1);
            Some(Guard::from_inner(item))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_fits_is_made_once_and_no_more_is_kept() {
        let (recent, mut random) = (Recent::<u32, 4>::default(), fastrand::Rng::with_seed(1));
        let mut made = 0;
        for number in (0..1000).map(|_| random.u32(..4)) {
            let make = || Some(number).inspect(|_| made += 1);
            assert_eq!(**recent.find(|&other| other == number, make).unwrap(), number);
        }
        assert_eq!(made, 4);
        (4..100).for_each(|number| _ = recent.find(|_| false, || Some(number)));
        let is_kept = |number: &u32| recent.find(|other| other == number, || None).is_some();
        assert_eq!((0..100).filter(is_kept).count(), 4);
    }
}
