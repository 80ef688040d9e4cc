//! Compares output with its snapshot file, after replacing what varies from run to run.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::LazyLock;

use regex::Regex;

use crate::support::{Run, repo_root};

/// A placeholder's name, and a pattern whose first group it replaces.
type Rule = (&'static str, Regex);

fn rules(patterns: &[(&'static str, &str)]) -> Vec<Rule> {
    patterns.iter().map(|(kind, pattern)| (*kind, Regex::new(pattern).unwrap())).collect()
}

/// These get no number, because whether two of them are equal is chance or means nothing.
static UNNUMBERED: LazyLock<Vec<Rule>> = LazyLock::new(|| {
    rules(&[
        ("shares", r"<!-- countersign:shares (\S+) -->"),
        ("time", r"(\d{4}-\d\d-\d\d[T ]\d\d:\d\d(?::\d\d)?(?:\.\d+)?(?:Z| UTC)?)"),
        ("version", r"git version (\d[\w.]*)"),
        ("port", r"127\.0\.0\.1:(\d+)"),
        ("temp", &format!(r"({}/\.tmp\w+)", temp_dir_pattern())),
    ])
});

/// Equal values get equal numbers. None of these patterns matches a plan id or a fingerprint.
static NUMBERED: LazyLock<Vec<Rule>> = LazyLock::new(|| {
    rules(&[
        ("uuid", r"\b([0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12})\b"),
        ("commit", r"\b([0-9a-f]{40})\b"),
        ("short-commit", r"(?:`|commit[ =]+)([0-9a-f]{12})\b"),
        ("lineage", r#""lineage": "([0-9a-f]{32})""#),
    ])
});

fn temp_dir_pattern() -> String {
    regex::escape(std::env::temp_dir().canonicalize().unwrap().to_str().unwrap())
}

fn replace_group(text: &str, pattern: &Regex, mut with: impl FnMut(&str) -> String) -> String {
    let replace = |found: &regex::Captures<'_>| found[0].replace(&found[1], &with(&found[1]));
    pattern.replace_all(text, replace).into_owned()
}

/// The snapshots of one test. It fails the test when it is dropped, so that one run of a long
/// story shows every snapshot that differs.
pub struct Recorder {
    folder: PathBuf,
    own_rules: Vec<Rule>,
    differences: RefCell<Vec<String>>,
}

impl Recorder {
    /// Keeps its files in `snapshots/FOLDER`.
    pub fn new(folder: &str) -> Self {
        Self {
            folder: repo_root().join("tests/it/released/snapshots").join(folder),
            own_rules: Vec::new(),
            differences: RefCell::default(),
        }
    }

    /// Also replaces the first group of `pattern`, for what varies in this test alone.
    pub fn scrubbing(mut self, kind: &'static str, pattern: &str) -> Self {
        self.own_rules.extend(rules(&[(kind, pattern)]));
        self
    }

    pub fn command(&self, name: &str, run: &Run) {
        let Run { code, stdout, stderr } = run;
        self.text(
            name,
            &format!("=== exit code\n{code}\n=== stdout\n{stdout}=== stderr\n{stderr}=== end"),
        );
    }

    pub fn text(&self, name: &str, text: &str) {
        let found = self.scrub(text);
        if std::env::var("INSTA_UPDATE").is_ok_and(|mode| !mode.is_empty()) {
            return insta::with_settings!(
                {snapshot_path => &self.folder, prepend_module_to_snapshot => false, omit_expression => true},
                { insta::assert_snapshot!(name, found) }
            );
        }
        // Outside CI, insta's macro would leave a `.snap.new` file, and stop at the first difference.
        let path = self.folder.join(format!("{name}.snap"));
        let expected = match insta::Snapshot::from_file(&path) {
            Ok(snapshot) => snapshot.as_text().unwrap().to_string(),
            Err(error) => format!("(no snapshot: {error})"),
        };
        let [expected, found] = [expected, found].map(|text| text.trim_end().to_owned() + "\n");
        if expected != found {
            let diff = similar::TextDiff::from_lines(&expected, &found);
            let diff = diff.unified_diff().header(path.to_str().unwrap(), "this run").to_string();
            self.differences.borrow_mut().push(diff);
        }
    }

    /// Numbers start anew in each snapshot, so that a change to one leaves the others alone.
    fn scrub(&self, text: &str) -> String {
        let mut text = text.to_owned();
        for (kind, pattern) in UNNUMBERED.iter() {
            text = replace_group(&text, pattern, |_| format!("[{kind}]"));
        }
        for (kind, pattern) in NUMBERED.iter().chain(&self.own_rules) {
            let mut numbers = BTreeMap::new();
            text = replace_group(&text, pattern, |value| {
                let next = numbers.len() + 1;
                format!("[{kind}-{}]", numbers.entry(value.to_owned()).or_insert(next))
            });
        }
        text
    }
}

impl Drop for Recorder {
    fn drop(&mut self) {
        let differences = self.differences.take();
        for diff in differences.iter() {
            eprintln!("{diff}");
        }
        assert!(
            differences.is_empty() || std::thread::panicking(),
            "{} snapshots differ; if that is meant, run this test with INSTA_UPDATE=always",
            differences.len()
        );
    }
}
