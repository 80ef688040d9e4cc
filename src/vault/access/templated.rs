//! Reads a policy that has templates in its text. Each value will be one word, so the rules are known
//! now. Only the names in their paths are not.

use super::pattern::Pattern;
use super::policy::{DENY, Policy};
use crate::model::template::TemplatedText;

/// Stands for a template's value. No real rule is likely to contain this text.
const VALUE: &str = "~value";

/// The policy, with each template as it was written.
pub fn parse(text: &TemplatedText) -> Result<Policy, String> {
    let mut policy = Policy::parse(&text.to_string())?;
    let marked = Policy::parse(&text.literals.join(VALUE))?;
    let denied: Vec<Pattern> = marked
        .rules
        .iter()
        .filter(|(_, rule)| rule.capabilities() == [DENY])
        .map(|(pattern, _)| widest(pattern).unwrap_or(pattern.clone()))
        .collect();
    for (pattern, rule) in &marked.rules {
        let Some(widest) = widest(pattern) else { continue };
        let capabilities = rule.capabilities();
        let writes = capabilities.iter().any(|name| !["read", "list", "scan", DENY].contains(name));
        let risk = if capabilities.contains(&"sudo") {
            "where it has `sudo`"
        } else if writes && widest.reaches_sys(&[]) {
            "whether it writes to sys/"
        } else if denied.iter().any(|denied| denied.intersect(&widest).is_some()) {
            "what it denies"
        } else {
            continue;
        };
        policy.undecided.insert(format!("a template in a path decides {risk}"));
    }
    Ok(policy)
}

/// `pattern` with a wildcard for each segment that has a template. `None` if it has none. A template
/// inside Vault's own `{{…}}`, such as an accessor, does not count: Vault replaces all of that.
fn widest(pattern: &Pattern) -> Option<Pattern> {
    let is_open = |segment: &str| {
        let mut outside = segment.split("}}").map(|part| part.split("{{").next().unwrap_or(part));
        outside.any(|part| part.contains(VALUE))
    };
    let text = pattern.to_string();
    if !text.split('/').any(is_open) {
        return None;
    }
    let widen = |segment| match is_open(segment) {
        true if str::ends_with(segment, '*') => "*",
        true => "+",
        false => segment,
    };
    Pattern::parse(&text.split('/').map(widen).collect::<Vec<_>>().join("/")).ok()
}
