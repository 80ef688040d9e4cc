//! Tells whether the source of a downloaded module has moved, without starting `tofu`.
//!
//! Each answer is a stamp: a text that stays the same for as long as a download would. A stamp that
//! differs or is missing proves nothing, and `tofu get` then decides.

use std::cell::RefCell;
use std::collections::{BTreeMap, HashMap};
use std::path::Path;
use std::rc::Rc;

use futures_util::future::join_all;
use tokio::sync::OnceCell;

use super::docker;
use super::module_registry::{ModuleRegistry, fetch};
use super::oci::Registries;
use crate::base::digest;
use crate::base::env::Env;
use crate::git::command::{in_dir, run};
use crate::model::pin::{Pin, package_of};
use crate::model::sources::OciModule;
use crate::workspace::environment;

/// The stamp of a source that names a commit or a digest.
const FIXED: &str = "fixed";
/// Git does not take a shorter text for a commit.
const SHORTEST_COMMIT: usize = 7;

/// Stamps by [`Pin::upstream`].
pub type Stamps = BTreeMap<String, String>;

/// Asks each source once in a run.
#[derive(Default)]
pub struct Upstreams(RefCell<HashMap<String, Rc<OnceCell<Option<String>>>>>);

pub struct Asker<'a> {
    pub upstreams: &'a Upstreams,
    pub registries: &'a Registries,
    pub env: &'a Env,
}

impl Asker<'_> {
    /// The stamps that the sources of `pins` have now. One that cannot be told is left out.
    pub async fn stamps(&self, pins: &[&Pin]) -> Stamps {
        let of_pin = async |pin: &&Pin| {
            let key = format!("{} {}", pin.upstream(), pin.content);
            let cell = self.upstreams.0.borrow_mut().entry(key).or_default().clone();
            Some((pin.upstream(), cell.get_or_init(|| self.stamp(pin)).await.clone()?))
        };
        join_all(pins.iter().map(of_pin)).await.into_iter().flatten().collect()
    }

    /// Whether the sources of all `pins` still have the stamps in `saved`.
    pub async fn confirm(&self, pins: &[&Pin], saved: &Stamps) -> bool {
        let now = self.stamps(pins).await;
        let is_same =
            |key: String| now.get(&key).is_some_and(|stamp| saved.get(&key) == Some(stamp));
        pins.iter().all(|pin| is_same(pin.upstream()))
    }

    async fn stamp(&self, pin: &Pin) -> Option<String> {
        let package = package_of(&pin.source);
        let Some(version) = &pin.version else {
            return Some(digest::sha256(self.of_location(&package, pin).await?));
        };
        let registry = ModuleRegistry::of(&package, self.env).await?;
        let is_exact = |constraint: &String| constraint.trim_matches(['=', ' ', 'v']) == version;
        let versions = match pin.constraint.as_ref().is_some_and(is_exact) {
            true => Vec::new(),
            false => registry.versions().await?,
        };
        let location = package_of(&registry.location(version).await?);
        Some(digest::sha256(format!("{versions:?} {}", self.of_location(&location, pin).await?)))
    }

    async fn of_location(&self, location: &str, pin: &Pin) -> Option<String> {
        let (address, query) = location.split_once('?').unwrap_or((location, ""));
        let arguments: HashMap<String, String> =
            reqwest::Url::parse(&format!("x:?{query}")).ok()?.query_pairs().into_owned().collect();
        let argument = |name: &str| arguments.get(name).map(String::as_str);
        if let Some(url) = address.strip_prefix("git::") {
            return self.of_git(url, argument("ref").unwrap_or("HEAD"), pin.commit.as_ref()?).await;
        }
        if let Some((registry, repository)) =
            address.strip_prefix("oci://").and_then(|own| own.split_once('/'))
        {
            let module = OciModule {
                registry: registry.into(),
                repository: repository.into(),
                subdirectory: String::new(),
                version: argument("tag").unwrap_or("latest").into(),
                pull_secret: None,
            };
            if argument("digest").is_some() {
                return Some(FIXED.into());
            }
            let login = docker::credentials(self.env, registry).await.ok()?;
            return self.registries.digest_of(&module, &login).await.ok();
        }
        // Any other address may answer with a page that only says where the module is.
        let is_archive = argument("archive").is_some()
            || [".zip", ".tar.gz", ".tgz", ".tar.xz", ".tar.bz2"]
                .iter()
                .any(|end| address.ends_with(end));
        let url = reqwest::Url::parse(location).ok().filter(|_| is_archive)?;
        Some(digest::sha256(fetch(url, None).await?.1))
    }

    async fn of_git(&self, url: &str, reference: &str, commit: &str) -> Option<String> {
        if reference.len() >= SHORTEST_COMMIT && commit.starts_with(reference) {
            return Some(FIXED.into());
        }
        let peeled = format!("{reference}^{{}}");
        let mut command = in_dir(Path::new("/"), &["ls-remote", "--", url, reference, &peeled]);
        command.env_clear().envs(environment::for_downloads(self.env));
        let listing = run(command, &[]).await.ok().filter(|output| output.is_ok())?.text();
        listing.contains(commit).then_some(listing)
    }
}
