//! The REST client that all forges share. It handles retries, rate limits and paging, and turns a
//! refused request into an error that says what to do.

use std::time::Duration;

use ::http::{HeaderMap, HeaderValue, Method};
use async_trait::async_trait;
use reqwest::Url;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::base::error::{Error, ErrorKind, Result};
use crate::base::http;
use crate::base::json::as_text;
use crate::base::retry::{Repeat, Try, retry, tries};

const TRIES: usize = 4;
/// If a forge asks for a longer wait than this before a retry, the request fails instead.
const LONGEST_WAIT: Duration = Duration::from_secs(120);
const MAX_PAGES: u32 = 200;
const MAX_REPLY_BYTES: usize = 512 << 20;

pub struct Reply {
    pub status: u16,
    pub headers: HeaderMap,
    pub body: Vec<u8>,
}

impl Reply {
    /// Sends `request` and reads the whole reply. The error says why no complete reply came.
    pub async fn of(request: reqwest::RequestBuilder) -> Result<Self, String> {
        let response = request.send().await.map_err(http::describe)?;
        let status = response.status().as_u16();
        let headers = response.headers().clone();
        Ok(Self { status, headers, body: http::read_body(response, MAX_REPLY_BYTES).await? })
    }

    fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok().filter(|value| !value.is_empty())
    }

    /// How long to wait before a retry, or `None` if this reply is not a rate limit. The forge has
    /// not carried out a rate-limited request, so a retry is always safe.
    fn rate_limit(&self) -> Option<Duration> {
        if !matches!(self.status, 403 | 429) {
            return None;
        }
        let reset = if self.header("x-ratelimit-remaining") == Some("0") {
            self.header("x-ratelimit-reset").and_then(|at| at.parse::<i64>().ok())
        } else {
            None
        };
        let until_reset = reset.map(|at| {
            Duration::from_secs(
                at.saturating_sub(jiff::Timestamp::now().as_second()).max(1).unsigned_abs(),
            )
        });
        let secondary = self.status == 429 || self.message().contains("secondary rate limit");
        http::retry_after(&self.headers)
            .or(until_reset)
            .or(secondary.then_some(Duration::from_secs(60)))
    }

    /// The forge's explanation of an error, cut to 300 characters. Empty if the body has none.
    pub fn message(&self) -> String {
        let body: Value = serde_json::from_slice(&self.body).unwrap_or_default();
        let message = ["message", "error_description", "error", "msg"]
            .iter()
            .find_map(|field| body.get(field));
        message.map(as_text).unwrap_or_default().chars().take(300).collect()
    }
}

pub enum Body {
    None,
    Json(Value),
    Bytes(Vec<u8>),
}

#[async_trait(?Send)]
pub trait Transport {
    /// Sends one request. `path` starts with `/` and is relative to the API's root. A redirect is
    /// returned as the reply, never followed.
    async fn send(&self, method: Method, path: &str, body: &Body) -> Result<Reply, String>;
}

/// A transport over `reqwest`. It adds `header`, which carries the token, to each request.
pub struct Plain {
    pub client: reqwest::Client,
    pub root: Url,
    pub header: Option<(&'static str, String)>,
}

#[async_trait(?Send)]
impl Transport for Plain {
    async fn send(&self, method: Method, path: &str, body: &Body) -> Result<Reply, String> {
        let mut request = self
            .client
            .request(method, format!("{}{path}", self.root.as_str().trim_end_matches('/')));
        if let Some((name, value)) = &self.header {
            let mut value =
                HeaderValue::from_str(value).map_err(|_| "the token is not valid in a header")?;
            value.set_sensitive(true);
            request = request.header(*name, value);
        }
        Reply::of(match body {
            Body::None => request,
            Body::Json(json) => request.json(json),
            Body::Bytes(bytes) => request.timeout(Duration::from_secs(600)).body(bytes.clone()),
        })
        .await
    }
}

pub struct Api {
    /// The forge's name in error messages.
    pub forge: &'static str,
    pub transport: Box<dyn Transport>,
    /// The query parameter that asks for the largest page, such as `per_page=100`.
    pub page_size: &'static str,
    /// The next step to show when the forge refuses the token.
    pub token_advice: &'static str,
}

impl Api {
    /// Sends a request and returns the reply, unless that is a rate limit or a server error (5xx).
    /// A rate-limited request is retried. After a server error or a network failure, the request is
    /// retried only if `repeat` allows it.
    pub async fn exchange(
        &self,
        method: Method,
        path: &str,
        body: &Body,
        repeat: Repeat,
    ) -> Result<Reply> {
        let unreachable = |why: String| {
            Error::new(
                format!("{} cannot be reached for {}: {why}", self.forge, describe(&method, path)),
                "run the job again later",
            )
        };
        let send = async || {
            let (error, retry_after) = match self.transport.send(method.clone(), path, body).await {
                Ok(reply) => match reply.rate_limit() {
                    Some(wait) => {
                        return again_after(
                            wait,
                            unreachable(format!(
                                "its rate limit asks for a wait of {} s",
                                wait.as_secs()
                            )),
                        );
                    }
                    None if reply.status >= 500 => (
                        unreachable(format!("HTTP {}", reply.status)),
                        http::retry_after(&reply.headers),
                    ),
                    None => return Ok(Try::Done(reply)),
                },
                Err(why) => (unreachable(why), None),
            };
            match (repeat, retry_after) {
                (Repeat::Never, _) => Err(error),
                (Repeat::Safe, Some(wait)) => again_after(wait, error),
                (Repeat::Safe, None) => Ok(Try::Again(error)),
            }
        };
        retry(tries(TRIES), send).await
    }

