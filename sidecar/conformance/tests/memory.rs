//! Memory use against reservations. It counts for the whole process, so it is a test apart.

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use fastrand::Rng;
use serde_json::json;
use wavegate_conformance::workloads::{nodes, scalar, small_benchmarks};
use wavegate_conformance::{Bound, Case, compiles_slowly, devices, name, random, seeds, whole};
use wavegate_device::{Device, Route};
use wavegate_protocol::DeviceKind;
use wavegate_wave::Dtype;

/// What the CPU may take outside a frame, whatever the size of its tensors.
const WORKING_BYTES_PER_CORE: u64 = 1 << 20;

static HEAP_BYTES: AtomicU64 = AtomicU64::new(0);
static PEAK_HEAP_BYTES: AtomicU64 = AtomicU64::new(0);

#[global_allocator]
static ALLOCATOR: Counting = Counting;

struct Counting;

// SAFETY: it passes every call on to the system's allocator.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        let bytes = layout.size() as u64;
        PEAK_HEAP_BYTES.fetch_max(HEAP_BYTES.fetch_add(bytes, Relaxed) + bytes, Relaxed);
        // SAFETY: the caller's promise.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        HEAP_BYTES.fetch_sub(layout.size() as u64, Relaxed);
        // SAFETY: the caller's promise.
        unsafe { System.dealloc(pointer, layout) }
    }
}

/// The most that a new frame and its run take from the heap. A large frame is not on the heap.
fn heap_taken(route: &dyn Route, bound: &mut Bound) -> u64 {
    let before = HEAP_BYTES.load(Relaxed);
    PEAK_HEAP_BYTES.store(before, Relaxed);
    bound.run(&mut *route.frame(None).unwrap(), false);
    PEAK_HEAP_BYTES.load(Relaxed) - before
}

/// What a new frame and its run take from a provider, all of which must come back.
fn device_taken(device: &dyn Device, route: &dyn Route, bound: &mut Bound) -> u64 {
    let allocated = || match device.info().id.kind {
        DeviceKind::Cuda => wavegate_cuda::allocated_bytes(device.info().id.ordinal).unwrap(),
        _ => wavegate_opencl::allocated_bytes(),
    };
    let before = allocated();
    let mut frame = route.frame(None).unwrap();
    bound.run(&mut *frame, false);
    let taken = allocated() - before;
    drop(frame);
    assert!(taken > 0 && allocated() == before);
    taken
}

/// Has several intermediates, and a primitive of each kind that needs working memory.
fn large() -> Case {
    let nodes = nodes("a Neg x; b CumSum a axis; c,origins Sort b; d Add c x; y ReduceMax d");
    let wave = json!({"constants": {"axis": scalar(Dtype::I64, 0)}, "nodes": nodes, "outputs": ["y", "origins"]});
    Case::new(wave, &[("x", whole(&mut Rng::with_seed(0), Dtype::F64, &[1 << 19]))]).unwrap()
}

#[test]
fn a_frame_takes_no_more_than_its_reservation() {
    let cores = std::thread::available_parallelism().unwrap().get() as u64;
    for device in devices() {
        let is_cpu = device.info().id.kind == DeviceKind::Cpu;
        let random = seeds(if compiles_slowly(device) { 4 } else { 30 }).map(random::wave);
        let cases = if is_cpu { vec![large()] } else { random.chain(small_benchmarks()).collect() };
        for case in cases {
            let staging = case.staging(|_| true);
            let mut bound = Bound::new(device, case.program(), &staging, &case.operands);
            for route in device.routes(case.program(), &staging).routes {
                route.build().unwrap();
                let (taken, allowed) = match is_cpu {
                    true => (heap_taken(&*route, &mut bound), cores * WORKING_BYTES_PER_CORE),
                    false => (device_taken(device, &*route, &mut bound), route.frame_bytes()),
                };
                assert!(
                    taken <= allowed,
                    "{}: {taken} of {allowed} bytes: {}",
                    name(&*route),
                    case.wave
                );
            }
        }
    }
}
