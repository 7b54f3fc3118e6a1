//! Writes a file so that a failure spoils no earlier one of its name.

use std::fs::{self, File, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{self, Path};

/// `fill` writes a new file, which then takes the name, with `mode` less the umask and less what
/// the old file did not allow. A link is followed, and a pipe or a device is written in place,
/// since a rename would put an end to them.
pub fn write<T>(
    path: &Path,
    mode: u32,
    fill: impl FnOnce(&mut File) -> anyhow::Result<T>,
) -> anyhow::Result<T> {
    let mode = match fs::metadata(path) {
        Ok(old) if old.is_file() => mode & old.permissions().mode(),
        Ok(_) => return fill(&mut File::options().write(true).open(path)?),
        Err(_) => mode,
    };
    let path = fs::canonicalize(path).or_else(|_| path::absolute(path))?;
    let folder = path.with_file_name("");
    // Ctrl-C leaves it behind, so it is not hidden.
    let mut partial = tempfile::Builder::new()
        .prefix("wavegate-")
        .suffix(".partial")
        .permissions(Permissions::from_mode(mode))
        .tempfile_in(&folder)?;
    let value = fill(partial.as_file_mut())?;
    partial.persist(path)?;
    Ok(value)
}
