//! Classifies failed requests, and turns them into errors for users. Vault distinguishes some
//! failures only by the text of its message, and the client matches on that text only here.

use std::time::Duration;

use serde_json::Value;

use crate::base::error::Error;
use crate::base::redact::Redactor;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Failure {
    /// No connection was made, so nothing was sent.
    Unreachable,
    Sealed,
    /// The request was not carried out and can be retried. The cause is a rate limit, a quota that
    /// is being changed, a lagging replica or a KV upgrade.
    Busy,
    /// The cluster has no leader at the moment, and the request was not carried out.
    Electing,
    /// The request was sent, and it is unknown whether Vault carried it out.
    Uncertain,
    /// Vault rejected the request with this HTTP status.
    Refused(u16),
    /// The reply is a wrapping token, as when a control group holds the request back.
    Wrapped,
    /// Something other than Vault has answered.
    NotVault,
    /// The token has ended, and a new login has failed.
    LoggedOut,
    /// The request was abandoned because the run was cancelled.
    Interrupted,
}

#[derive(Clone, Debug)]
pub struct ApiError {
    pub(super) server: String,
    pub(super) request: String,
    pub failure: Failure,
    /// Whether this attempt or an earlier one may have been carried out.
    pub may_have_arrived: bool,
    /// The server's error messages. They may echo secrets from the request.
    pub(super) messages: Vec<String>,
    pub(super) retry_after: Option<Duration>,
    /// The `data` of the reply.
    pub(super) data: Option<Box<Value>>,
}

const INVALID_TOKEN: &str = "invalid token";

/// What a node says when it does not lead, and knows of no node that does.
const NO_LEADER: [&str; 3] =
    ["active cluster node not found", "no active Vault instance", "no active OpenBao instance"];

/// What a node says when it stops leading in the middle of a request.
const LEADER_LOST: [&str; 7] = [
    "leadership lost",
    "node is not the leader",
    "leadership transfer in progress",
    "node is not active",
    "is in standby mode",
    "raft is already shutdown",
    "cannot write to readonly storage",
];

