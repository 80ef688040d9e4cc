//! Parses a YAML file into values with source positions, within the size limits.
//!
//! The parser is `serde-saphyr`, because `serde_yaml` keeps no positions, lets a duplicate key win
//! silently, ignores merge keys and expands aliases without a limit.

use std::cell::Cell;
use std::fmt;
use std::path::Path;
use std::rc::Rc;

use serde::de::{Deserialize, Deserializer, Error, MapAccess, SeqAccess, Visitor};
use serde_json::Number;
use serde_saphyr::budget::BudgetBreach;
use serde_saphyr::{
    MessageFormatter, NonFiniteFloatPolicy, Options, Spanned, Tagged, UserMessageFormatter,
};

use super::node::{Filled, Node, Yaml};
use crate::base::error::{Place, Problem};
use crate::base::{files, limits};

const PAST_A_LIMIT: &str =
    "this is past a limit: nest less deeply, use fewer aliases, or split the file";
/// The tag that keeps text as it is.
const LITERAL: &str = "!literal";
const LITERAL_TAKES_TEXT: &str =
    "`!literal` takes text; write it before each text of a list or a mapping";
/// YAML's own tags that may be written, after `!!`.
const CORE_TAGS: [&str; 11] =
    ["str", "int", "float", "bool", "null", "seq", "map", "timestamp", "binary", "merge", "value"];
const MAX_RETRIED_DOCUMENTS: usize = 20_000;
const MAX_BROKEN_DOCUMENTS: usize = 20;

/// A parsed file. A document with a syntax error does not stop the others from being read.
#[derive(Default)]
pub struct File {
    pub documents: Vec<Node>,
    /// The problem of each document that does not parse, with its text. The text is empty if the
    /// problem is with the file as a whole.
    pub broken: Vec<(Problem, String)>,
}

/// How many more values and bytes of text may be parsed, with aliases expanded. All manifest files
/// share one budget.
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
    /// The values and bytes of text that the current parse has produced. They are counted as it
    /// goes, because a parse that fails uses up budget too. The counter is a thread-local because
    /// `serde` passes no state to a visitor.
    static PARSED_SO_FAR: Cell<(usize, usize)> = const { Cell::new((0, 0)) };
}

/// Parses the file at `path`, which error messages call `name`, and deducts its size from
/// `allowance`.
pub fn read_file(path: &Path, name: &str, allowance: &mut ParseBudget) -> File {
    match read_text(path, name) {
        Ok(text) => parse_file(&text, name, allowance),
        Err(problem) => File { documents: Vec::new(), broken: vec![(problem, String::new())] },
    }
}

/// Like [`read_file`], for a file's `text`.
pub fn parse_file(text: &str, name: &str, allowance: &mut ParseBudget) -> File {
    let first_problem = match parse(text, name, 0, allowance) {
        Ok(documents) => return File { documents, broken: Vec::new() },
        // Do not retry one document at a time: that would bypass the limit.
        Err(problem) if problem.next_step == PAST_A_LIMIT => {
            return File { documents: Vec::new(), broken: vec![(problem, String::new())] };
        }
        Err(problem) => problem,
    };
    // The file has an error. Parse each document separately, to keep the valid ones and to report
    // more than the first error.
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
        file.broken.push((first_problem, String::new()));
    }
    file
}

/// Estimates the number of documents in the file by counting `---` lines, without parsing.
pub fn count_documents(path: &Path, name: &str) -> usize {
    read_text(path, name).map_or(0, |text| text.trim_start().matches("\n---").count() + 1)
}

fn read_text(path: &Path, name: &str) -> Result<String, Problem> {
    let problem =
        |message: String, next_step| Problem::at(&Place::start_of(name), message, next_step);
    if std::fs::metadata(path).is_ok_and(|file| file.len() > limits::FILE_BYTES) {
        let message = format!("the file is larger than {} MiB", limits::FILE_BYTES >> 20);
        return Err(problem(message, "split it, or list it under `exclude` in countersign.yaml"));
    }
    files::read_text(path, name)
        .map_err(|error| error.at(&Place::start_of(name)).problems.swap_remove(0))
}

/// Parses `text`, which starts after `skipped` lines of the file.
fn parse(
    text: &str,
    name: &str,
    skipped: u64,
    allowance: &mut ParseBudget,
) -> Result<Vec<Node>, Problem> {
    let before = *allowance;
    let parsed = serde_saphyr::from_multiple_with_options::<Spanned<Raw>>(text, options(before));
    let (values, bytes) = PARSED_SO_FAR.take();
    *allowance = ParseBudget {
        values: before.values.saturating_sub(values),
        bytes: before.bytes.saturating_sub(bytes),
    };
    match parsed {
        Ok(documents) => {
            let source = Source { file: name.into(), text, skipped };
            Ok(documents.into_iter().map(|raw| convert(raw, &source)).collect())
        }
        Err(error) => {
            let (line, column) = error.location().map_or((1, 1), |at| (at.line(), at.column()));
            let place = Place::new(name, to_position(line + skipped), to_position(column));
            let message = error
                .budget_breach()
                .and_then(|breach| past_limit(breach, before, allowance))
                .unwrap_or_else(|| describe(&error, text, line));
            Err(Problem::at(&place, format!("invalid YAML: {message}"), next_step(&error, text)))
        }
    }
}

