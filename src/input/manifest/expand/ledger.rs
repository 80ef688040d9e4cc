//! Keeps account during an expansion: the problems so far, and how much room the limits have left.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;

use crate::base::error::{Place, Problem};
use crate::base::limits;
use crate::input::yaml::Node;

pub struct Ledger {
    pub problems: RefCell<Vec<Problem>>,
    pub warnings: RefCell<BTreeSet<Problem>>,
    /// The dotted keys of the variables that were read.
    pub read: RefCell<BTreeSet<String>>,
    /// Each place at which a reference could not be replaced.
    pub failures: RefCell<BTreeSet<Place>>,
    /// How many more values and bytes of text may be made. `None` once a limit has been reported.
    room: Cell<Option<(usize, usize)>>,
}

impl Ledger {
    pub fn new() -> Self {
        Self {
            problems: RefCell::default(),
            warnings: RefCell::default(),
            read: RefCell::default(),
            failures: RefCell::default(),
            room: Cell::new(Some((limits::VALUES, limits::TEXT_BYTES))),
        }
    }

    fn has_failed_at(&self, place: &Place) -> bool {
        self.failures.borrow().contains(place)
    }

    /// Whether a reference anywhere in `node` could not be replaced.
    pub fn has_failed_in(&self, node: &Node) -> bool {
        let mut has_failed = false;
        if !self.failures.borrow().is_empty() {
            node.each_scalar(&mut |node| has_failed |= self.has_failed_at(&node.place));
        }
        has_failed
    }

    pub fn is_past_limit(&self) -> bool {
        self.room.get().is_none()
    }

    /// Reports that expansion has passed `limit`, and stops it.
    pub fn stop(&self, place: &Place, limit: &str) {
        if self.room.take().is_some() {
            self.report(Problem::at(
                place,
                format!("with this, the expanded manifests have more than the limit of {limit}"),
                "use fewer items in `forEach` or smaller values, or split the project",
            ));
        }
    }

    /// Counts one value with `bytes` of text against the limits. `None` if there is no room.
    pub fn spend(&self, place: &Place, bytes: usize) -> Option<()> {
        let (values, text) = self.room.get()?;
        match (values.checked_sub(1), text.checked_sub(bytes)) {
            (Some(values), Some(text)) => self.room.set(Some((values, text))),
            (None, _) => self.stop(place, &format!("{} values", limits::VALUES)),
            (_, None) => self.stop(place, &format!("{} MiB of text", limits::TEXT_BYTES >> 20)),
        }
        self.room.get().map(drop)
    }

    pub fn report(&self, problem: Problem) {
        self.problems.borrow_mut().push(problem);
    }

    pub fn reject<T>(
        &self,
        place: &Place,
        message: String,
        next_step: impl Into<String>,
    ) -> Option<T> {
        self.report(Problem::at(place, message, next_step));
        None
    }
}
