//! Collects the problems found while reading YAML values. A wrong value is recorded and read as
//! `None`, so that reading continues and every problem is reported.

use std::cell::RefCell;

use super::node::Node;
use crate::base::error::{Place, Problem};

#[derive(Default)]
pub struct Reader {
    problems: RefCell<Vec<Problem>>,
}

impl Reader {
    pub fn into_problems(self) -> Vec<Problem> {
        self.problems.into_inner()
    }

    /// Whether no problem has been found so far.
    pub fn is_empty(&self) -> bool {
        self.problems.borrow().is_empty()
    }

    pub fn report(&self, node: &Node, message: impl Into<String>, next_step: impl Into<String>) {
        self.report_at(&node.place, message, next_step);
    }

    pub fn report_at(
        &self,
        place: &Place,
        message: impl Into<String>,
        next_step: impl Into<String>,
    ) {
        self.problems.borrow_mut().push(Problem::at(place, message, next_step));
    }

    /// The slot for a whole document, which error messages call `name`.
    pub fn document<'a>(&'a self, node: &'a Node, name: &'a str) -> Slot<'a> {
        Slot { node, name, parent: node, reader: self }
    }
}

/// A YAML value that is being read, with the context needed to report a problem in it.
#[derive(Clone, Copy)]
pub struct Slot<'a> {
    pub node: &'a Node,
    /// What error messages call the value: the name of its field. A list item has its list's name.
    pub name: &'a str,
    /// The mapping that contains the field.
    pub parent: &'a Node,
    pub reader: &'a Reader,
}

impl<'a> Slot<'a> {
    pub fn report(self, message: impl Into<String>, next_step: impl Into<String>) {
        self.reader.report(self.node, message, next_step);
    }

    /// Reports a problem and returns `None`.
    pub fn reject<T>(self, message: impl Into<String>, next_step: impl Into<String>) -> Option<T> {
        self.report(message, next_step);
        None
    }

    /// The slot for a field of this mapping. If the field is absent, the slot points at the
    /// mapping, so that problems are reported there.
    pub fn field(self, name: &'a str) -> Self {
        Self { node: self.node.get(name).unwrap_or(self.node), name, parent: self.node, ..self }
    }

    /// Whether this mapping sets `field`. A null value counts as absent.
    pub fn has(self, field: &str) -> bool {
        self.node.get(field).is_some_and(|node| !node.is_null())
    }

    /// Checks that exactly one of two fields is set. If not, reports a problem and returns `None`.
    pub fn exactly_one_of(self, first: &str, second: &'a str) -> Option<()> {
        if self.has(first) != self.has(second) {
            return Some(());
        }
        self.field(second).reject(
            format!("{} needs exactly one of `{first}` and `{second}`", self.name),
            "set one and leave out the other",
        )
    }
}
