//! Finds in a module's expressions the paths that they name literally, and whether they ask which files
//! exist. Comments and descriptions are no expressions, so they name nothing.

use std::collections::BTreeSet;

use hcl::edit::expr::{Expression, ForCond, FuncCall, TraversalOperator};
use hcl::edit::structure::Attribute;
use hcl::edit::template::{Element, ForTemplateExpr, Template};
use hcl::edit::visit::{self, Visit};

/// Stands for a part of a string that is computed.
const COMPUTED: char = '\0';

/// How the names start of the functions that look for one text in another.
const SEARCHES: [&str; 7] =
    ["replace", "regex", "split", "trim", "startswith", "endswith", "strcontains"];

/// The folder that a path starts from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Base {
    Module,
    Root,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Mention {
    pub base: Base,
    pub path: String,
    /// False for the folder that a longer, computed path starts with.
    pub is_whole: bool,
    /// Whether the path is the argument of a function that reads files.
    pub is_read: bool,
}

#[derive(Default)]
pub struct Mentions {
    pub paths: BTreeSet<Mention>,
    /// Whether a result may depend on a file not being there, at a path that is computed. Nothing shows
    /// such a look for a file while `tofu` runs.
    pub asks_which_exist: bool,
    /// The same, at any path.
    pub looks_for_files: bool,
    pub uses_workspace: bool,
    /// The globs of the `fileset` calls whose folder and pattern are literal, such as `./../dist/*.js`.
    pub listings: BTreeSet<(Base, String)>,
    /// The literal patterns of `fileset` calls on the module's own folder.
    pub own_listings: BTreeSet<String>,
    pub archives_own_folder: bool,
    /// Whether any `for` expression has an `if`.
    pub has_filter: bool,
    /// How many calls of `try` and `can` the visit is inside.
    tries: usize,
    is_in_read: bool,
    /// Whether the visit is at an argument of one of [`SEARCHES`].
    is_in_search: bool,
}

/// `object.name`, if `expression` is just that.
fn reference(expression: &Expression) -> Option<(&str, &str)> {
    let traversal = expression.as_traversal()?;
    match &traversal.operators[..] {
        [only] => match &**only {
            TraversalOperator::GetAttr(name) => {
                Some((traversal.expr.as_variable()?.as_str(), name.as_str()))
            }
            _ => None,
        },
        _ => None,
    }
}

fn base_of(expression: &Expression) -> Option<Base> {
    match reference(expression)? {
        ("path", "module") => Some(Base::Module),
        ("path", "root" | "cwd") => Some(Base::Root),
        _ => None,
    }
}

/// The text of a template, cut before each `${path.…}`, with the base that each piece starts from.
fn pieces<'e>(elements: impl Iterator<Item = &'e Element>) -> Vec<(Option<Base>, String)> {
    let (mut pieces, mut base, mut text) = (Vec::new(), None, String::new());
    for element in elements {
        let next =
            element.as_interpolation().and_then(|interpolation| base_of(&interpolation.expr));
        match (element.as_literal(), next) {
            (Some(literal), _) => text.push_str(literal),
            (None, Some(next)) => pieces.push((base.replace(next), std::mem::take(&mut text))),
            (None, None) => text.push(COMPUTED),
        }
    }
    pieces.push((base, text));
    pieces
}

/// Whether `expression` is a root module's own folder.
fn is_own_folder(expression: &Expression) -> bool {
    match expression {
        Expression::String(text) => [".", "./"].contains(&text.as_str()),
        Expression::StringTemplate(template) => {
            matches!(&pieces(template.iter())[..], [(None, before), (Some(_), rest)] if before.is_empty() && ["", "/"].contains(&rest.as_str()))
        }
        other => base_of(other).is_some(),
    }
}

