//! Previews a module with variables that are truly unknown. OpenTofu takes no unknown variable, so in the
//! run's copy each becomes a local value that is computed from `timestamp()`. Nothing rests on that
//! rewrite being faithful: the untouched module is planned for real, and is compared with the preview.

use std::collections::BTreeMap;
use std::ops::Range;

use hcl::edit::Span;
use hcl::edit::expr::{Traversal, TraversalOperator};
use hcl::edit::structure::Block;
use hcl::edit::template::ForTemplateExpr;
use hcl::edit::visit::{self, Visit};
use regex::{Captures, Regex};
use serde_json::{Value, json};

use super::generate::PREFIX;
use super::planning::{OnFailure, PlanFailure};
use super::work_dir::{Planned, TofuRun};
use crate::base::error::{Context, Result};
use crate::base::files;
use crate::model::template::each_scalar;
use crate::workspace::context::WorkspaceContext;
use crate::workspace::diff::tree::Tree;
use crate::workspace::module::inspect::code_in;
use crate::workspace::module::syntax::{entries, literal};

/// An expression of any type that is known only at apply time. It would fail then, too.
const UNKNOWN: &str = "jsondecode(timestamp())";
const LOCAL: &str = "countersign_unknown_";

/// What is known of each unknown variable: at least whether it is sensitive.
pub type Unknowns = BTreeMap<String, Tree>;

impl TofuRun {
    /// Plans with `unknowns`, and leaves the folder as it was. The plan can never be applied.
    pub async fn preview(
        &mut self,
        context: &WorkspaceContext<'_>,
        unknowns: &Unknowns,
    ) -> Result<Planned> {
        let (dir, inputs) = (self.module_dir(), self.made_from.inputs.clone());
        let mut code = code_in(&dir, self.program.dialect);
        code.retain(|name, _| !name.starts_with(PREFIX));
        let mut locals = json!({});
        for (name, known) in unknowns {
            let is_marked = self.declarations.sensitive_variables.contains(name);
            locals[format!("{LOCAL}{name}")] =
                if is_marked { sensitive() } else { expression(known) };
        }
        let locals_file = dir.join(format!("{PREFIX}_unknowns.tf.json"));
        files::write(&locals_file, json!({"locals": locals}).to_string().as_bytes())?;
        let mut originals = Vec::new();
        for (name, text) in &code {
            let (path, rewritten) = (dir.join(name), rewritten(name, text, unknowns)?);
            if rewritten != *text {
                let aside = self.folder.path.join(format!("original-{name}"));
                std::fs::rename(&path, &aside).on_file(&path)?;
                files::write(&path, rewritten.as_bytes())?;
                originals.push((aside, path));
            }
        }
        self.made_from.inputs = inputs.without_variables(&unknowns.keys().cloned().collect());
        let marked_outputs = self.sensitive_outputs.clone();
        self.write_generated()?;

        let planned = self.plan(context, OnFailure::Report).await;

        (self.made_from.inputs, self.sensitive_outputs) = (inputs, marked_outputs);
        self.write_generated()?;
        for (aside, path) in originals {
            std::fs::rename(aside, &path).on_file(&path)?;
        }
        std::fs::remove_file(&locals_file).on_file(&locals_file)?;
        let _ = std::fs::remove_file(self.plan_file());
        let Err(PlanFailure { mut error, .. }) = planned else {
            return Ok(std::mem::take(&mut self.planned));
        };
        for problem in &mut error.problems {
            problem.message = problem.message.replace(&format!("local.{LOCAL}"), "var.");
        }
        Err(error)
    }
}

fn sensitive() -> Value {
    format!("${{sensitive({UNKNOWN})}}").into()
}

/// `known` in the JSON syntax.
fn expression(known: &Tree) -> Value {
    match known {
        Tree::Secret(_) => sensitive(),
        Tree::Unknown => format!("${{{UNKNOWN}}}").into(),
        Tree::Scalar(value) => literal(value),
        Tree::List(items) => items.iter().map(expression).collect(),
        Tree::Map(fields) => {
            let key = |key: &String| crate::base::json::as_text(&literal(&key.as_str().into()));
            fields.iter().map(|(name, field)| (key(name), expression(field))).collect()
        }
    }
}

/// The file `name` without the blocks of the variables in `unknowns`, and with each use of one replaced.
fn rewritten(name: &str, text: &str, unknowns: &Unknowns) -> Result<String> {
    if name.ends_with(".json") {
        return rewritten_json(text, unknowns);
    }
    let Ok(body) = hcl::edit::parser::parse_body(text) else { return Ok(text.to_owned()) };
    let mut uses = Uses { text, unknowns, replacements: Vec::new() };
    uses.visit_body(&body);
    let mut text = text.to_owned();
    uses.replacements.sort_by_key(|(span, _)| span.start);
    for (span, replacement) in uses.replacements.into_iter().rev() {
        text.replace_range(span, &replacement);
    }
    Ok(text)
}

