//! Failed requests. Vault tells some cases apart only in words; those are read here and nowhere else.

use std::time::Duration;

use serde_json::Value;

use crate::base::error::Error;
use crate::base::redact::Redactor;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Failure {
    /// No connection, so nothing was sent.
    Unreachable,
    Sealed,
    /// Not carried out, and worth another try: a quota, a lagging replica, a KV upgrade.
    Busy,
    /// Sent, with no telling whether it was carried out.
    Uncertain,
    Refused(u16),
    /// Given up because the run has to end.
    Interrupted,
}

#[derive(Clone, Debug)]
pub struct ApiError {
    pub(super) server: String,
    pub(super) request: String,
    pub failure: Failure,
    /// This try or an earlier one may have been carried out.
    pub may_have_arrived: bool,
    /// The server's words. They may echo the request's values.
    pub(super) messages: Vec<String>,
    pub(super) retry_after: Option<Duration>,
}

pub(super) fn classify(status: u16, reply: Option<&Value>) -> (Failure, Vec<String>) {
    let texts = |field: &str| {
        reply
            .and_then(|reply| reply[field].as_array())
            .into_iter()
            .flatten()
            .filter_map(Value::as_str)
            .map(tidy)
            .collect::<Vec<_>>()
    };
    let messages = [texts("errors"), texts("warnings")].concat();
    let says = |words: &str| messages.iter().any(|message| message.contains(words));
    let failure = match status {
        503 if says("is sealed") => Failure::Sealed,
        429 | 412 => Failure::Busy,
        400 if says("non-versioned to versioned data")
            || says("Waiting for the primary to upgrade") =>
        {
            Failure::Busy
        }
        // Vault answers some permanent mistakes with 500. A bare 500 is a proxy's, and
        // "internal error" can come after the request was carried out.
        500 if !messages.is_empty()
            && messages != ["internal error"]
            && !says("context deadline")
            && !says("context canceled") =>
        {
            Failure::Refused(status)
        }
        500.. => Failure::Uncertain,
        _ => Failure::Refused(status),
    };
    (
        failure,
        if messages.is_empty() && failure == Failure::Uncertain {
            vec![format!("HTTP {status}")]
        } else {
            messages
        },
    )
}

/// Drops the frame of Go's multi-error. The rest stays as it is, so that echoed secrets still match.
fn tidy(message: &str) -> String {
    message
        .split_once(" occurred:\n\t* ")
        .map_or(message, |(_, list)| list)
        .replace("\n\t* ", "; ")
        .trim()
        .to_owned()
}

impl ApiError {
    pub fn status(&self) -> Option<u16> {
        match self.failure {
            Failure::Refused(status) => Some(status),
            _ => None,
        }
    }

    /// The object is not there. Transit says so with a 400.
    pub fn is_absent(&self) -> bool {
        self.status() == Some(404) || (self.status() == Some(400) && self.says("not found"))
    }

    /// A GET found nothing there. For mounts and an SSH CA, Vault says so with a 400.
    pub(super) fn is_not_found(&self) -> bool {
        let words =
            ["No secret engine mount at", "No auth engine at", "haven't been configured yet"];
        self.status() == Some(404)
            || (self.status() == Some(400) && words.iter().any(|words| self.says(words)))
    }

    /// The server refused this one path, and may well answer for others.
    pub fn is_about_path(&self) -> bool {
        self.status().is_some() && !self.says("invalid token")
    }

    /// For a request without a body, on one line.
    pub fn summary(self) -> String {
        Error::from(self).problems.into_iter().map(|problem| problem.message).collect()
    }

    fn says(&self, words: &str) -> bool {
        self.messages.iter().any(|message| message.contains(words))
    }

    /// The error for users, with the values that `redactor` knows taken out of the server's words.
    pub fn explain(&self, redactor: &Redactor) -> Error {
        let Self { server, request, .. } = self;
        let said = redactor.clean(&self.messages.join("; "));
        let said = if said.is_empty() {
            said
        } else {
            format!(": {}", said.chars().take(2000).collect::<String>())
        };
        let (message, next_step) = match self.failure {
            Failure::Unreachable => (
                format!("Vault at {server} is unreachable{said}"),
                "check VAULT_ADDR (http or https), the network, and VAULT_CACERT for a private CA",
            ),
            Failure::Sealed => (format!("Vault at {server} is sealed"), "unseal it and run again"),
            Failure::Busy => (
                format!("Vault stayed too busy for {request}{said}"),
                "run again later, or lower `vault.concurrency`",
            ),
            Failure::Uncertain => (
                format!("Vault gave no clear answer to {request}{said}"),
                "check the server and run again",
            ),
            Failure::Interrupted => {
                (format!("the run was interrupted while it waited for {request}"), "run it again")
            }
            Failure::Refused(403) if self.says("invalid token") => (
                format!("Vault refused {request} with 403: the token is invalid or expired"),
                "log in again, or set VAULT_TOKEN",
            ),
            Failure::Refused(403) => (
                format!("Vault refused {request} with 403: permission denied"),
                "give the token's policy this path; auth methods, audit devices and remounts need `sudo` too",
            ),
            Failure::Refused(404) => (
                format!("Vault has no route for {request} (404){said}"),
                "check the path, and that its mount is declared; KV version 2 paths have `data/` after the mount",
            ),
            Failure::Refused(status) => (
                format!("Vault refused {request} with {status}{said}"),
                "correct the manifest as the server says",
            ),
        };
        Error::new(message, next_step)
    }
}

/// For requests that carry no secret in their body.
impl From<ApiError> for Error {
    fn from(error: ApiError) -> Self {
        error.explain(&Redactor::default())
    }
}