/// Whether `expression` is a path that is known from its text, and that does not end in `..`.
fn is_settled(expression: &Expression) -> bool {
    let is_plain = |text: &str| {
        !text.contains(COMPUTED)
            && !text.trim_end_matches(['/', '.']).is_empty()
            && !text.trim_end_matches('/').ends_with("..")
    };
    match expression {
        Expression::String(text) => text.as_str() == "." || is_plain(text),
        Expression::StringTemplate(template) => match &pieces(template.iter())[..] {
            [(None, before), (Some(_), text)] => {
                before.is_empty() && (text.is_empty() || is_plain(text))
            }
            _ => false,
        },
        other => base_of(other).is_some(),
    }
}

impl Mentions {
    fn add_text(&mut self, base: Option<Base>, text: &str) {
        // The text may be one path with spaces in it, or a command with paths among its words.
        let is_break = |c: char| c.is_whitespace() || "\"'`;|&<>()=,".contains(c);
        let words = text.split(is_break).enumerate().map(|(at, word)| (at == 0, word));
        for (is_first, word) in words.chain([(true, text)]) {
            // In a command or a `replace`, `../` alone does not make the whole folder above an input.
            let is_path = word.starts_with("../")
                && (!word.trim_matches(['.', '/']).is_empty()
                    || (word == text && !self.is_in_search));
            let (base, path) = match base.filter(|_| is_first) {
                Some(base) => (base, word.strip_prefix('/')),
                None => (Base::Root, Some(word).filter(|_| self.is_in_read || is_path)),
            };
            let Some(path) = path.filter(|path| !path.starts_with('/')) else { continue };
            let known = path
                .split_once(COMPUTED)
                .map(|(known, _)| known.rsplit_once('/').unwrap_or_default().0);
            self.paths.insert(Mention {
                base,
                path: known.unwrap_or(path).to_owned(),
                is_whole: known.is_none(),
                is_read: self.is_in_read,
            });
        }
    }

    /// Notes a `fileset` with the literal `pattern`, if its `folder` is literal too.
    fn add_listing(&mut self, folder: &Expression, pattern: &str) {
        let listing = match folder {
            Expression::String(text) if !text.starts_with('/') => {
                Some((Base::Root, format!("/{}", text.as_str())))
            }
            Expression::StringTemplate(template) => match &pieces(template.iter())[..] {
                [(None, before), (Some(base), rest)]
                    if before.is_empty() && !rest.contains(COMPUTED) =>
                {
                    Some((*base, rest.clone()))
                }
                _ => None,
            },
            other => base_of(other).map(|base| (base, String::new())),
        };
        self.listings.extend(listing.map(|(base, rest)| (base, format!(".{rest}/{pattern}"))));
    }

    fn add_elements<'e>(&mut self, elements: impl Iterator<Item = &'e Element>) {
        for (base, text) in pieces(elements) {
            self.add_text(base, &text);
        }
    }
}

impl Visit for Mentions {
    fn visit_attr(&mut self, attribute: &Attribute) {
        self.archives_own_folder |=
            attribute.has_key("source_dir") && is_own_folder(&attribute.value);
        if !["description", "error_message"].contains(&attribute.key.as_str()) {
            visit::visit_attr(self, attribute);
        }
    }

    fn visit_for_cond(&mut self, condition: &ForCond) {
        self.has_filter = true;
        visit::visit_for_cond(self, condition);
    }

    /// The library's own walk leaves out the collection of a `%{ for }`.
    fn visit_for_template_expr(&mut self, directive: &ForTemplateExpr) {
        self.visit_expr(&directive.collection_expr);
        visit::visit_for_template_expr(self, directive);
    }

    fn visit_template(&mut self, template: &Template) {
        self.add_elements(template.iter());
        visit::visit_template(self, template);
    }

    fn visit_expr(&mut self, expression: &Expression) {
        match expression {
            Expression::String(text) => self.add_text(None, text),
            Expression::StringTemplate(template) => self.add_elements(template.iter()),
            _ => {
                self.uses_workspace |=
                    matches!(reference(expression), Some(("terraform" | "tofu", "workspace")));
            }
        }
        // Only the argument itself is a path that is read, and not the strings that it is computed from.
        (self.is_in_read, self.is_in_search) = (false, false);
        visit::visit_expr(self, expression);
    }

