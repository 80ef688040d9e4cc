//! Pulls modules from OCI registries. Every byte is checked against its digest, cached or not.

use std::cell::RefCell;
use std::collections::HashMap;
use std::path::PathBuf;
use std::rc::Rc;
use std::time::Duration;

use futures_util::StreamExt;
use oci_client::client::{ClientConfig, ClientProtocol};
use oci_client::errors::OciDistributionError as OciError;
use oci_client::manifest::{
    IMAGE_MANIFEST_MEDIA_TYPE, OCI_IMAGE_INDEX_MEDIA_TYPE, OCI_IMAGE_MEDIA_TYPE, OciDescriptor,
    OciImageManifest,
};
use oci_client::secrets::RegistryAuth;
use oci_client::{Client, Reference};
use tokio::sync::OnceCell;

use super::package::Package;
use crate::base::env::Env;
use crate::base::error::{Context, Error, Result, causes};
use crate::base::limits::MODULE_BYTES;
use crate::base::redact::Redactor;
use crate::base::{digest, files, http};
use crate::model::sources::OciModule;

/// A user name and password, or `None` for an anonymous pull.
pub type Login = Option<(String, String)>;

/// The OCI manifest and module layer that a tag or digest points to.
#[derive(Clone)]
pub struct ResolvedTag {
    pub manifest_digest: String,
    pub layer: OciDescriptor,
}

type Resolution = Rc<OnceCell<Result<ResolvedTag>>>;

pub struct Registries {
    cache: Option<PathBuf>,
    /// Each tag is resolved once in a run, so that the plan and the apply use the same module even
    /// if the tag moves.
    resolved: RefCell<HashMap<(String, Login), Resolution>>,
}

impl Registries {
    pub fn new(env: &Env) -> Self {
        Self { cache: env.cache_dir().map(|dir| dir.join("modules")), resolved: RefCell::default() }
    }

    pub async fn resolve(&self, module: &OciModule, login: &Login) -> Result<ResolvedTag> {
        let resolution = self
            .resolved
            .borrow_mut()
            .entry((reference(module).whole(), login.clone()))
            .or_default()
            .clone();
        resolution.get_or_init(|| self.fetch_manifest(module, login)).await.clone()
    }

    async fn fetch_manifest(&self, module: &OciModule, login: &Login) -> Result<ResolvedTag> {
        let types = [OCI_IMAGE_MEDIA_TYPE, IMAGE_MANIFEST_MEDIA_TYPE, OCI_IMAGE_INDEX_MEDIA_TYPE];
        let pull = async |client: &Client, auth: &RegistryAuth| {
            Ok(client.pull_manifest_raw(&reference(module), auth, &types).await?.0.to_vec())
        };
        let bytes = match self.cached(&module.version) {
            Some(bytes) => bytes,
            None => with_client(module, login, pull).await?,
        };
        let manifest_digest = digest_of(&bytes);
        self.verify_and_cache(
            if module.is_pinned() { &module.version } else { &manifest_digest },
            &bytes,
        )?;
        let layers = serde_json::from_slice::<OciImageManifest>(&bytes)
            .map(|manifest| manifest.layers)
            .unwrap_or_default();
        let mut archives =
            layers.into_iter().filter(|layer| is_zip(layer) || layer.media_type.ends_with("gzip"));
        match (archives.next(), archives.next()) {
            (Some(layer), None) => Ok(ResolvedTag { manifest_digest, layer }),
            _ => Err(Error::new(
                format!("{} is not a module package", reference(module)),
                "push it with exactly one layer, of type `archive/zip` or tar+gzip",
            )),
        }
    }

    pub async fn pull(
        &self,
        module: &OciModule,
        login: &Login,
        layer: &OciDescriptor,
    ) -> Result<Package> {
        let pull = async |client: &Client, auth: &RegistryAuth| {
            let image = reference(module);
            client.store_auth_if_needed(image.resolve_registry(), auth).await;
            let mut stream = client.pull_blob_stream(&image, layer).await?;
            let mut bytes = Vec::new();
            while let Some(chunk) = stream.next().await {
                bytes.extend_from_slice(&chunk?);
                if bytes.len() as u64 > MODULE_BYTES {
                    return Err(OciError::SpecViolationError(format!(
                        "the module is larger than the limit of {} MiB",
                        MODULE_BYTES >> 20
                    )));
                }
            }
            Ok(bytes)
        };
        let bytes = match self.cached(&layer.digest) {
            Some(bytes) => bytes,
            None => with_client(module, login, pull).await?,
        };
        self.verify_and_cache(&layer.digest, &bytes)?;
        let mut package =
            if is_zip(layer) { Package::from_zip(&bytes) } else { Package::from_tar_gz(&bytes) }?;
        // `oras push` of a folder wraps the files in that folder's name.
        let annotation = |name: &str| layer.annotations.as_ref()?.get(name);
        if let Some(title) = annotation("org.opencontainers.image.title")
            && annotation("io.deis.oras.content.unpack").is_some()
        {
            package.strip(title.trim_start_matches("./").trim_end_matches('/'));
        }
        package.root.clone_from(&module.subdirectory);
        Ok(package)
    }

