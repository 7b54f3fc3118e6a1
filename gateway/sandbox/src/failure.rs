//! Turns the way a guest ended into the job's result.

use std::collections::VecDeque;
use std::fmt::Write;

use serde_json::value::RawValue;
use wasmtime::{Trap, WasmBacktrace};
use wasmtime_wasi::I32Exit;
use wavegate_wave::{Code, Error, Result};

use crate::bounds;
use crate::calls::GuestError;

/// The errors that the host has given a guest. Only these can become the job's error as they are:
/// a code decides the HTTP status, so a guest must not be able to choose one.
#[derive(Default)]
pub struct IssuedErrors(VecDeque<Error>);

impl IssuedErrors {
    pub fn issue(&mut self, error: Error) -> GuestError {
        if self.0.len() == bounds::REMEMBERED_ERRORS {
            self.0.pop_front();
        }
        self.0.push_back(error.clone());
        GuestError { code: error.code.to_string(), detail: error.detail, pointer: error.pointer }
    }

    /// The job's error, for one that its guest returned.
    pub fn redeem(&self, returned: &GuestError) -> Error {
        let GuestError { code, detail, pointer } = returned;
        let issued = self.0.iter().find(|issued| {
            <&str>::from(issued.code) == code
                && issued.detail == *detail
                && issued.pointer == *pointer
        });
        issued.cloned().unwrap_or_else(|| {
            let detail = match code.as_str() {
                "" | "guest-failed" => quote(detail).to_owned(),
                code => format!("{}: {}", Error::excerpt(code), quote(detail)),
            };
            let pointer = pointer.as_deref().filter(|pointer| pointer.starts_with('/'));
            let pointer = pointer.map(|pointer| quote(pointer).to_owned());
            Error { code: Code::GuestFailed, detail, pointer }
        })
    }
}

pub fn check_result(json: String) -> Result<String> {
    if json.len() > bounds::RESULT_BYTES {
        let (bytes, limit) = (json.len(), bounds::RESULT_BYTES);
        let detail = format!("the guest's result has {bytes} bytes, but the limit is {limit}");
        return Err(Error::new(Code::LimitExceeded, detail));
    }
    match serde_json::from_str::<&RawValue>(&json) {
        Ok(_) => Ok(json),
        Err(cause) => {
            Err(Error::new(Code::GuestFailed, format!("the guest's result is not JSON: {cause}")))
        }
    }
}

pub fn deadline_exceeded(doing: &str) -> Error {
    Error::new(Code::DeadlineExceeded, format!("the job reached its deadline while {doing}"))
}

/// The job's error for a guest that was stopped, with the end of its log and its backtrace.
pub fn stopped(cause: &wasmtime::Error, log: &str) -> Error {
    let mut error = cause.downcast_ref::<Error>().cloned().unwrap_or_else(|| {
        let reason = match cause.downcast_ref::<Trap>() {
            Some(trap) => trap.to_string(),
            None if cause.is::<I32Exit>() => "it called `exit`, but a guest must return".to_owned(),
            None => cause.root_cause().to_string(),
        };
        let reason = quote(reason.trim_start_matches("wasm trap: "));
        Error::new(Code::GuestTrap, format!("the guest trapped: {reason}"))
    });
    if !log.is_empty() {
        let end = &log[log.ceil_char_boundary(log.len().saturating_sub(bounds::QUOTE_BYTES))..];
        _ = write!(error.detail, "\nits log ends:\n{}", end.trim_end());
    }
    if let Some(backtrace) = cause.downcast_ref::<WasmBacktrace>() {
        error.detail += &abridge(&backtrace.to_string());
    }
    error
}

/// Wasmtime's backtrace, with a recursion on one line and without the hashes of Rust's crates.
fn abridge(backtrace: &str) -> String {
    // A guest chooses its functions' names, so each line is cut.
    let lines = backtrace.lines().skip(1).take(bounds::BACKTRACE_FRAMES).map(Error::excerpt);
    let place = |line: &str| line.split_once(':').map(|(_, place)| place.to_owned());
    let mut abridged = "\nbacktrace:".to_owned();
    for same in Vec::from_iter(lines).chunk_by(|a, b| place(a) == place(b)) {
        let mut parts = same[0].split('[');
        abridged.extend(["\n"].into_iter().chain(parts.next()));
        for part in parts {
            let is_hash = |it: &str| it.len() > 12 && it.bytes().all(|it| it.is_ascii_hexdigit());
            match part.split_once(']') {
                Some((inside, rest)) if is_hash(inside) => abridged += rest,
                _ => abridged.extend(["[", part]),
            }
        }
        if same.len() > 1 {
            _ = write!(abridged, " ({} times)", same.len());
        }
    }
    abridged
}

/// As much of a guest's text as an error should repeat.
pub fn quote(text: &str) -> &str {
    &text[..text.floor_char_boundary(bounds::QUOTE_BYTES)]
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_backtrace_is_abridged() {
        let whole = "heading\n 0: 0x1 - g!std[956da3f6164b2d19]::sort::<[u8]>\n 1: 0x2 - g!deep\n \
                     2: 0x2 - g!deep\n 3: 0x3 - g!run";
        let abridged = "\nbacktrace:\n 0: 0x1 - g!std::sort::<[u8]>\n 1: 0x2 - g!deep (2 times)\n 3: 0x3 - g!run";
        assert_eq!(super::abridge(whole), abridged);
    }
}
