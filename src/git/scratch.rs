//! A temporary bare repository that reaches the remote with the same settings and credentials as
//! the user's repository.

use std::io::IsTerminal;
use std::path::Path;

use tempfile::TempDir;

use super::command::{GitOutput, in_dir, run};
use super::repo::{Remote, Repo};
use crate::base::error::{Context, Error, Result};
use crate::base::files;

pub struct Scratch {
    dir: TempDir,
    remote: Remote,
}

impl Scratch {
    /// Creates an empty repository in which `remote` is called `origin`.
    pub fn new(repo: &Repo, remote: &Remote) -> Result<Self> {
        let dir = files::temp_dir()?;
        // Write the files of `git init --bare` directly, which saves starting a process.
        let format =
            if repo.head.as_ref().is_some_and(|head| head.len() == 64) { "sha256" } else { "sha1" };
        // `unpackLimit=1` keeps objects in the pack they came in, which saves compressing each
        // again.
        let config = format!(
            "[core]\nrepositoryformatversion=1\nbare=true\nfsync=none\ncompression=1\n\
             [transfer]\nunpackLimit=1\n\
             [extensions]\nobjectformat={format}\n\
             [gc]\nauto=0\n\
             [maintenance]\nauto=false\n"
        );
        files::write(&dir.path().join("config"), config.as_bytes())?;
        files::write(&dir.path().join("HEAD"), b"ref: refs/heads/unused\n")?;
        for folder in ["objects", "refs"] {
            std::fs::create_dir(dir.path().join(folder)).on_file(dir.path())?;
        }
        Ok(Self { dir, remote: remote.clone() })
    }

    pub fn path(&self) -> &Path {
        self.dir.path()
    }

    /// Runs Git in this repository. Unlike in [`Self::git`], a non-zero exit code is not an error.
    pub async fn try_git(&self, args: &[&str], input: &[u8]) -> Result<GitOutput> {
        let mut command = in_dir(self.path(), args);
        command
            .env("GIT_DIR", self.path())
            .env("GIT_CONFIG_NOSYSTEM", "1")
            .env("GIT_CONFIG_GLOBAL", self.path().join("none"));
        command.env_remove("GIT_CONFIG_PARAMETERS");
        if !std::io::stdin().is_terminal() {
            command.env("GIT_TERMINAL_PROMPT", "0");
        }
        // The settings may contain credentials. Pass them in the environment, because other users
        // can see a process's arguments.
        let origin = ("remote.origin.url".to_owned(), self.remote.url.clone());
        for (number, (key, value)) in self.remote.settings.iter().chain([&origin]).enumerate() {
            command
                .env(format!("GIT_CONFIG_KEY_{number}"), key)
                .env(format!("GIT_CONFIG_VALUE_{number}"), value);
        }
        command.env("GIT_CONFIG_COUNT", (self.remote.settings.len() + 1).to_string());
        let mut output = run(command, input).await?;
        output.stderr = self.remote.redactor.clean(&output.stderr);
        Ok(output)
    }

    pub async fn git(&self, args: &[&str], input: &[u8]) -> Result<GitOutput> {
        let output = self.try_git(args, input).await?;
        if output.is_ok() {
            return Ok(output);
        }
        Err(Error::new(
            format!("git {} failed: {}", args[0], output.stderr),
            "check the free disk space and Git's version (2.38 or newer)",
        ))
    }

    pub async fn try_fetch(&self, args: &[&str]) -> Result<GitOutput> {
        self.try_git(
            &[
                &[
                    "fetch",
                    "--quiet",
                    "--no-tags",
                    "--no-auto-maintenance",
                    "--no-write-fetch-head",
                ],
                args,
            ]
            .concat(),
            &[],
        )
        .await
    }

    pub async fn fetch(&self, args: &[&str]) -> Result<()> {
        let output = self.try_fetch(args).await?;
        if output.is_ok() { Ok(()) } else { Err(self.unreachable(&output)) }
    }

    /// The latest commit of `branch`, a full ref name, on the remote. `Some(None)` means that the
    /// branch does not exist, and `None` that the remote did not answer.
    pub async fn tip_of(&self, branch: &str) -> Result<Option<Option<String>>> {
        let listing = self.try_git(&["ls-remote", "origin", branch], &[]).await?;
        let text = listing.text();
        let tip =
            text.lines().filter_map(|line| line.split_once('\t')).find(|(_, name)| *name == branch);
        Ok(listing.is_ok().then_some(tip.map(|(commit, _)| commit.to_owned())))
    }

    /// The error for a fetch that failed with `output`.
    pub fn unreachable(&self, output: &GitOutput) -> Error {
        Error::new(
            format!("cannot fetch from the Git remote `{}`: {}", self.remote.name, output.stderr),
            "check the network, and that this job's token or your Git credentials may read the \
             repository",
        )
    }
}
