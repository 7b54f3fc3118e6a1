use std::ops::Bound;

use wavegate_wave::{Code, Error, Result, limits};

/// The start of the names that the operator publishes to every tenant.
pub const SHARED: &str = "shared/";

/// A stored thing's name goes into a URL's path unchanged.
pub fn check_name(name: &str) -> Result<()> {
    let rule = "parts of letters, digits, `.`, `_` and `-`, joined by `/`";
    check(name, name.split('/').all(is_segment), rule)
}

pub fn check_tenant_name(name: &str) -> Result<()> {
    check(name, is_segment(name), "letters, digits, `.`, `_` and `-`")
}

/// The names from the first that could have a prefix and follow `after`.
pub fn page_range<'a>(prefix: &'a str, after: &'a str) -> (Bound<&'a str>, Bound<&'a str>) {
    let start = if after < prefix { Bound::Included(prefix) } else { Bound::Excluded(after) };
    (start, Bound::Unbounded)
}

fn is_segment(text: &str) -> bool {
    !matches!(text, "" | "." | "..")
        && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte))
}

fn check(name: &str, is_well_formed: bool, rule: &str) -> Result<()> {
    if is_well_formed && name.len() <= limits::NAME_BYTES {
        return Ok(());
    }
    let (name, limit) = (Error::excerpt(name), limits::NAME_BYTES);
    Err(Error::new(
        Code::InvalidName,
        format!("{name:?} is not a name, which is up to {limit} bytes: {rule}"),
    ))
}
