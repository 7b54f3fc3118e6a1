//! The process that users talk to: HTTP, tenants, jobs and the broker. It loads no driver, and of
//! the sidecar's crates it knows only `wave` and `protocol`.
//!
//! Its children are the running binary itself, which must give three subcommands their standard
//! input as a socket: `sidecar DEVICE`, `describe KIND`, `compile` (see [`serve_compiler`]) and
//! `translate` (see [`serve_translator`]).
#![deny(unsafe_code)]

mod blocking;
mod broker;
mod compiler;
mod config;
mod elements;
mod http;
mod job;
mod metrics;
mod near;
mod npy;
mod peers;
mod queue;
mod safetensors;
mod server;
mod service;
mod tenants;
mod text;
mod time;
mod translator;
mod upkeep;
mod worker;

pub use broker::{Inventory, Unavailable};
pub use compiler::serve_compiler;
pub use config::Config;
pub use http::{job_schema, openapi};
pub use server::{Server, Tls};
pub use service::Service;
pub use tenants::{copy_from_cluster, move_into_cluster, new_token};
pub use text::decode_text;
pub use translator::serve_translator;
