//! The numbered list of what the user still has to do, which `init` prints last.

use std::fmt;

use crate::render::escape;

#[derive(Default)]
pub struct Steps {
    /// The steps needed for a first plan comment. A plan of Vault resources needs no key, no state
    /// and no Vault.
    pub plan: Vec<String>,
    /// The steps needed for the first apply.
    pub apply: Vec<String>,
}

impl fmt::Display for Steps {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut numbers = 1..;
        for (title, steps) in [
            ("Next, for a first plan comment", &self.plan),
            ("Before you merge, for the first apply", &self.apply),
        ] {
            writeln!(out, "\n{title}:")?;
            // Each environment may have added the same step.
            let distinct =
                steps.iter().enumerate().filter(|(index, step)| !steps[..*index].contains(step));
            for ((_, step), number) in distinct.zip(&mut numbers) {
                writeln!(out, "{number}. {}", escape::visible(step))?;
            }
        }
        Ok(())
    }
}
