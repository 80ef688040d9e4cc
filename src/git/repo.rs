//! The user's repository and its remotes, with the credentials that reach them.

use std::path::{Path, PathBuf};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use super::command::{GitOutput, in_dir, run};
use crate::base::error::{Context, Error, Result};
use crate::base::redact::Redactor;
use crate::model::ids::CommitId;

/// Prefixes of the Git config keys that affect how a remote is reached. A scratch repository
/// inherits only these.
const TRANSPORT_SETTINGS: [&str; 9] = [
    "http.",
    "credential.",
    "url.",
    "ssh.",
    "protocol.",
    "safe.",
    "core.sshcommand",
    "core.askpass",
    "core.gitproxy",
];

/// The repository that contains a project.
#[derive(Clone)]
pub struct Repo {
    /// The root of the work tree.
    pub top: PathBuf,
    /// `None` before the first commit.
    pub head: Option<CommitId>,
}

/// A forge's token, for remotes on that forge's server.
#[derive(Clone)]
pub struct ForgeLogin {
    pub server: String,
    pub user: &'static str,
    pub token: String,
}

/// A remote's URL, with the Git config and credentials that are needed to reach it.
#[derive(Clone)]
pub struct Remote {
    pub name: String,
    pub(super) url: String,
    pub(super) settings: Vec<(String, String)>,
    pub(super) redactor: Redactor,
}

impl Repo {
    /// The repository that contains `dir`, if there is one.
    pub async fn find(dir: &Path) -> Result<Option<Self>> {
        // Look for `.git` first, so that a project outside a repository works without Git
        // installed.
        if !dir.ancestors().any(|folder| folder.join(".git").exists()) {
            return Ok(None);
        }
        let output =
            run(in_dir(dir, &["rev-parse", "--show-toplevel", "--verify", "--quiet", "HEAD"]), &[])
                .await?;
        let text = output.text();
        let mut lines = text.lines();
        let Some(top) = lines.next().map(Path::new) else {
            return Err(Error::new(
                format!("git cannot read this repository: {}", output.stderr),
                "fix what Git reports",
            ));
        };
        Ok(Some(Self {
            top: top.canonicalize().on_file(top)?,
            head: lines.next().map(CommitId::new),
        }))
    }

    pub async fn git(&self, args: &[&str]) -> Result<GitOutput> {
        run(in_dir(&self.top, args), &[]).await
    }

    /// `name` is the name of a remote, or a URL.
    pub async fn remote(&self, name: &str, credentials: Option<&ForgeLogin>) -> Result<Remote> {
        let listing = self.git(&["config", "--list", "-z"]).await?.text();
        let all =
            listing.split('\0').map(|entry| entry.split_once('\n').unwrap_or((entry, "true")));
        let url_key = format!("remote.{name}.url");
        let configured = all.clone().find(|(key, _)| *key == url_key).map(|(_, url)| url);
        let Some(url) = configured.or(is_url(name).then_some(name)) else {
            return Err(Error::new(
                format!("this repository has no remote `{name}`"),
                format!(
                    "run `git remote add {name} URL`, or set `state.remote` or `state.store: \
                     local` in countersign.yaml"
                ),
            ));
        };
        let is_transport =
            |key: &str| TRANSPORT_SETTINGS.iter().any(|prefix| key.starts_with(prefix));
        let settings = all
            .filter(|(key, _)| is_transport(key))
            .map(|(key, value)| (key.to_owned(), value.to_owned()));
        let relative = url.starts_with('.') || (!url.contains(':') && self.top.join(url).exists());
        let url = if relative {
            self.top.join(url).to_string_lossy().into_owned()
        } else {
            url.to_owned()
        };
        let mut remote = Remote {
            name: name.to_owned(),
            url,
            settings: settings.collect(),
            redactor: Redactor::default(),
        };
        remote.authenticate(credentials);
        Ok(remote)
    }
}

impl Remote {
    /// Another repository on the same server.
    pub fn at(mut self, url: &str) -> Self {
        self.url = url.to_owned();
        self
    }

    /// Puts the credentials in an `Authorization` header: the forge's token if it is for this
    /// server, otherwise the password in the URL. The password is removed from the URL, because Git
    /// passes the URL to its helper programs as an argument.
    fn authenticate(&mut self, credentials: Option<&ForgeLogin>) {
        let Ok(mut url) = crate::base::http::parse_url(&self.url, "the remote") else { return };
        let decode =
            |text| percent_encoding::percent_decode_str(text).decode_utf8_lossy().into_owned();
        let in_url = url.password().map(|password| (decode(url.username()), decode(password)));
        let for_this_server = |credentials: &&ForgeLogin| {
            reqwest::Url::parse(&credentials.server)
                .is_ok_and(|server| server.origin() == url.origin())
        };
        let given = credentials
            .filter(for_this_server)
            .map(|found| (found.user.to_owned(), found.token.clone()));
        let Some((user, password)) = given.or(in_url) else { return };
        let _ = (url.set_username(""), url.set_password(None));
        let header = BASE64_STANDARD.encode(format!("{user}:{password}"));
        self.redactor.add(&password);
        self.redactor.add(&header);
        // The CI's checkout may have configured its own header, and Git would send both.
        self.settings.retain(|(key, value)| {
            !(key.ends_with(".extraheader") && value.to_lowercase().starts_with("authorization"))
        });
        let key = format!("http.{}/.extraheader", url.origin().ascii_serialization());
        self.settings.push((key, format!("Authorization: Basic {header}")));
        self.url = url.into();
    }
}

pub fn is_commit_id(text: &str) -> bool {
    matches!(text.len(), 40 | 64) && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

/// Whether `remote`, as `state.remote` has it, is a URL and not the name of a remote.
pub fn is_url(remote: &str) -> bool {
    remote.contains("://")
}
