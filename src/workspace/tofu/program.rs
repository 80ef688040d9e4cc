//! Finds the `tofu` program that a Workspace asks for, and says which version it is.

use std::path::{Path, PathBuf};
use std::process::Stdio;

use super::install;
use crate::base::digest;
use crate::base::env::Env;
use crate::base::error::{Context, Error, Result};
use crate::model::sources::TofuChoice;
use crate::workspace::environment;
use crate::workspace::module::inspect::Dialect;

const OPENTOFU: &str = "tofu";
pub const UNKNOWN_VERSION: &str = "unknown";

#[derive(Clone)]
pub struct Program {
    pub path: PathBuf,
    pub dialect: Dialect,
    /// Such as `1.11.5`, or [`UNKNOWN_VERSION`].
    pub version: String,
}

/// What to look for.
pub struct Wanted<'a> {
    /// A name on `PATH`, or a path from `home`.
    pub binary: &'a str,
    pub home: &'a Path,
    pub choice: &'a TofuChoice,
    pub env: &'a Env,
}

impl Program {
    /// The product's name.
    pub fn name(&self) -> &'static str {
        match self.dialect {
            Dialect::OpenTofu => "OpenTofu",
            Dialect::Terraform => "Terraform",
        }
    }

    /// Whether the subcommand `command` takes `-var-file`. Variables may choose a module's source or its
    /// backend, and an ephemeral one is needed again by the apply.
    pub fn takes_variables(&self, command: &str) -> bool {
        let since = match (command, self.dialect) {
            ("plan", _) => return true,
            ("apply", Dialect::OpenTofu) => [1, 11],
            ("apply", Dialect::Terraform) => [1, 10],
            (_, Dialect::OpenTofu) => [1, 8],
            (_, Dialect::Terraform) => [1, 15],
        };
        self.version == UNKNOWN_VERSION || self.is_at_least(since)
    }

    pub fn reads_tofu_files(&self) -> bool {
        self.dialect == Dialect::OpenTofu && self.is_at_least([1, 8])
    }

    fn is_at_least(&self, version: [u32; 2]) -> bool {
        let numbers: Vec<u32> =
            self.version.split('.').map_while(|part| part.parse().ok()).collect();
        numbers[..] >= version[..]
    }

    async fn at(path: &Path, env: &Env) -> Result<Self> {
        let failed = format!("cannot run `{}`", path.file_name().unwrap_or_default().display());
        let path = std::path::absolute(path).context(&failed, "")?;
        let mut process = tokio::process::Command::new(&path);
        process.arg("version").current_dir("/").env_clear().envs(environment::inherited(env));
        process.env("CHECKPOINT_DISABLE", "1").stdin(Stdio::null()).kill_on_drop(true);
        let output = process.output().await.context(&failed, "check that it is executable")?;
        let text = String::from_utf8_lossy(&output.stdout);
        let products = [("OpenTofu v", Dialect::OpenTofu), ("Terraform v", Dialect::Terraform)];
        let found = text.lines().find_map(|line| {
            products.iter().find_map(|(start, dialect)| Some((line.strip_prefix(start)?, *dialect)))
        });
        // A wrapper may not pass `version` on. If the program is broken, its next command says how.
        let (version, dialect) =
            found.unwrap_or((UNKNOWN_VERSION, Dialect::of(&path.to_string_lossy())));
        Ok(Self { path, dialect, version: version.trim().to_owned() })
    }
}

impl Wanted<'_> {
    /// The first executable that is the one wanted. OpenTofu is installed if there is none, and the
    /// Workspace or the CI job names a version.
    pub async fn find(&self) -> Result<Program> {
        let TofuChoice { version, sha256, .. } = self.choice;
        let mut mismatch = None;
        for path in self.candidates() {
            // Check the file before it is run.
            if let Some(expected) = sha256
                && digest::sha256(std::fs::read(&path).on_file(&path)?) != *expected
            {
                mismatch.get_or_insert("does not match the checksum in `tofu.sha256`".to_owned());
                continue;
            }
            let found = Program::at(&path, self.env).await?;
            match version.as_ref().filter(|version| **version != found.version) {
                Some(version) => {
                    mismatch.get_or_insert(format!("is version {}, not {version}", found.version))
                }
                None => return Ok(found),
            };
        }
        let binary = self.binary;
        let lack = format!("`{binary}` {}", mismatch.as_deref().unwrap_or("is not installed"));
        let release = match version {
            Some(version) => Some((version.as_str(), sha256.as_deref())),
            None if sha256.is_none() => install::of_job(self.env)?,
            None => None,
        };
        let Some((version, sha256)) = release.filter(|_| binary == OPENTOFU) else {
            let next_step = match mismatch {
                Some(_) => {
                    "install the one that the Workspace's `tofu` asks for, or change that field"
                }
                None => {
                    "install OpenTofu and put it on PATH, or set `tofu.binary` in countersign.yaml"
                }
            };
            return Err(Error::new(lack, next_step));
        };
        match install::install(self.env, version, sha256).await {
            Ok(path) => Program::at(&path, self.env).await,
            Err(error) if mismatch.is_some() => Err(error.about(lack)),
            Err(error) => Err(error),
        }
    }

    fn candidates(&self) -> Vec<PathBuf> {
        if self.binary.contains('/') {
            Vec::from_iter(Some(self.home.join(self.binary)).filter(|path| path.is_file()))
        } else {
            self.env.find_programs(self.binary).collect()
        }
    }
}
