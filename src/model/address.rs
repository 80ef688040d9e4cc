//! Where a request goes in Vault: a namespace and a path.

use std::fmt;

use serde::{Deserialize, Serialize};

/// The only query string that a manifest's path may have.
pub const LIST_QUERY: &str = "?list=true";

/// How the paths end that act on a namespace in OpenBao, and name no namespace inside it.
const NAMESPACE_COMMANDS: [&str; 4] = ["/seal", "/unseal", "/seal-status", "/delete-sealed"];

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Address {
    /// Empty for the client's own namespace; otherwise it ends in `/`.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub namespace: String,
    /// The path, without a slash at either end.
    pub path: String,
}

impl Address {
    pub fn root(path: impl Into<String>) -> Self {
        Self { namespace: String::new(), path: path.into() }
    }

    /// Another path in the same namespace.
    pub fn with_path(&self, path: impl Into<String>) -> Self {
        Self { namespace: self.namespace.clone(), path: path.into() }
    }

    pub fn join(&self, tail: &str) -> Self {
        self.with_path(format!("{}/{tail}", self.path))
    }

    /// Rewrites `sys/namespaces/a/b` as `sys/namespaces/b` in the namespace `a/`, because servers
    /// refuse a slash in a namespace's name. Other addresses are returned unchanged.
    pub fn through_parent_namespace(self) -> Self {
        let rest =
            self.path.strip_prefix("sys/namespaces/").filter(|name| !name.starts_with("api-lock/"));
        let rest = rest.unwrap_or_default();
        let name = NAMESPACE_COMMANDS.iter().find_map(|end| rest.strip_suffix(end)).unwrap_or(rest);
        match name.rsplit_once('/') {
            Some((parent, _)) => Self {
                namespace: format!("{}{parent}/", self.namespace),
                path: format!("sys/namespaces/{}", &rest[parent.len() + 1..]),
            },
            None => self,
        }
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.namespace, self.path)
    }
}

/// Trims slashes and white space from both ends of `text`, and checks that it is a valid path. The
/// error is a phrase to put after the name of the field.
pub fn clean_path(text: &str) -> Result<String, &'static str> {
    let path = text.trim_matches(|c: char| c == '/' || c.is_whitespace());
    if path.is_empty() {
        return Ok(String::new());
    }
    if path.len() > crate::base::limits::PATH_BYTES {
        return Err("is longer than the limit of 2,048 bytes");
    }
    if path.contains("://") {
        return Err("is a URL, not a path");
    }
    if path.chars().any(char::is_control) {
        return Err("contains a control character");
    }
    // A name may contain `?`, which is sent as a part of it. With `=` after it, a query is meant.
    if path.split_once('?').is_some_and(|(_, rest)| rest.contains('=')) {
        return Err("contains a query");
    }
    match path.split('/').find(|segment| matches!(*segment, "" | "." | "..")) {
        Some("") => Err("has an empty segment (`//`)"),
        Some(_) => Err("has a `.` or `..` segment"),
        None => Ok(path.to_owned()),
    }
}

/// Like [`clean_path`], but a namespace that is not empty ends in `/`, as in [`Address`].
pub fn clean_namespace(text: &str) -> Result<String, &'static str> {
    clean_path(text).map(|path| if path.is_empty() { path } else { path + "/" })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn space_beside_an_outer_slash_is_not_part_of_the_path() {
        assert_eq!(clean_path("/ kv/a b /").as_deref(), Ok("kv/a b"));
    }
}
