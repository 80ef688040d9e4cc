//! `countersign.yaml`.

use std::path::Path;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::yaml::{self, Fields, Reader};
use crate::base::error::{Error, Place, Problem, Result};
use crate::model::settings::{ApprovalMode, RefreshMode, RefreshSetting, VaultGate};

pub const FILE_NAMES: [&str; 2] = ["countersign.yaml", "countersign.yml"];

#[derive(Clone, Debug)]
pub struct Config {
    pub name: String,
    pub paths: Vec<String>,
    pub exclude: Vec<String>,
    pub state: StateConfig,
    pub approval: Approval,
    /// Where secrets are read; `None` is the environment.
    pub secrets: Option<KvLocation>,
    pub vault: VaultConfig,
    pub tofu: TofuConfig,
    /// A minijinja file that replaces the plan comment's layout.
    pub comment_template: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum StoreKind {
    Local,
    Git,
    Artifact,
}

impl StoreKind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Local => "local",
            Self::Git => "git",
            Self::Artifact => "artifact",
        }
    }
}

#[derive(Clone, Debug)]
pub struct StateConfig {
    pub store: StoreKind,
    pub branch: String,
    pub remote: String,
}

impl ApprovalMode {
    pub const CHOICES: [(&str, Self); 2] = [("auto", Self::Auto), ("manual", Self::Manual)];
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Approval {
    pub vault: VaultGate,
    pub removal: ApprovalMode,
    pub required: u64,
    /// Lower case, sorted. Empty means anyone with write access.
    pub approvers: Vec<String>,
}

#[derive(Clone, Debug)]
pub struct KvLocation {
    pub mount: String,
    pub prefix: String,
}

impl KvLocation {
    /// The API path of the secret `name`.
    pub fn path_of(&self, name: &str) -> String {
        let parts = [self.mount.as_str(), "data", &self.prefix, name];
        parts.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join("/")
    }
}

#[derive(Clone, Debug)]
pub struct VaultConfig {
    pub address: Option<String>,
    pub namespace: Option<String>,
    pub auth: Auth,
    pub refresh: Option<RefreshSetting>,
    /// Requests in flight at once.
    pub concurrency: usize,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum AuthMethod {
    #[default]
    Token,
    Jwt,
    AppRole,
}

#[derive(Clone, Debug, Default)]
pub struct Auth {
    pub method: AuthMethod,
    pub mount: Option<String>,
    pub role: Option<String>,
    pub audience: Option<String>,
}

impl RefreshSetting {
    /// Reads the `refresh` field of `parent`.
    pub fn read(parent: &Fields<'_>) -> Option<Self> {
        let fields = parent.section("refresh", &["interval", "mode"])?;
        let mode =
            fields.choice("mode", &[("plan", RefreshMode::Plan), ("apply", RefreshMode::Apply)]);
        let text = fields.required_text("interval")?;
        match crate::base::duration::parse(&text) {
            Some(interval) if interval >= Duration::from_secs(60) => Some(Self {
                interval_seconds: interval.as_secs(),
                mode: mode.unwrap_or(RefreshMode::Plan),
            }),
            Some(_) => fields.reject(
                "interval",
                format!("the interval `{text}` is under 1m"),
                "use `1m` or more",
            ),
            None => fields.reject(
                "interval",
                format!("`{text}` is not a duration"),
                "write it like `30m`, `1h` or `7d`",
            ),
        }
    }
}

#[derive(Clone, Debug)]
pub struct TofuConfig {
    pub binary: String,
    /// Workspaces that run at once.
    pub concurrency: usize,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            name: "default".into(),
            paths: vec![".".into()],
            exclude: Vec::new(),
            state: StateConfig {
                store: StoreKind::Local,
                branch: "countersign-state".into(),
                remote: "origin".into(),
            },
            approval: Approval {
                vault: VaultGate::Destructive,
                removal: ApprovalMode::Manual,
                required: 1,
                approvers: Vec::new(),
            },
            secrets: None,
            vault: VaultConfig {
                address: None,
                namespace: None,
                auth: Auth::default(),
                refresh: None,
                concurrency: 16,
            },
            tofu: TofuConfig { binary: "tofu".into(), concurrency: 4 },
            comment_template: None,
        }
    }
}

