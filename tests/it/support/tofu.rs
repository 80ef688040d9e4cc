//! Modules and Workspace manifests for tests.

use super::{Project, Run, tool};

/// `tofu` itself, in `folder` of `project`.
pub fn bare_command(project: &Project, folder: &str, args: &[&str]) -> std::process::Command {
    let mut command = project.command_of(tool("tofu").get_program(), args);
    command.current_dir(project.dir.join(folder));
    command
}

pub fn bare_tofu(project: &Project, folder: &str, args: &[&str]) -> Run {
    Run::of(&mut bare_command(project, folder, args))
}

/// `spec` is the inside of a flow mapping, after `module`.
pub fn workspace(name: &str, spec: &str) -> String {
    workspace_of(name, &format!("source: ./{name}"), spec)
}

pub fn workspace_of(name: &str, module: &str, spec: &str) -> String {
    format!(
        "---\napiVersion: tofu.stackngo.io/v1alpha1\nkind: Workspace\nmetadata: {{name: {name}}}\nspec: {{module: {{{module}}}, {spec}}}\n"
    )
}

pub fn provider(name: &str, spec: &str) -> String {
    format!(
        "---\napiVersion: tofu.stackngo.io/v1alpha1\nkind: Provider\nmetadata: {{name: {name}}}\nspec: {{{spec}}}\n"
    )
}

pub const NETWORK: &str = r#"
variable "cidr" {}
resource "terraform_data" "subnet" { triggers_replace = var.cidr }
output "subnet_id" { value = terraform_data.subnet.id }
output "cidr" { value = var.cidr }
"#;

impl Project {
    /// A folder that stands in for the cloud. It outlives checkouts.
    pub fn cloud(&self) -> String {
        self.home.path().join("cloud").display().to_string()
    }

    /// A module whose one resource is the file `name` in the cloud, holding `var.content`.
    pub fn file_module(&self, name: &str) -> String {
        format!(
            "variable \"content\" {{ default = \"made\" }}\nresource \"local_file\" \"it\" {{\n  filename = \"{}/{name}\"\n  content = var.content\n}}\n",
            self.cloud()
        )
    }

    pub fn in_cloud(&self, name: &str) -> Option<String> {
        std::fs::read_to_string(format!("{}/{name}", self.cloud())).ok()
    }

    pub fn module(&self, name: &str, text: impl AsRef<str>) -> &Self {
        self.write(&format!("{name}/main.tf"), text.as_ref())
    }

    /// Puts a script before the real `tofu`.
    pub fn wrap_tofu(&self, script: &str) -> &Self {
        let real = tool("tofu");
        self.install("tofu", &format!("{script}\nexec '{}' \"$@\"", real.get_program().display()))
    }

    /// Puts a shell script named `name` first on the binary's `PATH`.
    pub fn install(&self, name: &str, script: &str) -> &Self {
        use std::os::unix::fs::PermissionsExt;
        let dir = self.home.path().join("bin");
        std::fs::create_dir_all(&dir).unwrap();
        // Another process writes the script: a file that this one has open cannot be run by its forks.
        std::fs::write(dir.join("text"), format!("#!/bin/sh\n{script}\n")).unwrap();
        Run::of(tool("cp").current_dir(&dir).args(["text", name])).exits(0);
        std::fs::set_permissions(dir.join(name), PermissionsExt::from_mode(0o755)).unwrap();
        self.set("PATH", &format!("{}:{}", dir.display(), super::search_path()))
    }

    pub fn forbid_tofu(&self) -> &Self {
        self.wrap_tofu("echo 'tofu was started' >&2; exit 1")
    }

    pub fn allow_tofu(&self) -> &Self {
        self.set("PATH", &super::search_path())
    }

    #[track_caller]
    pub fn output(&self, workspace: &str, name: &str) -> serde_json::Value {
        self.run(&["output", workspace, "--format", "json", "--show-sensitive"]).exits(0).json()
            [name]["value"]
            .clone()
    }
}
