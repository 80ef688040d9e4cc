//! Takes known secret values out of text that another program wrote.

use std::collections::{BTreeSet, HashSet};

use base64::Engine;
use base64::prelude::BASE64_STANDARD_NO_PAD;
use serde_json::Value;

pub const HIDDEN: &str = "(sensitive)";

/// Shorter values match only as whole words, or "1" would blank half of every message.
const SUBSTRING_LENGTH: usize = 5;

const PIECE: usize = 8;

#[derive(Clone, Default)]
pub struct Redactor {
    /// In lower case, because servers echo some values that way.
    needles: BTreeSet<String>,
    /// Each two groups of the secrets' base64, which tools wrap into lines.
    pieces: HashSet<Vec<u8>>,
}

impl Redactor {
    /// Hides `secret` as it is, line by line, quoted, and in base64.
    pub fn add(&mut self, secret: &str) {
        // A module may take a secret apart.
        if let Some(parts) = serde_json::from_str::<Value>(secret)
            .ok()
            .filter(|parts| parts.is_object() || parts.is_array())
        {
            self.add_json(&parts);
        }
        let quoted = Value::from(secret).to_string();
        let mut forms = vec![secret.trim().to_owned(), quoted[1..quoted.len() - 1].to_owned()];
        if secret.len() >= SUBSTRING_LENGTH {
            forms.push(BASE64_STANDARD_NO_PAD.encode(secret));
        }
        // Inside longer base64 it starts at any of three offsets, and only its whole groups look the same.
        let groups = (0..3)
            .filter_map(|skip| secret.as_bytes().get(skip..))
            .map(|rest| &rest[..rest.len() / 3 * 3]);
        for encoded in groups
            .filter(|groups| groups.len() >= 6)
            .map(|groups| BASE64_STANDARD_NO_PAD.encode(groups))
        {
            self.pieces.extend(encoded.as_bytes().windows(PIECE).step_by(4).map(<[u8]>::to_vec));
            forms.push(encoded);
        }
        forms.extend(
            secret.lines().map(|line| line.trim().to_owned()).filter(|line| line.len() >= 8),
        );
        let forms = forms.into_iter().filter(|form| !form.trim().is_empty());
        self.needles.extend(forms.map(|form| form.to_ascii_lowercase()));
    }

    /// Hides every string and number inside `value`.
    pub fn add_json(&mut self, value: &Value) {
        match value {
            Value::String(text) => self.add(text),
            Value::Number(number) => self.add(&number.to_string()),
            Value::Array(items) => items.iter().for_each(|item| self.add_json(item)),
            Value::Object(fields) => fields.values().for_each(|field| self.add_json(field)),
            Value::Null | Value::Bool(_) => {}
        }
    }

    pub fn finds(&self, text: &str) -> bool {
        !self.spans(text).is_empty()
    }

    pub fn finds_in_json(&self, value: &Value) -> bool {
        match value {
            Value::String(text) => self.finds(text),
            Value::Number(number) => self.finds(&number.to_string()),
            Value::Array(items) => items.iter().any(|item| self.finds_in_json(item)),
            Value::Object(fields) => {
                fields.iter().any(|(key, field)| self.finds(key) || self.finds_in_json(field))
            }
            Value::Null | Value::Bool(_) => false,
        }
    }

    pub fn clean(&self, text: &str) -> String {
        let mut clean = String::with_capacity(text.len());
        let mut done = 0;
        for (start, end) in self.spans(text) {
            if start >= done {
                clean.push_str(&text[done..start]);
                clean.push_str(HIDDEN);
            }
            done = done.max(end);
        }
        clean + &text[done..]
    }

    /// Runs of base64 that start or end with twelve bytes of a secret, or are a short last line of one.
    fn wrapped_spans(&self, text: &str) -> Vec<(usize, usize)> {
        let (mut spans, mut start) = (Vec::new(), 0);
        for run in
            text.as_bytes().split(|byte| !(byte.is_ascii_alphanumeric() || b"+/".contains(byte)))
        {
            let has = |at: usize| {
                run.get(at..at + PIECE).is_some_and(|piece| self.pieces.contains(piece))
            };
            if (run.len() < 20 && has(0))
                || [0, run.len().saturating_sub(16)]
                    .into_iter()
                    .any(|at| has(at) && has(at + 4) && has(at + 8))
            {
                spans.push((start, start + run.len()));
            }
            start += run.len() + 1;
        }
        spans
    }

    fn spans(&self, text: &str) -> Vec<(usize, usize)> {
        let mut spans = if self.pieces.is_empty() { Vec::new() } else { self.wrapped_spans(text) };
        let text = text.to_ascii_lowercase();
        let is_word = |neighbour: Option<char>| neighbour.is_some_and(char::is_alphanumeric);
        for needle in &self.needles {
            for (start, _) in text.match_indices(needle.as_str()) {
                let end = start + needle.len();
                let inside_word = is_word(text[..start].chars().next_back())
                    || is_word(text[end..].chars().next());
                if needle.len() >= SUBSTRING_LENGTH || !inside_word {
                    spans.push((start, end));
                }
            }
        }
        spans.sort_unstable();
        spans
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn cleaned(secrets: &[&str], text: &str) -> String {
        let mut redactor = Redactor::default();
        secrets.iter().for_each(|secret| redactor.add(secret));
        redactor.clean(text)
    }

    #[test]
    fn hides_each_spelling() {
        assert_eq!(cleaned(&["Hunter-2"], "bad hunter-2!"), "bad (sensitive)!");
        assert_eq!(cleaned(&["a\"b\nc"], r#"got "a\"b\nc""#), "got \"(sensitive)\"");
        assert_eq!(cleaned(&["hunter2"], "aHVudGVyMg=="), "(sensitive)==");
        assert_eq!(cleaned(&["first line\nsecond line"], "at second line"), "at (sensitive)");
    }

    #[test]
    fn hides_each_line_of_wrapped_base64() {
        let secret: String = (0..41).map(|n| format!("{n:02}")).collect();
        for before in ["", "A", "KEY=="] {
            let encoded = BASE64_STANDARD_NO_PAD.encode(format!("{before}{secret}"));
            for width in [76, 64] {
                for line in encoded.as_bytes().chunks(width) {
                    assert_eq!(
                        cleaned(&[&secret], &format!("> {}", String::from_utf8_lossy(line))),
                        "> (sensitive)"
                    );
                }
            }
        }
    }

    #[test]
    fn base64_that_only_shares_a_host_name_with_a_secret_stays() {
        let script =
            BASE64_STANDARD_NO_PAD.encode("#!/bin/sh\nping db.internal.example.com || exit 1");
        assert_eq!(cleaned(&["postgres://app:pw@db.internal.example.com/app"], &script), script);
    }

    #[test]
    fn overlapping_secrets_leave_no_remainder() {
        assert_eq!(cleaned(&["abcdef", "defghi"], "-abcdefghi-"), "-(sensitive)-");
    }

    #[test]
    fn short_secrets_match_whole_words() {
        assert_eq!(cleaned(&["12", ""], "pin 12 of 3124"), "pin (sensitive) of 3124");
    }
}
