//! End-to-end tests: the real binary, over HTTP and its command line, on every device present.

// What the tests are written with.
mod descriptor;
mod model;
mod projects;
mod wire;

mod answers;
mod commands;
mod events;
mod expressions;
mod guest_examples;
mod sdks;
mod auth;
mod batching;
mod candidates;
mod cli;
mod contract;
mod crashes;
mod examples;
mod explain;
mod formats;
mod kernels;
mod limits;
mod modules;
mod neighbours;
mod npy;
mod outputs;
mod queue;
mod quotas;
mod repeat;
mod requests;
mod settings;
mod stored;
mod tenants;
mod tensors;
mod tiers;
