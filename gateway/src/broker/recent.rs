use std::collections::VecDeque;
use std::sync::Arc;

use parking_lot::Mutex;

/// The `N` things used last. They are searched in that order, which for a few beats hashing.
#[repr(align(128))]
pub struct Recent<T, const N: usize>(Mutex<VecDeque<Arc<T>>>);

impl<T, const N: usize> Default for Recent<T, N> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<T, const N: usize> Recent<T, N> {
    /// The wanted thing, which `make` may supply if it is not here.
    pub fn find(
        &self,
        wanted: impl Fn(&T) -> bool,
        make: impl FnOnce() -> Option<T>,
    ) -> Option<Arc<T>> {
        let mut items = self.0.lock();
        let item = match items.iter().position(|item| wanted(item)) {
            Some(0) => return items.front().cloned(),
            Some(position) => items.remove(position)?,
            None => Arc::new(make()?),
        };
        items.truncate(N - 1);
        items.push_front(item.clone());
        Some(item)
    }
}
