//! What every forge's REST API needs: retries, rate limits, paging, and errors that name the fix.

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
const LONGEST_WAIT: Duration = Duration::from_secs(120);
const MAX_PAGES: u32 = 200;
const MAX_REPLY_BYTES: usize = 512 << 20;

pub struct Reply {
    pub status: u16,
    pub headers: HeaderMap,
    pub body: Vec<u8>,
}

impl Reply {
    pub async fn of(request: reqwest::RequestBuilder) -> Result<Self, String> {
        let response = request.send().await.map_err(http::describe)?;
        let (status, headers) = (response.status().as_u16(), response.headers().clone());
        Ok(Self { status, headers, body: http::read_body(response, MAX_REPLY_BYTES).await? })
    }

    fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok().filter(|value| !value.is_empty())
    }

    /// How long the forge asks to wait, if this is a rate limit. The request was not carried out.
    fn rate_limit(&self) -> Option<Duration> {
        let reset = self
            .header("x-ratelimit-reset")
            .filter(|_| self.header("x-ratelimit-remaining") == Some("0"))
            .and_then(|at| at.parse::<i64>().ok());
        let until_reset = reset.map(|at| {
            Duration::from_secs(
                at.saturating_sub(jiff::Timestamp::now().as_second()).max(1).unsigned_abs(),
            )
        });
        let secondary = self.status == 429 || self.message().contains("secondary rate limit");
        let wait = http::retry_after(&self.headers)
            .or(until_reset)
            .or(secondary.then_some(Duration::from_secs(60)));
        wait.filter(|_| matches!(self.status, 403 | 429))
    }

    fn message(&self) -> String {
        let body: Value = serde_json::from_slice(&self.body).unwrap_or_default();
        let said = ["message", "error_description", "error", "msg"]
            .iter()
            .find_map(|field| body.get(field));
        said.map(as_text).unwrap_or_default().chars().take(300).collect()
    }
}

pub enum Body {
    None,
    Json(Value),
    Bytes(Vec<u8>),
}

#[async_trait(?Send)]
pub trait Transport {
    /// `path` starts with `/`, below the API's root. Redirects are returned, never followed.
    async fn send(&self, method: Method, path: &str, body: &Body) -> Result<Reply, String>;
}

/// A transport that adds one header to each request.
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
    pub forge: &'static str,
    pub transport: Box<dyn Transport>,
    /// The query that asks for the largest page.
    pub page_size: &'static str,
    /// What to do about a refused token.
    pub token_advice: &'static str,
}

impl Api {
    /// Any answer but a rate limit or a server's error. After a rate limit the request is sent again,
    /// and after any other failure only if `repeat` allows it.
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
            let (error, asked) = match self.transport.send(method.clone(), path, body).await {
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
            match (repeat, asked) {
                (Repeat::Never, _) => Err(error),
                (Repeat::Safe, Some(wait)) => again_after(wait, error),
                (Repeat::Safe, None) => Ok(Try::Again(error)),
            }
        };
        retry(tries(TRIES), send).await
    }

    pub fn refusal(&self, method: &Method, path: &str, reply: &Reply) -> Error {
        let message = format!(
            "{} refused {} with {}: {}",
            self.forge,
            describe(method, path),
            reply.status,
            reply.message()
        );
        match reply.status {
            // A repository that the token may not see is "not found".
            401 | 403 | 404 => Error::new(message, self.token_advice).of_kind(ErrorKind::Forbidden),
            300..=399 => Error::new(
                message,
                "redirects are not followed; check the API's address, and whether the repository has moved",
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

    /// `None` on 404.
    pub async fn find<T: DeserializeOwned>(&self, path: &str) -> Result<Option<T>> {
        let reply = self.exchange(Method::GET, path, &Body::None, Repeat::Safe).await?;
        (reply.status != 404).then(|| self.parse(&Method::GET, path, &reply)).transpose()
    }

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

    /// Every page of a list, which is the reply or its `field`. Pages are asked for by number, so
    /// the token never follows a link.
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

    /// A file, which the forge may serve by redirect. That one is followed without the token.
    pub async fn download(&self, path: &str, client: &reqwest::Client) -> Result<Option<Vec<u8>>> {
        let mut reply = self.exchange(Method::GET, path, &Body::None, Repeat::Safe).await?;
        if reply.status == 404 {
            return Ok(None);
        }
        for _ in 0..3 {
            let Some(location) =
                reply.header("location").filter(|_| (300..400).contains(&reply.status))
            else {
                break;
            };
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

/// Without the query, which may be signed.
fn describe(method: &Method, path: &str) -> String {
    format!("{method} {}", path.split('?').next().unwrap_or_default())
}