/// The rule for names that become folders and markers: projects, Workspaces, Providers.
pub const NAME_RULE: &str = "use up to 63 lower-case letters, digits, `-`, `_` and `.`, starting and ending with a letter or digit";

pub fn is_plain_name(name: &str) -> bool {
    let alphanumeric = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    name.len() <= 63
        && name.starts_with(alphanumeric)
        && name.ends_with(alphanumeric)
        && name.chars().all(|c| alphanumeric(c) || "-_.".contains(c))
}

/// The field's text, if it follows [`NAME_RULE`].
pub fn plain_name(fields: &Fields<'_>, field: &str) -> Option<String> {
    match fields.text(field)? {
        name if is_plain_name(&name) => Some(name),
        name => fields.reject(field, format!("`{name}` is not a valid name"), NAME_RULE),
    }
}

impl Config {
    pub fn load(root: &Path) -> Result<Self> {
        let mut config = Self::default();
        let name = match FILE_NAMES.map(|name| root.join(name).exists()) {
            [false, false] => return Ok(config),
            [true, true] => {
                let place = Place::start_of(FILE_NAMES[1]);
                return Err(Problem::at(
                    &place,
                    "countersign.yaml is here too",
                    "keep one of the two files",
                )
                .into());
            }
            [first, _] => FILE_NAMES[usize::from(!first)],
        };
        let yaml::File { documents, broken } =
            yaml::read_file(&root.join(name), name, &mut Default::default());
        Error::check(broken.into_iter().map(|(problem, _)| problem).collect())?;
        let reader = Reader::new(name);
        let mut documents = documents.iter().filter(|document| !document.is_null());
        let known = [
            "name", "paths", "exclude", "state", "approval", "secrets", "vault", "tofu", "comment",
        ];
        if let Some(fields) =
            documents.next().and_then(|node| reader.fields(node, "the config", &known))
        {
            config.read(&fields);
        }
        if let Some(extra) = documents.next() {
            reader.report(
                extra,
                "the config has a second document",
                "move manifests to a file of their own",
            );
        }
        Error::check(reader.into_problems())?;
        Ok(config)
    }

    /// The project's name, even if the rest of the config has mistakes.
    pub fn name_in(root: &Path) -> String {
        let documents: Vec<_> = FILE_NAMES
            .iter()
            .flat_map(|name| {
                yaml::read_file(&root.join(name), name, &mut Default::default()).documents
            })
            .collect();
        let name = documents
            .iter()
            .find_map(|document| document.get("name")?.text())
            .filter(|name| is_plain_name(name));
        name.map_or_else(|| Self::default().name, str::to_owned)
    }

    fn read(&mut self, fields: &Fields<'_>) {
        set(&mut self.name, plain_name(fields, "name"));
        if fields.get("paths").is_some() {
            self.paths = fields.texts("paths");
        }
        self.exclude = fields.texts("exclude");
        if let Some(state) = fields.section("state", &["store", "branch", "remote"]) {
            let stores = [StoreKind::Local, StoreKind::Git, StoreKind::Artifact]
                .map(|kind| (kind.name(), kind));
            set(&mut self.state.store, state.choice("store", &stores));
            set(&mut self.state.branch, git_name(&state, "branch"));
            set(&mut self.state.remote, git_name(&state, "remote"));
        }
        if let Some(approval) =
            fields.section("approval", &["vault", "removal", "required", "approvers"])
        {
            self.read_approval(&approval);
        }
        if let Some(secrets) = fields.section("secrets", &["store", "mount", "prefix"]) {
            self.secrets = read_secrets(&secrets);
        }
        if let Some(vault) =
            fields.section("vault", &["address", "namespace", "auth", "refresh", "concurrency"])
        {
            self.vault = VaultConfig {
                address: vault.text("address"),
                namespace: vault.text("namespace"),
                auth: read_auth(&vault).unwrap_or_default(),
                refresh: RefreshSetting::read(&vault),
                concurrency: bounded(&vault, "concurrency").unwrap_or(self.vault.concurrency),
            };
        }
        if let Some(tofu) = fields.section("tofu", &["binary", "concurrency"]) {
            set(&mut self.tofu.binary, tofu.text("binary"));
            set(&mut self.tofu.concurrency, bounded(&tofu, "concurrency"));
        }
        self.comment_template =
            fields.section("comment", &["template"]).and_then(|comment| comment.text("template"));
    }

