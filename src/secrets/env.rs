//! A read-only secret store in `COUNTERSIGN_SECRET_NAME__KEY` environment variables.

use std::collections::BTreeMap;

use async_trait::async_trait;

use super::store::Secrets;
use crate::base::env::Env;
use crate::base::error::{Error, Result};
use crate::model::settings::SecretRef;

pub struct EnvSecrets(pub Env);

pub fn variable_for(secret: &SecretRef) -> String {
    let part =
        |text: &str| text.replace(|c: char| !c.is_ascii_alphanumeric(), "_").to_ascii_uppercase();
    format!("COUNTERSIGN_SECRET_{}__{}", part(&secret.name), part(&secret.key))
}

#[async_trait(?Send)]
impl Secrets for EnvSecrets {
    async fn get(&self, secret: &SecretRef) -> Result<String> {
        let variable = variable_for(secret);
        let missing = || {
            Error::new(
                format!("the secret `{}` has no key `{}`", secret.name, secret.key),
                match self.0.suffix() {
                    "" => format!("set {variable}"),
                    suffix => format!("set {variable}{suffix}, or {variable} for all environments"),
                },
            )
        };
        self.0.get(&variable).map(str::to_owned).ok_or_else(missing)
    }

    fn location(&self, _: &str) -> Option<String> {
        None
    }

    async fn exists(&self, name: &str) -> Result<bool> {
        let prefix = variable_for(&SecretRef { name: name.to_owned(), key: String::new() });
        Ok(self.0.iter().any(|(variable, _)| variable.starts_with(&prefix)))
    }

    /// Does nothing: the environment cannot be written, so outputs are read from the state instead.
    async fn publish(&self, _: &str, _: &BTreeMap<String, String>) -> Result<()> {
        Ok(())
    }

    async fn withdraw(&self, _: &str) -> Result<()> {
        Ok(())
    }

    fn forget(&self) {}
}