    fn visit_func_call(&mut self, call: &FuncCall) {
        let name = call.name.name.as_str();
        let reads =
            call.name.namespace.is_empty() && (name.starts_with("file") || name == "templatefile");
        let tries = usize::from(matches!(name, "try" | "can"));
        let pattern = call.args.get(1).filter(|_| name == "fileset").and_then(Expression::as_str);
        if reads && (self.tries > 0 || matches!(name, "fileexists" | "fileset")) {
            let leaves = pattern.is_some_and(|text| text.contains(".."));
            self.asks_which_exist |= leaves || !call.args.get(0).is_some_and(is_settled);
            self.looks_for_files = true;
        }
        if let Some((folder, pattern)) = call.args.get(0).zip(pattern) {
            self.own_listings.extend(is_own_folder(folder).then(|| pattern.to_owned()));
            self.add_listing(folder, pattern);
        }
        self.tries += tries;
        for (at, argument) in call.args.iter().enumerate() {
            self.is_in_read = reads && at == 0;
            self.is_in_search = SEARCHES.iter().any(|start| name.starts_with(start));
            self.visit_expr(argument);
        }
        self.tries -= tries;
    }
}

/// Whether `bytes`, if given to `templatefile`, would ask which files exist.
pub fn template_looks_for_files(bytes: &[u8]) -> bool {
    let may_look = |text: &&str| {
        ["fileexists", "fileset", "try(", "can("].iter().any(|call| text.contains(call))
    };
    let text = str::from_utf8(bytes).ok().filter(may_look);
    let mut mentions = Mentions::default();
    if let Some(template) = text.and_then(|text| hcl::edit::parser::parse_template(text).ok()) {
        mentions.visit_template(&template);
    }
    mentions.looks_for_files
}

#[cfg(test)]
mod tests {
    use super::*;

    fn of(code: &str) -> Mentions {
        let mut mentions = Mentions::default();
        mentions.visit_body(&hcl::edit::parser::parse_body(code).unwrap());
        mentions
    }

    #[test]
    fn only_expressions_name_paths() {
        let code = r#"
            # was: source = "../.."
            description = "../described"
            a = file("${path.module}/../a b.txt")
            b = "${path.root}/../dist/${var.name}.zip"
            c = "bash ../scripts/run.sh --now"
            d = <<-EOT
              cp ${path.module}/../conf/x /etc
            EOT
            e = ".."
            f = abspath("../../..")
            g = replace(var.path, "../", "")
            h = "cd ../../ && make"
        "#;
        let paths = BTreeSet::from_iter(of(code).paths.into_iter().map(|mention| mention.path));
        for named in ["../a b.txt", "../dist", "../scripts/run.sh", "../conf/x", "../../.."] {
            assert!(paths.contains(named), "{named} is not in {paths:?}");
        }
        for text in ["..", "../..", "../described", "../", "../../"] {
            assert!(!paths.contains(text), "{text} is in {paths:?}");
        }
    }

    #[test]
    fn a_look_for_a_file_leaves_no_trace_unless_its_path_is_literal() {
        let cases = [
            (r#"fileset(path.module, "*.txt")"#, false),
            (r#"fileexists("${path.module}/../x")"#, false),
            ("file(local.path)", false),
            ("fileexists(local.path)", true),
            (r#""%{ for name in fileset(local.top, "*") }${name}%{ endfor }""#, true),
            (r#"fileset("${path.module}/../..", "users/*")"#, true),
            (r#"fileset(path.module, "../users/*")"#, true),
            (r#"try(yamldecode(file("${local.top}/x")), {})"#, true),
        ];
        for (expression, expected) in cases {
            assert_eq!(of(&format!("a = {expression}")).asks_which_exist, expected, "{expression}");
        }
    }
}
