//! What drivers and their compilers need of the host: folders, device files and variables.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::{env, fs};

/// More folders that drivers read, separated by colons.
const MORE_FOLDERS: &str = "WAVEGATE_JAIL_PATH";
const VENDORS: &str = "/etc/OpenCL/vendors";

const SYSTEM: &str = "/bin /lib /lib64 /usr/bin /usr/include /usr/lib /usr/lib64 /usr/libexec \
    /usr/share /usr/local/lib /usr/local/share /usr/local/cuda /usr/local/nvidia /opt/intel /opt/rocm \
    /etc/alternatives /etc/ld.so.cache /etc/ld.so.conf /etc/ld.so.conf.d /etc/OpenCL \
    /proc/cpuinfo /proc/devices /proc/driver/nvidia /proc/meminfo /proc/modules /proc/sys/vm \
    /sys/bus /sys/class /sys/devices /sys/fs/cgroup /sys/kernel/mm /sys/module";
const DEVICES: &str = "/dev/null /dev/zero /dev/random /dev/urandom /dev/kfd /dev/dxg";

/// The beginnings of the names that loaders, drivers and the Rust runtime read.
const VARIABLES: &str = "LD_ MALLOC_ GLIBC_ RUST_ RAYON_ CUDA_ CUBLAS CUDNN_ NVIDIA_VISIBLE_ \
    NVIDIA_TF32_ OCL_ OPENCL_ CL_CONFIG_ CLBLAST_ POCL_ OCLGRIND_ RUSTICL_ ROCR_ HSA_ WAVEGATE_JAIL";

pub fn read_variable(name: &OsStr) -> bool {
    let name = name.to_string_lossy();
    name == "PATH" || VARIABLES.split_whitespace().any(|start| name.starts_with(start))
}

pub fn devices() -> Vec<PathBuf> {
    let is_nvidias =
        |path: &PathBuf| path.to_string_lossy().starts_with("/dev/nvidia") && !path.is_dir();
    let renders = |path: &PathBuf| path.to_string_lossy().starts_with("/dev/dri/render");
    let listed = ["/dev", "/dev/nvidia-caps", "/dev/dri"].into_iter().flat_map(entries);
    let found = listed.filter(|path| is_nvidias(path) || renders(path));
    DEVICES
        .split_whitespace()
        .map(PathBuf::from)
        .chain(found)
        .filter(|path| path.exists())
        .collect()
}

/// Where libraries and drivers are, with nothing of the `hidden` folders.
pub fn folders(hidden: &[&Path]) -> Vec<PathBuf> {
    let configured = entries("/etc/ld.so.conf.d").flat_map(|file| lines(&file));
    let named = ["LD_LIBRARY_PATH", "LD_PRELOAD", MORE_FOLDERS].into_iter().flat_map(paths_in);
    // NVRTC's headers lie beside its library.
    let headers = paths_in("LD_LIBRARY_PATH")
        .into_iter()
        .filter_map(|lib| lib.join("../include").canonicalize().ok());
    let all = SYSTEM
        .split_whitespace()
        .map(PathBuf::from)
        .chain(configured)
        .chain(named)
        .chain(headers)
        .chain(opencl());
    let hidden: Vec<_> = hidden.iter().filter_map(|folder| folder.canonicalize().ok()).collect();
    let mut folders = Vec::new();
    all.filter(|path| path.is_absolute()).for_each(|path| add(path, &hidden, &mut folders));
    folders.sort();
    folders.dedup();
    folders
}

/// Adds a path, or else all that is in it but the way to a hidden folder.
fn add(path: PathBuf, hidden: &[PathBuf], folders: &mut Vec<PathBuf>) {
    let Ok(real) = path.canonicalize() else { return };
    if hidden.iter().any(|hidden| real.starts_with(hidden)) {
        return;
    }
    if hidden.iter().any(|hidden| hidden.starts_with(&real)) {
        let inner = entries(&real).filter(|entry| !entry.is_symlink() || entry.is_file());
        inner.for_each(|entry| add(entry, hidden, folders));
    } else {
        folders.push(path);
    }
}

/// The ICD loader's lists of drivers, and the folders of the drivers that they name.
fn opencl() -> Vec<PathBuf> {
    let named = ["OCL_ICD_VENDORS", "OPENCL_VENDOR_PATH", "OCL_ICD_FILENAMES"]
        .into_iter()
        .flat_map(paths_in);
    let mut places: Vec<_> = named.chain([VENDORS.into()]).collect();
    let files: Vec<_> = places.iter().flat_map(entries).chain(places.iter().cloned()).collect();
    let (lists, others): (Vec<_>, _) =
        files.into_iter().partition(|file| file.extension().is_some_and(|it| it == "icd"));
    let libraries =
        lists.iter().flat_map(|list| lines(list)).chain(others).filter(|path| path.is_file());
    // A driver finds its own libraries anywhere under the `lib` that it is in.
    let is_lib = |folder: &&Path| folder.ends_with("lib") || folder.ends_with("lib64");
    let folder =
        |library: PathBuf| Some(library.ancestors().find(is_lib).or(library.parent())?.to_owned());
    places.extend(libraries.filter_map(folder).chain(lists.iter().cloned()).collect::<Vec<_>>());
    places
}

fn paths_in(variable: &str) -> Vec<PathBuf> {
    env::split_paths(&env::var_os(variable).unwrap_or_default()).collect()
}

fn entries(folder: impl AsRef<Path>) -> impl Iterator<Item = PathBuf> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path())
}

fn lines(file: &Path) -> Vec<PathBuf> {
    fs::read_to_string(file).unwrap_or_default().lines().map(|line| line.trim().into()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_folder_that_holds_a_hidden_one_is_given_only_in_part() {
        let top = tempfile::tempdir().unwrap();
        let top = top.path().canonicalize().unwrap();
        for folder in ["lib", "var/data/blobs", "var/other"] {
            fs::create_dir_all(top.join(folder)).unwrap();
        }
        std::os::unix::fs::symlink(&top, top.join("var/up")).unwrap();
        let mut folders = Vec::new();
        for path in ["", "var/data/blobs"] {
            add(top.join(path), &[top.join("var/data")], &mut folders);
        }
        folders.sort();
        folders.dedup();
        assert_eq!(folders, [top.join("lib"), top.join("var/other")]);
    }
}
