//! Bytes to positioned nodes.
//!
//! `serde-saphyr` does the reading, because `serde_yaml` keeps no positions, lets a duplicate key
//! win silently, ignores merge keys and expands aliases without a bound.

use std::cell::Cell;
use std::fmt;
use std::path::Path;

use serde::de::{Deserialize, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::Number;
use serde_saphyr::budget::BudgetBreach;
use serde_saphyr::{
    MessageFormatter, NonFiniteFloatPolicy, Options, Spanned, UserMessageFormatter,
};

use super::{Node, Yaml};
use crate::base::error::{Place, Problem};
use crate::base::limits;

const PAST_A_LIMIT: &str =
    "this is past a limit: nest less deeply, use fewer aliases, or split the file";
const MAX_RETRIED_DOCUMENTS: usize = 20_000;
const MAX_BROKEN_DOCUMENTS: usize = 20;

/// What a file holds. A document that does not parse spoils no other.
#[derive(Default)]
pub struct File {
    pub documents: Vec<Node>,
    /// Each with the text of its document.
    pub broken: Vec<(Problem, String)>,
}

/// What the files that share it may still expand to.
#[derive(Clone, Copy)]
pub struct ParseBudget {
    values: usize,
    bytes: usize,
}

impl Default for ParseBudget {
    fn default() -> Self {
        Self { values: limits::VALUES, bytes: limits::TEXT_BYTES }
    }
}

impl ParseBudget {
    pub fn is_spent(self) -> bool {
        self.values == 0 || self.bytes == 0
    }
}

thread_local! {
/// The values and bytes of the current parse. One that fails has made some too, and `serde` gives a visitor no state.
static MADE: Cell<(usize, usize)> = const { Cell::new((0, 0)) };
}

/// The file at `path`, which messages call `name`.
pub fn read_file(path: &Path, name: &str, allowance: &mut ParseBudget) -> File {
    let text = match read_text(path, name) {
        Ok(text) => text,
        Err(problem) => {
            return File { documents: Vec::new(), broken: vec![(problem, String::new())] };
        }
    };
    let text = text.trim_start_matches('\u{feff}');
    let first = match parse(text, name, 0, allowance) {
        Ok(documents) => return File { documents, broken: Vec::new() },
        // Reading it again in parts would pass the limit by.
        Err(problem) if problem.next_step == PAST_A_LIMIT => {
            return File { documents: Vec::new(), broken: vec![(problem, String::new())] };
        }
        Err(problem) => problem,
    };
    let mut file = File::default();
    let starts = text
        .match_indices("\n---")
        .map(|(at, _)| at + 1)
        .filter(|at| text[at + 3..].starts_with(char::is_whitespace));
    let (mut from, mut line) = (0, 0);
    for to in starts.chain([text.len()]).take(MAX_RETRIED_DOCUMENTS) {
        match parse(&text[from..to], name, line, allowance) {
            Ok(documents) => file.documents.extend(documents),
            Err(problem) => file.broken.push((problem, text[from..to].to_owned())),
        }
        line += text[from..to].matches('\n').count() as u64;
        from = to;
        if file.broken.len() >= MAX_BROKEN_DOCUMENTS || allowance.is_spent() {
            break;
        }
    }
    if file.broken.is_empty() {
        file.broken.push((first, String::new()));
    }
    file
}

/// About how many documents the file has, told without parsing it.
pub fn count_documents(path: &Path, name: &str) -> usize {
    read_text(path, name).map_or(0, |text| text.trim_start().matches("\n---").count() + 1)
}

fn read_text(path: &Path, name: &str) -> Result<String, Problem> {
    let problem =
        |message: String, next_step| Problem::at(&Place::start_of(name), message, next_step);
    let unreadable =
        |error| problem(format!("cannot read the file: {error}"), "check its permissions");
    if std::fs::metadata(path).map_err(unreadable)?.len() > limits::FILE_BYTES {
        let message = format!("the file is larger than {} MiB", limits::FILE_BYTES >> 20);
        return Err(problem(message, "split it, or list it under `exclude` in countersign.yaml"));
    }
    decode(&std::fs::read(path).map_err(unreadable)?, name)
}

/// UTF-8 or UTF-16, told apart as YAML does: by the mark, or by a zero next to the first character.
fn decode(bytes: &[u8], name: &str) -> Result<String, Problem> {
    let utf16 = |unit: fn([u8; 2]) -> u16| {
        let (pairs, rest) = bytes.as_chunks::<2>();
        let units: Vec<u16> = pairs.iter().copied().map(unit).collect();
        String::from_utf16(&units).ok().filter(|_| rest.is_empty()).ok_or(0)
    };
    let text = match bytes {
        [0xff, 0xfe, ..] | [_, 0, ..] => utf16(u16::from_le_bytes),
        [0xfe, 0xff, ..] | [0, _, ..] => utf16(u16::from_be_bytes),
        _ => String::from_utf8(bytes.to_vec()).map_err(|error| error.utf8_error().valid_up_to()),
    };
    text.map_err(|valid| {
        let line = bytes[..valid].split(|byte| *byte == b'\n').count();
        let place = Place { line: small(line as u64), ..Place::start_of(name) };
        Problem::at(&place, "the text is neither UTF-8 nor UTF-16", "save the file as UTF-8")
    })
}

/// `skipped` lines of the file come before `text`.
fn parse(
    text: &str,
    name: &str,
    skipped: u64,
    allowance: &mut ParseBudget,
) -> Result<Vec<Node>, Problem> {
    let before = *allowance;
    let parsed = serde_saphyr::from_multiple_with_options::<Spanned<Raw>>(text, options(before));
    let (values, bytes) = MADE.take();
    *allowance = ParseBudget {
        values: before.values.saturating_sub(values),
        bytes: before.bytes.saturating_sub(bytes),
    };
    match parsed {
        Ok(documents) => Ok(documents.into_iter().map(|raw| convert(raw, text, skipped)).collect()),
        Err(error) => {
            let (line, column) = error.location().map_or((1, 1), |at| (at.line(), at.column()));
            let place =
                Place { file: name.to_owned(), line: small(line + skipped), column: small(column) };
            let message = UserMessageFormatter.format_message(error.without_snippet());
            // An unquoted password that starts with one of these would be quoted back.
            let is_marked = text.lines().nth(line.saturating_sub(1) as usize).is_some_and(|line| {
                [": !", ": *", "- !", "- *"].iter().any(|mark| line.contains(mark))
            });
            let message = if let Some(breach) = error.budget_breach() {
                match breach {
                    BudgetBreach::Depth { .. } => {
                        format!("it is nested more than {} deep", limits::NESTING).into()
                    }
                    BudgetBreach::ScalarBytes { .. } => {
                        allowance.bytes = 0;
                        format!(
                            "the manifests have more than {} MiB of text",
                            limits::TEXT_BYTES >> 20
                        )
                        .into()
                    }
                    BudgetBreach::Nodes { .. } if before.values < limits::VALUES_IN_FILE => {
                        allowance.values = 0;
                        format!("the manifests have more than {} values", limits::VALUES).into()
                    }
                    BudgetBreach::Nodes { .. } | BudgetBreach::Events { .. } => {
                        format!("it has more than {} values", limits::VALUES_IN_FILE).into()
                    }
                    _ => message,
                }
            } else if is_marked {
                "a value that starts with `!` or `*` is a tag or an alias, and this one is not known; put text in quotes".into()
            } else {
                message
            };
            Err(Problem::at(&place, format!("invalid YAML: {message}"), next_step(&error, text)))
        }
    }
}

fn next_step(error: &serde_saphyr::Error, text: &str) -> &'static str {
    let flat_workspace =
        text.contains("tofu.stackngo.io") && text.lines().any(|line| line.trim_end() == "module:");
    if flat_workspace {
        "this Workspace has lost its indentation: nest `name` under `metadata`, and `module` and the rest under `spec`"
    } else if matches!(error.without_snippet(), serde_saphyr::Error::DuplicateMappingKey { .. }) {
        "keep one of the two keys; if these are two manifests, put a `---` line between them"
    } else if error.budget_breach().is_some() {
        PAST_A_LIMIT
    } else {
        "correct the syntax here; if the file is not a manifest, list it under `exclude` in countersign.yaml"
    }
}

