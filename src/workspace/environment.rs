//! Filters the environment that `tofu` and checks inherit. A module runs its own code, so the credentials and
//! control variables of Countersign, the forge and Vault are removed. Other variables pass, so that
//! cloud logins keep working.

use crate::base::env::Env;
use crate::vault_api;

/// Variables that contain a credential. Any other variable with the same value in it is removed
/// too.
const SECRET_PREFIXES: [&str; 2] = ["COUNTERSIGN_SECRET_", "ACTIONS_ID_TOKEN_REQUEST_TOKEN"];
const SECRET_NAMES: [&str; 20] = [
    "COUNTERSIGN_FROM_STATE_KEY",
    "COUNTERSIGN_STATE_TOKEN",
    "COUNTERSIGN_TEAMS_TOKEN",
    "COUNTERSIGN_NEW_STATE_KEY",
    "COUNTERSIGN_STATE_KEY",
    "COUNTERSIGN_PLAN_KEY",
    "GITHUB_TOKEN",
    "GH_TOKEN",
    "GITLAB_TOKEN",
    "GITEA_TOKEN",
    "FORGEJO_TOKEN",
    "ACTIONS_RUNTIME_TOKEN",
    "CI_JOB_TOKEN",
    "CI_JOB_JWT",
    "CI_JOB_JWT_V2",
    "CI_REGISTRY_PASSWORD",
    "CI_DEPLOY_PASSWORD",
    "CI_DEPENDENCY_PROXY_PASSWORD",
    "CI_REPOSITORY_URL",
    "DOCKER_AUTH_CONFIG",
];

/// Variables that would let a module control the CI job, or would change what `tofu` does.
const CONTROL_PREFIXES: [&str; 8] = [
    "COUNTERSIGN_",
    "ACTIONS_",
    "INPUT_",
    "GIT_CONFIG_",
    "TF_CLI_ARGS",
    "TF_VAR_",
    "TF_HTTP_",
    "TF_LOG",
];
const CONTROL_NAMES: [&str; 9] = [
    "GITHUB_ENV",
    "GITHUB_OUTPUT",
    "GITHUB_PATH",
    "GITHUB_STATE",
    "GITHUB_STEP_SUMMARY",
    "TF_WORKSPACE",
    "TF_DATA_DIR",
    "TF_ENCRYPTION",
    "TF_STATE_PERSIST_INTERVAL",
];

/// The suffixes of the only Vault variables that pass: those that say how to reach the server.
const VAULT_PUBLIC: [&str; 7] =
    ["ADDR", "NAMESPACE", "CACERT", "CACERT_BYTES", "CAPATH", "SKIP_VERIFY", "TLS_SERVER_NAME"];

/// A shorter secret is not searched for in other variables, because it could match by chance.
const MIN_SECRET_LENGTH: usize = 12;

fn vault_suffix(name: &str) -> Option<&str> {
    vault_api::PREFIXES.iter().find_map(|prefix| name.strip_prefix(prefix))
}

fn is_secret(name: &str) -> bool {
    SECRET_NAMES.contains(&name)
        || SECRET_PREFIXES.iter().any(|prefix| name.starts_with(prefix))
        || name.ends_with("ID_TOKEN")
        || vault_suffix(name)
            .is_some_and(|suffix| matches!(suffix, "TOKEN" | "SECRET_ID" | "ROLE_ID"))
}

pub fn inherited(env: &Env) -> Vec<(&str, &str)> {
    // Another environment's secret has that environment's suffix.
    let has_secret_stem = |name: &str| {
        !env.suffix().is_empty() && name.match_indices('_').any(|(at, _)| is_secret(&name[..at]))
    };
    let suffixed = env.unscoped().iter().filter(|(name, _)| has_secret_stem(name));
    let secrets: Vec<&str> = env
        .iter()
        .filter(|(name, _)| is_secret(name))
        .chain(suffixed)
        .map(|(_, value)| value.trim())
        .filter(|value| value.len() >= MIN_SECRET_LENGTH)
        .collect();
    let is_allowed = |(name, value): &(&str, &str)| {
        let is_control = CONTROL_NAMES.contains(name)
            || CONTROL_PREFIXES.iter().any(|prefix| name.starts_with(prefix));
        let is_vaults = vault_suffix(name).is_some_and(|suffix| !VAULT_PUBLIC.contains(&suffix));
        !(is_secret(name)
            || is_control
            || is_vaults
            || (*name != "PATH" && secrets.iter().any(|secret| value.contains(secret))))
    };
    env.iter().filter(is_allowed).collect()
}
