//! From a program of primitives to what a device runs. This crate calls no driver.
//!
//! Fusion groups primitives into the steps of a [`plan::Plan`]. Scheduling turns steps into
//! kernels in one IR and the commands that launch them, and one writer prints the kernels as
//! CUDA or OpenCL C.
#![forbid(unsafe_code)]

pub mod fuse;
pub mod ir;
pub mod memory;
pub mod plan;
pub mod schedule;
pub mod shader;
pub mod target;
pub mod write;
