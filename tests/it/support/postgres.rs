//! A real PostgreSQL that checks passwords. `admin` may do anything, and `static` is there to be managed.

use std::process::Command;

use tempfile::TempDir;

use super::{Daemon, Run, tool};

pub const PASSWORD: &str = "postgres-admin-canary";

pub struct Postgres {
    port: u16,
    daemon: Daemon,
    _dir: TempDir,
}

impl Postgres {
    pub fn start() -> Self {
        let dir = tempfile::tempdir().unwrap();
        // It refuses to run as root, so it gets a namespace in which it is someone else.
        let command = |name: &str, args: &[&str]| -> Command {
            let mut command = tool("unshare");
            command
                .current_dir(&dir)
                .args(["--map-user=65534", "--map-group=65534"])
                .arg(tool(name).get_program())
                .args(["-D", "data"])
                .args(args);
            command
        };
        std::fs::write(dir.path().join("password"), PASSWORD).unwrap();
        Run::of(&mut command(
            "initdb",
            &["--username=admin", "--pwfile=password", "--auth=scram-sha-256", "--no-sync"],
        ))
        .exits(0);
        std::fs::write(dir.path().join("setup.sql"), "CREATE ROLE static LOGIN\n").unwrap();
        let mut setup = tool("unshare");
        setup
            .current_dir(&dir)
            .args(["--map-user=65534", "--map-group=65534"])
            .arg(tool("postgres").get_program())
            .args(["--single", "-F", "-D", "data", "postgres"]);
        Run::of(setup.stdin(std::fs::File::open(dir.path().join("setup.sql")).unwrap())).exits(0);
        let (daemon, port) = Daemon::start(
            |port| {
                command(
                    "postgres",
                    &[
                        "-F",
                        "-h",
                        "127.0.0.1",
                        "-k",
                        "",
                        "-p",
                        &port.to_string(),
                        "-c",
                        "shared_memory_type=mmap",
                    ],
                )
            },
            |_| {
                std::fs::read_to_string(dir.path().join("data/postmaster.pid"))
                    .is_ok_and(|status| status.contains("ready"))
            },
        );
        Self { port, daemon, _dir: dir }
    }

    pub fn admin_url(&self) -> String {
        self.url().replace("{{username}}", "admin").replace("{{password}}", PASSWORD)
    }

    /// The `connection_url` of a database connection in Vault, which fills in the login.
    pub fn url(&self) -> String {
        format!(
            "postgresql://{{{{username}}}}:{{{{password}}}}@127.0.0.1:{}/postgres?sslmode=disable",
            self.port
        )
    }
}

impl Drop for Postgres {
    /// Killed, it would leave its shared memory behind.
    fn drop(&mut self) {
        self.daemon.stop("QUIT");
    }
}
