//! What is wrong with a shader, and where.

use std::fmt::Display;

use naga::Span;
use wavegate_wave::{Code, Error};

/// What naga reads before the tenant's text, and counts in its spans.
pub const PREAMBLE: &str = "enable wgpu_f64;";
/// The characters of a line that are shown on each side of a problem's start.
const EXCERPT_REACH: usize = 60;
const MESSAGE_BYTES: usize = 1000;

pub type Result<T> = std::result::Result<T, Problem>;

pub struct Problem {
    code: Code,
    span: Span,
    message: String,
}

impl Problem {
    pub fn new(span: Span, message: impl Into<String>) -> Self {
        Self { code: Code::InvalidKernel, span, message: message.into() }
    }

    pub fn unsupported(span: Span) -> Self {
        Self::new(span, "this is not part of WGSL's compute language over buffers")
    }

    /// Fails if the kernel has more than `limit` of `what`.
    pub fn check_limit(count: usize, limit: usize, what: impl Display) -> Result<()> {
        if count <= limit {
            return Ok(());
        }
        let message = format!("a kernel has at most {limit} {what}, and this one reaches {count}");
        Err(Self { code: Code::LimitExceeded, span: Span::UNDEFINED, message })
    }

    /// Gives it a place, unless it has one.
    pub fn or_at(self, span: Span) -> Self {
        Self { span: if self.span.is_defined() { self.span } else { span }, ..self }
    }

    pub fn locate(self, text: &str) -> Error {
        let message = &self.message[..self.message.floor_char_boundary(MESSAGE_BYTES)];
        let parts = self
            .span
            .to_range()
            .and_then(|span| text.split_at_checked(span.start.checked_sub(PREAMBLE.len())?));
        let detail = parts.map_or(message.to_owned(), |(before, after)| {
            let line = before.matches('\n').count() + 1;
            let lead: Vec<_> = before.rsplit('\n').next().unwrap_or_default().chars().collect();
            let shown = &lead[lead.len().saturating_sub(EXCERPT_REACH)..];
            let rest = after.lines().next().unwrap_or_default().chars().take(EXCERPT_REACH);
            let excerpt = shown.iter().copied().chain(rest).collect::<String>().replace('\t', " ");
            let (column, indent) = (lead.len() + 1, shown.len());
            format!("line {line}, column {column}: {message}\n{excerpt}\n{:indent$}^", "")
        });
        Error::new(self.code, detail).within("source")
    }
}