fn options(allowance: ParseBudget) -> Options {
    let mut budget = serde_saphyr::Budget::default();
    budget.max_documents = limits::DOCUMENTS;
    budget.max_depth = limits::NESTING;
    budget.max_nodes = limits::VALUES_IN_FILE.min(allowance.values);
    budget.max_events = limits::VALUES_IN_FILE * 3;
    budget.max_total_scalar_bytes = allowance.bytes;
    budget.max_merge_keys = 200_000;
    budget.max_aliases = 200_000;
    budget.enforce_alias_anchor_ratio = false;
    let mut options = Options::default();
    options.budget = Some(budget);
    options.strict_booleans = true;
    options.leading_zero_numbers_as_strings = true;
    options.reject_unsupported_tags = true;
    options.allow_numeric_underscores = false;
    options.non_finite_float_policy = NonFiniteFloatPolicy::PassThrough;
    options.emit_comments = false;
    // A snippet would print the neighbouring lines, secrets included.
    options.with_snippet = false;
    options
}

fn small(number: u64) -> u32 {
    u32::try_from(number).unwrap_or(u32::MAX).max(1)
}

fn convert(raw: Spanned<Raw>, source: &str, skipped: u64) -> Node {
    let value = match raw.value {
        Raw::Null => Yaml::Null,
        Raw::Bool(value) => Yaml::Bool(value),
        Raw::Text(text) => Yaml::Text(text),
        Raw::Number(number) => {
            let span = raw.defined.span();
            let range = span.byte_offset().zip(span.byte_len());
            let text =
                range.and_then(|(start, len)| source.get(start as usize..(start + len) as usize));
            let text = text.unwrap_or_default().to_owned();
            Yaml::Number { exact: number.filter(|number| number.to_string() == text), text }
        }
        Raw::List(items) => {
            Yaml::List(items.into_iter().map(|item| convert(item, source, skipped)).collect())
        }
        Raw::Map(entries) => Yaml::Map(
            entries
                .into_iter()
                .map(|(key, value)| {
                    (convert(key, source, skipped), convert(value, source, skipped))
                })
                .collect(),
        ),
    };
    Node {
        line: small(raw.referenced.line() + skipped),
        column: small(raw.referenced.column()),
        value,
    }
}

