//! The memory that the process really takes, against what a route reserves. It is one test in a
//! program of its own, so that nothing else allocates meanwhile.

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use fastrand::Rng;
use serde_json::json;
use wavegate_conformance::workloads::{list, matmul, node_with, nodes, price, search};
use wavegate_conformance::{Bound, Case, name, random, seeds, whole};
use wavegate_device::{Device, Route, Staging};
use wavegate_protocol::Candidate;
use wavegate_wave::Dtype::F32;

/// A frame's lists of its tensors, and the pool's own bookkeeping.
const LISTS_BYTES: usize = 16 << 10;
/// Each thread's stack and heap are touched a page at a time.
const THREAD_BYTES: usize = 256 << 10;
/// The library keeps a buffer as large as the second cache for each thread.
const LIBRARY_BYTES: usize = 2 << 20;

#[global_allocator]
static HEAP: Counted = Counted { now: AtomicUsize::new(0), peak: AtomicUsize::new(0) };

struct Counted {
    now: AtomicUsize,
    peak: AtomicUsize,
}

// SAFETY: the system's allocator does the work.
unsafe impl GlobalAlloc for Counted {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        self.peak.fetch_max(self.now.fetch_add(layout.size(), Relaxed) + layout.size(), Relaxed);
        // SAFETY: the contract is the same.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, start: *mut u8, layout: Layout) {
        self.now.fetch_sub(layout.size(), Relaxed);
        // SAFETY: the contract is the same.
        unsafe { System.dealloc(start, layout) }
    }
}

/// Large blocks are mapped, which the allocator does not see.
fn resident_bytes() -> usize {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix("RssAnon:")).unwrap();
    line.split_whitespace().next().unwrap().parse::<usize>().unwrap() << 10
}

/// How much the heap's peak and the resident memory grow, from making a frame to the end of a run.
fn growth(cpu: &dyn Device, case: &Case, staging: &Staging, route: &dyn Route) -> [usize; 2] {
    let mut bound = Bound::new(cpu, case.program(), staging, &case.operands);
    cpu.trim(0);
    let (heap, resident) = (HEAP.now.load(Relaxed), resident_bytes());
    HEAP.peak.store(heap, Relaxed);
    let mut frame = route.frame(None).unwrap();
    bound.run(&mut *frame, false);
    [HEAP.peak.load(Relaxed).saturating_sub(heap), resident_bytes().saturating_sub(resident)]
}

fn large_cases() -> Vec<Case> {
    let rng = &mut Rng::with_seed(0);
    let inputs = [
        ("a", whole(rng, F32, &[1, 32, 12, 12])),
        ("w", whole(rng, F32, &[32, 32, 3, 3])),
        ("v", whole(rng, F32, &[4, 16_000])),
    ];
    let waves = [
        vec![node_with("y Conv a w", json!({}))],
        nodes("y,at TopK v k"),
        nodes("t Transpose v; y Softmax t"),
    ];
    let case = |nodes| {
        let wave = json!({"constants": {"k": list(&[9000])}, "nodes": nodes, "outputs": ["y"]});
        Case::new(wave, &inputs).unwrap()
    };
    let benchmarks = [price(100_000), search(16, 400), matmul(F32, [300, 300, 20])];
    waves.into_iter().map(case).chain(benchmarks).collect()
}

#[test]
fn a_run_stays_within_its_reservation_and_gives_it_back() {
    let cpu = &*wavegate_cpu::open();
    let threads = 1 + std::thread::available_parallelism().unwrap().get();
    // This starts a lane's threads.
    let first = matmul(F32, [300, 300, 20]);
    assert_eq!(first.check(cpu, &first.staging(|_| true)), [""; 0]);

    let mut most_resident = 0;
    for case in large_cases().into_iter().chain(seeds(30).map(random::wave)) {
        let staging = case.staging(|_| true);
        for route in cpu.routes(case.program(), &staging).routes {
            route.build().unwrap();
            let [heap, resident] = growth(cpu, &case, &staging, &*route);
            let reserved = route.frame_bytes() as usize;
            // The library allocates for its largest block, and touches only what this one needs.
            let is_library = route.candidates().contains(Candidate::CpuLibrary);
            let slack = threads * (THREAD_BYTES + usize::from(is_library) * LIBRARY_BYTES);
            assert!(
                (is_library || heap <= reserved + LISTS_BYTES) && resident <= reserved + slack,
                "{} reserved {reserved} bytes, and took {heap} of heap and {resident} in all: {}",
                name(&*route),
                case.wave,
            );
            most_resident = most_resident.max(resident);
        }
    }
    assert!(most_resident > 1 << 20, "the measure does not see frames");

    let case = price(1 << 19);
    let staging = case.staging(|_| true);
    growth(cpu, &case, &staging, &*cpu.routes(case.program(), &staging).routes[0]);
    let spare = resident_bytes();
    cpu.trim(0);
    assert!(spare - resident_bytes() >= 8 << 20, "freed mappings were not kept, or not given up");
}
