//! Watches the processes that a test's server starts.

use std::time::{Duration, Instant};
use std::{fs, thread};

use rustix::process::{Pid, Signal, kill_process};

/// Only a hang takes this long, even on a crowded machine or under a sanitizer.
pub const PATIENCE: Duration = Duration::from_secs(120);

/// Waits for something that must come about, however slow the machine is.
#[track_caller]
pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < PATIENCE, "gave up waiting until {what}");
        thread::sleep(Duration::from_millis(10));
    }
}

/// A server that a test has started, or one of its children.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Process(pub(crate) u32);

impl Process {
    pub fn id(self) -> u32 {
        self.0
    }

    pub fn children(self) -> Vec<Self> {
        let entries = fs::read_dir("/proc").unwrap().flatten();
        let all = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).map(Self);
        all.filter(|process| process.parent() == Some(self)).collect()
    }

    /// Its children but for compilers and the like.
    pub fn sidecars(self) -> Vec<Self> {
        self.children().into_iter().filter(|it| it.arguments().contains("\0sidecar\0")).collect()
    }

    /// Those of them that have this duty: `main`, `long-work` or `native`.
    pub fn sidecars_for(self, duty: &str) -> Vec<Self> {
        let ending = format!("\0{duty}\0");
        self.sidecars().into_iter().filter(|it| it.arguments().ends_with(&ending)).collect()
    }

    /// Each ends with a NUL. There are none once it has ended.
    fn arguments(self) -> String {
        fs::read_to_string(format!("/proc/{}/cmdline", self.0)).unwrap_or_default()
    }

    pub fn threads(self) -> usize {
        fs::read_dir(format!("/proc/{}/task", self.0)).unwrap().count()
    }

    pub fn is_running(self) -> bool {
        self.parent().is_some()
    }

    /// The table of what it has mapped, which names the libraries that it has loaded.
    pub fn mappings(self) -> String {
        fs::read_to_string(format!("/proc/{}/maps", self.0)).unwrap()
    }

    /// The cap on its memory, if it has one and is running.
    pub fn data_limit(self) -> Option<u64> {
        let limits = fs::read_to_string(format!("/proc/{}/limits", self.0)).ok()?;
        let limit = limits.split_once("Max data size")?.1.split_whitespace().next()?;
        limit.parse().ok().filter(|_| self.is_running())
    }

    pub fn resident_bytes(self) -> usize {
        let pages = fs::read_to_string(format!("/proc/{}/statm", self.0)).unwrap();
        pages.split(' ').nth(1).unwrap().parse::<usize>().unwrap() * rustix::param::page_size()
    }

    pub fn hang_up(self) {
        self.signal(Signal::HUP);
    }

    pub fn stop(self) {
        self.signal(Signal::STOP);
    }

    pub fn resume(self) {
        self.signal(Signal::CONT);
    }

    pub fn kill(self) {
        self.signal(Signal::KILL);
    }

    pub(crate) fn signal(self, signal: Signal) {
        // It may have ended by itself since it was found.
        let sent = kill_process(Pid::from_raw(self.0.cast_signed()).unwrap(), signal);
        assert!(matches!(sent, Ok(()) | Err(rustix::io::Errno::SRCH)), "{sent:?}");
    }

    /// `None` once it has ended, whether or not it has been reaped.
    fn parent(self) -> Option<Self> {
        let stat = fs::read_to_string(format!("/proc/{}/stat", self.0)).ok()?;
        let mut fields = stat.rsplit_once(") ")?.1.split(' ');
        let (state, parent) = (fields.next()?, fields.next()?);
        (state != "Z").then_some(Self(parent.parse().ok()?))
    }
}
