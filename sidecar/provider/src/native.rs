//! What building a tenant's native kernel takes on any driver.

use std::sync::Arc;

use hashlink::LruCache;
use parking_lot::Mutex;
use wavegate_compiler::schedule::NativeLaunch;
use wavegate_device::{DeviceError, Result};
use wavegate_wave::kernel::Translation;
use wavegate_wave::{Code, Error, limits};

/// What NVIDIA's compilers are told to call the tenant's source.
pub const FILE: &str = "<source>";
const EXCERPT_CHARACTERS: usize = 120;

/// Built kernels, and those that did not build.
pub struct Programs<T>(Mutex<LruCache<Arc<Translation>, Result<Arc<T>>>>);

impl<T> Default for Programs<T> {
    fn default() -> Self {
        Self(Mutex::new(LruCache::new(limits::NATIVE_PROGRAMS)))
    }
}

impl<T> Programs<T> {
    pub fn get(&self, launch: &NativeLaunch, build: impl FnOnce() -> Result<T>) -> Result<Arc<T>> {
        let mut programs = self.0.lock();
        if let Some(known) = programs.get(&launch.kernel) {
            return known.clone();
        }
        let built = build().map(Arc::new);
        programs.insert(launch.kernel.clone(), built.clone());
        built
    }
}

/// An `invalid-kernel` at one of the node's attributes.
pub fn refuse(launch: &NativeLaunch, attribute: &str, detail: impl Into<String>) -> DeviceError {
    DeviceError::Refused(launch.native().locate(attribute, Error::new(Code::InvalidKernel, detail)))
}

/// The position of the entry point among the names of a program's kernels.
pub fn choose_entry(launch: &NativeLaunch, names: &[&str]) -> Result<usize> {
    let entry = launch.native().entry.as_deref();
    let fitting: Vec<_> =
        (0..names.len()).filter(|&at| entry.is_none_or(|it| it == names[at])).collect();
    let (attribute, detail) = match (&fitting[..], entry) {
        (&[only], _) => return Ok(only),
        _ if names.is_empty() => ("source", "it has no kernel".to_owned()),
        ([], Some(entry)) => (
            "entry",
            Error::unknown(Code::InvalidKernel, "kernel", entry, names.iter().copied()).detail,
        ),
        (_, Some(entry)) => {
            ("entry", format!("several kernels are called {:?}", Error::excerpt(entry)))
        }
        (_, None) => {
            ("source", format!("it has several kernels, so give an `entry`: {}", names.join(", ")))
        }
    };
    Err(refuse(launch, attribute, detail))
}

pub fn check_parameters(launch: &NativeLaunch, count: usize) -> Result<()> {
    let (buffers, arguments) = (launch.buffers.len(), launch.arguments.len());
    if count == buffers + arguments {
        return Ok(());
    }
    let detail = format!(
        "the kernel takes {count} parameters, and the node gives it {buffers} pointers, for its \
         inputs and outputs, and then {arguments} `arguments`"
    );
    Err(refuse(launch, "source", detail))
}

/// A compiler's log as an error, with its first complaint placed in the source.
pub fn compile_error(launch: &NativeLaunch, log: &str) -> DeviceError {
    refuse(launch, "source", describe(&String::from_utf8_lossy(&launch.kernel.code), log.trim()))
}

fn describe(source: &str, log: &str) -> String {
    let mut errors = log.lines().filter(|line| line.contains("error") || line.contains("fatal"));
    let Some((line, column, message)) = errors.find_map(place) else {
        return format!("it does not compile: {log}");
    };
    let text = source.lines().nth(line.saturating_sub(1)).unwrap_or_default().replace('\t', " ");
    let skipped = column.unwrap_or(0).saturating_sub(EXCERPT_CHARACTERS / 2);
    let excerpt: String = text.chars().skip(skipped).take(EXCERPT_CHARACTERS).collect();
    let first = match column {
        Some(column @ 1..) => {
            let indent = column - 1 - skipped;
            format!("line {line}, column {column}: {message}\n{excerpt}\n{:indent$}^", "")
        }
        _ => format!("line {line}: {message}\n{excerpt}"),
    };
    match errors.any(|line| place(line).is_some()) {
        true => format!("{first}\n\nThe compiler's whole log:\n{log}"),
        false => first,
    }
}

/// The line, column and message in a complaint of Clang's, NVRTC's or ptxas's.
fn place(complaint: &str) -> Option<(usize, Option<usize>, &str)> {
    fn number(text: &str) -> Option<(usize, &str)> {
        let rest = text.trim_start_matches(|c: char| c.is_ascii_digit());
        Some((text[..text.len() - rest.len()].parse().ok()?, rest))
    }
    // Each OpenCL driver has its own name for the source.
    let after = |(at, _): (usize, _)| {
        number(&complaint[at + 1..]).filter(|_| !complaint[..at].ends_with(".h"))
    };
    let marked = |mark: &str| number(complaint.split_once(mark)?.1);
    let (line, rest) = marked(&format!("{FILE}("))
        .or_else(|| marked(", line "))
        .or_else(|| complaint.match_indices(':').find_map(after))?;
    let column = rest.strip_prefix(':').and_then(number);
    let message = column.map_or(rest, |(_, rest)| rest).trim_start_matches([')', ';', ':', ' ']);
    let is_severity =
        |(word, _): &(&str, &str)| word.trim_end().ends_with("error") || word.trim_end() == "fatal";
    let message = message.split_once(": ").filter(is_severity).map_or(message, |(_, rest)| rest);
    Some((line, column.map(|(column, _)| column), message))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_compilers_complaint_is_placed() {
        let with_column = "line 2, column 3: bad\nb c\n  ^";
        for (log, expected) in [
            ("error: /home/pocl/tempfile_1.cl:2:3: bad\nDevice failed to build", with_column),
            ("Compilation started\n1:2:3: error: bad", with_column),
            ("<kernel>:2:3: fatal error: bad", with_column),
            (
                "<source>(2): catastrophic error: bad\n1 catastrophic error detected",
                "line 2: bad\nb c",
            ),
            ("ptxas <source>, line 2; error   : bad", "line 2: bad\nb c"),
            ("error: no memory", "it does not compile: error: no memory"),
        ] {
            assert_eq!(describe("a\nb c", log), expected);
        }
    }
}
