//! Parses HCL version 1, the language of Vault's policies. `hcl-rs` parses only version 2, and
//! refuses syntax that is common in policies: quoted keys, commas, a brace on the next line.

use serde_json::{Value, json};

const MAX_DEPTH: usize = 32;

/// Parses `text` into the shape of HCL's JSON form. Keys can repeat, so a body becomes a list of
/// objects with one key each.
pub fn parse(text: &str) -> Result<Value, String> {
    let mut parser = Parser { rest: text };
    parser.body(0).map_err(|expected| {
        format!(
            "expected {expected} on line {}",
            text[..text.len() - parser.rest.len()].matches('\n').count() + 1
        )
    })
}

struct Parser<'a> {
    rest: &'a str,
}

/// The error names what the parser expected.
type Parsed<T> = Result<T, &'static str>;

impl Parser<'_> {
    /// Skips white space and comments, and returns the next character without consuming it.
    fn peek(&mut self) -> Option<char> {
        loop {
            self.rest = self.rest.trim_start();
            let after_comment = if self.rest.starts_with('#') || self.rest.starts_with("//") {
                Some(self.rest.split_once('\n').map_or("", |(_, rest)| rest))
            } else {
                self.rest.strip_prefix("/*").and_then(|inner| Some(inner.split_once("*/")?.1))
            };
            match after_comment {
                Some(rest) => self.rest = rest,
                None => return self.rest.chars().next(),
            }
        }
    }

    /// Consumes `sign` if it comes next, and returns whether it did.
    fn take(&mut self, sign: char) -> bool {
        let is_next = self.peek() == Some(sign);
        if is_next {
            self.rest = &self.rest[1..];
        }
        is_next
    }

    fn body(&mut self, depth: usize) -> Parsed<Value> {
        let mut items = Vec::new();
        while if depth == 0 { self.peek().is_some() } else { !self.take('}') } {
            let mut keys = vec![self.word()?];
            while keys.len() < MAX_DEPTH && self.peek() != Some('{') && !self.take('=') {
                keys.push(self.word()?);
            }
            let value = self.value(depth + keys.len())?;
            items.push(
                keys.into_iter()
                    .rev()
                    .fold(value, |inner, key| Value::Object([(key, inner)].into_iter().collect())),
            );
            self.take(',');
        }
        Ok(items.into())
    }

    fn value(&mut self, depth: usize) -> Parsed<Value> {
        if depth >= MAX_DEPTH {
            return Err("less nesting");
        }
        if self.take('{') {
            return self.body(depth);
        }
        if self.take('[') {
            let mut items = Vec::new();
            while !self.take(']') {
                items.push(self.value(depth + 1)?);
                if !self.take(',') && self.peek() != Some(']') {
                    return Err("`,` or `]`");
                }
            }
            return Ok(items.into());
        }
        if let Some((marker, text)) =
            self.rest.strip_prefix("<<").and_then(|rest| rest.split_once('\n'))
        {
            let marker = marker.trim().trim_start_matches('-');
            let length: usize = text
                .split_inclusive('\n')
                .take_while(|line| line.trim() != marker)
                .map(str::len)
                .sum();
            self.rest = text[length..]
                .trim_start()
                .strip_prefix(marker)
                .ok_or("the end of the text block")?;
            return Ok(json!(text[..length]));
        }
        self.word().map(Value::from)
    }

    /// Parses a quoted string, a name or a number.
    fn word(&mut self) -> Parsed<String> {
        if self.peek() == Some('"') {
            let mut texts = serde_json::Deserializer::from_str(self.rest).into_iter::<String>();
            let text = texts.next().and_then(Result::ok).ok_or("a closing quote")?;
            self.rest = &self.rest[texts.byte_offset()..];
            return Ok(text);
        }
        let end = self
            .rest
            .find(|c: char| !(c.is_alphanumeric() || "_-.".contains(c)))
            .unwrap_or(self.rest.len());
        let (word, rest) = self.rest.split_at(end);
        self.rest = rest;
        if word.is_empty() {
            Err("a name, a value or a closing brace")
        } else {
            Ok(word.to_owned())
        }
    }
}
