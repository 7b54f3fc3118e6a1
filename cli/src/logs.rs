//! The log, on standard error. A service's children write to the same one in the same way.

use std::io::{IsTerminal, stderr};

use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

/// A service logs JSON lines, unless a person is reading. Other commands report their failures
/// themselves, and log only what went wrong inside.
pub fn start(is_service: bool) {
    let log = tracing_subscriber::fmt().with_writer(stderr).with_target(false);
    // The store says in its own words when it is out of touch.
    let quiet = Targets::new().with_default(Level::INFO).with_target("async_nats", Level::WARN);
    if !is_service {
        log.with_max_level(Level::WARN).init();
    } else if stderr().is_terminal() {
        log.finish().with(quiet).init();
    } else {
        log.json().flatten_event(true).finish().with(quiet).init();
    }
}
