//! Sends requests with a valid token: logs in, renews the token, logs in again when it ends, and revokes it.

use std::time::{Duration, Instant};

use reqwest::Method;
use serde_json::{Value, json};

use super::client::{Client, HttpRequest};
use super::error::{ApiError, Failure};
use crate::base::error::{Error, Result};
use crate::base::redact::Redactor;
use crate::base::retry::Repeat;
use crate::model::address::Address;

/// Parallel requests may use up a token with few uses before one of them gets its turn.
const LOGINS_PER_REQUEST: usize = 5;

impl Client {
    /// Whether the token comes from a login, and so is revoked when the run ends.
    pub fn logs_in(&self) -> bool {
        self.login.config.logs_in()
    }

    /// Makes later requests with `token`.
    pub fn use_token(&self, token: &str) {
        self.login.token.replace(token.to_owned());
    }

    /// The path of the auth method that the client logs in to, such as `auth/jwt`.
    pub fn login_mount(&self) -> Option<String> {
        self.login.config.mount_path()
    }

    /// The `auth` of the login's reply, which has the token's role and policies. Null without a login.
    pub fn granted(&self) -> Value {
        self.login.granted.borrow().clone()
    }

    fn own<'r>(&self, method: Method, path: &'r str, body: Option<&'r Value>) -> HttpRequest<'r> {
        HttpRequest { method, body, ..HttpRequest::get(self.settings.namespace.clone(), path) }
    }

    pub(super) async fn log_in(&self) -> Result<()> {
        let (path, body) = self.login.request(&self.settings.address).await?;
        let mut redactor = Redactor::default();
        for field in ["jwt", "role_id", "secret_id"] {
            redactor.add_json(&body[field]);
        }
        let sent = Instant::now();
        let reply = self.send(&self.own(Method::POST, &path, Some(&body)), Repeat::Safe).await;
        let mut reply = reply.map_err(|error| {
            error.explain(&redactor).about("cannot log in").with_next_step(
                "check `vault.auth` in countersign.yaml against the auth method's role",
            )
        })?;
        let token = reply["auth"]["client_token"].as_str().filter(|token| !token.is_empty());
        self.use_token(
            token.ok_or_else(|| Error::new("the login gave no token", "use a role without MFA"))?,
        );
        self.login.note_lease(&reply["auth"], sent);
        self.login.granted.replace(reply["auth"].take());
        self.follow_writes().await;
        Ok(())
    }

    pub(super) async fn log_out(&self) {
        if self.logs_in() {
            // If revoking fails, the token still expires at the end of its TTL.
            let body = json!({});
            let request = self.own(Method::POST, "auth/token/revoke-self", Some(&body));
            let _ = self.send(&request, Repeat::Never).await;
        }
    }

    pub(super) async fn renew_if_due(&self) {
        let (login, sent) = (&self.login, Instant::now());
        if login.renew_at.get().is_none_or(|due| sent < due) {
            return;
        }
        // Set the time of the retry first, so that a failed renewal is not repeated at once.
        login.renew_at.set(Some(sent + Duration::from_secs(5)));
        let token = login.token.borrow().clone();
        let request = self.own(Method::POST, "auth/token/renew-self", None);
        if let Ok(reply) = self.send(&request, Repeat::Safe).await
            && reply["auth"]["lease_duration"] != 0
            && *login.token.borrow() == token
        {
            login.note_lease(&reply["auth"], sent);
        }
    }

    /// Whether the server knows the token. OpenBao refuses an unknown token in the same words as a
    /// missing capability, so this asks for something that every valid token may read.
    async fn has_valid_token(&self) -> Result<bool, ApiError> {
        match self.send(&self.own(Method::GET, "sys/internal/ui/mounts", None), Repeat::Safe).await
        {
            Err(error) if error.status().is_none() => Err(error),
            reply => Ok(!reply.is_err_and(|error| error.status() == Some(403))),
        }
    }

    /// Sends a request for `address`. If the token of a login has reached its last use or its maximum
    /// TTL, the request is sent with a new one.
    pub async fn call_with(
        &self,
        method: Method,
        address: &Address,
        query: &[(&str, &str)],
        body: Option<&Value>,
        repeat: Repeat,
    ) -> Result<Value, ApiError> {
        let namespace = format!("{}{}", self.settings.namespace, address.namespace);
        let request = HttpRequest { method, namespace, path: &address.path, query, body };
        if self.login.is_expiring() {
            let token = self.login.token.borrow().clone();
            self.log_in_again(&token, &request).await?;
        }
        let mut may_have_arrived = false;
        let mut logins_left = if self.logs_in() { LOGINS_PER_REQUEST } else { 0 };
        loop {
            let token = self.login.token.borrow().clone();
            let refusal = match self.send(&request, repeat).await {
                Err(error) if error.status() == Some(403) => error,
                reply => return reply.map_err(|error| error.after(may_have_arrived)),
            };
            may_have_arrived |= refusal.may_have_arrived;
            let is_invalid = refusal.names_invalid_token() || !self.has_valid_token().await?;
            if !is_invalid && *self.login.token.borrow() == token {
                return Err(refusal.after(may_have_arrived));
            }
            if logins_left == 0 {
                return Err(refusal.of_invalid_token().after(may_have_arrived));
            }
            logins_left -= 1;
            self.log_in_again(&token, &request)
                .await
                .map_err(|error| error.after(may_have_arrived))?;
        }
    }

    /// Logs in, unless another request has already replaced the token `spent`.
    async fn log_in_again(&self, spent: &str, request: &HttpRequest<'_>) -> Result<(), ApiError> {
        let _turn = self.login.turn.lock().await;
        if *self.login.token.borrow() != spent {
            return Ok(());
        }
        Box::pin(self.log_in()).await.map_err(|error| {
            let messages = error.problems.into_iter().map(|problem| problem.message).collect();
            request.failed(&self.settings.address, Failure::LoggedOut, messages)
        })
    }
}
