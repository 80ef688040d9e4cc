//! Sends requests to Vault: URLs, headers, redirects and retries.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::fmt;
use std::rc::Rc;
use std::time::{Duration, Instant};

use reqwest::{Method, Url};
use serde_json::Value;

use super::error::{self, ApiError, Failure};
use super::route::Route;
use super::settings::ClientSettings;
use crate::base::error::{Error, Result};
use crate::base::retry::{self, Repeat};
use crate::base::{http, limits};
use crate::model::address::{Address, LIST_QUERY};

/// Added to a path, this asks for the path's OpenAPI description.
pub const HELP_QUERY: &str = "?help=1";

/// How long to retry a request that fails with `Failure::Busy`.
const BUSY_FOR: Duration = Duration::from_secs(60);

pub struct Client {
    pub(super) http: reqwest::Client,
    pub(super) settings: ClientSettings,
    pub(super) cancel: crate::base::progress::Cancel,
    pub(super) token: RefCell<String>,
    pub(super) version: RefCell<String>,
    /// When a token from a login should be renewed.
    pub(super) renew_at: Cell<Option<Instant>>,
    /// A cache of the routes that end in a name. The key is the path before that name.
    pub(super) routes: RefCell<HashMap<Address, Rc<Route>>>,
}

/// Identifies the Vault cluster that a client is connected to.
#[derive(Clone, PartialEq)]
pub struct Cluster {
    pub id: String,
    /// The client's own namespace. The namespace of every `Address` is relative to this one.
    pub namespace: String,
}

impl Cluster {
    /// Reads the text that a `Cluster` is displayed and stored as.
    pub fn from_text(text: &str) -> Self {
        let (id, namespace) = text.split_once(", namespace ").unwrap_or((text, ""));
        Self { id: id.into(), namespace: namespace.into() }
    }

    /// The error for state that was applied to `bound`, when the server is `found`.
    pub fn mismatch(bound: impl fmt::Display, found: impl fmt::Display) -> Error {
        Error::new(
            format!(
                "this is another Vault cluster: the state was applied to {bound}, and the server is {found}"
            ),
            "check VAULT_ADDR, VAULT_NAMESPACE and the config's `vault`; if Vault's data really moved there, run \
             `countersign state rebind`",
        )
    }
}

/// The state stores this text for the secret store's cluster, so it must stay as it is.
impl fmt::Display for Cluster {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.namespace.as_str() {
            "" => f.write_str(&self.id),
            namespace => write!(f, "{}, namespace {namespace}", self.id),
        }
    }
}

impl Client {
    /// The server's version, as `sys/seal-status` reported it.
    pub fn version(&self) -> String {
        self.version.borrow().clone()
    }

    pub async fn get(&self, address: &Address) -> Result<Value, ApiError> {
        self.call(Method::GET, address, None, Repeat::Safe).await
    }

    pub async fn post(
        &self,
        address: &Address,
        body: &Value,
        repeat: Repeat,
    ) -> Result<Value, ApiError> {
        self.call(Method::POST, address, Some(body), repeat).await
    }

    pub async fn delete(&self, address: &Address) -> Result<Value, ApiError> {
        self.call(Method::DELETE, address, None, Repeat::Safe).await
    }

    /// Sends a GET and returns the reply's `data`, or `None` if there is no such object.
    pub async fn read(&self, address: &Address) -> Result<Option<Value>, ApiError> {
        match self.get(address).await {
            Ok(mut reply) => Ok(Some(reply.get_mut("data").map(Value::take).unwrap_or_default())),
            Err(error) if error.is_not_found() => Ok(None),
            Err(error) => Err(error),
        }
    }

    /// Lists the names below `address`. A folder's name ends in `/`.
    pub async fn list(&self, address: &Address) -> Result<Vec<String>, ApiError> {
        let listing = self
            .read(&address.with_path(address.path.clone() + LIST_QUERY))
            .await?
            .unwrap_or_default();
        Ok(listing["keys"]
            .as_array()
            .into_iter()
            .flatten()
            .filter_map(Value::as_str)
            .map(str::to_owned)
            .collect())
    }

