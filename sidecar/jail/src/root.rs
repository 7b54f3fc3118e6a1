//! Takes away files by moving into a new root folder, in which only what is allowed is mounted.

use std::collections::BTreeMap;
use std::ffi::{CStr, CString, OsStr};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::{fs, io};

use rustix::fs::{Mode, OFlags};

use crate::Jail;

/// Any folder will do, since all that it covers has been opened by then.
const NEW_ROOT: &CStr = c"/tmp";

struct Source {
    path: PathBuf,
    file: OwnedFd,
    is_writable: bool,
}

/// After an error the process sees its files as before.
pub fn change(jail: &Jail) -> io::Result<()> {
    unshare(jail.is_strict())?;
    mount(c"none", c"/", libc::MS_REC | libc::MS_PRIVATE, "")?;
    let (sources, links) = (sources(jail), links(jail));
    mount(c"tmpfs", NEW_ROOT, 0, "mode=755")?;
    let entered = furnish(jail, &sources, &links).and_then(|()| pivot());
    entered.inspect_err(|_| _ = detach(NEW_ROOT))
}

fn unshare(is_strict: bool) -> io::Result<()> {
    let spaces = libc::CLONE_NEWNS | if is_strict { libc::CLONE_NEWNET } else { 0 };
    // SAFETY: the process has one thread, and its descriptor table is not among the flags.
    let unshare = |flags| check(unsafe { libc::unshare(flags) }.into());
    let (user, group) = (rustix::process::geteuid().as_raw(), rustix::process::getegid().as_raw());
    unshare(spaces).or_else(|_| {
        unshare(spaces | libc::CLONE_NEWUSER)?;
        fs::write("/proc/self/setgroups", "deny")?;
        fs::write("/proc/self/uid_map", format!("{user} {user} 1"))?;
        fs::write("/proc/self/gid_map", format!("{group} {group} 1"))
    })
}

/// All that the jail allows, and whether it may be written.
fn allowed(jail: &Jail) -> impl Iterator<Item = (&Path, bool)> {
    let home = jail.home.iter().filter(|_| !jail.is_strict());
    let writable =
        jail.devices.iter().chain(home).map(|path| &**path).chain([Path::new("/proc/self")]);
    jail.readable.iter().map(|path| (&**path, false)).chain(writable.map(|path| (path, true)))
}

/// By their real paths, and without those that others cover.
fn sources(jail: &Jail) -> Vec<Source> {
    let real = allowed(jail)
        .filter_map(|(path, is_writable)| Some((is_writable, path.canonicalize().ok()?)));
    let mut real: Vec<_> = real.collect();
    real.sort();
    real.dedup_by(|inner, outer| inner.0 == outer.0 && inner.1.starts_with(&outer.1));
    let open = |(is_writable, path): (bool, PathBuf)| {
        let file = rustix::fs::open(&path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty()).ok()?;
        Some(Source { path, file, is_writable })
    };
    real.into_iter().filter_map(open).collect()
}

/// The symbolic links on the way to what is allowed, and where they lead. Drivers find their files
/// through `..`, so a link cannot be a mount.
fn links(jail: &Jail) -> BTreeMap<PathBuf, PathBuf> {
    let all = allowed(jail).map(|(path, _)| path).flat_map(Path::ancestors);
    let resolve = |link: &Path| {
        let place = link.parent()?.canonicalize().ok()?.join(link.file_name()?);
        Some((place, link.canonicalize().ok()?))
    };
    all.filter(|path| path.is_symlink()).filter_map(resolve).collect()
}

fn furnish(jail: &Jail, sources: &[Source], links: &BTreeMap<PathBuf, PathBuf>) -> io::Result<()> {
    for (link, destination) in links {
        std::os::unix::fs::symlink(destination, make_way(link)?)?;
    }
    for Source { path, file, is_writable } in sources {
        let source = format!("/proc/self/fd/{}", file.as_raw_fd());
        let target = make_target(path, Path::new(&source).is_dir())?;
        mount(&CString::new(source)?, &target, libc::MS_BIND | libc::MS_REC, "")?;
        if !is_writable {
            make_read_only(&target, libc::AT_RECURSIVE)?;
        }
    }
    if let (Some(home), Some(strict)) = (&jail.home, jail.strict) {
        let options = format!("mode=700,size={}", strict.home_bytes);
        mount(c"tmpfs", &make_target(home, true)?, libc::MS_NODEV | libc::MS_NOSUID, &options)?;
    }
    make_read_only(NEW_ROOT, 0)
}

/// Where a path will be under the new root, with the folders above it made.
fn make_way(path: &Path) -> io::Result<PathBuf> {
    let place = Path::new(OsStr::from_bytes(NEW_ROOT.to_bytes()))
        .join(path.strip_prefix("/").unwrap_or(path));
    fs::create_dir_all(place.parent().unwrap_or(&place)).map(|()| place)
}

fn make_target(path: &Path, is_folder: bool) -> io::Result<CString> {
    let place = make_way(path)?;
    match is_folder {
        _ if place.exists() => {}
        true => fs::create_dir(&place)?,
        false => drop(fs::File::create_new(&place)?),
    }
    Ok(CString::new(place.as_os_str().as_bytes())?)
}

fn pivot() -> io::Result<()> {
    rustix::process::chdir(NEW_ROOT)?;
    // This leaves the old root mounted on top of the new, from where it is taken off.
    rustix::process::pivot_root(c".", c".")?;
    detach(c".")?;
    Ok(rustix::process::chdir(c"/")?)
}

/// The kind of file system matters only where it is also the source's name.
fn mount(source: &CStr, target: &CStr, flags: libc::c_ulong, options: &str) -> io::Result<()> {
    let (source, options) = (source.as_ptr(), CString::new(options)?);
    // SAFETY: each pointer is to a C string.
    check(
        unsafe { libc::mount(source, target.as_ptr(), source, flags, options.as_ptr().cast()) }
            .into(),
    )
}

fn make_read_only(target: &CStr, flags: libc::c_int) -> io::Result<()> {
    let change = libc::mount_attr {
        attr_set: libc::MOUNT_ATTR_RDONLY,
        attr_clr: 0,
        propagation: 0,
        userns_fd: 0,
    };
    let (path, bytes) = (target.as_ptr(), size_of_val(&change));
    // SAFETY: the kernel reads a C string, and `bytes` of the structure.
    check(unsafe {
        libc::syscall(
            libc::SYS_mount_setattr,
            libc::AT_FDCWD,
            path,
            flags,
            &raw const change,
            bytes,
        )
    })
}

fn detach(target: &CStr) -> io::Result<()> {
    // SAFETY: the pointer is to a C string.
    check(unsafe { libc::umount2(target.as_ptr(), libc::MNT_DETACH) }.into())
}

fn check(status: i64) -> io::Result<()> {
    if status < 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
}
