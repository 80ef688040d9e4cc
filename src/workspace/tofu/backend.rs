//! A server for OpenTofu's `http` backend. It listens on loopback while one `tofu` command runs.

use std::sync::Arc;

use axum::Router;
use axum::extract::{DefaultBodyLimit, State};
use axum::http::{HeaderMap, Method, StatusCode};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use tokio::sync::{mpsc, oneshot};

use crate::base::digest;
use crate::base::error::{Context, Result};

const USER: &str = "countersign";
const MAX_STATE_BYTES: usize = 512 << 20;

/// A request from `tofu`, waiting for its answer.
pub enum Call {
    Get(oneshot::Sender<Option<String>>),
    /// Answered `true` only once the state is durable.
    Put(String, oneshot::Sender<bool>),
}

pub struct Backend {
    pub calls: mpsc::Receiver<Call>,
    /// The environment variables that `tofu` needs to reach the server. There is no lock address,
    /// because Countersign already owns the Workspace's lock.
    pub env: [(&'static str, String); 3],
    server: tokio::task::JoinHandle<()>,
}

struct Shared {
    /// The SHA-256 of the expected `Authorization` header. Comparing digests keeps the timing from
    /// revealing the password.
    authorization: String,
    calls: mpsc::Sender<Call>,
}

impl Backend {
    pub async fn start() -> Result<Self> {
        let failed =
            ("cannot listen on loopback for OpenTofu's state", "allow connections to 127.0.0.1");
        let listener =
            tokio::net::TcpListener::bind("127.0.0.1:0").await.context(failed.0, failed.1)?;
        let address = listener.local_addr().context(failed.0, failed.1)?;
        let password = digest::random_id()?;
        let (sender, calls) = mpsc::channel(1);
        let authorization = digest::sha256(format!(
            "Basic {}",
            BASE64_STANDARD.encode(format!("{USER}:{password}"))
        ));
        let shared = Arc::new(Shared { authorization, calls: sender });
        let router = Router::new()
            .fallback(answer)
            .layer(DefaultBodyLimit::max(MAX_STATE_BYTES))
            .with_state(shared);
        let server = tokio::spawn(async move { drop(axum::serve(listener, router).await) });
        let env = [
            ("TF_HTTP_ADDRESS", format!("http://{address}/state")),
            ("TF_HTTP_USERNAME", USER.into()),
            ("TF_HTTP_PASSWORD", password),
        ];
        Ok(Self { calls, env, server })
    }
}

impl Drop for Backend {
    fn drop(&mut self) {
        self.server.abort();
    }
}

async fn answer(
    State(shared): State<Arc<Shared>>,
    method: Method,
    headers: HeaderMap,
    body: String,
) -> (StatusCode, String) {
    let empty = |status| (status, String::new());
    if headers
        .get("authorization")
        .is_none_or(|given| digest::sha256(given) != shared.authorization)
    {
        return empty(StatusCode::UNAUTHORIZED);
    }
    // If `send` fails, it drops the sender for the answer. Waiting for the answer then fails too,
    // which gives status 500.
    match method {
        Method::GET => {
            let (sender, state) = oneshot::channel();
            let _ = shared.calls.send(Call::Get(sender)).await;
            state.await.map_or(empty(StatusCode::INTERNAL_SERVER_ERROR), |state| {
                state.map_or(empty(StatusCode::NOT_FOUND), |state| (StatusCode::OK, state))
            })
        }
        Method::POST => {
            let (sender, saved) = oneshot::channel();
            let _ = shared.calls.send(Call::Put(body, sender)).await;
            empty(if saved.await == Ok(true) {
                StatusCode::OK
            } else {
                StatusCode::INTERNAL_SERVER_ERROR
            })
        }
        _ => empty(StatusCode::METHOD_NOT_ALLOWED),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_request_without_the_password_gets_nothing() {
        let mut backend = Backend::start().await.unwrap();
        let url = reqwest::Url::parse(&backend.env[0].1).unwrap();
        let client = crate::base::http::client_for(&url).build().unwrap();
        for request in
            [client.get(url.clone()), client.post(url.clone()).basic_auth(USER, Some("guess"))]
        {
            assert_eq!(request.send().await.unwrap().status(), 401);
        }
        assert!(backend.calls.try_recv().is_err());
    }
}