/// Finds what to replace in a file in HCL.
struct Uses<'a> {
    text: &'a str,
    unknowns: &'a Unknowns,
    replacements: Vec<(Range<usize>, String)>,
}

impl Visit for Uses<'_> {
    fn visit_block(&mut self, block: &Block) {
        let is_unknown =
            block.labels.first().is_some_and(|name| self.unknowns.contains_key(name.as_str()));
        match block.span().filter(|_| block.has_ident("variable") && is_unknown) {
            // The lines keep their numbers, for the sake of error messages.
            Some(span) => {
                let lines =
                    self.text.get(span.clone()).map(|old| "\n".repeat(old.matches('\n').count()));
                self.replacements.extend(lines.map(|lines| (span, lines)));
            }
            None => visit::visit_block(self, block),
        }
    }

    /// The library's own walk leaves out the collection of a `%{ for }`.
    fn visit_for_template_expr(&mut self, directive: &ForTemplateExpr) {
        self.visit_expr(&directive.collection_expr);
        visit::visit_for_template_expr(self, directive);
    }

    fn visit_traversal(&mut self, traversal: &Traversal) {
        if let Some(TraversalOperator::GetAttr(name)) =
            traversal.operators.first().map(|first| &**first)
            && self.unknowns.contains_key(name.as_str())
            && traversal.expr.as_variable().is_some_and(|object| object.as_str() == "var")
            && let Some(start) = traversal.span().map(|span| span.start)
            && self.text.get(start..).is_some_and(|rest| rest.starts_with("var."))
        {
            self.replacements.push((start..start + "var.".len(), format!("local.{LOCAL}")));
        }
        visit::visit_traversal(self, traversal);
    }
}

fn rewritten_json(text: &str, unknowns: &Unknowns) -> Result<String> {
    let Ok(original) = serde_json::from_str(text) else { return Ok(text.to_owned()) };
    // Each variable becomes an item of its own, since OpenTofu refuses an empty `variable`.
    let blocks = entries(&original).flat_map(|(kind, value)| match kind.as_str() {
        "variable" => entries(value)
            .filter(|(name, _)| !unknowns.contains_key(*name))
            .map(|(name, body)| json!({kind: {name: body}}))
            .collect(),
        _ => vec![json!({kind: value})],
    });
    let mut document = Value::from_iter(blocks);
    let uses = Regex::new(r"([^\w.-])var\.([\w-]+)").context("cannot prepare the preview", "")?;
    let replace = |found: &Captures<'_>| match unknowns.contains_key(&found[2]) {
        true => format!("{}local.{LOCAL}{}", &found[1], &found[2]),
        false => found[0].to_owned(),
    };
    each_scalar(&mut document, &mut |scalar| {
        let own = scalar.as_str().unwrap_or_default();
        if let Some(start) = ["${", "%{"].iter().filter_map(|opening| own.find(opening)).min() {
            let (text, expressions) = own.split_at(start);
            *scalar = format!("{text}{}", uses.replace_all(expressions, replace)).into();
        }
    });
    Ok(document.to_string())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_real_uses_of_an_unknown_variable_are_replaced() {
        let unknowns = Unknowns::from([("id".to_owned(), Tree::Unknown)]);
        let code = "variable \"id\" {\n  validation { condition = var.id != 1 }\n}\n# é var.id\nlocals {\n  a = [var.id.x, var.ids, \"from var.id: ${upper(var.id)}\", { (var.id) = 1 }]\n  b = <<-EOT\n    var.id\n    %{ for x in var.id }${var.id[0]}%{ endfor }\n  EOT\n}\n";
        let expected = "\n\n\n# é var.id\nlocals {\n  a = [NEW.x, var.ids, \"from var.id: ${upper(NEW)}\", { (NEW) = 1 }]\n  b = <<-EOT\n    var.id\n    %{ for x in NEW }${NEW[0]}%{ endfor }\n  EOT\n}\n";
        let new = format!("local.{LOCAL}id");
        assert_eq!(rewritten("a.tf", code, &unknowns).unwrap(), expected.replace("NEW", &new));
        for template in ["from var.id: ${NEW}", "%{ for x in NEW }${x}%{ endfor }"] {
            let old = template.replace("NEW", "var.id");
            let document = json!({"variable": {"id": {}}, "locals": {"a": old}});
            assert_eq!(
                rewritten("a.tf.json", &document.to_string(), &unknowns).unwrap(),
                json!([{"locals": {"a": template.replace("NEW", &new)}}]).to_string()
            );
        }
    }
}
