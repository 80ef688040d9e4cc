//! Works out who gains access through templates, whose values a plan does not know.

use std::cell::OnceCell;
use std::collections::HashMap;

use super::step::VaultWrite;
use crate::input::manifest::Manifests;
use crate::model::template::templates_in;
use crate::vault::access::gains::{Gained, Gains};
use crate::vault::access::part::is_link;
use crate::vault::stored::index::{Entry, VaultIndex};

/// An applied resource's name and entry, and the key of one of its templates.
type Reader<'a> = (&'a str, &'a Entry, String);

pub struct TemplateGains<'a> {
    index: &'a VaultIndex,
    manifests: &'a Manifests,
    gains: &'a Gains<'a>,
    /// The applied resources with templates, by the names of the templates' sources.
    readers: OnceCell<HashMap<String, Vec<Reader<'a>>>>,
}

impl<'a> TemplateGains<'a> {
    pub fn new(index: &'a VaultIndex, manifests: &'a Manifests, gains: &'a Gains<'a>) -> Self {
        Self { index, manifests, gains, readers: OnceCell::new() }
    }

    /// What may be gained when the step is sent with new values for its templates. All that the resource
    /// stands for counts as new, unless its templates are only links.
    pub fn of_values(&self, step: &VaultWrite) -> Gained {
        let mut templates = Vec::from_iter(templates_in(&step.entry.data));
        templates.retain(|template| !self.gains.is_link(template));
        if templates.is_empty() {
            return Gained::new();
        }
        let mut gained = self.gains.of(&step.name, None, Some(&step.entry));
        let sources =
            templates.iter().filter_map(|own| self.manifests.resources.get(own.source.as_str()));
        for source in sources {
            let (address, method) = (source.address.clone(), source.method);
            let entry = Entry { address, method, ..Entry::default() };
            gained.extend(self.gains.of_copy(&source.name, &entry));
        }
        gained
    }

    /// What is gained if the step's name now stands for another object, so that the links to it lead
    /// elsewhere. The step has to answer for that: once it is applied, its links look as they did before.
    pub fn of_links_to(&self, step: &VaultWrite) -> Gained {
        let is_same =
            |old: &Entry| old.is_same_object(&step.entry) || old.is_remounted_as(&step.entry);
        if self.index.resources.get(step.name.as_str()).is_some_and(is_same) {
            return Gained::new();
        }
        let readers = self.readers().get(step.name.as_str()).into_iter().flatten();
        let linked = readers.filter(|(.., key)| is_link(&step.entry, key));
        let gained = linked.flat_map(|(name, entry, _)| {
            let gained = self.gains.of(name, None, Some(entry)).into_iter();
            gained.map(move |(pattern, how)| (pattern, format!("`{name}` links to it, and {how}")))
        });
        gained.collect()
    }

    fn readers(&self) -> &HashMap<String, Vec<Reader<'a>>> {
        self.readers.get_or_init(|| {
            let mut readers = HashMap::<_, Vec<_>>::new();
            for (name, entry) in &self.index.resources {
                for template in templates_in(&entry.data) {
                    let reader = (name.as_str(), entry, template.key);
                    readers.entry(template.source).or_default().push(reader);
                }
            }
            readers
        })
    }
}
