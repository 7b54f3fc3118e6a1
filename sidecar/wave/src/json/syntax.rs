//! Why a text is not JSON, in the words of whoever wrote it.

use crate::{Code, Error};

pub fn error(text: &str, cause: &serde_json::Error) -> Error {
    let advice = advice(text, cause).map(|advice| format!(": {advice}")).unwrap_or_default();
    Error::new(Code::BadJson, format!("this is not JSON: {cause}{advice}"))
}

fn advice(text: &str, cause: &serde_json::Error) -> Option<&'static str> {
    if text.trim_ascii().is_empty() {
        return Some("it is empty");
    }
    let line = text.split('\n').nth(cause.line().checked_sub(1)?)?;
    let at = line.as_ptr().addr() - text.as_ptr().addr() + cause.column().checked_sub(1)?;
    let (before, rest) = text.split_at_checked(at)?;
    let starts = |words: &[&str]| words.iter().any(|word| rest.starts_with(word));
    Some(match () {
        () if starts(&["NaN", "Infinity"]) => {
            r#"write "NaN", "Infinity" and "-Infinity" as strings"#
        }
        () if starts(&["]", "}"]) && before.trim_ascii_end().ends_with(',') => {
            "take out the comma before this bracket"
        }
        () if starts(&["//", "/*", "#"]) => "it cannot have comments",
        () if starts(&["```"]) => "take out the Markdown fence",
        () if starts(&["'", "“", "”"]) => "a string has straight double quotes",
        () if starts(&["True", "False", "None"]) => "write true, false and null",
        () => return None,
    })
}

#[cfg(test)]
mod tests {
    #[test]
    fn common_slips_are_named() {
        for (text, advice) in [
            ("{\"é\": [1,\r\n -Infinity]}", "as strings"),
            ("[NaN]", "as strings"),
            ("{\"a\": 1,\n}", "comma before this bracket"),
            ("[1, ]", "comma before this bracket"),
            ("// a job\n{}", "comments"),
            ("```json\n{}\n```", "fence"),
            ("{'a': 1}", "double quotes"),
            ("{“a”: 1}", "double quotes"),
            ("[True]", "false and null"),
            (" \n", "empty"),
            ("[1}", "column 3"),
        ] {
            let error = crate::json::parse::<serde_json::Value>(text).unwrap_err();
            assert!(error.detail.ends_with(advice), "{text}: {error}");
        }
    }
}
