//! Parses durations as Vault and Kubernetes write them: `90` (seconds), `1h30m`, `1.5h`, `30d`.

use std::time::Duration;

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
