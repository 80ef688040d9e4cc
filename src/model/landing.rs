//! Where a value lands in a Vault resource, and what it may contain there. A team named `*` must not
//! widen a policy, and one named `a/b` must not reach another path.

/// The default pattern of a value that lands inside a path or a policy, as messages state it.
pub const WORD_RULE: &str = "letters, digits, `-`, `_` and `.`, and not `.` or `..` alone";

/// Whether `text` follows [`WORD_RULE`].
pub fn is_word(text: &str) -> bool {
    !matches!(text, "" | "." | "..")
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
}

/// Whether the body of a request to `path` is a policy.
pub fn is_policy(path: &str) -> bool {
    let path = format!("/{}", path.trim());
    ["/sys/policies/", "/sys/policy/"].iter().any(|folder| path.contains(folder))
}

/// Whether the body's `field` lists policies. Vault splits such a list at commas.
pub fn lists_policies(field: &str) -> bool {
    field.ends_with("policies") || field.ends_with("policies_glob")
}
