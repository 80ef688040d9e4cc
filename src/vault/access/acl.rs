//! A policy in the form in which questions about access are asked of it.

use std::collections::BTreeSet;

use super::declared::{PolicyId, parse, policy_text};
use super::pattern::{Pattern, Priority};
use super::policy::DENY;
use super::region::Region;
use crate::model::capabilities::Capabilities;
use crate::model::template::TemplatedText;
use crate::vault::stored::index::Entry;

pub const DEFAULT: &str = "default";
pub const ROOT: &str = "root";
/// The name of a policy that a principal has written for itself. No real policy has it.
pub const REWRITTEN: &str = "";

/// The policy `default` as a new Vault has it: lists of capabilities, each with its paths.
const STOCK: [(&[&str], &[&str]); 4] = [
    (
        &["read"],
        &[
            "auth/token/lookup-self",
            "identity/entity/id/{{identity.entity.id}}",
            "identity/entity/name/{{identity.entity.name}}",
            "sys/internal/ui/resultant-acl",
        ],
    ),
    (
        &["update"],
        &[
            "auth/token/renew-self",
            "auth/token/revoke-self",
            "sys/capabilities-self",
            "sys/control-group/request",
            "sys/leases/lookup",
            "sys/leases/renew",
            "sys/renew",
            "sys/tools/hash",
            "sys/tools/hash/*",
            "sys/wrapping/lookup",
            "sys/wrapping/unwrap",
            "sys/wrapping/wrap",
        ],
    ),
    (&["read", "update"], &["identity/oidc/provider/+/authorize"]),
    (&["create", "read", "update", "delete", "list"], &["cubbyhole/*"]),
];

pub struct Acl {
    pub id: PolicyId,
    pub lines: Vec<Line>,
    /// Why the policy's rules are not known. It then has no `lines`.
    pub unknown: Option<String>,
}

/// One rule of a policy.
pub struct Line {
    /// The rule's path as written, after the policy's namespace.
    pub pattern: String,
    pub region: Region,
    pub priority: Priority,
    pub capabilities: Capabilities,
    pub denies: bool,
    pub conditions: BTreeSet<String>,
    /// Whether the path has a template. `region` then has every path that the rule may match.
    pub is_templated: bool,
}

impl Line {
    fn new(namespace: &str, pattern: &str, capabilities: &[&str], templates: &[String]) -> Self {
        let pattern = format!("{namespace}{pattern}");
        let around = Region::around_templates(&pattern, templates);
        Self {
            is_templated: around.is_some(),
            region: around.unwrap_or_else(|| Region::of(&pattern)),
            priority: Pattern::of(&pattern).priority(),
            capabilities: capabilities
                .iter()
                .filter_map(|name| Capabilities::named(name))
                .collect(),
            denies: capabilities == [DENY],
            conditions: BTreeSet::new(),
            pattern,
        }
    }
}

impl Acl {
    /// The policy that `entry` writes.
    pub fn of(id: PolicyId, entry: &Entry) -> Self {
        let policy = match parse(entry) {
            Ok(policy) => policy,
            Err(why) => return Self::unknown(id, &format!("cannot be parsed: {why}")),
        };
        let text = policy_text(entry).and_then(TemplatedText::of);
        let templates: Vec<String> =
            text.iter().flat_map(|text| &text.templates).map(ToString::to_string).collect();
        let lines = policy.rules.iter().map(|(pattern, rule)| Line {
            conditions: rule.conditions.clone(),
            ..Line::new(&id.0, &pattern.to_string(), &rule.capabilities(), &templates)
        });
        Self { lines: lines.collect(), unknown: None, id }
    }

    /// The policy `id`, which no manifest declares.
    pub fn undeclared(id: PolicyId) -> Self {
        match id.1.as_str() {
            ROOT => Self::allowing_all(id),
            DEFAULT => {
                let rules = STOCK
                    .iter()
                    .flat_map(|(names, paths)| paths.iter().map(move |path| (names, path)));
                let lines = rules.map(|(names, path)| Line::new(&id.0, path, names, &[]));
                Self { lines: lines.collect(), unknown: None, id }
            }
            _ => Self::unknown(id, "is not declared"),
        }
    }

    /// A policy that allows everything in its namespace, whatever other policies say.
    pub fn allowing_all(id: PolicyId) -> Self {
        let mut line = Line::new(&id.0, "*", &Capabilities::NAMES, &[]);
        line.priority = (usize::MAX, true, std::cmp::Reverse(0), usize::MAX, String::new());
        Self { lines: vec![line], unknown: None, id }
    }

    pub fn empty(id: PolicyId) -> Self {
        Self { id, lines: Vec::new(), unknown: None }
    }

    fn unknown(id: PolicyId, why: &str) -> Self {
        Self { unknown: Some(format!("the policy `{}{}` {why}", id.0, id.1)), ..Self::empty(id) }
    }

    /// The policy's name, after its namespace.
    pub fn name(&self) -> String {
        format!("{}{}", self.id.0, self.id.1)
    }
}

impl Line {
    /// Whether the rule is that of a policy which [allows everything](Acl::allowing_all).
    pub fn overrides_all(&self) -> bool {
        self.priority.3 == usize::MAX
    }
}
