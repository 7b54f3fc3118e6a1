//! The host's memory, which the gateway and the CPU's sidecar divide between them.

use std::fs::read_to_string;
use std::path::Path;

/// The machine's memory, or less where a control group limits it, as in a container.
pub fn host_memory_bytes() -> u64 {
    let system = rustix::system::sysinfo();
    let groups = read_to_string("/proc/self/cgroup").unwrap_or_default();
    let limit = least_limit(Path::new("/sys/fs/cgroup"), &groups).unwrap_or(u64::MAX);
    limit.min(system.totalram * u64::from(system.mem_unit))
}

fn least_limit(root: &Path, groups: &str) -> Option<u64> {
    let group = groups.lines().find_map(|line| line.strip_prefix("0::/")).unwrap_or_default();
    let unified = Path::new(group).ancestors().map(|group| root.join(group).join("memory.max"));
    let files = unified.chain([root.join("memory/memory.limit_in_bytes")]);
    files.filter_map(|file| read_to_string(file).ok()?.trim().parse().ok()).min()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_least_limit_of_a_group_and_those_above_it_holds() {
        let root = tempfile::tempdir().unwrap();
        for (group, limit) in [("pods", "900\n"), ("pods/one", "max\n"), ("pods/two", "400\n")] {
            std::fs::create_dir_all(root.path().join(group)).unwrap();
            std::fs::write(root.path().join(group).join("memory.max"), limit).unwrap();
        }
        assert_eq!(least_limit(root.path(), "0::/pods/one\n"), Some(900));
        assert_eq!(least_limit(root.path(), "0::/pods/two\n"), Some(400));
        assert_eq!(least_limit(root.path(), "0::/\n"), None);
    }
}
