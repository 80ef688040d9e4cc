//! A real Gitea, with the repository `team/infra`.

use std::process::Command;

use serde_json::{Value, json};
use tempfile::TempDir;

use super::super::{Daemon, Run, http, tool, wait_until};

/// Owns the repository, and is whom Countersign acts as.
pub const BOT: &str = "team";
pub const PASSWORD: &str = "bot-password-canary";

pub struct Gitea {
    pub url: String,
    pub token: String,
    _daemon: Daemon,
    _dir: TempDir,
}

impl Gitea {
    pub fn start() -> Self {
        let dir = tempfile::tempdir().unwrap();
        let settings = |port: u16| {
            let server = format!(
                "HTTP_ADDR=127.0.0.1\nHTTP_PORT={port}\nROOT_URL=http://127.0.0.1:{port}/\nOFFLINE_MODE=true\nDISABLE_SSH=true"
            );
            let rest = "[database]\nDB_TYPE=sqlite3\nSQLITE_JOURNAL_MODE=WAL\n[security]\nINSTALL_LOCK=true\nPASSWORD_HASH_ALGO=pbkdf2_v1\n[cron.update_checker]\nENABLED=false\n[indexer]\nISSUE_INDEXER_TYPE=db";
            std::fs::create_dir_all(dir.path().join("custom/conf")).unwrap();
            std::fs::write(
                dir.path().join("custom/conf/app.ini"),
                format!("RUN_USER={}\n[server]\n{server}\n{rest}\n", user()),
            )
            .unwrap();
            if is_root() {
                Run::of(tool("chown").args(["-R", "nobody"]).arg(dir.path())).exits(0);
            }
        };
        // Gitea refuses to run as root, and `nobody` may not be able to reach the checkout.
        let binary = dir.path().join("gitea");
        Run::of(tool("cp").arg("-L").arg(tool("gitea").get_program()).arg(&binary)).exits(0);
        let gitea = |args: &[&str]| {
            let mut command = tool(if is_root() { "setpriv" } else { "env" });
            command
                .args(if is_root() {
                    &["--reuid=65534", "--regid=65534", "--clear-groups"][..]
                } else {
                    &[]
                })
                .arg(&binary)
                .args(args);
            command
                .current_dir(dir.path())
                .env("HOME", dir.path())
                .env("USER", user())
                // The server runs Git with its own settings, not with those of the tests' `gitconfig`.
                .env("GIT_CONFIG_NOSYSTEM", "1")
                .env("GITEA_WORK_DIR", dir.path());
            command
        };
        let web = |port| -> Command {
            settings(port);
            gitea(&["web"])
        };
        let client = http();
        let (daemon, port) = Daemon::start(web, |port| {
            client
                .get(format!("http://127.0.0.1:{port}/api/v1/version"))
                .send()
                .is_ok_and(|reply| reply.status() == 200)
        });
        let create = [
            "admin",
            "user",
            "create",
            "--admin",
            "--username",
            BOT,
            "--password",
            PASSWORD,
            "--email",
            "bot@example.test",
            "--must-change-password=false",
            "--access-token",
            "--access-token-scopes",
            "all",
        ];
        let created = Run::of(&mut gitea(&create)).exits(0).stdout;
        let token = created
            .split_whitespace()
            .find(|word| word.len() == 40 && word.bytes().all(|byte| byte.is_ascii_hexdigit()))
            .unwrap()
            .to_owned();
        Self { url: format!("http://127.0.0.1:{port}"), token, _daemon: daemon, _dir: dir }
    }

    /// Returns the repository's URL, without credentials.
    pub fn create_repository(&self) -> String {
        self.expect(BOT, "POST", "/user/repos", json!({"name": "infra", "default_branch": "main"}));
        for user in ["author", "reviewer", "second", "reader"] {
            self.expect(BOT, "POST", "/admin/users", json!({"username": user, "password": PASSWORD, "email": format!("{user}@example.test"), "must_change_password": false}));
            self.repo(
                BOT,
                "PUT",
                &format!("/collaborators/{user}"),
                json!({"permission": if super::world::can_write(user) { "write" } else { "read" }}),
            );
        }
        format!("{}/team/infra.git", self.url)
    }

    /// Makes a team of the organisation `acme`, and returns a token that may only read organisations.
    pub fn add_team(&self, name: &str, members: &[&str]) -> String {
        self.call(BOT, "POST", "/orgs", json!({"username": "acme", "visibility": "private"}));
        let team = self.expect(
            BOT,
            "POST",
            "/orgs/acme/teams",
            json!({"name": name, "permission": "read", "units": ["repo.code"]}),
        );
        for user in members {
            self.expect(BOT, "PUT", &format!("/teams/{}/members/{user}", team["id"]), Value::Null);
        }
        let request = http()
            .post(format!("{}/api/v1/users/{BOT}/tokens", self.url))
            .basic_auth(BOT, Some(PASSWORD));
        let reply = request.json(&json!({"name": name, "scopes": ["read:organization"]})).send();
        reply.unwrap().json::<Value>().unwrap()["sha1"].as_str().unwrap().to_owned()
    }

    /// Gitea learns of a push from a queue. Until then it takes a new repository for empty, and
    /// answers 404 to every request about its pull requests.
    pub fn wait_for_first_push(&self) {
        wait_until("Gitea has seen the first push", || {
            self.repo(BOT, "GET", "", Value::Null)["empty"] == false
        });
    }

    pub fn call(&self, user: &str, method: &str, path: &str, body: Value) -> (u16, Value) {
        let request = http()
            .request(method.parse().unwrap(), format!("{}/api/v1{path}", self.url))
            .bearer_auth(&self.token)
            .header("Sudo", user);
        let reply = if body.is_null() { request } else { request.json(&body) }.send().unwrap();
        (reply.status().as_u16(), reply.json().unwrap_or_default())
    }

    #[track_caller]
    fn expect(&self, user: &str, method: &str, path: &str, body: Value) -> Value {
        let (status, reply) = self.call(user, method, path, body);
        assert!(status < 300, "{method} {path}: {status} {reply}");
        reply
    }

    #[track_caller]
    pub fn repo(&self, user: &str, method: &str, path: &str, body: Value) -> Value {
        self.expect(user, method, &format!("/repos/team/infra{path}"), body)
    }
}

fn user() -> String {
    Some(Run::of(tool("id").arg("-un")).stdout.trim().to_owned())
        .filter(|name| name != "root")
        .unwrap_or("nobody".into())
}

fn is_root() -> bool {
    Run::of(tool("id").arg("-u")).stdout.trim() == "0"
}
