//! A loopback HTTP server around a closure, and a recording proxy built on it.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex};

use axum::body::Bytes;
use axum::extract::{ConnectInfo, DefaultBodyLimit};
use axum::http::{HeaderMap, HeaderName, Method, StatusCode, Uri};
use axum::serve::ListenerExt;
use serde_json::Value;

#[derive(Clone, Debug)]
pub struct Request {
    pub method: String,
    /// As sent: a proxy gets a whole URL.
    pub uri: Uri,
    pub headers: HeaderMap,
    pub body: Vec<u8>,
    pub peer: SocketAddr,
}

impl Request {
    pub fn path(&self) -> &str {
        self.uri.path()
    }

    pub fn header(&self, name: &str) -> &str {
        self.headers.get(name).map_or("", |value| value.to_str().unwrap())
    }

    pub fn query(&self) -> HashMap<String, String> {
        reqwest::Url::parse(&format!("http://localhost/?{}", self.uri.query().unwrap_or_default()))
            .unwrap()
            .query_pairs()
            .into_owned()
            .collect()
    }

    pub fn json(&self) -> Value {
        serde_json::from_slice(&self.body).unwrap_or_default()
    }
}

pub struct Response {
    pub status: u16,
    pub headers: Vec<(String, String)>,
    pub body: Vec<u8>,
}

impl Response {
    pub fn bytes(status: u16, body: impl Into<Vec<u8>>) -> Self {
        Self { status, headers: Vec::new(), body: body.into() }
    }

    pub fn json(status: u16, body: Value) -> Self {
        Self::bytes(status, body.to_string()).with("content-type", "application/json")
    }

    /// The connection ends without a byte of an answer.
    pub fn none() -> Self {
        Self::bytes(0, "")
    }

    pub fn with(mut self, name: &str, value: impl ToString) -> Self {
        self.headers.push((name.into(), value.to_string()));
        self
    }
}

pub struct Server {
    pub url: String,
    requests: Arc<Mutex<Vec<Request>>>,
    runtime: Option<tokio::runtime::Runtime>,
}

impl Server {
    pub fn start(answer: impl Fn(&Request) -> Response + Send + Sync + 'static) -> Self {
        Self::listen(false, answer)
    }

    /// With `resets`, a connection that it ends is reset instead of closed.
    fn listen(resets: bool, answer: impl Fn(&Request) -> Response + Send + Sync + 'static) -> Self {
        let runtime = tokio::runtime::Builder::new_multi_thread()
            .worker_threads(1)
            .enable_all()
            .build()
            .unwrap();
        let (answer, requests) = (Arc::new(answer), Arc::new(Mutex::new(Vec::new())));
        let log = requests.clone();
        let handler = move |ConnectInfo(peer): ConnectInfo<SocketAddr>,
                            method: Method,
                            uri: Uri,
                            headers: HeaderMap,
                            body: Bytes| async move {
            let request =
                Request { method: method.to_string(), uri, headers, body: body.to_vec(), peer };
            log.lock().unwrap().push(request.clone());
            let response = tokio::task::spawn_blocking(move || answer(&request)).await.unwrap();
            if response.status == 0 {
                // Ends the connection's task, and prints nothing.
                std::panic::resume_unwind(Box::new(()));
            }
            let headers: HeaderMap = response
                .headers
                .iter()
                .map(|(name, value)| (name.parse::<HeaderName>().unwrap(), value.parse().unwrap()))
                .collect();
            (StatusCode::from_u16(response.status).unwrap(), headers, response.body)
        };
        let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let listener = listener.tap_io(move |stream| {
            if resets {
                let _ = stream.set_zero_linger();
            }
        });
        let router = axum::Router::new().fallback(handler).layer(DefaultBodyLimit::disable());
        runtime.spawn(async {
            axum::serve(listener, router.into_make_service_with_connect_info::<SocketAddr>()).await
        });
        Self { url, requests, runtime: Some(runtime) }
    }

    /// The requests since the last call.
    pub fn take(&self) -> Vec<Request> {
        std::mem::take(&mut self.requests.lock().unwrap())
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.runtime.take().unwrap().shutdown_background();
    }
}

/// Gets each request and a way to pass it on, and gives the answer.
pub type Rule = Arc<dyn Fn(&Request, &dyn Fn() -> Response) -> Response + Send + Sync>;

pub struct Proxy {
    server: Server,
    rule: Arc<Mutex<Option<Rule>>>,
}

impl std::ops::Deref for Proxy {
    type Target = Server;

    fn deref(&self) -> &Server {
        &self.server
    }
}

impl Proxy {
    /// Everything goes to `target`, whatever host the request names.
    pub fn to(target: &str) -> Self {
        Self::listen(false, target)
    }

    /// As [`Proxy::to`], and [`Response::none`] is a TCP reset.
    pub fn resetting(target: &str) -> Self {
        Self::listen(true, target)
    }

    fn listen(resets: bool, target: &str) -> Self {
        let (target, client) = (target.to_owned(), super::http());
        let rule = Arc::new(Mutex::new(None::<Rule>));
        let current = rule.clone();
        let server = Server::listen(resets, move |request| {
            let pass = || {
                let mut headers = request.headers.clone();
                headers.remove("host");
                // An index that a rule has made up means nothing to the server.
                if request.header("x-vault-index").parse::<u64>().is_ok() {
                    headers.remove("x-vault-index");
                }
                let url = format!("{target}{}", request.uri.path_and_query().unwrap());
                let Ok(reply) = client
                    .request(request.method.parse().unwrap(), url)
                    .headers(headers)
                    .body(request.body.clone())
                    .send()
                else {
                    return Response::bytes(502, "");
                };
                let kept = reply.headers().iter().filter(|(name, _)| {
                    !["content-length", "transfer-encoding"].contains(&name.as_str())
                });
                let headers = kept
                    .map(|(name, value)| (name.to_string(), value.to_str().unwrap().to_owned()))
                    .collect();
                Response {
                    status: reply.status().as_u16(),
                    headers,
                    body: reply.bytes().unwrap().to_vec(),
                }
            };
            let rule = current.lock().unwrap().clone();
            rule.map_or_else(pass, |rule| rule(request, &pass))
        });
        Self { server, rule }
    }

    pub fn intercept(
        &self,
        rule: impl Fn(&Request, &dyn Fn() -> Response) -> Response + Send + Sync + 'static,
    ) {
        *self.rule.lock().unwrap() = Some(Arc::new(rule));
    }

    pub fn pass_all(&self) {
        *self.rule.lock().unwrap() = None;
    }
}
