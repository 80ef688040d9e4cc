//! Edits that are applied step by step must leave Vault as the last manifests alone would.

use std::collections::BTreeMap;

use fastrand::Rng;

use super::{dice, figure, rounds};
use crate::support::*;

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Policy,
    Role,
    Group,
    Mount,
    /// In the mount with this id.
    Secret(usize),
}

struct Resource {
    id: usize,
    name: String,
    kind: Kind,
    /// Tells its path from the others of its kind.
    slot: usize,
    /// An odd one adds a field, so that a change may also remove one.
    value: u32,
    revision: u32,
}

#[derive(Default)]
struct Model {
    resources: Vec<Resource>,
    last_id: usize,
}

const EDITS: [&str; 7] = ["add", "change", "rename", "move", "swap names", "remove", "revise"];

impl Model {
    fn fresh(&mut self) -> usize {
        self.last_id += 1;
        self.last_id
    }

    /// Paths are few, so that one is often taken just as it is given up. For mounts that is refused.
    fn free_slot(&mut self, kind: Kind, dice: &mut Rng) -> usize {
        let is_free = |slot: &usize| {
            kind != Kind::Mount
                && !self.resources.iter().any(|found| found.kind == kind && found.slot == *slot)
        };
        dice.choice((0..4).filter(is_free).collect::<Vec<_>>()).unwrap_or_else(|| 4 + self.fresh())
    }

    fn edit(&mut self, dice: &mut Rng) -> &'static str {
        let count = self.resources.len();
        let edit = if count < 6 { "add" } else { EDITS[dice.usize(..EDITS.len())] };
        let (one, other) = (dice.usize(..count.max(1)), dice.usize(..count.max(1)));
        match edit {
            "add" => {
                let mounts = self.resources.iter().filter(|found| found.kind == Kind::Mount);
                let kinds = [Kind::Policy, Kind::Role, Kind::Group, Kind::Mount].into_iter();
                let kinds = kinds.chain(mounts.map(|mount| Kind::Secret(mount.id)));
                let kind = dice.choice(kinds.collect::<Vec<_>>()).unwrap();
                let (id, slot, value) = (self.fresh(), self.free_slot(kind, dice), dice.u32(1..9));
                let name = format!("n{id}");
                self.resources.push(Resource { id, name, kind, slot, value, revision: 0 });
            }
            "change" => self.resources[one].value += dice.u32(1..4),
            "rename" => self.resources[one].name = format!("n{}", self.fresh()),
            "move" => self.resources[one].slot = self.free_slot(self.resources[one].kind, dice),
            "swap names" => {
                let name = self.resources[one].name.clone();
                self.resources[one].name = std::mem::replace(&mut self.resources[other].name, name);
            }
            "remove" => {
                let gone = self.resources.remove(one);
                self.resources.retain(|found| found.kind != Kind::Secret(gone.id));
            }
            _ => self.resources[one].revision += 1,
        }
        edit
    }

    fn manifests(&self) -> String {
        let manifest = |Resource { name, kind, slot, value, revision, .. }: &Resource| {
            let (path, mut data, extra) = match kind {
                Kind::Policy => (
                    format!("sys/policies/acl/p{slot}"),
                    json!({"policy": format!("# {value}")}),
                    None,
                ),
                Kind::Role => (
                    format!("auth/approle/role/r{slot}"),
                    json!({"token_ttl": value}),
                    Some(("token_policies", json!(["extra"]))),
                ),
                Kind::Group => (
                    format!("identity/group/name/g{slot}"),
                    json!({"metadata": {"value": value.to_string()}}),
                    Some(("policies", json!(["extra"]))),
                ),
                Kind::Mount => (
                    format!("sys/mounts/m{slot}"),
                    json!({"type": "kv", "description": value.to_string()}),
                    Some(("config", json!({"max_lease_ttl": "1h"}))),
                ),
                Kind::Secret(id) => {
                    let mount = self.resources.iter().find(|found| found.id == *id).unwrap().slot;
                    (format!("m{mount}/s{slot}"), json!({"v": value}), Some(("extra", json!("x"))))
                }
            };
            if let Some((field, extra)) = extra.filter(|_| value % 2 == 1) {
                data[field] = extra;
            }
            format!("---\nname: {name}\npath: {path}\nrevision: {revision}\ndata: {data}\n")
        };
        self.resources.iter().map(manifest).collect()
    }
}

/// All that the model can touch, less the ids and times that each server makes up.
fn contents(vault: &Vault) -> BTreeMap<String, Value> {
    let mut folders =
        ["sys/policies/acl", "auth/approle/role", "identity/group/name"].map(String::from).to_vec();
    let mut paths = Vec::new();
    let mounts = vault.get("sys/mounts");
    for mount in mounts.as_object().unwrap().keys().filter(|path| path.starts_with('m')) {
        paths.push(format!("sys/mounts/{mount}"));
        folders.push(mount.trim_end_matches('/').to_owned());
    }
    for folder in folders {
        let keys = vault.get(&format!("{folder}?list=true"))["keys"].take();
        let keys = keys.as_array().into_iter().flatten();
        paths.extend(keys.map(|key| format!("{folder}/{}", key.as_str().unwrap())));
    }
    let read = |path: String| {
        let mut data = vault.get(&path);
        let made_up =
            ["id", "uuid", "accessor", "creation_time", "last_update_time", "modify_index"];
        // A list that was emptied reads as `[]`, and one that was never set as null.
        data.as_object_mut().into_iter().for_each(|fields| {
            fields.retain(|name, value| {
                !made_up.contains(&name.as_str()) && !value.is_null() && *value != json!([])
            });
        });
        (path, data)
    };
    paths.into_iter().map(read).collect()
}

#[test]
fn a_vault_that_got_every_edit_equals_one_that_got_only_the_last_manifests() {
    let (vaults, mut dice) = ([Vault::start(), Vault::start()], dice());
    let [stepwise, direct] = vaults.each_ref().map(|vault| {
        vault.post("sys/auth/approle", json!({"type": "approle"}));
        let project = Project::on(vault);
        project.write("countersign.yaml", "approval: {vault: auto}");
        project
    });
    let (pristine, mut edits) = (contents(&vaults[0]), BTreeMap::<_, usize>::new());
    for _ in 0..rounds(2, 15) {
        let mut model = Model::default();
        for _ in 0..12 {
            for _ in 0..dice.usize(1..=4) {
                *edits.entry(model.edit(&mut dice)).or_default() += 1;
            }
            let before = stepwise.read("main.yaml");
            let run = stepwise.declare(model.manifests()).apply();
            assert_eq!(run.code, 0, "{}\nfrom\n{before}\nto\n{}", run.all(), model.manifests());
        }
        stepwise.assert_settled();
        direct.declare(model.manifests()).apply().exits(0);
        let wanted = contents(&vaults[1]);
        assert_eq!(wanted.len(), pristine.len() + model.resources.len());
        assert_eq!(contents(&vaults[0]), wanted, "LOSS: the way matters");
        for (project, vault) in [&stepwise, &direct].into_iter().zip(&vaults) {
            project.declare("").apply().exits(0);
            assert_eq!(contents(vault), pristine, "LOSS: something is left behind");
        }
    }
    figure(format!("model: {} sequences of 12 applies, with the edits {edits:?}", rounds(2, 15)));
}