/// Returns the kind of failure that a reply stands for, and the reply's errors and warnings.
pub(super) fn classify(status: u16, reply: Option<&Value>) -> (Failure, Vec<String>) {
    let texts = |field: &str| {
        reply
            .and_then(|reply| reply[field].as_array())
            .into_iter()
            .flatten()
            .filter_map(Value::as_str)
            .map(unwrap_multi_error)
            .collect::<Vec<_>>()
    };
    let messages = [texts("errors"), texts("warnings")].concat();
    let mentions = |words: &str| messages.iter().any(|message| message.contains(words));
    let failure = match status {
        503 if mentions("is sealed") => Failure::Sealed,
        500 | 503 if NO_LEADER.into_iter().any(mentions) => Failure::Electing,
        400 | 500 | 503 if LEADER_LOST.into_iter().any(mentions) => Failure::Uncertain,
        429 | 412 => Failure::Busy,
        // To change or delete a rate-limit quota, Vault stops the quota's limiter. A request that
        // meets the stopped limiter gets exactly this message, before Vault has routed it.
        500 if messages == ["store is stopped"] => Failure::Busy,
        // OpenBao rolls a request back if another one has changed what it read.
        500 if mentions("transaction commit failed") => Failure::Busy,
        400 if mentions("non-versioned to versioned data")
            || mentions("Waiting for the primary to upgrade") =>
        {
            Failure::Busy
        }
        // Every few seconds, Vault takes a static role out of its rotation queue to see whether it
        // is due. An update that meets this moment is stored, but leaves the old schedule in force.
        500 if messages == ["queue is empty"] => Failure::Uncertain,
        // Vault answers some permanent mistakes with 500 and a message. Other 500s are uncertain:
        // one without a message comes from a proxy, and "internal error" can come after the request
        // was carried out.
        500 if !messages.is_empty()
            && messages != ["internal error"]
            && !mentions("context deadline")
            && !mentions("context canceled") =>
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

/// Removes the heading and bullets of Go's multi-error format. The rest is left unchanged, so that
/// the redactor still recognises echoed secrets.
fn unwrap_multi_error(message: &str) -> String {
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

    /// Whether the object does not exist. The transit engine reports that with a 400.
    pub fn is_absent(&self) -> bool {
        self.status() == Some(404) || (self.status() == Some(400) && self.mentions("not found"))
    }

    /// Whether a GET found no object. For mounts, CAs, audited headers and some settings, Vault reports that with
    /// a 400 or a 500.
    pub(super) fn is_not_found(&self) -> bool {
        let words = [
            "No secret engine mount at",
            "No auth engine at",
            "haven't been configured",
            "empty config entry",
            "no default issuer currently configured",
            "issuer for reference",
            "PKI key for reference",
            "Could not find header in config",
        ];
        self.status() == Some(404)
            || (self.status().is_some() && words.iter().any(|words| self.mentions(words)))
    }

    pub(super) fn names_invalid_token(&self) -> bool {
        self.mentions(INVALID_TOKEN)
    }

    /// The same refusal as Vault words it for a token that it does not know.
    pub(super) fn of_invalid_token(self) -> Self {
        Self { messages: vec![INVALID_TOKEN.into()], ..self }
    }

    pub fn is_uncertain(&self) -> bool {
        self.failure == Failure::Uncertain
    }

    /// Whether the token, secret id or lease that the request names does not exist, or its role does not.
    pub fn names_no_credential(&self) -> bool {
        let words = ["invalid accessor", "failed to find accessor entry", "invalid lease"];
        let lacks_role = self.mentions("role \"") && self.mentions("does not exist");
        self.status().is_some() && (lacks_role || words.iter().any(|words| self.mentions(words)))
    }

    /// Whether no mount or namespace contains the path.
    pub fn has_no_mount(&self) -> bool {
        self.status() == Some(404)
            && (self.mentions("no handler for route") || self.mentions("namespace not found"))
    }

    /// Whether Vault refused a write because it does not name the object's current version.
    pub fn wants_version(&self) -> bool {
        self.status() == Some(400) && self.mentions("check-and-set parameter")
    }

    /// The error of a request of which an earlier attempt may or may not have arrived.
    pub(super) fn after(self, may_have_arrived: bool) -> Self {
        Self { may_have_arrived: self.may_have_arrived || may_have_arrived, ..self }
    }

    /// Whether the server refused only this path, so that requests for other paths may succeed.
    pub fn is_about_path(&self) -> bool {
        (self.status().is_some() && !self.names_invalid_token()) || self.failure == Failure::Wrapped
    }

    /// The error on one line. Nothing is redacted, so use this only for a request without a body.
    pub fn summary(self) -> String {
        Error::from(self).problems.into_iter().map(|problem| problem.message).collect()
    }

    fn mentions(&self, words: &str) -> bool {
        self.messages.iter().any(|message| message.contains(words))
    }

    /// Builds the error for users. The secrets that `redactor` knows are removed from the server's
    /// messages.
    pub fn explain(&self, redactor: &Redactor) -> Error {
        let Self { server, request, .. } = self;
        let detail = redactor.clean(&self.messages.join("; "));
        let detail = if detail.is_empty() {
            detail
        } else {
            format!(": {}", detail.chars().take(2000).collect::<String>())
        };
        let (message, next_step) = match self.failure {
            Failure::Unreachable => (
                format!("Vault at {server} is unreachable{detail}"),
                "check VAULT_ADDR (http or https), the network, and VAULT_CACERT for a private CA",
            ),
            Failure::Sealed => (format!("Vault at {server} is sealed"), "unseal it and run again"),
            Failure::Busy => (
                format!("Vault stayed too busy for {request}{detail}"),
                "run again later, or lower `vault.concurrency`",
            ),
            Failure::Electing => (
                format!("Vault had no leader for {request}{detail}"),
                "run again once the cluster has elected one",
            ),
            Failure::Wrapped => (
                format!(
                    "Vault held back {request}: it answered with a wrapping token, as it does for a control group"
                ),
                "give the token a policy without `control_group` on this path, and send no X-Vault-Wrap-TTL header",
            ),
            Failure::NotVault => (
                format!("{server} does not answer like Vault to {request}{detail}"),
                "check VAULT_ADDR, and any proxy or sign-in page in front of Vault",
            ),
            Failure::LoggedOut => (
                format!("the token ended before {request}{detail}"),
                "raise the role's `token_max_ttl`, or let its secret id or identity token be used again",
            ),
            Failure::Uncertain => (
                format!("Vault gave no clear answer to {request}{detail}"),
                "check the server and run again",
            ),
            Failure::Interrupted => {
                (format!("the run was interrupted while it waited for {request}"), "run it again")
            }
            Failure::Refused(403) if self.names_invalid_token() => (
                format!("Vault refused {request} with 403: the token is invalid or expired"),
                "log in again, or set VAULT_TOKEN",
            ),
            Failure::Refused(403) => (
                format!("Vault refused {request} with 403: permission denied"),
                "give the token's policy this path; auth methods, audit devices and remounts need \
                 `sudo` too",
            ),
            Failure::Refused(404) => (
                format!("Vault has no route for {request} (404){detail}"),
                "check the path, and that its mount is declared; KV version 2 paths have `data/` \
                 after the mount",
            ),
            Failure::Refused(status) if self.mentions("cannot enable audit device via API") => (
                format!(
                    "OpenBao refused {request} with {status}: it takes audit devices only from its own config file"
                ),
                "move the device to an `audit` block there, or set `unsafe_allow_api_audit_creation` on the server",
            ),
            Failure::Refused(500) => (
                format!("Vault refused {request} with 500{detail}"),
                "correct the manifest as the server says, or check the system that Vault calls for it",
            ),
            Failure::Refused(status) => (
                format!("Vault refused {request} with {status}{detail}"),
                "correct the manifest as the server says",
            ),
        };
        Error::new(message, next_step)
    }
}

/// Redacts nothing, so use this only for requests that have no secret in their body.
impl From<ApiError> for Error {
    fn from(error: ApiError) -> Self {
        error.explain(&Redactor::default())
    }
}
