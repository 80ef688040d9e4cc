//! Turns what `tofu` reports into errors and warnings that name the user's own files, with secrets
//! hidden.

use std::path::Path;

use super::generate::{self, BACKEND_FILE, PREFIX};
use crate::base::error::{Error, ErrorKind, Place, Problem};
use crate::base::text::first_few;
use crate::base::{duration, files, redact};
use crate::model::sources::Module;
use crate::workspace::diff::guard::Guard;
use crate::workspace::diff::volatile::without_keys;
use crate::workspace::environment::DEBUG_LOG;
use crate::workspace::environment::Withheld;
use crate::workspace::stored::parts::Inputs;
use crate::workspace::tofu::command::TofuOutput;
use crate::workspace::tofu::diagnostic::{ABOUT_DOWNLOAD, Diagnostic, Range};
use crate::workspace::tofu::json_plan::TofuPlan;

/// How much of a value an error quotes.
const VALUE_CHARS: usize = 200;

pub struct Explainer<'a> {
    pub inputs: &'a Inputs,
    pub guard: &'a Guard,
    pub withheld: Withheld,
    /// The run's own folder.
    pub folder: &'a Path,
    /// Whether the command has set up a backend of the module's own.
    pub has_opened_backend: bool,
}

impl Explainer<'_> {
    pub fn failure(&self, finished: &TofuOutput) -> Error {
        self.failure_of(finished, &TofuPlan::default())
    }

    /// `plan` is what the failed command has planned so far.
    pub fn failure_of(&self, finished: &TofuOutput, plan: &TofuPlan) -> Error {
        let mut problems = self.problems(&finished.errors, plan);
        if let Some(timeout) = finished.timed_out {
            let end = match finished.code {
                Some(_) => "was interrupted, and what it had done is in the state",
                None => "did not stop when it was interrupted, and was killed",
            };
            let message = format!(
                "`tofu` ran into its `timeout` of {}: it {end}",
                duration::words(timeout.as_secs())
            );
            let next_step =
                format!("raise `timeout`, or set {DEBUG_LOG}=debug to see what it waits for");
            problems.insert(0, Problem::new(message, next_step));
        } else if problems.is_empty() {
            let ended =
                finished.code.map_or("was killed".into(), |code| format!("exited with {code}"));
            problems.push(Problem::new(
                format!("OpenTofu {ended}: {}", self.clean(finished.stderr.trim())),
                "",
            ));
        }
        problems.extend(self.withheld.remark_on(&problems));
        Error { kind: ErrorKind::Failed, problems }
    }

    pub fn warnings(&self, finished: &TofuOutput, plan: &TofuPlan) -> Vec<Problem> {
        let in_one_line = |warning: Problem| {
            let message = Vec::from_iter(warning.message.split_whitespace()).join(" ");
            Problem { message, next_step: String::new(), ..warning }
        };
        self.problems(&finished.warnings, plan).into_iter().map(in_one_line).collect()
    }

    fn clean(&self, text: &str) -> String {
        redact::without_credentials(&self.guard.clean(text))
    }

    /// `tofu` reports in no fixed order, and a comment must not change from one plan to the next.
    fn problems(&self, diagnostics: &[Diagnostic], plan: &TofuPlan) -> Vec<Problem> {
        let mut problems = Vec::from_iter(diagnostics.iter().map(|own| self.problem(own, plan)));
        problems.sort();
        problems.dedup();
        problems
    }

    fn problem(&self, diagnostic: &Diagnostic, plan: &TofuPlan) -> Problem {
        let is_generated =
            diagnostic.range.as_ref().is_some_and(|range| range.filename.contains(PREFIX));
        let mut lines = vec![format!("{}:", diagnostic.summary), diagnostic.detail.clone()];
        lines.extend(diagnostic.values().map(|value| {
            // Hide secrets first, since the start of one is not found.
            let value = self.guard.clean(&value);
            value
                .char_indices()
                .nth(VALUE_CHARS)
                .map_or(value.clone(), |(end, _)| format!("{}…", &value[..end]))
        }));
        lines.retain(|line| !line.is_empty());
        let mut text = self.clean(lines.join("\n").trim().trim_end_matches(':'));
        for (copy, (name, _)) in generate::variable_files(self.inputs).zip(&self.inputs.var_files) {
            text = text.replace(&*self.folder.join(copy).to_string_lossy(), name);
        }
        let next_step = if diagnostic.is_about_for_each() {
            "a variable that is fed from a secret is sensitive; wrap the keys in `nonsensitive()`"
        } else if diagnostic.is_about_variables() {
            "set or mend its value under `vars`, `varsFrom` or `varFiles` in the Workspace's manifest"
        } else if diagnostic.is_about_lock() {
            "wait for whoever has the backend's lock; if that run has ended, use `tofu force-unlock`"
        } else if diagnostic.is_about_workspace() {
            "check `workspaceName`, or create that workspace with `tofu workspace new`"
        } else if diagnostic.is_about_download() {
            ABOUT_DOWNLOAD
        } else if diagnostic
            .range
            .as_ref()
            .is_some_and(|range| range.filename.ends_with(BACKEND_FILE))
        {
            "this comes from `config` or `configFrom` of the Workspace's `backend`"
        } else if is_generated {
            "this comes from the Workspace's `imports`, or from the `config` of one of its Providers"
        } else if self.has_opened_backend
            && diagnostic.range.is_none()
            && !text.contains("provider")
        {
            "check that this job can reach the module's backend and log in, and the Workspace's `backend`"
        } else {
            ""
        };
        Problem {
            place: diagnostic
                .range
                .as_ref()
                .filter(|_| !is_generated)
                .map(|range| self.place(range)),
            message: instance(diagnostic, plan)
                .map_or(text.clone(), |address| format!("{address}: {text}")),
            next_step: next_step.into(),
        }
    }

    fn place(&self, Range { filename, start }: &Range) -> Place {
        let module = &self.inputs.spec.module;
        let tidy =
            |path: &Path| files::normalize(path).unwrap_or_else(|| path.display().to_string());
        let var_file = generate::variable_files(self.inputs)
            .zip(&self.inputs.var_files)
            .find(|(copy, _)| filename.ends_with(copy));
        let file = match (var_file, module) {
            (Some((_, (name, _))), _) => name.clone(),
            (None, Module::Local(source)) => tidy(&Path::new(source).join(filename)),
            (None, Module::Oci(_) | Module::Remote(_)) => format!("{module}/{filename}"),
        };
        Place::new(file, start.line, start.column)
    }
}

/// The resource that `diagnostic` is about. For a failed condition, the instances that fail it.
fn instance(diagnostic: &Diagnostic, plan: &TofuPlan) -> Option<String> {
    if diagnostic.address.is_some() {
        return diagnostic.address.clone();
    }
    let block = diagnostic.block()?;
    let failed = plan.failed_conditions().filter(|(address, message)| {
        diagnostic.detail.starts_with(message) && without_keys(address).ends_with(&block)
    });
    Some(first_few(failed.map(|(address, _)| address), 5)).filter(|addresses| !addresses.is_empty())
}
