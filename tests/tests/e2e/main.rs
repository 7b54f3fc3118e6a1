//! End-to-end tests: the real binary, over HTTP and its command line, on every device present.

// What the tests are written with.
mod descriptor;
mod model;
mod projects;
mod wire;

mod accounts;
mod answers;
mod auth;
mod backups;
mod batching;
mod candidates;
mod checkpoints;
mod cli;
mod commands;
mod contract;
mod crashes;
mod events;
mod examples;
mod explain;
mod expressions;
mod faults;
mod formats;
mod guest_examples;
mod kernels;
mod limits;
mod modules;
mod neighbours;
mod npy;
mod onnx_models;
mod outputs;
mod overload;
mod queue;
mod quotas;
mod repeat;
mod requests;
mod rows;
mod sdks;
mod settings;
mod stored;
mod tenants;
mod tensors;
mod tiers;
mod tls;
mod tokens;
