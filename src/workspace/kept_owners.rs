//! Which Workspace each state in a kept backend belongs to. Two Workspaces that shared one would replace
//! each other's resources.

use std::cell::RefCell;
use std::collections::HashMap;

use crate::base::error::{Error, Result};
use crate::model::ids::NodeName;

/// The project and the Workspace, by each of `SealedWorkspace::kept_marks`.
#[derive(Default)]
pub struct KeptOwners(RefCell<HashMap<String, (String, NodeName)>>);

impl KeptOwners {
    pub fn record(&self, project: &str, name: &NodeName, marks: &[String]) {
        let entry = |mark: &String| (mark.clone(), (project.to_owned(), name.clone()));
        self.0.borrow_mut().extend(marks.iter().map(entry));
    }

    /// Records that the Workspace `name` takes up the state with `marks`, unless another has it.
    pub fn claim(&self, project: &str, name: &NodeName, marks: &[String]) -> Result<()> {
        let other = |mark| {
            let owner = self.0.borrow().get(mark).cloned();
            owner.filter(|(own, owner)| own != project || owner != name)
        };
        if let Some((project, owner)) = marks.iter().find_map(other) {
            return Err(Error::new(
                format!(
                    "the state in the backend of `{name}` is that of the Workspace `{owner}` in `{project}`"
                ),
                "give each its own `workspaceName` or `backend.config`, as with `<var:environment>`; for a rename, set `renamedFrom`; for a copy of that state, change its `lineage`",
            ));
        }
        self.record(project, name, marks);
        Ok(())
    }
}
