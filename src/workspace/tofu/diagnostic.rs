//! An error or a warning that `tofu` has reported.

use serde::Deserialize;

/// The next step after a download has failed.
pub const ABOUT_DOWNLOAD: &str =
    "check the source, its ref or version, and that this job can reach it and log in";

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct Diagnostic {
    pub severity: String,
    pub summary: String,
    pub detail: String,
    pub address: Option<String>,
    pub range: Option<Range>,
    snippet: Snippet,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct Range {
    pub filename: String,
    pub start: Position,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct Position {
    pub line: u32,
    pub column: u32,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
struct Snippet {
    /// The block that the diagnostic is about, such as `resource "a" "b"`.
    context: Option<String>,
    /// The line of source code. It is never shown, because it may contain secrets.
    code: String,
    values: Option<Vec<Statement>>,
}

/// What a name in the expression stood for. `tofu` leaves out a value that it marks as sensitive.
#[derive(Clone, Default, Deserialize)]
#[serde(default)]
struct Statement {
    traversal: String,
    statement: String,
}

impl Diagnostic {
    /// The errors in what a command without `-json` has printed. The code that they quote is left out.
    pub fn in_text(text: &str) -> Vec<Self> {
        let range = |paragraph: &str| {
            let (filename, rest) =
                paragraph.trim_start().strip_prefix("on ")?.split_once(" line ")?;
            let line = rest.split([',', ':']).next()?.parse().ok()?;
            Some(Range { filename: filename.into(), start: Position { line, column: 1 } })
        };
        let one = |error: &str| {
            let mut paragraphs =
                error.split("\n\n").filter(|paragraph| !paragraph.trim().is_empty());
            let mut found = Self {
                summary: paragraphs.next().unwrap_or_default().trim().into(),
                ..Self::default()
            };
            let mut words = Vec::new();
            for paragraph in paragraphs {
                match range(paragraph) {
                    Some(range) => found.range = Some(range),
                    None => words.extend(paragraph.split_whitespace()),
                }
            }
            Self { detail: words.join(" "), ..found }
        };
        let has_more_than_a_line = |error: &Self| error.range.is_some() || !error.detail.is_empty();
        format!("\n{text}")
            .split("\nError: ")
            .skip(1)
            .map(one)
            .filter(has_more_than_a_line)
            .collect()
    }

    pub fn is_about_download(&self) -> bool {
        let summary = self.summary.to_lowercase();
        ["download", "module not found", "module version", "registry", "subdir"]
            .iter()
            .any(|word| summary.contains(word))
    }

    /// `Some` if the error says that a root output must be marked sensitive. The inner value is the
    /// output's name, if the error has it.
    pub fn exposed_output(&self) -> Option<Option<&str>> {
        let rest = self.snippet.code.split_once("output").map(|(_, rest)| rest);
        let name = rest.and_then(|rest| rest.split(['"', ' ', '{']).find(|word| !word.is_empty()));
        (self.summary == "Output refers to sensitive values").then_some(name)
    }

    pub fn is_about_variables(&self) -> bool {
        [
            "No value for required variable",
            "Invalid value for input variable",
            "Invalid value for variable",
        ]
        .contains(&self.summary.as_str())
    }

    pub fn is_about_for_each(&self) -> bool {
        self.summary == "Invalid for_each argument" && self.detail.contains("ensitive")
    }

    pub fn is_about_lock(&self) -> bool {
        self.summary.contains("state lock")
    }

    /// Whether an apply has not begun, because another has the state or has changed it.
    pub fn says_overtaken(&self) -> bool {
        self.summary.starts_with("Saved plan") || self.summary.contains("acquiring the state lock")
    }

    pub fn is_about_workspace(&self) -> bool {
        [&self.summary, &self.detail]
            .iter()
            .any(|text| text.contains("selected workspace") || text.contains("select workspace"))
    }

    /// OpenTofu 1.12 ends a destroy in this error if a resource has `destroy = false`.
    pub fn only_says_forgotten(&self) -> bool {
        self.summary.starts_with("Destroy was successful")
    }

    /// The block that the diagnostic is about, as in an address: `a.b` or `check.c`.
    pub fn block(&self) -> Option<String> {
        let context = self.snippet.context.as_ref()?.trim_start_matches("resource ");
        Some(Vec::from_iter(context.split(['"', ' ']).filter(|word| !word.is_empty())).join("."))
    }

    /// Sentences such as `each.key is "a"`.
    pub fn values(&self) -> impl Iterator<Item = String> {
        let values = self.snippet.values.iter().flatten();
        values.map(|value| format!("{} {}", value.traversal, value.statement))
    }
}
