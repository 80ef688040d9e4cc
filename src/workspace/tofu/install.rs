//! Downloads OpenTofu for a CI job that needs it and does not have it. Only the GitHub action and
//! the CI template turn this on, by setting `COUNTERSIGN_TOFU_VERSION`.

use std::io::Cursor;
use std::path::PathBuf;
use std::time::Duration;

use crate::base::env::Env;
use crate::base::error::{Context, Error, Result};
use crate::base::{digest, files, http};

const RELEASES: &str = "https://github.com/opentofu/opentofu/releases/download";
const MAX_ARCHIVE_BYTES: usize = 256 << 20;

/// Returns the path of the installed binary, or `None` if no version is set.
pub async fn install(env: &Env) -> Result<Option<PathBuf>> {
    let Some(version) =
        env.get("COUNTERSIGN_TOFU_VERSION").map(|version| version.trim().trim_start_matches('v'))
    else {
        return Ok(None);
    };
    if !version.starts_with(|c: char| c.is_ascii_digit())
        || !version.chars().all(|c| c.is_ascii_alphanumeric() || ".-".contains(c))
    {
        return Err(Error::new(
            "the OpenTofu version to install is not valid",
            "write it like 1.11.5",
        ));
    }
    let os = std::env::consts::OS.replace("macos", "darwin");
    let arch = std::env::consts::ARCH.replace("x86_64", "amd64").replace("aarch64", "arm64");
    let name = format!("tofu_{version}_{os}_{arch}.zip");
    let binary = format!("tofu{}", std::env::consts::EXE_SUFFIX);
    let pinned = env.get("COUNTERSIGN_TOFU_SHA256").map(|sum| sum.trim().to_lowercase());
    let cache = env.cache_dir().ok_or_else(|| {
        Error::new("there is no folder to install OpenTofu in", "set COUNTERSIGN_CACHE_DIR")
    })?;
    let folder = digest::sha256(format!("{name} {pinned:?}"));
    let path = cache.join("tofu").join(digest::short(&folder)).join(&binary);
    if !path.exists() {
        let base = format!(
            "{}/v{version}",
            env.get("COUNTERSIGN_TOFU_RELEASES").unwrap_or(RELEASES).trim_end_matches('/')
        );
        let expected = match pinned {
            Some(sum) => sum,
            None => published_sum(
                &download(&format!("{base}/tofu_{version}_SHA256SUMS")).await?,
                &name,
            )?,
        };
        let archive = download(&format!("{base}/{name}")).await?;
        if digest::sha256(&archive) != expected {
            return Err(Error::new(
                format!("{name} does not match its checksum, so it was not installed"),
                "check the mirror and the pinned checksum, or install OpenTofu in an earlier step",
            ));
        }
        let unpack = || {
            let mut bytes = Vec::new();
            std::io::copy(
                &mut zip::ZipArchive::new(Cursor::new(&archive))?.by_name(&binary)?,
                &mut bytes,
            )?;
            Ok::<_, zip::result::ZipError>(bytes)
        };
        files::create_private(
            &path,
            &unpack().context(format!("cannot unpack {name}"), "check the mirror")?,
        )?;
    }
    files::make_executable(&path)?;
    Ok(Some(path))
}

/// The checksum for the file `name` in the contents of a `SHA256SUMS` file.
fn published_sum(sums: &[u8], name: &str) -> Result<String> {
    let sums = String::from_utf8_lossy(sums);
    let line = sums
        .lines()
        .filter_map(|line| line.split_once(' '))
        .find(|(_, file)| file.trim_start_matches([' ', '*']) == name);
    line.map(|(sum, _)| sum.to_owned()).ok_or_else(|| {
        Error::new(format!("OpenTofu publishes no checksum for {name}"), "check the version")
    })
}

async fn download(address: &str) -> Result<Vec<u8>> {
    let url = http::parse_url(address, "the address of OpenTofu's releases")?;
    let is_local = url.host_str().is_some_and(http::is_loopback);
    let builder = http::client_for(&url)
        .redirect(reqwest::redirect::Policy::limited(5))
        .https_only(!is_local)
        .timeout(Duration::from_secs(600));
    let failed = |why| {
        Error::new(
            format!("cannot download OpenTofu: {why}"),
            "check the version and the network, or install OpenTofu in an earlier step",
        )
    };
    let response = http::build(builder)?
        .get(url)
        .send()
        .await
        .and_then(reqwest::Response::error_for_status)
        .map_err(|error| failed(http::describe(error)))?;
    http::read_body(response, MAX_ARCHIVE_BYTES).await.map_err(failed)
}
