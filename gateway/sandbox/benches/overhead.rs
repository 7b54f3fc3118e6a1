//! What a job's sandbox costs: a fresh instance of the runner, its host calls and its teardown.
//!
//! `cargo bench -p wavegate-sandbox`

#[path = "../tests/sandbox/mock.rs"]
mod mock;

use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use rustix::time::{ClockId, clock_gettime};
use tokio::task::JoinSet;
use wavegate_sandbox::{Limits, Sandbox};

use crate::mock::{Mock, vector};

const JOBS: u32 = 256_000;

fn main() {
    for which in ["first", "next"] {
        let started = Instant::now();
        let _sandbox = Sandbox::new(256).unwrap();
        println!("the {which} sandbox starts in {:.1?}", started.elapsed());
    }
    let cores = thread::available_parallelism().unwrap().get();
    for (workers, in_flight) in [(1, 1), (1, 32), (cores, 32)] {
        let workers: Vec<_> =
            (0..workers).map(|_| thread::spawn(move || work(in_flight))).collect();
        let times: Vec<_> = workers.into_iter().map(|worker| worker.join().unwrap()).collect();
        println!("{in_flight} in flight; each worker's (all, guest) time a job: {times:.2?}");
    }
}

#[tokio::main(flavor = "current_thread")]
async fn work(in_flight: u32) -> (Duration, Duration) {
    let sandbox = Arc::new(Sandbox::new(256).unwrap());
    let limits =
        Limits { deadline: Instant::now() + Duration::from_secs(600), memory_bytes: 1 << 20 };
    let clients = (0..in_flight).map(|_| {
        let (sandbox, x) = (sandbox.clone(), vector(&[1.0]));
        async move {
            let mut guest_ns = 0;
            for _ in 0..JOBS / in_flight {
                let host = Mock { inputs: vec![("x".into(), x.clone())], ..Mock::default() };
                let outcome = sandbox.run(sandbox.runner(), host, limits).await;
                outcome.result.unwrap();
                guest_ns += outcome.guest_ns;
            }
            Duration::from_nanos(guest_ns)
        }
    });
    let guest: Duration = clients.collect::<JoinSet<_>>().join_all().await.into_iter().sum();
    let all = Duration::try_from(clock_gettime(ClockId::ThreadCPUTime)).unwrap();
    (all / JOBS, guest / JOBS)
}
