//! The log, on standard error. A service's children write to the same one in the same way.

use std::io::{IsTerminal, stderr};

use tracing::Level;

/// A service logs JSON lines, unless a person is reading. Other commands report their failures
/// themselves, and log only what went wrong inside.
pub fn start(is_service: bool) {
    let log = tracing_subscriber::fmt().with_writer(stderr).with_target(false);
    if !is_service {
        log.with_max_level(Level::WARN).init();
    } else if stderr().is_terminal() {
        log.init();
    } else {
        log.json().flatten_event(true).init();
    }
}
