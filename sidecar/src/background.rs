//! Work that no job waits for: better routes, and plans for batches. Tenants take turns at it.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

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
    /// `bill` hears of each task's tenant and time.
    pub fn start(
        bill: impl Fn(u64, Duration) + Clone + Send + 'static,
    ) -> std::io::Result<Arc<Self>> {
        let background = Arc::new(Self::default());
        for _ in 0..limits::BACKGROUND_THREADS {
            let (background, thread) = (background.clone(), std::thread::Builder::new());
            let bill = bill.clone();
            thread
                .name("background".into())
                .stack_size(STACK_BYTES)
                .spawn(move || background.work(bill))?;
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

    fn work(&self, bill: impl Fn(u64, Duration)) {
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
            MutexGuard::unlocked(&mut tenants, || {
                let started = Instant::now();
                task();
                bill(tenant, started.elapsed());
            });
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

    use super::*;

    #[test]
    fn one_tenants_endless_tasks_leave_threads_for_another_who_is_billed() {
        let (bill, bills) = mpsc::channel();
        let background = Background::start(move |tenant, time| _ = bill.send((tenant, time)));
        let (background, blocked) = (background.unwrap(), Arc::new(Mutex::new(())));
        let _held = blocked.lock();
        for _ in 0..100 {
            let blocked = blocked.clone();
            background.spawn(1, move || drop(blocked.lock()));
        }
        let work = Duration::from_millis(3);
        background.spawn(2, move || std::thread::sleep(work));
        let (tenant, billed) = bills.recv_timeout(Duration::from_secs(60)).unwrap();
        assert!(tenant == 2 && billed >= work);
    }
}
