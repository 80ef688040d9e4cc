//! Reads the client's address and proxy settings from the environment variables that Vault's
//! own CLI reads.

use std::net::ToSocketAddrs;

use reqwest::Url;
use reqwest::header::{HOST, HeaderMap, HeaderName, HeaderValue};

use super::tls;
use super::variables::{flag, parsed, variable};
use crate::base::env::Env;
use crate::base::error::{Context, Error, Result};
use crate::base::{duration, http};
use crate::model::address;

pub struct ClientSettings {
    pub url: Url,
    /// The address as error messages show it.
    pub address: String,
    /// Empty, or ending in `/`.
    pub namespace: String,
    pub max_retries: u32,
    pub follow_redirects: bool,
    /// Whether the server is known to have no standbys.
    pub is_only_node: bool,
}

impl ClientSettings {
    /// Reads the settings and builds the HTTP client. An environment variable overrides the config's
    /// `address` and `namespace`.
    pub fn read(
        env: &Env,
        address: Option<&str>,
        namespace: Option<&str>,
    ) -> Result<(Self, reqwest::Client)> {
        let configured = address.map(|address| ("vault.address".to_owned(), address));
        let Some((source, text)) =
            variable(env, "AGENT_ADDR").or_else(|| variable(env, "ADDR")).or(configured)
        else {
            return Err(Error::new(
                "Vault's address is not set",
                "set VAULT_ADDR, or `vault.address` in countersign.yaml",
            ));
        };
        let socket = text.strip_prefix("unix://");
        let mut url = http::parse_url(socket.map_or(text, |_| "http://localhost"), &source)?;
        let address =
            socket.map_or_else(|| url.origin().ascii_serialization(), |_| text.to_owned());
        let mut headers =
            parsed(env, "HEADERS", "a JSON object of header names and values", parse_headers)?
                .unwrap_or_default();

        let mut builder = tls::configure(http::client_for(&url), env, &url)?;
        #[cfg(unix)]
        if let Some(path) = socket {
            builder = builder.unix_socket(path);
        }
        if let Some((name, proxy)) =
            variable(env, "PROXY_ADDR").or_else(|| variable(env, "HTTP_PROXY"))
        {
            builder = builder.no_proxy().proxy(
                reqwest::Proxy::all(http::parse_url(proxy, &name)?)
                    .context(&name, "check the address")?,
            );
        }
        if url.scheme() == "https"
            && let Some((name, server_name)) = variable(env, "TLS_SERVER_NAME")
        {
            // TLS verifies the host name in the URL. Put the server name there, and make that name
            // resolve to the addresses of the real host.
            let host = format!(
                "{}:{}",
                url.host_str().unwrap_or_default(),
                url.port_or_known_default().unwrap_or(443)
            );
            let addresses: Vec<_> = host
                .to_socket_addrs()
                .context(format!("Vault at {address} is unreachable"), "check VAULT_ADDR")?
                .collect();
            headers.extend(HeaderValue::from_str(&host).ok().map(|host| (HOST, host)));
            url.set_host(Some(server_name)).context(&name, "set it to a host name")?;
            builder = builder.resolve_to_addrs(server_name, &addresses);
        }
        if let Some(timeout) =
            parsed(env, "CLIENT_TIMEOUT", "a duration such as 60s", duration::parse)?
                .filter(|timeout| !timeout.is_zero())
        {
            builder = builder.timeout(timeout);
        }

        let namespace = variable(env, "NAMESPACE").map(|(_, value)| value).or(namespace);
        let namespace = address::clean_namespace(namespace.unwrap_or_default()).map_err(|why| {
            Error::new(format!("Vault's namespace {why}"), "check VAULT_NAMESPACE")
        })?;
        let max_retries =
            parsed(env, "MAX_RETRIES", "a whole number", |text| text.parse().ok())?.unwrap_or(2);
        let settings = Self {
            url,
            address,
            namespace,
            max_retries,
            follow_redirects: !flag(env, "DISABLE_REDIRECTS")?,
            is_only_node: false,
        };
        Ok((settings, http::build(builder.default_headers(headers))?))
    }
}

fn parse_headers(text: &str) -> Option<HeaderMap> {
    let headers: std::collections::BTreeMap<String, String> = serde_json::from_str(text).ok()?;
    let header = |(name, value): (String, String)| {
        Some((HeaderName::try_from(name).ok()?, HeaderValue::try_from(value).ok()?))
    };
    headers.into_iter().map(header).collect()
}