    fn read_approval(&mut self, fields: &Fields<'_>) {
        let approval = &mut self.approval;
        let gates = [
            ("auto", VaultGate::Auto),
            ("destructive", VaultGate::Destructive),
            ("manual", VaultGate::Manual),
        ];
        set(&mut approval.vault, fields.choice("vault", &gates));
        set(&mut approval.removal, fields.choice("removal", &ApprovalMode::CHOICES));
        set(&mut approval.required, bounded(fields, "required").map(|count| count as u64));
        approval.approvers = fields
            .texts("approvers")
            .iter()
            .map(|name| name.trim_start_matches('@').to_lowercase())
            .collect();
        approval.approvers.sort();
        approval.approvers.dedup();
        if approval.approvers.iter().any(|name| name.contains('/')) {
            fields.report(
                "approvers",
                "`approvers` takes user names, not teams",
                "list the team's members",
            );
        }
        if (1..approval.required).contains(&(approval.approvers.len() as u64)) {
            fields.report(
                "required",
                "`required` is more than the number of `approvers`",
                "lower it, or list more approvers",
            );
        }
    }
}

fn set<T>(setting: &mut T, value: Option<T>) {
    if let Some(value) = value {
        *setting = value;
    }
}

fn bounded(fields: &Fields<'_>, field: &str) -> Option<usize> {
    match fields.count(field)? {
        count @ 1..=256 => Some(count as usize),
        _ => fields.reject(
            field,
            format!("`{field}` must be between 1 and 256"),
            "choose a number in that range",
        ),
    }
}

/// A branch or remote name that Git cannot take for an option, a pattern or a refspec.
fn git_name(fields: &Fields<'_>, field: &str) -> Option<String> {
    let name = fields.text(field)?;
    let valid_part = |part: &str| {
        part.starts_with(|c: char| c.is_alphanumeric() || c == '_')
            && part.chars().all(|c| c.is_alphanumeric() || "-_.".contains(c))
            && !(part.contains("..") || part.ends_with('.') || part.ends_with(".lock"))
    };
    if name.split('/').all(valid_part) {
        return Some(name);
    }
    fields.reject(
        field,
        format!("`{name}` is not a valid {field} name"),
        "use letters, digits, `-`, `_`, `.` and `/`",
    )
}

fn read_secrets(fields: &Fields<'_>) -> Option<KvLocation> {
    if fields.choice("store", &[("env", false), ("vault", true)]) != Some(true) {
        return None;
    }
    let mount = vault_path(fields, "mount", fields.required_text("mount")?)?;
    let prefix = fields.text("prefix").and_then(|prefix| vault_path(fields, "prefix", prefix));
    Some(KvLocation { mount, prefix: prefix.unwrap_or_default() })
}

fn vault_path(fields: &Fields<'_>, field: &str, text: String) -> Option<String> {
    match crate::model::address::clean_path(&text) {
        Ok(path) => Some(path),
        Err(why) => fields.reject(field, format!("`{field}` {why}"), "write it like `team/ci`"),
    }
}

/// `auth: jwt`, or the same as a mapping with its details.
fn read_auth(vault: &Fields<'_>) -> Option<Auth> {
    let methods =
        [("token", AuthMethod::Token), ("jwt", AuthMethod::Jwt), ("approle", AuthMethod::AppRole)];
    if vault.get("auth")?.text().is_some() {
        return Some(Auth { method: vault.choice("auth", &methods)?, ..Auth::default() });
    }
    let auth = vault.section("auth", &["method", "mount", "role", "audience"])?;
    auth.require("method")?;
    Some(Auth {
        method: auth.choice("method", &methods)?,
        mount: auth.text("mount").and_then(|mount| vault_path(&auth, "mount", mount)),
        role: auth.text("role"),
        audience: auth.text("audience"),
    })
}
