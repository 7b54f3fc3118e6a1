//! Takes away files by moving into a new root folder, in which only what is allowed is mounted.

use std::ffi::{CStr, CString};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::{fs, io};

use rustix::fs::{Mode, OFlags};

use crate::Jail;

/// Any folder will do, since all that it covers has been opened by then.
const NEW_ROOT: &CStr = c"/tmp";

struct Source<'a> {
    path: &'a Path,
    file: OwnedFd,
    is_writable: bool,
}

/// After an error the process sees its files as before.
pub fn change(jail: &Jail) -> io::Result<()> {
    unshare(jail.is_strict())?;
    mount(c"none", c"/", libc::MS_REC | libc::MS_PRIVATE, "")?;
    let sources = sources(jail);
    mount(c"tmpfs", NEW_ROOT, 0, "mode=755")?;
    let entered = furnish(jail, &sources).and_then(|()| pivot());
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

fn sources(jail: &Jail) -> Vec<Source<'_>> {
    let is_covered =
        |path: &Path| jail.readable.iter().any(|outer| outer != path && path.starts_with(outer));
    let readable =
        jail.readable.iter().filter(|path| !is_covered(path)).map(|path| (&**path, false));
    let home = jail.home.iter().filter(|_| !jail.is_strict());
    let writable =
        jail.devices.iter().chain(home).map(|path| &**path).chain([Path::new("/proc/self")]);
    let open = |(path, is_writable)| {
        let file = rustix::fs::open(path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty()).ok()?;
        Some(Source { path, file, is_writable })
    };
    readable.chain(writable.map(|path| (path, true))).filter_map(open).collect()
}

fn furnish(jail: &Jail, sources: &[Source]) -> io::Result<()> {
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

/// Where a path will be, under the new root.
fn make_target(path: &Path, is_folder: bool) -> io::Result<CString> {
    let target = [NEW_ROOT.to_bytes(), path.as_os_str().as_bytes()].concat();
    let place = Path::new(std::ffi::OsStr::from_bytes(&target));
    fs::create_dir_all(if is_folder { place } else { place.parent().unwrap_or(place) })?;
    if !place.exists() {
        fs::File::create_new(place)?;
    }
    Ok(CString::new(target)?)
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
