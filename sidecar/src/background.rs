//! Work that no job waits for: better routes, and plans for batches. Tenants take turns at it.

use std::collections::VecDeque;
use std::sync::Arc;

use hashlink::LinkedHashMap;
use parking_lot::{Condvar, Mutex, MutexGuard};
use wavegate_wave::limits;

use crate::state::STACK_BYTES;

#[derive(Default)]
pub struct Background {
    /// The tenant that has waited longest for a turn is first.
    tenants: Mutex<LinkedHashMap<u64, Backlog>>,
    arrival: Condvar,
}

#[derive(Default)]
struct Backlog {
    tasks: VecDeque<Box<dyn FnOnce() + Send>>,
    threads: usize,
}

impl Background {
    pub fn start() -> std::io::Result<Arc<Self>> {
        let background = Arc::new(Self::default());
        for _ in 0..limits::BACKGROUND_THREADS {
            let (background, thread) = (background.clone(), std::thread::Builder::new());
            thread
                .name("background".into())
                .stack_size(STACK_BYTES)
                .spawn(move || background.work())?;
        }
        Ok(background)
    }

    pub fn spawn(&self, tenant: u64, task: impl FnOnce() + Send + 'static) {
        let mut tenants = self.tenants.lock();
        if !tenants.contains_key(&tenant) {
            tenants.insert(tenant, Backlog::default());
        }
        tenants[&tenant].tasks.push_back(Box::new(task));
        self.arrival.notify_one();
    }

    fn work(&self) {
        let mut tenants = self.tenants.lock();
        loop {
            let has_turn = |(_, backlog): &(_, &mut Backlog)| {
                backlog.threads < limits::TENANT_BACKGROUND_THREADS
            };
            let next = tenants.iter_mut().filter(has_turn).find_map(|(&tenant, backlog)| {
                backlog.tasks.pop_front().inspect(|_| backlog.threads += 1).map(|it| (tenant, it))
            });
            let Some((tenant, task)) = next else {
                self.arrival.wait(&mut tenants);
                continue;
            };
            MutexGuard::unlocked(&mut tenants, task);
            let backlog = tenants.to_back(&tenant).expect("it stays while it has a thread");
            backlog.threads -= 1;
            if backlog.threads == 0 && backlog.tasks.is_empty() {
                tenants.remove(&tenant);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;
    use std::time::Duration;

    use super::*;

    #[test]
    fn one_tenants_endless_tasks_leave_threads_for_another() {
        let (background, blocked) = (Background::start().unwrap(), Arc::new(Mutex::new(())));
        let _held = blocked.lock();
        for _ in 0..100 {
            let blocked = blocked.clone();
            background.spawn(1, move || drop(blocked.lock()));
        }
        let (done, heard) = mpsc::channel();
        background.spawn(2, move || done.send(()).unwrap());
        heard.recv_timeout(Duration::from_secs(60)).unwrap();
    }
}
