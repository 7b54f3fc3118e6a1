use jiff::Timestamp;
use jiff::civil::Date;
use wavegate_wave::Error;

/// As seconds this is in the year 5138, and as milliseconds in 1973.
const MILLISECONDS_FROM: i64 = 100_000_000_000;

/// A time as the operator writes it: RFC 3339, a date in UTC, or Unix time.
pub fn parse(text: &str) -> Result<Timestamp, String> {
    let parsed = match text.parse::<i64>() {
        Ok(ms @ MILLISECONDS_FROM..) => Timestamp::from_millisecond(ms),
        Ok(seconds) => Timestamp::from_second(seconds),
        Err(_) if text.parse::<Date>().is_ok_and(|date| date.to_string() == text) => {
            format!("{text}T00:00Z").parse()
        }
        // A query turns the `+` of an offset into a space.
        Err(_) => text.parse().or_else(|_| text.replace(' ', "+").parse()),
    };
    parsed.map_err(|_| {
        let text = Error::excerpt(text);
        format!(
            "{text:?} is not a time, which is like 2030-01-31T12:00:00Z, 2030-01-31 or Unix time"
        )
    })
}

#[cfg(test)]
mod tests {
    #[test]
    fn each_form_names_the_same_moment() {
        let forms = ["2030-01-31", "2030-01-31T02:00:00+02:00", "2030-01-31T02:00:00 02:00"];
        for text in forms.into_iter().chain(["1896048000", "1896048000000"]) {
            assert_eq!(super::parse(text).unwrap().to_string(), "2030-01-31T00:00:00Z");
        }
        for ambiguous in ["", "01/02/2030", "2030-01-31T12:00:00", "2030-02-30"] {
            assert!(super::parse(ambiguous).is_err(), "{ambiguous}");
        }
    }
}
