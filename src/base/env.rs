//! The process environment, read once. An empty variable counts as unset.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::rc::Rc;

use super::error::{Error, Result};

#[derive(Clone, Default)]
pub struct Env(Rc<BTreeMap<String, String>>);

impl Env {
    pub fn of_process() -> Self {
        std::env::vars_os()
            .filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)))
            .collect()
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(String::as_str).filter(|value| !value.is_empty())
    }

    /// Reads a variable that the CI system sets. If it is missing, the error says to run inside CI.
    pub fn of_ci(&self, name: &str) -> Result<&str> {
        self.get(name).ok_or_else(|| {
            Error::new(
                format!("{name} is not set"),
                "run `countersign ci` inside a CI job; elsewhere use `plan` and `apply`",
            )
        })
    }

    /// Reads a token for an HTTP header. White space around it, as from pasting, is trimmed. Any
    /// other character that is not visible ASCII is an error.
    pub fn token(&self, name: &str) -> Result<Option<&str>> {
        match self.get(name).map(str::trim).filter(|token| !token.is_empty()) {
            Some(token) if !token.bytes().all(|byte| byte.is_ascii_graphic()) => Err(Error::new(
                format!("{name} contains a character that no token has"),
                "set it to the token alone, on one line",
            )),
            token => Ok(token),
        }
    }

    /// A copy in which the variable `name` has `value`.
    pub fn with(&self, name: &str, value: &str) -> Self {
        self.iter().chain([(name, value)]).collect()
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().map(|(name, value)| (name.as_str(), value.as_str()))
    }

    pub fn home(&self) -> Option<PathBuf> {
        self.get("HOME").or_else(|| self.get("USERPROFILE")).map(PathBuf::from)
    }

    /// The folder that caches downloads between runs. Nothing secret is stored there.
    pub fn cache_dir(&self) -> Option<PathBuf> {
        self.get("COUNTERSIGN_CACHE_DIR").map(PathBuf::from).or_else(|| {
            let base = self.get("XDG_CACHE_HOME").map(PathBuf::from);
            Some(base.or_else(|| Some(self.home()?.join(".cache")))?.join("countersign"))
        })
    }
}

impl<K: Into<String>, V: Into<String>> FromIterator<(K, V)> for Env {
    fn from_iter<I: IntoIterator<Item = (K, V)>>(pairs: I) -> Self {
        Self(Rc::new(pairs.into_iter().map(|(name, value)| (name.into(), value.into())).collect()))
    }
}
