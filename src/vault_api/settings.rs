//! Reads the client's address, TLS and proxy settings from the environment variables that Vault's
//! own CLI reads.

use std::net::ToSocketAddrs;
use std::path::Path;

use reqwest::header::{HOST, HeaderMap, HeaderName, HeaderValue};
use reqwest::{ClientBuilder, Url};

use crate::base::env::Env;
use crate::base::error::{Context, Error, Result};
use crate::base::{duration, http};
use crate::input::config::VaultConfig;
use crate::model::address;

/// The prefixes of the environment variables, in order of precedence.
pub const PREFIXES: [&str; 3] = ["BAO_", "STRONGHOLD_", "VAULT_"];

pub struct ClientSettings {
    pub url: Url,
    /// The address as error messages show it.
    pub address: String,
    /// Empty, or ending in `/`.
    pub namespace: String,
    pub max_retries: u32,
    pub follow_redirects: bool,
}

/// The name and value of the first of `BAO_X`, `STRONGHOLD_X` and `VAULT_X` that is set. An
/// environment's own variable comes before any plain one.
pub(super) fn variable<'e>(env: &'e Env, suffix: &str) -> Option<(String, &'e str)> {
    let mut names = PREFIXES.map(|prefix| format!("{prefix}{suffix}"));
    names.sort_by_key(|name| !env.is_own(name));
    names.iter().find_map(|name| env.get(name).map(|value| (env.source_of(name), value)))
}

fn parsed<T>(
    env: &Env,
    suffix: &str,
    expected: &str,
    parse: impl Fn(&str) -> Option<T>,
) -> Result<Option<T>> {
    let read = |(name, value): (String, &str)| {
        parse(value.trim()).ok_or_else(|| {
            Error::new(format!("{name} is not valid"), format!("set it to {expected}"))
        })
    };
    variable(env, suffix).map(read).transpose()
}

fn flag(env: &Env, suffix: &str) -> Result<bool> {
    let parse = |text: &str| match text.to_lowercase().as_str() {
        "1" | "t" | "true" => Some(true),
        "0" | "f" | "false" => Some(false),
        _ => None,
    };
    Ok(parsed(env, suffix, "true or false", parse)?.unwrap_or(false))
}

fn read(name: &str, path: impl AsRef<Path>) -> Result<Vec<u8>> {
    std::fs::read(&path).on_file(path.as_ref()).map_err(|error| error.about(name))
}

impl ClientSettings {
    /// Reads the settings and builds the HTTP client. An environment variable overrides the config.
    pub fn read(env: &Env, config: &VaultConfig) -> Result<(Self, reqwest::Client)> {
        let configured =
            config.address.as_deref().map(|address| ("vault.address".to_owned(), address));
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

        let mut builder = with_tls(http::client_for(&url), env, &url)?;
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

        let namespace =
            variable(env, "NAMESPACE").map(|(_, value)| value).or(config.namespace.as_deref());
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

fn with_tls(mut builder: ClientBuilder, env: &Env, url: &Url) -> Result<ClientBuilder> {
    let mut roots = Vec::new();
    if let Some((name, path)) = variable(env, "CACERT") {
        roots = http::certificates(&read(&name, path)?, &name)?;
    } else if let Some((name, pem)) = variable(env, "CACERT_BYTES") {
        roots = http::certificates(pem.as_bytes(), &name)?;
    } else if let Some((name, dir)) = variable(env, "CAPATH") {
        let mut pem = Vec::new();
        for entry in std::fs::read_dir(dir)
            .on_file(Path::new(dir))?
            .flatten()
            .filter(|entry| entry.path().is_file())
        {
            pem.extend(read(&name, entry.path())?.into_iter().chain(*b"\n"));
        }
        roots = http::certificates(&pem, &name)?;
    }
    // As in Vault's CLI, a given CA replaces the system's CAs. Plain HTTP to a loopback address
    // needs no CAs at all.
    if !roots.is_empty()
        || (url.scheme() == "http" && url.host_str().is_some_and(http::is_loopback))
    {
        builder = builder.tls_certs_only(roots);
    }
    match (variable(env, "CLIENT_CERT"), variable(env, "CLIENT_KEY")) {
        (Some((cert_name, cert)), Some((key_name, key))) => {
            let pem = [read(&cert_name, cert)?, read(&key_name, key)?].join(&b'\n');
            let identity = reqwest::Identity::from_pem(&pem);
            builder = builder.identity(identity.context(
                "cannot use the client certificate",
                "give the certificate and its key in PEM form",
            )?);
        }
        (None, None) => {}
        _ => {
            return Err(Error::new(
                "only one of VAULT_CLIENT_CERT and VAULT_CLIENT_KEY is set",
                "set both, or neither",
            ));
        }
    }
    Ok(builder.tls_danger_accept_invalid_certs(flag(env, "SKIP_VERIFY")?))
}