    pub async fn call(
        &self,
        method: Method,
        address: &Address,
        body: Option<&Value>,
        repeat: Repeat,
    ) -> Result<Value, ApiError> {
        let namespace = format!("{}{}", self.settings.namespace, address.namespace);
        self.send(&HttpRequest { method, namespace, path: &address.path, body }, repeat).await
    }

    /// Asks the server for its cluster id and version, which needs no token. Fails if Vault is
    /// sealed or unreachable.
    pub(super) async fn cluster(&self) -> Result<Cluster> {
        let request = HttpRequest {
            method: Method::GET,
            namespace: String::new(),
            path: "sys/seal-status",
            body: None,
        };
        let status = self.send(&request, Repeat::Safe).await?;
        if status["sealed"] == true {
            return Err(request.failed(&self.settings.address, Failure::Sealed, Vec::new()).into());
        }
        let not_vault = || {
            Error::new(
                format!("{} does not answer like Vault", self.settings.address),
                "check VAULT_ADDR",
            )
        };
        let id = status["cluster_id"].as_str().ok_or_else(not_vault)?;
        self.version.replace(status["version"].as_str().unwrap_or_default().to_owned());
        Ok(Cluster { id: id.to_owned(), namespace: self.settings.namespace.clone() })
    }

    /// Fails if the server has no namespaces. Community Vault ignores the namespace header, and
    /// would write to the root namespace instead.
    pub async fn require_namespaces(&self) -> Result<()> {
        let supported = match self.get(&Address::root(format!("sys/namespaces{LIST_QUERY}"))).await
        {
            Ok(_) => true,
            Err(error) if error.status() == Some(404) => error.messages.is_empty(),
            // The token may not list namespaces, so try a made-up one. Only a server that has
            // namespaces refuses that request.
            Err(error) if error.status() == Some(403) => {
                let probe = Address {
                    namespace: format!("{}/", crate::base::digest::random_id()?),
                    path: "sys/internal/ui/mounts".into(),
                };
                match self.get(&probe).await {
                    Ok(_) => false,
                    Err(error) if matches!(error.status(), Some(400..=404)) => true,
                    Err(error) => return Err(error.into()),
                }
            }
            Err(error) => return Err(error.into()),
        };
        if supported {
            return Ok(());
        }
        Err(Error::new(
            "this server has no namespaces: it would ignore the header and write to the root, so \
             nothing was sent",
            "do without namespaces (in manifests and in VAULT_NAMESPACE), or use Vault \
             Enterprise, OpenBao or Stronghold EE",
        ))
    }

    /// Sends a request, with retries. A request that may have been carried out is sent again only
    /// if `repeat` is `Repeat::Safe`.
    pub(super) async fn send(
        &self,
        request: &HttpRequest<'_>,
        repeat: Repeat,
    ) -> Result<Value, ApiError> {
        let start = Instant::now();
        let mut attempt = 0;
        let mut may_have_arrived = false;
        let mut pauses = retry::pauses();
        loop {
            let is_sent = !self.cancel.is_overdue();
            let error = match self.cancel.within_grace(self.send_once(request)).await {
                Some(Ok(reply)) => return Ok(reply),
                Some(Err(error)) => error,
                None => ApiError {
                    may_have_arrived: is_sent,
                    ..request.failed(&self.settings.address, Failure::Interrupted, Vec::new())
                },
            };
            let pause = error.retry_after.or(pauses.next()).unwrap_or_default();
            let should_retry = match error.failure {
                Failure::Busy => {
                    self.settings.max_retries > 0
                        && start.elapsed().saturating_add(pause) < BUSY_FOR
                }
                Failure::Unreachable | Failure::Sealed => attempt < self.settings.max_retries,
                Failure::Uncertain => repeat == Repeat::Safe && attempt < self.settings.max_retries,
                Failure::Refused(_) | Failure::Interrupted => false,
            };
            may_have_arrived |= error.may_have_arrived;
            if !should_retry {
                return Err(ApiError { may_have_arrived, ..error });
            }
            if tokio::time::timeout(pause.min(BUSY_FOR), self.cancel.requested()).await.is_ok() {
                return Err(ApiError { may_have_arrived, failure: Failure::Interrupted, ..error });
            }
            attempt += 1;
        }
    }

