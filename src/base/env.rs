//! The process environment, read once. An empty variable counts as unset.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::rc::Rc;

use super::error::{Error, Result};

/// The variable that picks an environment, as `--env` does.
pub const PICKED_ENVIRONMENT: &str = "COUNTERSIGN_ENV";

/// A runner sets this. It is not the variable `GITLAB` of an environment `ci`. No environment can have a
/// name that the other variables that Countersign reads end in.
const GITLAB_CI: &str = "GITLAB_CI";

/// What the variables of a project or an environment called `name` end in, such as `_PROD`.
pub fn suffix_for(name: &str) -> String {
    format!("_{}", name.replace(['-', '.'], "_").to_uppercase())
}

#[derive(Clone, Default)]
pub struct Env {
    variables: Rc<BTreeMap<String, String>>,
    /// For the variables of one environment: its suffix, and the variables of the process.
    scope: Option<Rc<(String, Env)>>,
}

impl Env {
    pub fn of_process() -> Self {
        std::env::vars_os()
            .filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)))
            .collect()
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        self.variables.get(name).map(String::as_str).filter(|value| !value.is_empty())
    }

    /// The first file called `program` in the folders of `PATH`.
    pub fn find_program(&self, program: &str) -> Option<PathBuf> {
        self.find_programs(program).next()
    }

    /// Every such file.
    pub fn find_programs(&self, program: &str) -> impl Iterator<Item = PathBuf> {
        let file = format!("{program}{}", std::env::consts::EXE_SUFFIX);
        let folders = std::env::split_paths(self.get("PATH").unwrap_or_default());
        folders.map(move |folder| folder.join(&file)).filter(|path| path.is_file())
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
        Self { scope: self.scope.clone(), ..self.iter().chain([(name, value)]).collect() }
    }

    /// The variables as the environment `own` sees them. `X_OWN` takes the place of `X`, and the
    /// variables of the others among `all` are gone.
    pub fn for_environment<'a>(&self, own: &str, all: impl Iterator<Item = &'a str>) -> Self {
        let (own, suffixes) = (suffix_for(own), Vec::from_iter(all.map(suffix_for)));
        let (mut variables, mut overrides) = (BTreeMap::new(), Vec::new());
        for (name, value) in self.iter() {
            // With the environments `prod` and `eu-prod`, `X_EU_PROD` belongs to the second.
            let splits =
                suffixes.iter().filter_map(|suffix| Some((name.strip_suffix(suffix)?, suffix)));
            match splits
                .max_by_key(|(_, suffix)| suffix.len())
                .filter(|(plain, _)| !plain.is_empty() && name != GITLAB_CI)
            {
                Some((_, suffix)) if *suffix != own => continue,
                Some((plain, _)) if !value.is_empty() => {
                    overrides.push((plain.to_owned(), value.to_owned()));
                }
                _ => {}
            }
            variables.insert(name.to_owned(), value.to_owned());
        }
        variables.extend(overrides);
        Self { variables: Rc::new(variables), scope: Some(Rc::new((own, self.clone()))) }
    }

    /// What this environment's own variables end in. Empty in a project without environments.
    pub fn suffix(&self) -> &str {
        self.scope.as_ref().map_or("", |scope| &scope.0)
    }

    /// Whether this environment has a variable of its own for `name`.
    pub fn is_own(&self, name: &str) -> bool {
        self.scope.is_some() && self.get(&format!("{name}{}", self.suffix())).is_some()
    }

    /// The variable that the value of `name` comes from.
    pub fn source_of(&self, name: &str) -> String {
        if self.is_own(name) { format!("{name}{}", self.suffix()) } else { name.to_owned() }
    }

    /// The variables of the process, with those of all environments.
    pub fn unscoped(&self) -> &Self {
        self.scope.as_ref().map_or(self, |scope| &scope.1)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.variables.iter().map(|(name, value)| (name.as_str(), value.as_str()))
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
        Self {
            variables: Rc::new(
                pairs.into_iter().map(|(name, value)| (name.into(), value.into())).collect(),
            ),
            scope: None,
        }
    }
}
