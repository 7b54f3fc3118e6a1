//! naga adds a member's `@size` to its offset in 32 bits, and only then looks whether the struct
//! is too large. Nothing in its module shows a sum that has wrapped, so sizes are checked before.

use std::ops::Range;

use naga::Span;
use naga::front::wgsl::ParseError;
use naga::valid::MAX_TYPE_SIZE;

use crate::problem::Problem;

const LINE_BREAKS: [char; 7] = ['\n', '\x0b', '\x0c', '\r', '\u{85}', '\u{2028}', '\u{2029}'];

/// A module in which each `@size` has given way to an assertion at the end. A size can be any
/// constant expression, so naga has to work it out. All else is where it was.
pub struct Trial {
    pub text: String,
    /// Where each assertion starts, and its attribute.
    assertions: Vec<(usize, Span)>,
}

impl Trial {
    /// `None` if the module has no `@size`.
    pub fn new(module: &str) -> Option<Self> {
        let (code, mut from) = (without_comments(module), 0);
        let mut trial = Self { text: module.to_owned(), assertions: Vec::new() };
        while let Some((place, size)) = next_size(&code, from) {
            from = place.end;
            trial.text.replace_range(place.clone(), &" ".repeat(place.len()));
            trial.assertions.push((trial.text.len(), Span::from(place)));
            trial.text += &format!("\nconst_assert {MAX_TYPE_SIZE} >= ({size});");
        }
        (!trial.assertions.is_empty()).then_some(trial)
    }

    /// `None` if the error is about something other than a size.
    pub fn blame(&self, error: &ParseError) -> Option<Problem> {
        let at = error.labels().next()?.0.to_range()?.start;
        let (_, attribute) = self.assertions.iter().rfind(|(start, _)| *start <= at)?;
        let message = match error.message() {
            "`const_assert` failure" => {
                format!("a `@size` is a constant of at most {MAX_TYPE_SIZE}")
            }
            other => format!("in this `@size`: {other}"),
        };
        Some(Problem::new(*attribute, message))
    }
}

/// Where the next such attribute is, and its argument.
fn next_size(code: &str, from: usize) -> Option<(Range<usize>, &str)> {
    let is_blank = |it: char| it.is_whitespace() || matches!(it, '\u{200e}' | '\u{200f}');
    let (start, rest) = code[from..].match_indices('@').find_map(|(at, _)| {
        let rest = code[from + at + 1..].trim_start_matches(is_blank).strip_prefix("size")?;
        Some((from + at, rest.trim_start_matches(is_blank).strip_prefix('(')?))
    })?;
    let mut depth = 1;
    let length = rest.find(|it| {
        depth += i32::from(it == '(') - i32::from(it == ')');
        depth == 0
    })?;
    let size = rest[..length].trim_end_matches(is_blank).trim_end_matches(',');
    Some((start..code.len() - rest.len() + length + 1, size))
}

/// With spaces for each byte of a comment.
fn without_comments(mut text: &str) -> String {
    let (mut code, mut depth) = (String::new(), 0);
    while let Some(first) = text.chars().next() {
        let (length, is_comment) = if text.starts_with("/*") {
            depth += 1;
            (2, true)
        } else if depth > 0 && text.starts_with("*/") {
            depth -= 1;
            (2, true)
        } else if depth == 0 && text.starts_with("//") {
            (text.find(LINE_BREAKS).unwrap_or(text.len()), true)
        } else {
            (first.len_utf8(), depth > 0)
        };
        match is_comment {
            true => code.extend(std::iter::repeat_n(' ', length)),
            false => code.push(first),
        }
        text = &text[length..];
    }
    code
}
