//! Logs in to Vault, renews the token while a command runs, and revokes it at the end.

use std::time::{Duration, Instant};

use reqwest::{Method, Url};
use serde_json::{Value, json};
use tokio::sync::OnceCell;

use super::client::{Client, Cluster, HttpRequest};
use super::settings::{ClientSettings, variable};
use crate::base::env::Env;
use crate::base::error::{Error, Problem, Result};
use crate::base::progress::Cancel;
use crate::base::redact::Redactor;
use crate::base::retry::Repeat;
use crate::input::config::{AuthMethod, VaultConfig};
use crate::model::address::{Address, clean_namespace};

/// A connection to Vault that is opened on first use, so a run that does not use Vault needs no
/// address.
pub struct Connection {
    env: Env,
    config: VaultConfig,
    cancel: Cancel,
    opened: OnceCell<Result<(Client, Cluster)>>,
    /// How many calls of `while_logged_in` are running. Calls may nest, and only the outermost one
    /// revokes the token.
    depth: std::cell::Cell<usize>,
}

impl Connection {
    pub fn new(env: &Env, config: &VaultConfig, cancel: &Cancel) -> Self {
        Self {
            env: env.clone(),
            config: config.clone(),
            cancel: cancel.clone(),
            opened: OnceCell::new(),
            depth: Default::default(),
        }
    }

    pub async fn client(&self) -> Result<&Client> {
        Ok(&self.opened().await?.0)
    }

    pub async fn cluster(&self) -> Result<&Cluster> {
        Ok(&self.opened().await?.1)
    }

    /// `None` unless something has used the connection.
    pub fn cluster_if_connected(&self) -> Option<&Cluster> {
        Some(&self.opened.get()?.as_ref().ok()?.1)
    }

    /// The server's address. `None` unless something has used the connection.
    pub fn address_if_connected(&self) -> Option<&str> {
        Some(&self.opened.get()?.as_ref().ok()?.0.settings.address)
    }

    /// A warning if a variable sends requests to another server than `vault.address` names. In an
    /// environment, that is an error of [`Connection::check_server`].
    pub fn overridden_address(&self) -> Option<Problem> {
        let (name, given) = variable(&self.env, "ADDR")?;
        // Compare only the origins and paths, which never contain a password.
        let origin = |text: &str| match Url::parse(text.trim()).ok()? {
            socket if socket.scheme() == "unix" => Some(format!("unix://{}", socket.path())),
            url => Some(url.origin().ascii_serialization() + url.path().trim_end_matches('/')),
        };
        let (given, configured) = (origin(given)?, origin(self.config.address.as_ref()?)?);
        if given == configured {
            return None;
        }
        Some(match self.env.suffix() {
            "" => Problem::new(
                format!("{name} is {given} and `vault.address` is {configured}; {name} is used"),
                "make sure that this job has this project's variable, or remove one of the two",
            ),
            _ => Problem::new(
                format!(
                    "{name} is {given}, but this environment's `vault.address` is {configured}"
                ),
                format!("unset {name}, or pick the environment that has that address"),
            ),
        })
    }

    /// Fails if a variable would send an environment's requests to another server or namespace than
    /// its config names.
    pub fn check_server(&self) -> Result<()> {
        if self.env.suffix().is_empty() {
            return Ok(());
        }
        let mut problems = Vec::from_iter(self.overridden_address());
        if let Some(((name, given), configured)) =
            variable(&self.env, "NAMESPACE").zip(self.config.namespace.as_ref())
            && clean_namespace(given) != clean_namespace(configured)
        {
            problems.push(Problem::new(
                format!("{name} is `{given}`, but this environment's `vault.namespace` is `{configured}`"),
                format!("unset {name}, or pick the environment that has that namespace"),
            ));
        }
        Error::check(problems)
    }

    /// Whether this job was given an address and something to log in with.
    pub fn has_credentials(&self) -> bool {
        let is_set = |suffix| variable(&self.env, suffix).is_some();
        let can_log_in = match self.config.auth.method {
            AuthMethod::Token => is_set("TOKEN"),
            AuthMethod::Jwt => {
                is_set("ID_TOKEN") || self.env.get("ACTIONS_ID_TOKEN_REQUEST_URL").is_some()
            }
            AuthMethod::AppRole => is_set("SECRET_ID"),
        };
        can_log_in && (is_set("ADDR") || is_set("AGENT_ADDR") || self.config.address.is_some())
    }

    /// Runs `work`. A token that came from a login is renewed in the background, even while `work`
    /// sends no requests, and is revoked at the end. A token that the user supplied is neither
    /// renewed nor revoked.
    pub async fn while_logged_in<T>(&self, work: impl Future<Output = T>) -> T {
        let renew = async {
            loop {
                tokio::time::sleep(Duration::from_millis(250)).await;
                if let Some(Ok((client, _))) = self.opened.get() {
                    client.renew_if_due().await;
                }
            }
        };
        self.depth.update(|depth| depth + 1);
        let result = tokio::select! {
            result = Box::pin(work) => result,
            never = renew => never,
        };
        self.depth.update(|depth| depth - 1);
        if let Some(Ok((client, _))) = self.opened.get()
            && self.config.auth.method != AuthMethod::Token
            && self.depth.get() == 0
        {
            // If revoking fails, the token still expires at the end of its TTL.
            let _ = client
                .post(&Address::root("auth/token/revoke-self"), &json!({}), Repeat::Never)
                .await;
        }
        result
    }