    /// The error for a reply whose status the caller does not accept.
    pub fn refusal(&self, method: &Method, path: &str, reply: &Reply) -> Error {
        let message = format!(
            "{} refused {} with {}: {}",
            self.forge,
            describe(method, path),
            reply.status,
            reply.message()
        );
        match reply.status {
            // Forges answer 404 for a repository that the token may not see.
            401 | 403 | 404 => Error::new(message, self.token_advice).of_kind(ErrorKind::Forbidden),
            300..=399 => Error::new(
                message,
                "redirects are not followed; check the API's address, and whether the repository \
                 has moved",
            ),
            _ => Error::new(message, ""),
        }
    }

    pub fn parse<T: DeserializeOwned>(
        &self,
        method: &Method,
        path: &str,
        reply: &Reply,
    ) -> Result<T> {
        if !(200..300).contains(&reply.status) {
            return Err(self.refusal(method, path, reply));
        }
        serde_json::from_slice(&reply.body).map_err(|error| {
            Error::new(
                format!(
                    "{}'s answer to {} is not as expected: {error}",
                    self.forge,
                    describe(method, path)
                ),
                "check the API's address",
            )
        })
    }

    pub async fn get<T: DeserializeOwned>(&self, path: &str) -> Result<T> {
        self.parse(
            &Method::GET,
            path,
            &self.exchange(Method::GET, path, &Body::None, Repeat::Safe).await?,
        )
    }

    /// Like [`Api::get`], but returns `None` on 404.
    pub async fn find<T: DeserializeOwned>(&self, path: &str) -> Result<Option<T>> {
        let reply = self.exchange(Method::GET, path, &Body::None, Repeat::Safe).await?;
        if reply.status == 404 {
            return Ok(None);
        }
        self.parse(&Method::GET, path, &reply).map(Some)
    }

    /// Like [`Api::find`], but also returns `None` if the token, or the account's plan, may not read
    /// the path.
    pub async fn find_if_allowed<T: DeserializeOwned>(&self, path: &str) -> Result<Option<T>> {
        match self.get(path).await {
            Err(error) if error.kind == ErrorKind::Forbidden => Ok(None),
            found => found.map(Some),
        }
    }

    /// Sends a DELETE. A 404 counts as success.
    pub async fn delete(&self, path: &str) -> Result<()> {
        let reply = self.exchange(Method::DELETE, path, &Body::None, Repeat::Safe).await?;
        if matches!(reply.status, 200..300 | 404) {
            Ok(())
        } else {
            Err(self.refusal(&Method::DELETE, path, &reply))
        }
    }

    pub async fn write<T: DeserializeOwned>(
        &self,
        method: Method,
        path: &str,
        json: Value,
        repeat: Repeat,
    ) -> Result<T> {
        self.parse(
            &method,
            path,
            &self.exchange(method.clone(), path, &Body::Json(json), repeat).await?,
        )
    }

    /// Fetches every page of a list. The list is the whole reply, or the reply's `field` if one is
    /// given. Pages are requested by number, so the token is never sent to a URL from a `Link`
    /// header.
    pub async fn list<T: DeserializeOwned>(
        &self,
        path: &str,
        field: Option<&str>,
    ) -> Result<Vec<T>> {
        let mut items = Vec::new();
        for page in 1..=MAX_PAGES {
            let paged = format!(
                "{path}{}{}&page={page}",
                if path.contains('?') { '&' } else { '?' },
                self.page_size
            );
            let mut reply = self.exchange(Method::GET, &paged, &Body::None, Repeat::Safe).await?;
            if let Some(field) = field {
                reply.body = self.parse::<Value>(&Method::GET, path, &reply)?[field]
                    .to_string()
                    .into_bytes();
            }
            let found: Vec<T> =
                self.parse::<Option<_>>(&Method::GET, path, &reply)?.unwrap_or_default();
            let is_empty = found.is_empty();
            items.extend(found);
            let total = reply.header("x-total-count").and_then(|total| total.parse::<usize>().ok());
            let has_next = reply.header("link").is_some_and(|link| link.contains("rel=\"next\""))
                || reply.header("x-next-page").is_some();
            if !has_next && (is_empty || total.is_none_or(|total| items.len() >= total)) {
                return Ok(items);
            }
        }
        Err(Error::new(
            format!("{} has more than {MAX_PAGES} pages for {path}", self.forge),
            "continue in a new pull request",
        ))
    }

    /// Downloads a file, or returns `None` on 404. If the forge redirects to the file, `client`
    /// follows up to three redirects without the token.
    pub async fn download(&self, path: &str, client: &reqwest::Client) -> Result<Option<Vec<u8>>> {
        let mut reply = self.exchange(Method::GET, path, &Body::None, Repeat::Safe).await?;
        if reply.status == 404 {
            return Ok(None);
        }
        for _ in 0..3 {
            if !(300..400).contains(&reply.status) {
                break;
            }
            let Some(location) = reply.header("location") else { break };
            let request = client
                .get(http::parse_url(location, "the download's address")?)
                .timeout(Duration::from_secs(600));
            reply = Reply::of(request).await.map_err(|why| {
                Error::new(
                    format!("cannot download from {}: {why}", self.forge),
                    "run the job again",
                )
            })?;
        }
        if reply.status == 200 {
            Ok(Some(reply.body))
        } else {
            Err(self.refusal(&Method::GET, path, &reply))
        }
    }
}

fn again_after(wait: Duration, error: Error) -> Result<Try<Reply>> {
    if wait <= LONGEST_WAIT { Ok(Try::AgainAfter(wait, error)) } else { Err(error) }
}

/// Names a request in an error message. The query is left out, because it may contain a signature.
fn describe(method: &Method, path: &str) -> String {
    format!("{method} {}", path.split('?').next().unwrap_or_default())
}