enum Raw {
    Null,
    Bool(bool),
    Number(Option<Number>),
    Text(String),
    List(Vec<Spanned<Raw>>),
    Map(Vec<(Spanned<Raw>, Spanned<Raw>)>),
}

impl<'de> Deserialize<'de> for Raw {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let raw = deserializer.deserialize_any(RawVisitor)?;
        let (values, bytes) = MADE.get();
        MADE.set((values + 1, bytes + if let Self::Text(text) = &raw { text.len() } else { 0 }));
        Ok(raw)
    }
}

struct RawVisitor;

impl<'de> Visitor<'de> for RawVisitor {
    type Value = Raw;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a YAML value")
    }

    fn visit_unit<E>(self) -> Result<Raw, E> {
        Ok(Raw::Null)
    }

    fn visit_none<E>(self) -> Result<Raw, E> {
        Ok(Raw::Null)
    }

    fn visit_bool<E>(self, value: bool) -> Result<Raw, E> {
        Ok(Raw::Bool(value))
    }

    fn visit_i64<E>(self, value: i64) -> Result<Raw, E> {
        Ok(Raw::Number(Some(value.into())))
    }

    fn visit_u64<E>(self, value: u64) -> Result<Raw, E> {
        Ok(Raw::Number(Some(value.into())))
    }

    fn visit_i128<E>(self, _: i128) -> Result<Raw, E> {
        Ok(Raw::Number(None))
    }

    fn visit_u128<E>(self, _: u128) -> Result<Raw, E> {
        Ok(Raw::Number(None))
    }

    fn visit_f64<E>(self, value: f64) -> Result<Raw, E> {
        Ok(Raw::Number(Number::from_f64(value)))
    }

    fn visit_str<E>(self, value: &str) -> Result<Raw, E> {
        Ok(Raw::Text(value.to_owned()))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut access: A) -> Result<Raw, A::Error> {
        std::iter::from_fn(|| access.next_element().transpose())
            .collect::<Result<_, _>>()
            .map(Raw::List)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut access: A) -> Result<Raw, A::Error> {
        std::iter::from_fn(|| access.next_entry().transpose())
            .collect::<Result<_, _>>()
            .map(Raw::Map)
    }
}
