//! Pulls modules from OCI registries. Every byte is checked against its digest, cached or not.

use std::cell::RefCell;
use std::collections::{BTreeMap, HashMap};
use std::path::PathBuf;
use std::rc::Rc;

use serde::Deserialize;
use tokio::sync::OnceCell;

use super::docker::Login;
use super::package::Package;
use super::registry_client::RegistryClient;
use crate::base::env::Env;
use crate::base::error::{Error, Result};
use crate::base::{digest, files};
use crate::model::sources::OciModule;

const MANIFEST_TYPES: &str = "application/vnd.oci.image.manifest.v1+json, \
                              application/vnd.docker.distribution.manifest.v2+json, \
                              application/vnd.oci.image.index.v1+json";

#[derive(Default, Deserialize)]
struct Manifest {
    layers: Vec<Layer>,
}

#[derive(Clone, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Layer {
    pub digest: String,
    media_type: String,
    annotations: Option<BTreeMap<String, String>>,
}

/// The OCI manifest and module layer that a tag or digest points to.
#[derive(Clone)]
pub struct ResolvedTag {
    pub manifest_digest: String,
    pub layer: Layer,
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
            .entry((module.reference(), login.clone()))
            .or_default()
            .clone();
        resolution.get_or_init(|| self.fetch_manifest(module, login)).await.clone()
    }

    /// The digest of the manifest that `module` names, whatever kind of manifest that is.
    pub async fn digest_of(&self, module: &OciModule, login: &Login) -> Result<String> {
        Ok(digest_of(&self.manifest(module, login).await?))
    }

    async fn manifest(&self, module: &OciModule, login: &Login) -> Result<Vec<u8>> {
        let path = format!("manifests/{}", module.version);
        let bytes = match self.cached(&module.version) {
            Some(bytes) => bytes,
            None => RegistryClient { module, login }.get(&path, MANIFEST_TYPES).await?,
        };
        let expected = if module.is_pinned() { module.version.clone() } else { digest_of(&bytes) };
        self.verify_and_cache(&expected, &bytes).map(|()| bytes)
    }

    async fn fetch_manifest(&self, module: &OciModule, login: &Login) -> Result<ResolvedTag> {
        let bytes = self.manifest(module, login).await?;
        let manifest_digest = digest_of(&bytes);
        let Manifest { layers } = serde_json::from_slice(&bytes).unwrap_or_default();
        let mut archives =
            layers.into_iter().filter(|layer| is_zip(layer) || layer.media_type.ends_with("gzip"));
        match (archives.next(), archives.next()) {
            (Some(layer), None) => Ok(ResolvedTag { manifest_digest, layer }),
            _ => Err(Error::new(
                format!("{} is not a module package", module.reference()),
                "push it with exactly one layer, of type `archive/zip` or tar+gzip",
            )),
        }
    }

    pub async fn pull(&self, module: &OciModule, login: &Login, layer: &Layer) -> Result<Package> {
        let path = format!("blobs/{}", layer.digest);
        let bytes = match self.cached(&layer.digest) {
            Some(bytes) => bytes,
            None => RegistryClient { module, login }.get(&path, "*/*").await?,
        };
        self.verify_and_cache(&layer.digest, &bytes)?;
        let read = if is_zip(layer) { Package::with_zip } else { Package::with_tar_gz };
        let mut package = read(Package::default(), &bytes)?;
        // `oras push` of a folder wraps the files in that folder's name.
        let annotation = |name: &str| layer.annotations.as_ref()?.get(name);
        if let Some(title) = annotation("org.opencontainers.image.title")
            && annotation("io.deis.oras.content.unpack").is_some()
        {
            let inner = package.below(title.trim_start_matches("./").trim_end_matches('/'));
            if inner.files.len() == package.files.len() {
                package = inner;
            }
        }
        package.check_links()?;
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

fn is_zip(layer: &Layer) -> bool {
    layer.media_type.ends_with("/zip") || layer.media_type.ends_with("+zip")
}
