//! The web console's files, which are served as they are written. `docs/console.md` describes it.

#![forbid(unsafe_code)]

/// The page that loads the other files, from `console/` beside it.
pub const PAGE: &str = "index.html";

/// What every file is sent with. The page shows tenants' text to a browser that holds a token, so it
/// may load and call only the service, may not be framed, and may not turn a string into markup.
pub const HEADERS: [(&str, &str); 4] = [
    (
        "content-security-policy",
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
         connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
         require-trusted-types-for 'script'; trusted-types 'none'",
    ),
    ("x-content-type-options", "nosniff"),
    ("referrer-policy", "no-referrer"),
    // Files of two versions of the service must not meet.
    ("cache-control", "no-cache"),
];

pub struct File {
    pub name: &'static str,
    pub media_type: &'static str,
    pub text: &'static str,
}

macro_rules! embed {
    ($($media_type:literal: $($name:literal)+;)+) => {
        &[$($(File {
            name: $name,
            media_type: $media_type,
            text: include_str!(concat!("../web/", $name)),
        },)+)+]
    };
}

pub const FILES: &[File] = embed! {
    "text/html": "index.html";
    "image/svg+xml": "icon.svg";
    "text/css": "base.css" "views.css";
    "text/javascript":
        "api.js" "box.js" "choices.js" "devices.js" "dom.js" "editor.js" "examples.js" "format.js"
        "graph.js" "jobs.js" "layout.js" "locate.js" "main.js" "paged.js" "picture.js" "plot.js"
        "progress.js" "range.js" "result.js" "run.js" "tenants.js" "tensor.js" "things.js"
        "timeline.js" "tokens.js" "usage.js" "widgets.js";
};

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;
    use std::fs;

    #[test]
    fn every_file_but_the_types_is_embedded() {
        let names = fs::read_dir("web").unwrap().map(|it| it.unwrap().file_name());
        let written = BTreeSet::from_iter(names.filter(|name| name != "types.d.ts"));
        assert_eq!(written, super::FILES.iter().map(|file| file.name.into()).collect());
    }
}
