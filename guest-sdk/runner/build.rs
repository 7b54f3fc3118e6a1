//! Lays memory out so that a small job dirties one 4 KiB page, since the host resets each dirty
//! page after every job: the stack's top, the data and the heap's start all lie in the same one.

const STACK_BYTES: usize = (16 << 10) + 512;

fn main() {
    println!("cargo::rustc-link-arg-cdylib=-zstack-size={STACK_BYTES}");
    // The heap is the rest of the first 64 KiB.
    println!("cargo::rustc-link-arg-cdylib=--initial-heap=0");
}