    async fn send_once(&self, request: &HttpRequest<'_>) -> Result<Value, ApiError> {
        let failed =
            |failure, message| request.failed(&self.settings.address, failure, vec![message]);
        let mut url = request.url(&self.settings.url);
        // Follow at most one redirect: a standby server may point to the active one.
        for redirected in [false, true] {
            let mut builder = self
                .http
                .request(request.method.clone(), url.clone())
                .header("X-Vault-Request", "true");
            for (name, value) in [
                ("X-Vault-Token", self.token.borrow().as_str()),
                ("X-Vault-Namespace", &request.namespace),
            ] {
                if !value.is_empty() {
                    builder = builder.header(name, value.as_bytes());
                }
            }
            if request.method == Method::PATCH {
                builder = builder.header("Content-Type", "application/merge-patch+json");
            }
            if let Some(body) = request.body {
                builder = builder.json(body);
            }
            let response = builder.send().await.map_err(|error| {
                let unsent = error.is_connect() || error.is_builder();
                failed(
                    if unsent { Failure::Unreachable } else { Failure::Uncertain },
                    http::describe(error),
                )
            })?;
            let status = response.status().as_u16();
            if matches!(status, 301 | 302 | 307 | 308) {
                let location = response
                    .headers()
                    .get("location")
                    .and_then(|value| url.join(value.to_str().ok()?).ok());
                let allowed = |next: &Url| {
                    !redirected
                        && self.settings.follow_redirects
                        && (next.scheme() == "https" || url.scheme() == "http")
                };
                match location.filter(allowed) {
                    Some(next) => url = next,
                    None => break,
                }
                continue;
            }
            let retry_after = http::retry_after(response.headers());
            let bytes = http::read_body(response, limits::VAULT_REPLY_BYTES)
                .await
                .map_err(|why| failed(Failure::Uncertain, why))?;
            let reply = serde_json::from_slice::<Value>(&bytes).ok();
            if (200..300).contains(&status) {
                return Ok(match reply {
                    Some(reply) if reply.is_object() => reply,
                    _ if bytes.is_empty() => Value::Null,
                    // A few endpoints answer with plain text, such as a PEM certificate.
                    _ => serde_json::json!({"data": {"body": String::from_utf8_lossy(&bytes)}}),
                });
            }
            let (failure, messages) = error::classify(status, reply.as_ref());
            return Err(ApiError {
                retry_after,
                ..request.failed(&self.settings.address, failure, messages)
            });
        }
        Err(failed(
            Failure::Refused(307),
            "a redirect that is not followed: a second one, one to plain HTTP, or redirects are \
             off"
            .into(),
        ))
    }
}

pub struct HttpRequest<'a> {
    pub(super) method: Method,
    pub(super) namespace: String,
    pub(super) path: &'a str,
    pub(super) body: Option<&'a Value>,
}

impl HttpRequest<'_> {
    /// Builds the URL. Each segment is percent-encoded, so a path cannot change the host, the query
    /// or a header.
    fn url(&self, base: &Url) -> Url {
        let query = [LIST_QUERY, HELP_QUERY].into_iter().find(|query| self.path.ends_with(query));
        let path = &self.path[..self.path.len() - query.map_or(0, str::len)];
        let mut url = base.clone();
        if let Ok(mut segments) = url.path_segments_mut() {
            segments.pop_if_empty().push("v1").extend(path.split('/'));
        }
        url.set_query(query.map(|query| &query[1..]));
        url
    }

    fn failed(&self, server: &str, failure: Failure, messages: Vec<String>) -> ApiError {
        let request = format!("{} {}{}", self.method, self.namespace, self.path);
        ApiError {
            may_have_arrived: failure == Failure::Uncertain,
            server: server.to_owned(),
            request,
            failure,
            messages,
            retry_after: None,
        }
    }
}
