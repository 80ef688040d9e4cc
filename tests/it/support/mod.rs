pub mod aws;
pub mod cluster;
pub mod corpus;
pub mod forge;
pub mod organisation;
pub mod postgres;
pub mod project;
pub mod registry;
pub mod server;
pub mod tofu;
pub mod upstream;
pub mod vault;

use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::time::{Duration, Instant};

pub use project::{Project, Run};
pub use serde_json::{Value, json};
pub use vault::Vault;

pub fn repo_root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}

/// The tools first, so that the binary finds `tofu` there too.
pub fn search_path() -> String {
    let root = repo_root().display();
    format!("{root}/.tools/bin:{root}/node_modules/.bin:{}", std::env::var("PATH").unwrap())
}

/// A program with none of this process's environment. A missing one fails the test.
pub fn tool(name: &str) -> Command {
    let found =
        std::env::split_paths(&search_path()).map(|dir| dir.join(name)).find(|path| path.exists());
    let mut command =
        Command::new(found.unwrap_or_else(|| panic!("{name} is missing: run scripts/tools")));
    command.env_clear().envs(base_env());
    command
}

pub fn base_env() -> Vec<(String, String)> {
    let identity = ["AUTHOR", "COMMITTER"].into_iter().flat_map(|role| {
        [
            (format!("GIT_{role}_NAME"), "test".into()),
            (format!("GIT_{role}_EMAIL"), "test@localhost".into()),
        ]
    });
    let fixed = [
        ("PATH", search_path()),
        ("GIT_CONFIG_SYSTEM", repo_root().join("tests/it/support/gitconfig").display().to_string()),
        ("CHECKPOINT_DISABLE", "1".into()),
        ("AWS_EC2_METADATA_DISABLED", "true".into()),
        ("COUNTERSIGN_REHEARSAL_SERVER", std::env::var(vault::PROGRAM).unwrap_or_default()),
        // To save CPU time, Go programs (Vault, `tofu`, Gitea) collect garbage less often, and
        // `tofu` makes no TLS key when it starts a provider.
        ("GOGC", "400".into()),
        ("TF_DISABLE_PLUGIN_TLS", "1".into()),
        // Only the tests of waiting for a forge wait for one.
        ("COUNTERSIGN_RETRY_TIME", "0s".into()),
    ];
    fixed.into_iter().map(|(name, value)| (name.to_owned(), value)).chain(identity).collect()
}

#[track_caller]
pub fn git(dir: &Path, args: &[&str]) -> String {
    Run::of(tool("git").current_dir(dir).args(args)).exits(0).stdout.trim().to_owned()
}

/// A bare repository, and the URL by which it can be cloned shallowly.
pub fn bare_repository(parent: &Path) -> (PathBuf, String) {
    git(parent, &["init", "--quiet", "--bare", "--initial-branch=main", "remote.git"]);
    let path = parent.join("remote.git");
    git(&path, &["config", "uploadpack.allowFilter", "true"]);
    let url = format!("file://{}", path.display());
    (path, url)
}

/// The contents of every object that `branch` has ever had.
pub fn every_object(repository: &Path, branch: &str) -> String {
    let listing = git(repository, &["rev-list", "--objects", "--no-object-names", branch]);
    let ids = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&ids, listing + "\n").unwrap();
    Run::of(
        tool("git")
            .current_dir(repository)
            .args(["cat-file", "--batch"])
            .stdin(ids.reopen().unwrap()),
    )
    .exits(0)
    .stdout
}

/// For a test whose tools may look for other hosts, as `act` and cloud engines do. Outside a network
/// namespace that has only loopback, this runs the test again inside one, and returns false.
pub fn is_isolated() -> bool {
    if std::env::var_os("COUNTERSIGN_TEST_ISOLATED").is_some() {
        return true;
    }
    let mut unshare = tool("unshare");
    unshare
        .env("PATH", format!("{}:/usr/sbin:/sbin", search_path()))
        .env("COUNTERSIGN_TEST_ISOLATED", "1")
        .envs(std::env::var_os(vault::PROGRAM).map(|program| (vault::PROGRAM, program)))
        .args([
            "--net",
            "--map-root-user",
            "sh",
            "-c",
            "ip link set lo up && exec \"$0\" --include-ignored --exact \"$1\"",
        ]);
    let test = std::thread::current().name().unwrap().to_owned();
    Run::of(unshare.arg(std::env::current_exe().unwrap()).arg(test)).exits(0).says("1 passed");
    false
}

pub fn free_port() -> u16 {
    TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port()
}

pub fn http() -> reqwest::blocking::Client {
    #[allow(deprecated)]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let builder = reqwest::blocking::Client::builder()
        .no_proxy()
        .tls_certs_only([])
        .redirect(reqwest::redirect::Policy::none());
    builder.timeout(Duration::from_secs(120)).build().unwrap()
}

#[track_caller]
pub fn wait_until(what: &str, mut is_done: impl FnMut() -> bool) {
    let start = Instant::now();
    while !is_done() {
        assert!(start.elapsed() < Duration::from_secs(120), "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(50));
    }
}

/// A server that ends with its test.
pub struct Daemon(Child);

impl Daemon {
    /// Starts it on a free port, and again on another if something else took that one first.
    pub fn start(command: impl Fn(u16) -> Command, is_ready: impl Fn(u16) -> bool) -> (Self, u16) {
        let log = tempfile::NamedTempFile::new().unwrap();
        for _ in 0..5 {
            let port = free_port();
            let mut daemon = Self(
                command(port)
                    .stdout(log.reopen().unwrap())
                    .stderr(log.reopen().unwrap())
                    .spawn()
                    .unwrap(),
            );
            wait_until("a server starts", || {
                daemon.0.try_wait().unwrap().is_some() || is_ready(port)
            });
            if daemon.0.try_wait().unwrap().is_none() {
                return (daemon, port);
            }
        }
        panic!("a server does not start: {}", std::fs::read_to_string(&log).unwrap());
    }

    pub fn stop(&mut self, signal: &str) {
        Run::of(tool("sh").arg("-c").arg(format!("kill -{signal} {}", self.0.id())));
        let _ = self.0.wait();
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

#[track_caller]
pub fn assert_hidden(secrets: &[&str], text: &str) {
    use base64::Engine;
    for secret in secrets {
        assert!(secret.len() >= 6, "{secret:?} is too short to look for");
        let encoded = base64::prelude::BASE64_STANDARD_NO_PAD.encode(secret);
        assert!(
            !text.contains(secret) && !text.contains(&encoded),
            "{secret} leaked into:\n{text}"
        );
    }
}

pub fn policy(name: &str, capability: &str) -> String {
    format!(
        "---\npath: sys/policies/acl/{name}\ndata:\n  policy: |\n    path \"apps/*\" {{\n      capabilities = [\"{capability}\"]\n    }}\n"
    )
}

/// A policy with one rule.
pub fn policy_on(name: &str, path: &str, capability: &str) -> String {
    policy(name, capability).replace("apps/*", path)
}

pub fn mount(path: &str, kind: &str) -> String {
    format!("---\npath: sys/mounts/{path}\ndata: {{type: {kind}}}\n")
}

/// Every file below `dir` that has this extension.
pub fn files_in(dir: &Path, extension: &str) -> Vec<PathBuf> {
    let below = |path: PathBuf| {
        if path.is_dir() {
            files_in(&path, extension)
        } else {
            Vec::from_iter(path.extension().is_some_and(|end| end == extension).then_some(path))
        }
    };
    std::fs::read_dir(dir).unwrap().flat_map(|entry| below(entry.unwrap().path())).collect()
}
