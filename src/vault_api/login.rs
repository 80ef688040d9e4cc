//! What a job logs in to Vault with, and the token that it has at the moment.

use std::cell::{Cell, RefCell};
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use super::variables::variable;
use crate::base::env::Env;
use crate::base::error::{Error, Result};
use crate::input::config::{Auth, AuthMethod};

/// A token is replaced this long before it expires, or after three quarters of a shorter lease.
const MARGIN: Duration = Duration::from_secs(5);

pub(super) struct Login {
    env: Env,
    pub config: Auth,
    pub token: RefCell<String>,
    /// The `auth` of the last login's reply.
    pub granted: RefCell<Value>,
    /// When the token should be renewed.
    pub renew_at: Cell<Option<Instant>>,
    /// When a new login has to take the place of the token.
    replace_at: Cell<Option<Instant>>,
    /// Lets only one request log in again.
    pub turn: tokio::sync::Mutex<()>,
}

impl Login {
    pub fn new(env: &Env, config: &Auth) -> Self {
        Self {
            env: env.clone(),
            config: config.clone(),
            token: RefCell::default(),
            granted: RefCell::default(),
            renew_at: Cell::default(),
            replace_at: Cell::default(),
            turn: tokio::sync::Mutex::default(),
        }
    }

    pub fn is_expiring(&self) -> bool {
        self.replace_at.get().is_some_and(|due| Instant::now() >= due)
    }

    /// Notes the lease in the `auth` of a login or a renewal that was sent at `sent`. A renewal is due
    /// after half of the lease.
    pub fn note_lease(&self, auth: &Value, sent: Instant) {
        let lease = Duration::from_secs(auth["lease_duration"].as_u64().unwrap_or_default());
        let after = |time| sent.checked_add(time).filter(|_| !lease.is_zero());
        self.renew_at.set(after(lease / 2).filter(|_| auth["renewable"] == true));
        self.replace_at.set(after(lease - MARGIN.min(lease / 4)));
    }

    /// The path and the body of a login to the server at `address`. Each has a new identity token, if the
    /// CI hands those out on request.
    pub async fn request(&self, address: &str) -> Result<(String, Value)> {
        let body = match self.config.method {
            AuthMethod::Jwt => {
                json!({"role": self.role(), "jwt": self.identity_token(address).await?})
            }
            AuthMethod::AppRole | AuthMethod::Token => json!({
                "role_id": self.required("ROLE_ID")?,
                "secret_id": self.required("SECRET_ID")?,
            }),
        };
        Ok((format!("{}/login", self.config.mount_path().unwrap_or_default()), body))
    }

    pub fn given_token(&self) -> Result<String> {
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
        variable(&self.env, "ROLE").map(|(_, role)| role).or(self.config.role.as_deref())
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

    async fn identity_token(&self, address: &str) -> Result<String> {
        match variable(&self.env, "ID_TOKEN") {
            Some((_, token)) => Ok(token.trim().to_owned()),
            None => {
                crate::base::oidc::token(
                    &self.env,
                    self.config.audience.as_deref().unwrap_or(address),
                )
                .await
            }
        }
    }
}
