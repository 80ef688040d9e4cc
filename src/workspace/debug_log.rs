//! The debug log of `tofu`, for users who ask for it. `tofu` writes it into the run's folder, and only a
//! redacted copy leaves that folder.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use regex::Regex;
use serde_json::Value;

use super::diff::guard::{Guard, names_a_credential};
use super::diff::tree::Tree;
use super::environment::DEBUG_LOG;
use crate::base::env::Env;
use crate::base::error::{Context, Error, Result};
use crate::base::files;
use crate::base::redact::{self, HIDDEN};

const LEVELS: [&str; 5] = ["trace", "debug", "info", "warn", "error"];

/// A private key, or the rest of a line after a name that stands for a credential. Providers log their
/// requests, with credentials that Countersign has never seen.
static LOOKS_SECRET: LazyLock<Option<Regex>> = LazyLock::new(|| {
    let name =
        "authorization|cookie|pass|pwd|secret|token|credential|private|api[_-]?key|signature";
    let key = r"-----BEGIN [A-Z ]*PRIVATE KEY-----(?s:.*?)-----END [A-Z ]*PRIVATE KEY-----";
    Regex::new(&format!(r#"{key}|(?i)((?:{name})[\w-]*\\?["']?[ \t]*[:=>]).+"#)).ok()
});

pub struct DebugLog {
    level: String,
    raw: PathBuf,
    /// Where the redacted log is appended.
    pub path: PathBuf,
    /// The job's variables that are named like credentials, such as a cloud's secret key.
    credentials: Vec<String>,
    /// The resources and data sources as the plan has read them, each with its type.
    read: Vec<(String, Tree)>,
}

impl DebugLog {
    /// The log of the Workspace `name`, which runs in `folder`. `None` unless the job asks for one.
    pub fn if_wanted(env: &Env, home: &Path, folder: &Path, name: &str) -> Result<Option<Self>> {
        let Some(level) = env.get(DEBUG_LOG).map(|level| level.trim().to_lowercase()) else {
            return Ok(None);
        };
        if !LEVELS.contains(&level.as_str()) {
            let next_step = format!("use one of {}", LEVELS.join(", "));
            return Err(Error::new(format!("{DEBUG_LOG} cannot be `{level}`"), next_step));
        }
        let logs = files::private_dir(home)?.join("logs");
        files::create_private_dir(&logs)?;
        let is_credential = |name: &str| {
            (names_a_credential(name) || name.ends_with("_KEY")) && !name.ends_with("PWD")
        };
        let credentials = env.iter().filter(|(name, _)| is_credential(name));
        Ok(Some(Self {
            level,
            raw: folder.join("debug.log"),
            path: logs.join(format!("{name}.log")),
            credentials: credentials.map(|(_, value)| value.to_owned()).collect(),
            read: Vec::new(),
        }))
    }

    /// The variables that make `tofu` write the log.
    pub fn variables(&self) -> [(String, String); 2] {
        let raw = self.raw.to_string_lossy().into_owned();
        [("TF_LOG".into(), self.level.clone()), ("TF_LOG_PATH".into(), raw)]
    }

    /// Notes the sensitive values in `text`, a JSON plan. What a data source has read is in no diff.
    pub fn note_plan(&mut self, text: &str) {
        let plan: Value = serde_json::from_str(text).unwrap_or_default();
        let mut modules = vec![&plan["prior_state"]["values"]["root_module"]];
        while let Some(module) = modules.pop() {
            modules.extend(module["child_modules"].as_array().into_iter().flatten());
            for own in module["resources"].as_array().into_iter().flatten() {
                let tree = Tree::new(&own["values"], &Value::Null, &own["sensitive_values"]);
                self.read.push((own["type"].as_str().unwrap_or_default().to_owned(), tree));
            }
        }
    }

    /// Appends the redacted log to `path`. Call this last, when `guard` knows what the run has made too.
    pub fn keep(&self, guard: &Guard) -> Result<()> {
        let mut guard = guard.clone();
        for value in &self.credentials {
            guard.add_part("secret", &value.as_str().into());
        }
        for (name, tree) in &self.read {
            guard.add_marked(name, tree);
        }
        let raw = std::fs::read(&self.raw).on_file(&self.raw)?;
        let text = redacted(&String::from_utf8_lossy(&raw), &guard);
        let file = std::fs::OpenOptions::new().create(true).append(true).open(&self.path);
        file.and_then(|mut file| file.write_all(text.as_bytes())).on_file(&self.path)
    }
}

fn redacted(text: &str, guard: &Guard) -> String {
    let text = redact::without_credentials(&guard.clean(text));
    let hide =
        |pattern: &Regex| pattern.replace_all(&text, format!("${{1}} {HIDDEN}")).into_owned();
    LOOKS_SECRET.as_ref().map(hide).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_a_provider_logs_under_a_credentials_name_is_hidden() {
        for line in [
            "Authorization: Bearer canary",
            "http.request.header.x_amz_security_token=canary rpc.method=Get",
            r#"body="{\"SecretString\":\"canary\"}""#,
            "<SessionToken>canary</SessionToken>",
            "GET https://user:canary@db.example/?sig=canary",
            "-----BEGIN EC PRIVATE KEY-----\ncanary\n-----END EC PRIVATE KEY-----",
        ] {
            let clean = redacted(&format!("before\n{line}\nafter\n"), &Guard::default());
            assert!(!clean.contains("canary"), "{clean}");
            assert!(clean.starts_with("before\n") && clean.ends_with("\nafter\n"), "{clean}");
        }
    }
}
