//! Drives the real `wavegate` binary as its users do. It links none of the product's crates.
//!
//! | variable | meaning |
//! | --- | --- |
//! | `WAVEGATE_TEST_BINARY` | The binary, if it is not beside the test executable. |
//! | `WAVEGATE_TEST_DEVICES` | Kinds of device, such as `cpu,cuda`, to test and to insist on. |
//! | `WAVEGATE_TEST_ROOT` | The folder with the README, the examples and the built guests. |

mod client;
mod cluster;
mod device;
mod models;
mod place;
mod process;
mod proxy;
mod reply;
mod server;

pub use client::{Client, Request};
pub use cluster::{Link, Nats, Node};
pub use device::{Device, devices};
pub use models::{MODEL_TIMEOUT_MS, models};
pub use place::{isolated, root, skip, wavegate};
pub use process::{PATIENCE, Process, eventually};
pub use reply::Reply;
pub use server::{Server, Setup};
