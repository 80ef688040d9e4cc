//! Reads the environment variables of Vault's CLI, and those of its forks.

use crate::base::env::Env;
use crate::base::error::{Error, Result};

/// The prefixes of the environment variables, in order of precedence.
pub const PREFIXES: [&str; 3] = ["BAO_", "STRONGHOLD_", "VAULT_"];

/// The name and value of the first of `BAO_X`, `STRONGHOLD_X` and `VAULT_X` that is set. An
/// environment's own variable comes before any plain one.
pub(super) fn variable<'e>(env: &'e Env, suffix: &str) -> Option<(String, &'e str)> {
    let mut names = PREFIXES.map(|prefix| format!("{prefix}{suffix}"));
    names.sort_by_key(|name| !env.is_own(name));
    names.iter().find_map(|name| env.get(name).map(|value| (env.source_of(name), value)))
}

pub(super) fn parsed<T>(
    env: &Env,
    suffix: &str,
    expected: &str,
    parse: impl Fn(&str) -> Option<T>,
) -> Result<Option<T>> {
    let read = |(name, value): (String, &str)| {
        parse(value.trim()).ok_or_else(|| {
            Error::new(format!("{name} is not valid"), format!("set it to {expected}"))
        })
    };
    variable(env, suffix).map(read).transpose()
}

pub(super) fn flag(env: &Env, suffix: &str) -> Result<bool> {
    let parse = |text: &str| match text.to_lowercase().as_str() {
        "1" | "t" | "true" => Some(true),
        "0" | "f" | "false" => Some(false),
        _ => None,
    };
    Ok(parsed(env, suffix, "true or false", parse)?.unwrap_or(false))
}