    async fn opened(&self) -> Result<&(Client, Cluster)> {
        self.opened.get_or_init(|| self.open()).await.as_ref().map_err(Error::clone)
    }

    async fn open(&self) -> Result<(Client, Cluster)> {
        self.check_server()?;
        let (settings, http) = ClientSettings::read(&self.env, &self.config)?;
        let client = Client {
            http,
            settings,
            cancel: self.cancel.clone(),
            token: Default::default(),
            renew_at: Default::default(),
            routes: Default::default(),
            version: Default::default(),
        };
        let cluster = client.cluster().await?;
        let (mount, body) = match self.config.auth.method {
            AuthMethod::Token => {
                client.token.replace(self.given_token()?);
                return Ok((client, cluster));
            }
            AuthMethod::Jwt => {
                ("jwt", json!({"role": self.role(), "jwt": self.identity_token(&client).await?}))
            }
            AuthMethod::AppRole => (
                "approle",
                json!({
                    "role_id": self.required("ROLE_ID")?,
                    "secret_id": self.required("SECRET_ID")?,
                }),
            ),
        };
        let mut redactor = Redactor::default();
        for field in ["jwt", "role_id", "secret_id"] {
            redactor.add_json(&body[field]);
        }
        let address = Address::root(format!(
            "auth/{}/login",
            self.config.auth.mount.as_deref().unwrap_or(mount)
        ));
        let reply = client.post(&address, &body, Repeat::Safe).await.map_err(|error| {
            error.explain(&redactor).about("cannot log in").with_next_step(
                "check `vault.auth` in countersign.yaml against the auth method's role",
            )
        })?;
        let token = reply["auth"]["client_token"]
            .as_str()
            .ok_or_else(|| Error::new("the login gave no token", "use a role without MFA"))?;
        client.token.replace(token.to_owned());
        client.schedule_renewal(&reply);
        Ok((client, cluster))
    }

    fn given_token(&self) -> Result<String> {
        if let Some((name, _)) = variable(&self.env, "TOKEN") {
            return Ok(self.env.token(&name)?.unwrap_or_default().to_owned());
        }
        let helper_file = self
            .env
            .home()
            .and_then(|home| std::fs::read_to_string(home.join(".vault-token")).ok());
        let token = helper_file.map(|text| text.trim().to_owned());
        // Vault Agent adds its own token to requests, so an empty token is enough.
        let token = token.or_else(|| variable(&self.env, "AGENT_ADDR").map(|_| String::new()));
        token.ok_or_else(|| {
            Error::new(
                "there is no Vault token",
                "set VAULT_TOKEN, run `vault login`, or set `vault.auth` in countersign.yaml",
            )
        })
    }

    /// The role to log in with. `VAULT_ROLE` overrides the config, so that the plan job and the
    /// apply job can use different roles.
    fn role(&self) -> Option<&str> {
        variable(&self.env, "ROLE").map(|(_, role)| role).or(self.config.auth.role.as_deref())
    }

    fn required(&self, suffix: &str) -> Result<&str> {
        let missing = || {
            Error::new(
                format!("VAULT_{suffix} is not set"),
                "an AppRole login needs VAULT_ROLE_ID and VAULT_SECRET_ID",
            )
        };
        variable(&self.env, suffix).map(|(_, value)| value.trim()).ok_or_else(missing)
    }

    async fn identity_token(&self, client: &Client) -> Result<String> {
        match variable(&self.env, "ID_TOKEN") {
            Some((_, token)) => Ok(token.trim().to_owned()),
            None => {
                crate::base::oidc::token(
                    &self.env,
                    self.config.auth.audience.as_deref().unwrap_or(&client.settings.address),
                )
                .await
            }
        }
    }
}

impl Client {
    /// Schedules a renewal for when half of the token's lease has passed, if the token is
    /// renewable.
    fn schedule_renewal(&self, reply: &Value) {
        let lease = reply["auth"]["lease_duration"]
            .as_u64()
            .filter(|seconds| *seconds > 0 && reply["auth"]["renewable"] == true);
        self.renew_at.set(
            lease.and_then(|seconds| Instant::now().checked_add(Duration::from_secs(seconds) / 2)),
        );
    }

    async fn renew_if_due(&self) {
        if self.renew_at.get().is_none_or(|due| Instant::now() < due) {
            return;
        }
        // Set the time of the retry first, so that a failed renewal is not repeated at once.
        self.renew_at.set(Some(Instant::now() + Duration::from_secs(5)));
        let request = HttpRequest {
            method: Method::POST,
            namespace: self.settings.namespace.clone(),
            path: "auth/token/renew-self",
            body: None,
        };
        if let Ok(reply) = self.send(&request, Repeat::Safe).await {
            self.schedule_renewal(&reply);
        }
    }
}