    fn cache_path(&self, digest: &str) -> Option<PathBuf> {
        let hex = digest
            .strip_prefix("sha256:")
            .filter(|hex| hex.bytes().all(|byte| byte.is_ascii_hexdigit()))?;
        Some(self.cache.as_ref()?.join(hex))
    }

    /// The cached bytes for `digest`. A cache file that does not match its digest is deleted.
    fn cached(&self, digest: &str) -> Option<Vec<u8>> {
        let path = self.cache_path(digest)?;
        let bytes = std::fs::read(&path).ok()?;
        if digest_of(&bytes) == digest {
            return Some(bytes);
        }
        let _ = std::fs::remove_file(path);
        None
    }

    fn verify_and_cache(&self, digest: &str, bytes: &[u8]) -> Result<()> {
        if digest_of(bytes) != digest {
            return Err(mismatch(&format!("expected {digest}, got {}", digest_of(bytes))));
        }
        if let Some(path) = self.cache_path(digest).filter(|path| !path.exists()) {
            // Ignore errors: without the cache file, the next run only has to download again.
            let _ = files::create_private(&path, bytes);
        }
        Ok(())
    }
}

fn digest_of(bytes: &[u8]) -> String {
    format!("sha256:{}", digest::sha256(bytes))
}

fn mismatch(detail: &str) -> Error {
    Error::new(
        format!("digest mismatch: the registry sent other bytes than the digest names ({detail})"),
        "do not use this package; push it again, and check the registry",
    )
}

fn is_zip(layer: &OciDescriptor) -> bool {
    layer.media_type.ends_with("/zip") || layer.media_type.ends_with("+zip")
}

fn reference(module: &OciModule) -> Reference {
    let with = if module.is_pinned() { Reference::with_digest } else { Reference::with_tag };
    with(module.registry.clone(), module.repository.clone(), module.version.clone())
}

/// Runs `request` over TLS. If the connection fails and the registry is on loopback, retries over
/// plain HTTP.
async fn with_client(
    module: &OciModule,
    login: &Login,
    request: impl AsyncFn(&Client, &RegistryAuth) -> Result<Vec<u8>, OciError>,
) -> Result<Vec<u8>> {
    http::install_tls_provider();
    let auth = login
        .clone()
        .map_or(RegistryAuth::Anonymous, |(user, password)| RegistryAuth::Basic(user, password));
    let client = |protocol| {
        let connect_timeout = Some(Duration::from_secs(10));
        let read_timeout = Some(Duration::from_secs(60));
        let config = ClientConfig {
            protocol,
            connect_timeout,
            read_timeout,
            user_agent: http::USER_AGENT,
            ..ClientConfig::default()
        };
        Client::try_from(config)
            .context("cannot set up TLS", "install the system's CA certificates")
    };
    let url = http::parse_url(&format!("https://{}", module.registry), "the registry")?;
    let mut result = request(&client(ClientProtocol::Https)?, &auth).await;
    if matches!(&result, Err(OciError::RequestError(error)) if error.is_connect())
        && url.host_str().is_some_and(http::is_loopback)
    {
        result = request(&client(ClientProtocol::Http)?, &auth).await;
    }
    result.map_err(|error| explain(&error, module, login))
}

fn explain(error: &OciError, module: &OciModule, login: &Login) -> Error {
    let mut redactor = Redactor::default();
    if let Some((_, password)) = login {
        redactor.add(password);
    }
    let name = reference(module);
    let detail = redactor.clean(&causes(error));
    match error {
        OciError::DigestError(_) => mismatch(&detail),
        OciError::IoError(inner)
            if inner
                .get_ref()
                .is_some_and(|cause| cause.is::<oci_client::errors::DigestError>()) =>
        {
            mismatch(&detail)
        }
        OciError::RegistryError { .. } | OciError::ImageManifestNotFoundError(_) => Error::new(
            format!(
                "cannot pull {name}: the registry does not have it, or hides it from this user"
            ),
            "check `source` and its tag or digest, and the credentials",
        ),
        OciError::UnauthorizedError { .. } | OciError::AuthenticationFailure(_) => Error::new(
            format!("the registry refused to give {name}"),
            if login.is_some() {
                "check the user name and password, and that they may pull this package"
            } else {
                "set `module.pullSecretRef`, or log in with `docker login`"
            },
        ),
        _ => Error::new(
            format!("cannot pull {name}: {detail}"),
            "check `source` and its tag or digest, and that the registry is reachable over TLS",
        ),
    }
}
