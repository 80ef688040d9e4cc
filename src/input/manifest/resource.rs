//! A Vault resource: one API call.

use serde_json::{Map, Value};

use super::Mention;
use super::template::Template;
use crate::base::error::Place;
use crate::input::yaml::{Fields, Node, Reader, Yaml};
use crate::model::address::{self, Address, LIST_QUERY};
use crate::model::ids::NodeName;
use crate::model::settings::Method;

pub const FIELDS: [&str; 9] = [
    "path",
    "data",
    "namespace",
    "name",
    "revision",
    "dependencies",
    "ignore_failures",
    "method",
    "deletion_policy",
];

#[derive(Clone, Debug)]
pub struct Resource {
    pub name: NodeName,
    pub address: Address,
    pub method: Method,
    /// Templates are unresolved. Empty for a GET, which sends no body.
    pub data: Map<String, Value>,
    pub revision: u64,
    pub dependencies: Vec<Mention>,
    pub ignore_failures: bool,
    /// Removing the manifest only forgets it.
    pub orphan: bool,
    pub templates: Vec<(Template, Place)>,
    pub place: Place,
    /// The line and column of each field of `data`.
    positions: Vec<(String, u32, u32)>,
}

impl Resource {
    pub fn place_of(&self, field: &str) -> Place {
        match self.positions.iter().find(|(name, ..)| name == field) {
            Some((_, line, column)) => Place { line: *line, column: *column, ..self.place.clone() },
            None => self.place.clone(),
        }
    }

    pub(super) fn read(reader: &Reader<'_>, node: &Node) -> Option<Self> {
        if !node.has_in_any_case("path") && !node.has_in_any_case("data") {
            reader.report(node, "this document has a field of a Vault resource, but no `path` and no `data`", "add them; if the file is for another tool, list it under `exclude` in countersign.yaml");
            return None;
        }
        let fields = reader.fields(node, "a Vault resource", &FIELDS)?;
        let method = fields
            .choice("method", &[("POST", Method::Post), ("GET", Method::Get)])
            .unwrap_or_default();
        let mut data = fields.object("data").unwrap_or_default();
        let mut templates = Vec::new();
        match (method, fields.get("data")) {
            (Method::Get, _) => data.clear(),
            (Method::Post, Some(node)) => find_templates(reader, node, &mut templates),
            (Method::Post, None) => fields.report(
                "data",
                "a Vault resource has no `data`",
                "indent the request's fields under `data`, or write `data: {}`",
            ),
        }
        let mention = |item| {
            Some(Mention { name: reader.text(item, "dependencies")?, place: reader.place(item) })
        };
        let dependencies = fields.list("dependencies").iter().filter_map(mention).collect();
        let revision = fields.count("revision").unwrap_or(0);
        let ignore_failures = fields.flag("ignore_failures").unwrap_or(false);
        if fields.get("deletion_policy").is_none() && fields.near("deletion_policy").is_null() {
            fields.report(
                "deletion_policy",
                "`deletion_policy` is empty",
                "use one of delete, orphan",
            );
        }
        let orphan = fields
            .choice("deletion_policy", &[("delete", false), ("orphan", true)])
            .unwrap_or(false);
        let keys = fields.get("data").map(Node::entries).unwrap_or_default().iter();
        let positions = keys
            .filter_map(|(key, _)| Some((key.text()?.to_owned(), key.line, key.column)))
            .collect();
        let name = fields.text("name");
        if name.as_ref().is_some_and(|name| name.chars().any(char::is_control)) {
            fields.report("name", "`name` holds a control character", "write it on one line");
        }
        let address = read_address(&fields, method)?;
        Some(Self {
            name: NodeName::new(name.unwrap_or_else(|| address.to_string())),
            address: address.through_parent_namespace(),
            method,
            data,
            revision,
            dependencies,
            ignore_failures,
            orphan,
            templates,
            place: reader.place(node),
            positions,
        })
    }
}

fn read_address(fields: &Fields<'_>, method: Method) -> Option<Address> {
    let namespace = match address::clean_namespace(&fields.text("namespace").unwrap_or_default()) {
        Ok(namespace) => Some(namespace),
        Err(why) => {
            fields.reject("namespace", format!("`namespace` {why}"), "write it like `team-a/`")
        }
    };
    let text = fields.required_text("path")?;
    let listed = text.trim().strip_suffix(LIST_QUERY).filter(|_| method == Method::Get);
    let next_step = "write the API path after /v1/, like `sys/policies/acl/dev`; only a GET may end in `?list=true`";
    match address::clean_path(listed.unwrap_or(&text)) {
        Ok(path) if path.is_empty() => fields.reject("path", "`path` is empty", next_step),
        Ok(path)
            if ["v1/sys/", "v1/auth/", "v1/identity/"]
                .iter()
                .any(|start| path.starts_with(start)) =>
        {
            fields.reject("path", "`path` starts with `v1/`", next_step)
        }
        Ok(path) if listed.is_some() => {
            Some(Address { namespace: namespace?, path: path + LIST_QUERY })
        }
        Ok(path) => Some(Address { namespace: namespace?, path }),
        Err(why) => fields.reject("path", format!("`path` {why}"), next_step),
    }
}

fn find_templates(reader: &Reader<'_>, node: &Node, found: &mut Vec<(Template, Place)>) {
    match &node.value {
        Yaml::Text(text) => {
            found.extend(Template::parse(text).map(|template| (template, reader.place(node))))
        }
        Yaml::List(items) => items.iter().for_each(|item| find_templates(reader, item, found)),
        Yaml::Map(entries) => {
            entries.iter().for_each(|(_, value)| find_templates(reader, value, found))
        }
        Yaml::Null | Yaml::Bool(_) | Yaml::Number { .. } => {}
    }
}
