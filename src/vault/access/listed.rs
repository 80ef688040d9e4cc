//! Reads which policies a role, group, entity or token lists.

use std::collections::BTreeSet;

use serde_json::Value;

use crate::base::json::{as_text, is_true};
use crate::model::template::{Template, TemplatedText};
use crate::vault::paths::mask::is_partly_masked;
use crate::vault::stored::index::Entry;

/// A token role's field for patterns of policy names.
const GLOB_FIELD: &str = "allowed_policies_glob";

#[derive(Default, PartialEq)]
pub struct Listed {
    pub names: BTreeSet<String>,
    /// Why there may be any other policy too.
    pub unknown: BTreeSet<String>,
    /// The templates that may give other policies each time that the entry is sent.
    pub templates: BTreeSet<String>,
}

/// `declared` are the policies in the entry's namespace. `written_by` gives the policy that the
/// resource of some name writes.
pub fn by<'a>(
    entry: &Entry,
    declared: impl Iterator<Item = &'a str> + Clone,
    written_by: impl Fn(&str) -> Option<String>,
) -> Listed {
    let mut listed = Listed::default();
    for (field, item) in items(entry) {
        if is_partly_masked(item) {
            listed.unknown.insert(format!("`{field}` is masked"));
        } else if let Some(template) = Template::of(item) {
            match written_by(&template.source) {
                Some(name) => listed.names.insert(name),
                None => listed.templates.insert(template.to_string()),
            };
        } else if let Some(text) = TemplatedText::of(item) {
            listed.templates.insert(text.to_string());
        } else {
            let text = as_text(item).to_lowercase();
            for name in text.split(',').map(str::trim).filter(|name| !name.is_empty()) {
                if field == GLOB_FIELD && name.contains('*') {
                    let matching = declared.clone().filter(|policy| fits(name, policy));
                    listed.names.extend(matching.map(str::to_owned));
                    listed.unknown.insert(format!("`{name}` allows any policy that matches it"));
                } else {
                    listed.names.insert(name.to_owned());
                }
            }
        }
    }
    if is_token_role(entry) {
        let banned = texts(entry.data.get("disallowed_policies"));
        let bans_any =
            !banned.is_empty() || !texts(entry.data.get("disallowed_policies_glob")).is_empty();
        if bans_any && listed == Listed::default() {
            listed.names.extend(declared.map(str::to_owned));
            listed
                .unknown
                .insert("a token role that only disallows policies allows every other one".into());
        }
        listed.names.retain(|name| !banned.iter().any(|own| own.eq_ignore_ascii_case(name)));
    }
    listed
}

/// The fields in which Vault reads the policies of `entry`. It ignores the others.
pub fn policy_fields(entry: &Entry) -> &'static [&'static str] {
    let has = |part: &str| entry.address.path.contains(part);
    let is_directory = entry
        .engine
        .as_ref()
        .is_some_and(|engine| ["ldap", "okta", "radius"].contains(&engine.r#type.as_str()));
    if is_token_role(entry) {
        &["allowed_policies", GLOB_FIELD]
    } else if is_token(entry) || entry.address.path.starts_with("identity/") {
        &["policies"]
    } else if has("/map/teams/") || has("/map/users/") {
        &["value"]
    } else if (has("/groups/") && !has("/role/")) || (has("/users/") && is_directory) {
        &["policies"]
    } else {
        &["policies", "token_policies"]
    }
}

/// Whether `entry` has both `policies` and `token_policies`, and they differ.
pub fn has_two_lists(entry: &Entry) -> bool {
    let fields = policy_fields(entry).iter().filter(|field| field.ends_with("policies"));
    let lists = fields.filter_map(|field| Some(texts(Some(entry.data.get(*field)?))));
    BTreeSet::from_iter(lists).len() > 1
}

/// Whether the tokens of `entry` come without the policy `default`.
pub fn lacks_default(entry: &Entry) -> bool {
    let is_set = |field| is_true(entry.data.get(field));
    if is_token(entry) {
        is_set("no_default_policy")
    } else if is_token_role(entry) {
        is_set("token_no_default_policy")
            || texts(entry.data.get("disallowed_policies")).contains("default")
    } else {
        policy_fields(entry).contains(&"token_policies") && is_set("token_no_default_policy")
    }
}

/// Each item of each list of policies in `entry`, with the name of its field.
pub fn items(entry: &Entry) -> impl Iterator<Item = (&'static str, &Value)> {
    let fields = policy_fields(entry).iter().copied();
    let lists = fields.filter_map(|field| Some((field, entry.data.get(field)?)));
    lists.filter(|_| !entry.kind().is_secret()).flat_map(|(field, value)| {
        let items = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
        items.iter().filter(|item| !item.is_null()).map(move |item| (field, item))
    })
}

fn is_token_role(entry: &Entry) -> bool {
    entry.address.path.starts_with("auth/token/roles/")
}

pub fn is_token(entry: &Entry) -> bool {
    let path = entry.address.path.as_str();
    ["auth/token/create", "auth/token/create-orphan"].contains(&path)
        || role_of_token(entry).is_some()
}

/// The token role through which `entry` makes a token.
pub fn role_of_token(entry: &Entry) -> Option<&str> {
    entry.address.path.strip_prefix("auth/token/create/")
}

/// Whether `name` matches `glob`, in which `*` stands for any text.
fn fits(glob: &str, name: &str) -> bool {
    let Some((start, rest)) = glob.split_once('*') else { return glob == name };
    let (middle, end) = rest.rsplit_once('*').unwrap_or(("", rest));
    let inner = name.strip_prefix(start).and_then(|name| name.strip_suffix(end));
    inner
        .and_then(|inner| {
            middle.split('*').try_fold(inner, |left, part| Some(left.split_once(part)?.1))
        })
        .is_some()
}

/// The items of a list, or of a text with commas.
pub fn texts(value: Option<&Value>) -> BTreeSet<String> {
    let values = value.map_or(&[][..], |value| {
        value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice)
    });
    let texts: Vec<String> = values.iter().filter(|item| !item.is_null()).map(as_text).collect();
    let items = texts.iter().flat_map(|text| text.split(',')).map(str::trim);
    items.filter(|item| !item.is_empty()).map(str::to_owned).collect()
}
