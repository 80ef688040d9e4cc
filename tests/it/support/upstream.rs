//! Where modules are downloaded from: a Git repository, and a module registry on loopback.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use super::registry::zip_of;
use super::server::{Response, Server};
use super::{Project, Value, json, repo_root};

pub const REGISTRY_HOST: &str = "modules.test";
pub const REGISTRY_TOKEN: &str = "registry-token-canary";

/// A Git repository of modules.
pub struct Upstream(pub Project);

impl Upstream {
    pub fn new() -> Self {
        Self(Project::in_git())
    }

    /// Commits `files` and points `tag` at them. Returns the commit as plans show it.
    pub fn release(&self, tag: &str, files: &[(&str, &str)]) -> String {
        for (name, text) in files {
            self.0.write(name, text);
        }
        let commit = self.0.commit();
        self.0.git(&["tag", "--force", "--annotate", "--message", tag, tag]);
        commit[..12].to_owned()
    }

    pub fn source(&self, folder: &str, reference: &str) -> String {
        format!("git::file://{}//{folder}?ref={reference}", self.0.dir.display())
    }
}

/// A private registry with one module, `modules.test/acme/db/null`.
pub struct ModuleRegistry {
    pub server: Server,
    /// The location and the archive of each version.
    versions: Arc<Mutex<Versions>>,
}

type Versions = BTreeMap<String, (String, Vec<u8>)>;

impl ModuleRegistry {
    pub fn start() -> Self {
        let versions = Arc::new(Mutex::new(Versions::new()));
        let known = versions.clone();
        let server = Server::start(move |request| {
            let known = known.lock().unwrap();
            let is_allowed = request.header("authorization") == format!("Bearer {REGISTRY_TOKEN}");
            match Vec::from_iter(request.path().split('/').skip(1))[..] {
                ["archives", version, "module.zip"] => {
                    Response::bytes(200, known[version].1.clone())
                }
                _ if !is_allowed => Response::json(401, json!({"errors": ["Unauthorized"]})),
                ["v1", "acme", "db", "null", "versions"] => {
                    let listed: Value =
                        known.keys().map(|version| json!({"version": version})).collect();
                    Response::json(200, json!({"modules": [{"versions": listed}]}))
                }
                ["v1", "acme", "db", "null", version, "download"] => {
                    Response::bytes(204, "").with("x-terraform-get", &known[version].0)
                }
                _ => Response::json(404, json!({"errors": ["Not Found"]})),
            }
        });
        Self { server, versions }
    }

    pub fn address(&self) -> String {
        format!("{REGISTRY_HOST}/acme/db/null")
    }

    pub fn publish(&self, version: &str, code: &str) {
        let entry = (format!("/archives/{version}/module.zip"), zip_of(&[("main.tf", code)]));
        self.versions.lock().unwrap().insert(version.into(), entry);
    }

    /// As public registries do, which keep no code of their own.
    pub fn publish_at(&self, version: &str, source: &str) {
        self.versions.lock().unwrap().insert(version.into(), (source.into(), Vec::new()));
    }

    /// Gives `project` a CLI config that leads to this server, and the token.
    pub fn admit(&self, project: &Project) {
        let providers = project.read(repo_root().join(".tools/tofurc"));
        let services = format!("services = {{ \"modules.v1\" = \"{}/v1/\" }}", self.server.url);
        project.write(
            "../tofurc",
            format!("{providers}host \"{REGISTRY_HOST}\" {{\n  {services}\n}}\n"),
        );
        project.set("TF_CLI_CONFIG_FILE", project.home.path().join("tofurc").to_str().unwrap());
        project.set("TF_TOKEN_modules_test", REGISTRY_TOKEN);
    }
}
