//! Progress on standard error. It is drawn only on a terminal, and cleared when it is dropped.

use std::time::Duration;

pub use indicatif::HumanBytes as Bytes;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

const TICK: Duration = Duration::from_millis(100);
const SPINNER: &str = "{spinner} {msg} {elapsed}";
const STEPS: &str = "{spinner} {msg} {wide_bar} {human_pos}/{human_len}, {eta} left";
const BYTES: &str = "{spinner} {msg} {wide_bar} {bytes}/{total_bytes}, {elapsed}";

pub fn spinner(doing: &str) -> ProgressBar {
    let bar = ProgressBar::no_length().with_style(style(SPINNER)).with_message(doing.to_owned());
    bar.enable_steady_tick(TICK);
    bar.with_finish(ProgressFinish::AndClear)
}

pub fn transfer(doing: &str, bytes: u64) -> ProgressBar {
    let bar = spinner(doing);
    bar.set_length(bytes);
    bar.with_style(style(BYTES))
}

/// Turns a spinner into a bar.
pub fn show_steps(bar: &ProgressBar, done: u64, total: u64) {
    bar.set_length(total);
    bar.set_position(done);
    bar.set_style(style(STEPS));
}

fn style(template: &str) -> ProgressStyle {
    ProgressStyle::with_template(template).expect("the template is valid")
}