/// Describes the limit that a parse exceeded. If that limit is on all files together, also empties
/// `left`, so that no further file is read.
fn past_limit(
    breach: &BudgetBreach,
    before: ParseBudget,
    left: &mut ParseBudget,
) -> Option<String> {
    Some(match breach {
        BudgetBreach::Depth { .. } => format!("it is nested more than {} deep", limits::NESTING),
        BudgetBreach::ScalarBytes { .. } => {
            left.bytes = 0;
            format!("the manifests have more than {} MiB of text", limits::TEXT_BYTES >> 20)
        }
        BudgetBreach::Nodes { .. } if before.values < limits::VALUES_IN_FILE => {
            left.values = 0;
            format!("the manifests have more than {} values", limits::VALUES)
        }
        BudgetBreach::Nodes { .. } | BudgetBreach::Events { .. } => {
            format!("it has more than {} values", limits::VALUES_IN_FILE)
        }
        _ => return None,
    })
}

fn describe(error: &serde_saphyr::Error, text: &str, line: u64) -> String {
    // The parser's message quotes a tag or an alias, which may be an unquoted password.
    let line = text.lines().nth(line.saturating_sub(1) as usize).unwrap_or_default();
    let message = UserMessageFormatter.format_message(error.without_snippet()).into_owned();
    if error.budget_breach().is_none()
        && message != LITERAL_TAKES_TEXT
        && [": !", ": *", "- !", "- *"].iter().any(|mark| line.contains(mark))
    {
        return "a value that starts with `!` or `*` is a tag or an alias, and this one is not \
                known; put text in quotes"
            .into();
    }
    message
}

fn next_step(error: &serde_saphyr::Error, text: &str) -> &'static str {
    let flat_workspace =
        text.contains("tofu.stackngo.io") && text.lines().any(|line| line.trim_end() == "module:");
    if flat_workspace {
        "this Workspace has lost its indentation: nest `name` under `metadata`, and `module` and \
         the rest under `spec`"
    } else if matches!(error.without_snippet(), serde_saphyr::Error::DuplicateMappingKey { .. }) {
        "keep one of the two keys; if these are two manifests, put a `---` line between them"
    } else if error.budget_breach().is_some() {
        PAST_A_LIMIT
    } else {
        "correct the syntax here; if this is another tool's file, list it under `exclude` in \
         countersign.yaml"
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
    options.allow_numeric_underscores = false;
    options.non_finite_float_policy = NonFiniteFloatPolicy::PassThrough;
    options.emit_comments = false;
    // A snippet would print the neighbouring lines, secrets included.
    options.with_snippet = false;
    options
}

/// Converts a line or column number to a `u32` of at least 1.
fn to_position(number: u64) -> u32 {
    u32::try_from(number).unwrap_or(u32::MAX).max(1)
}

/// The part of a file that is being parsed.
struct Source<'a> {
    file: Rc<str>,
    text: &'a str,
    /// How many lines of the file come before `text`.
    skipped: u64,
}

fn convert(raw: Spanned<Raw>, source: &Source<'_>) -> Node {
    let span = raw.defined.span();
    let range = span.byte_offset().zip(span.byte_len());
    let as_written = range
        .and_then(|(start, len)| source.text.get(start as usize..(start + len) as usize))
        .unwrap_or_default();
    let value = match raw.value {
        Raw::Null => Yaml::Null,
        Raw::Bool(value) => Yaml::Bool(value),
        Raw::Text(text) => Yaml::Text(text),
        Raw::Literal(text) => {
            let mut filled = Filled::default();
            filled.push_literal(text.as_deref().unwrap_or(as_written));
            filled.into()
        }
        Raw::Number(number) => {
            let text = as_written.to_owned();
            Yaml::Number { exact: number.filter(|number| number.to_string() == text), text }
        }
        Raw::List(items) => {
            Yaml::List(items.into_iter().map(|item| convert(item, source)).collect())
        }
        Raw::Map(entries) => Yaml::Map(
            entries
                .into_iter()
                .map(|(key, value)| (convert(key, source), convert(value, source)))
                .collect(),
        ),
    };
    let [mut place, written] = [raw.referenced, raw.defined].map(|at| {
        Place::new(
            source.file.clone(),
            to_position(at.line() + source.skipped),
            to_position(at.column()),
        )
    });
    if written != place {
        place.expanded_from = Some(Rc::new(written));
    }
    Node { place, value }
}

/// A YAML value as `serde` delivers it, before `convert` turns its spans into places.
enum Raw {
    Null,
    Bool(bool),
    Number(Option<Number>),
    Text(String),
    /// A scalar after `!literal`. `None` if YAML would read it as something other than text.
    Literal(Option<String>),
    List(Vec<Spanned<Raw>>),
    Map(Vec<(Spanned<Raw>, Spanned<Raw>)>),
}

impl<'de> Deserialize<'de> for Raw {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let Tagged(Untagged(raw), tag) = Tagged::deserialize(deserializer)?;
        let (values, bytes) = PARSED_SO_FAR.get();
        PARSED_SO_FAR
            .set((values + 1, bytes + if let Self::Text(text) = &raw { text.len() } else { 0 }));
        let is_known = |tag: &str| {
            tag == "!"
                || tag
                    .strip_prefix("tag:yaml.org,2002:")
                    .is_some_and(|tag| CORE_TAGS.contains(&tag))
        };
        match (tag.as_deref(), raw) {
            (Some(LITERAL), Self::Text(text)) => Ok(Self::Literal(Some(text))),
            (Some(LITERAL), Self::List(_) | Self::Map(_)) => Err(Error::custom(LITERAL_TAKES_TEXT)),
            (Some(LITERAL), _) => Ok(Self::Literal(None)),
            // The message does not quote the tag, which may be an unquoted password.
            (Some(tag), _) if !is_known(tag) => Err(Error::custom("this tag is not known")),
            (_, raw) => Ok(raw),
        }
    }
}

struct Untagged(Raw);

impl<'de> Deserialize<'de> for Untagged {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(RawVisitor).map(Self)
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
