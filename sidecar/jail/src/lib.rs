//! The jail of every child process that meets a tenant's code or data. A parent describes it, and
//! the child enters it before it starts a thread or loads a driver.
//!
//! Seccomp takes away the network and all reach into other processes. Files are taken away by
//! Landlock, or by a root folder of the process's own; a tenant's sidecar gets both if it can.

mod calls;
mod drivers;
mod landlock;
mod root;

use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use rustix::process::{Resource, Rlimit, Signal, setrlimit};
use rustix::thread::{CapabilitySet, CapabilitySets, capabilities, set_capabilities};
use serde::{Deserialize, Serialize};

/// `off` lets debuggers and profilers into every child but a tenant's own sidecar.
const SWITCH: &str = "WAVEGATE_JAIL";

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Jail {
    /// Files and folders to read and execute, and device files to use.
    readable: Vec<PathBuf>,
    devices: Vec<PathBuf>,
    /// A sidecar's one folder to write in, which is also `HOME` and `TMPDIR`.
    home: Option<PathBuf>,
    /// Set if the process will run a tenant's native code.
    strict: Option<Strict>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Strict {
    /// The heap and stacks.
    pub memory_bytes: u64,
    /// The files in its home, where it has a root folder of its own.
    pub home_bytes: u64,
}

impl Jail {
    /// For a compiler that is part of this binary.
    pub fn bare() -> Self {
        // The count of cores is read from here.
        let readable = vec!["/sys/fs/cgroup".into()];
        Self { readable, devices: Vec::new(), home: None, strict: None }
    }

    /// For a sidecar, and the compilers that it starts. Nothing in the `hidden` folders can be
    /// reached, except for its `home`.
    pub fn with_drivers(hidden: &[&Path], home: &Path) -> Self {
        let (readable, devices) = (drivers::folders(hidden), drivers::devices());
        Self { readable, devices, home: Some(home.to_owned()), strict: None }
    }

    /// The same for a tenant's own sidecar, which has another home.
    #[must_use]
    pub fn strict(&self, home: &Path, strict: Strict) -> Self {
        Self { home: Some(home.to_owned()), strict: Some(strict), ..self.clone() }
    }

    fn has_drivers(&self) -> bool {
        self.home.is_some()
    }

    pub fn is_strict(&self) -> bool {
        self.strict.is_some()
    }

    pub fn is_off(&self) -> bool {
        !self.is_strict() && std::env::var_os(SWITCH).is_some_and(|value| value == "off")
    }

    /// All of the environment that the child gets.
    pub fn environment(&self) -> Vec<(OsString, OsString)> {
        let inherited = std::env::vars_os().filter(|(name, _)| drivers::read_variable(name));
        let folders = [
            ("HOME", ""),
            ("TMPDIR", ""),
            ("POCL_CACHE_DIR", "pocl"),
            ("CUDA_CACHE_PATH", "nvidia"),
        ];
        let own = self
            .home
            .iter()
            .flat_map(|home| folders.map(|(name, part)| (name.into(), home.join(part).into())));
        // PoCL's cache has no bound, and a strict jail's home has.
        let uncached = self.strict.map(|_| ("POCL_KERNEL_CACHE".into(), "0".into()));
        inherited.chain(own).chain(uncached).collect()
    }

    /// Confines this process, which must have one thread, and has it end with the thread that
    /// started it. Gives what the kernel could not provide; for a strict jail that is an error.
    pub fn enter(&self) -> Result<Vec<String>, String> {
        let files = self.confine_files();
        self.give_up_privileges().map_err(|error| format!("cannot give up privileges: {error}"))?;
        let calls = calls::filter(self).map_err(|error| format!("there is no seccomp: {error}"));
        let missing: Vec<_> = [files, calls].into_iter().filter_map(Result::err).collect();
        match self.is_strict() && !missing.is_empty() {
            true => Err(missing.join("; ")),
            false => Ok(missing),
        }
    }

    fn confine_files(&self) -> Result<(), String> {
        // Landlock does not hide whether a name exists, and a blob's name is its digest.
        let rooted = (self.is_strict() || !landlock::is_present()).then(|| root::change(self));
        match (landlock::restrict(self), rooted) {
            (Ok(()), _) | (_, Some(Ok(()))) => Ok(()),
            (Err(first), rooted) => {
                let second = rooted.and_then(Result::err);
                let second = second.map(|error| format!(", nor a mount namespace ({error})"));
                Err(format!(
                    "files cannot be hidden: there is no Landlock ({first}){}",
                    second.unwrap_or_default()
                ))
            }
        }
    }

    fn give_up_privileges(&self) -> io::Result<()> {
        let cap =
            |resource, cap| setrlimit(resource, Rlimit { current: Some(cap), maximum: Some(cap) });
        cap(Resource::Core, 0)?;
        // Root may be using libraries in someone's private folder.
        let mut kept = capabilities(None)?.permitted & CapabilitySet::DAC_OVERRIDE;
        if let Some(Strict { memory_bytes, .. }) = self.strict {
            let most = rustix::process::getrlimit(Resource::Data).maximum;
            cap(Resource::Data, memory_bytes.min(most.unwrap_or(u64::MAX)))?;
            // The host kills it first when memory runs out, where /proc can be written.
            _ = std::fs::write("/proc/self/oom_score_adj", "1000");
            kept = CapabilitySet::empty();
        }
        let inheritable = CapabilitySet::empty();
        set_capabilities(None, CapabilitySets { effective: kept, permitted: kept, inheritable })?;
        rustix::process::set_parent_process_death_signal(Some(Signal::KILL))?;
        Ok(rustix::thread::set_no_new_privs(true)?)
    }
}

/// Ends this process after `time`.
pub fn expire_after(time: Duration) {
    // SAFETY: the call only sets a timer, whose signal has no handler.
    unsafe { libc::alarm(time.as_secs() as u32 + 1) };
}

/// Closes all but the standard descriptors, before this process has opened any.
pub fn close_inherited() {
    let names = std::fs::read_dir("/proc/self/fd").into_iter().flatten().flatten();
    let open: Vec<i32> =
        names.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect();
    for descriptor in open.into_iter().filter(|&descriptor| descriptor > 2) {
        // SAFETY: nothing in this process owns a descriptor yet.
        unsafe { libc::close(descriptor) };
    }
}
