//! Parses durations as Vault and Kubernetes write them: `90` (seconds), `1h30m`, `1.5h`, `30d`.

use std::time::Duration;

use jiff::Timestamp;

pub const HOW_TO_WRITE: &str = "write it like `30m`, `1h` or `7d`";
/// The longest duration that users may give where it is added to a date.
pub const LONGEST: Duration = Duration::from_secs(100 * 365 * 86_400);

/// `seconds` as users would write it, such as `1d12h`.
pub fn words(seconds: u64) -> String {
    let (mut text, mut rest) = (String::new(), seconds);
    for (unit, length) in [('d', 86_400), ('h', 3600), ('m', 60), ('s', 1)] {
        if rest >= length || (length == 1 && text.is_empty()) {
            text += &format!("{}{unit}", rest / length);
            rest %= length;
        }
    }
    text
}

/// Like [`parse`], where a bare number may as well mean hours or days as seconds.
pub fn with_unit(text: &str) -> Option<Duration> {
    parse(text).filter(|span| span.is_zero() || text.contains(char::is_alphabetic))
}

/// Parses the `--for` of a pause.
pub fn of_pause(text: &str) -> Result<Duration, String> {
    match with_unit(text) {
        Some(length) if length.as_secs() > 0 && length <= LONGEST => Ok(length),
        Some(_) => Err("a pause lasts at least 1s, and at most 100 years".into()),
        None => Err(format!("`{text}` is not a duration with a unit; {HOW_TO_WRITE}")),
    }
}

/// The whole seconds from `start` to `end`, or 0 if `end` is earlier.
pub fn between(start: Timestamp, end: Timestamp) -> u64 {
    end.duration_since(start).as_secs().try_into().unwrap_or(0)
}

/// The time `seconds` after `start`, or the latest time that there is.
pub fn after(start: Timestamp, seconds: u64) -> Timestamp {
    start.checked_add(Duration::from_secs(seconds)).unwrap_or(Timestamp::MAX)
}

pub fn parse(text: &str) -> Option<Duration> {
    let text = text.trim();
    // Rust's integer parser accepts a leading `+`, which is not allowed here.
    if !text.starts_with('+')
        && let Ok(seconds) = text.parse()
    {
        return Some(Duration::from_secs(seconds));
    }
    let is_digit = |c: char| c.is_ascii_digit() || c == '.';
    let mut rest = text;
    let mut seconds = 0.0;
    loop {
        let (number, tail) = rest.split_at(rest.find(|c| !is_digit(c))?);
        let (unit, tail) = tail.split_at(tail.find(is_digit).unwrap_or(tail.len()));
        let scale = match unit {
            "ms" => 0.001,
            "s" => 1.0,
            "m" => 60.0,
            "h" => 3600.0,
            "d" => 86400.0,
            _ => return None,
        };
        seconds += number.parse::<f64>().ok()? * scale;
        if tail.is_empty() {
            return Duration::try_from_secs_f64(seconds).ok();
        }
        rest = tail;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_the_usual_spellings_and_nothing_else() {
        for (text, seconds) in [
            ("90", 90),
            ("1h30m", 5400),
            ("1.5h", 5400),
            ("30d", 2_592_000),
            ("720h0m0s", 2_592_000),
        ] {
            assert_eq!(parse(text), Some(Duration::from_secs(seconds)), "{text}");
        }
        for text in ["", "h", "1x", "-1h", "+90", "1h30", "1..2s", "é", "99999999999999999999999d"]
        {
            assert_eq!(parse(text), None, "{text}");
        }
    }
}
