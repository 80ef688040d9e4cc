//! Collects the problems that reading finds. A wrong value is noted and gives `None`, so reading goes on.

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

    /// A whole document, which messages call `name`.
    pub fn document<'a>(&'a self, node: &'a Node, name: &'a str) -> Slot<'a> {
        Slot { node, name, parent: node, reader: self }
    }
}

/// One value that is being read.
#[derive(Clone, Copy)]
pub struct Slot<'a> {
    pub node: &'a Node,
    /// What messages call it: the name of its field, for an item of a list too.
    pub name: &'a str,
    /// The mapping that has that field.
    pub parent: &'a Node,
    pub reader: &'a Reader,
}

impl<'a> Slot<'a> {
    pub fn report(self, message: impl Into<String>, next_step: impl Into<String>) {
        self.reader.report(self.node, message, next_step);
    }

    /// Reports the problem, and gives no value.
    pub fn reject<T>(self, message: impl Into<String>, next_step: impl Into<String>) -> Option<T> {
        self.report(message, next_step);
        None
    }

    /// A field of this mapping. If it is absent, problems with it are reported at the mapping itself.
    pub fn field(self, name: &'a str) -> Self {
        Self { node: self.node.get(name).unwrap_or(self.node), name, parent: self.node, ..self }
    }

    /// Whether this mapping sets `field`. A field that is set to nothing counts as absent.
    pub fn has(self, field: &str) -> bool {
        self.node.get(field).is_some_and(|node| !node.is_null())
    }

    /// Reports a mapping that sets both, or neither, of two fields that exclude each other.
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
