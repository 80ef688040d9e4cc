//! Namespaces, against a fake: Community Vault has none.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use crate::support::server::{Request, Response, Server};
use crate::support::*;

const NESTED: &str = "path: sys/namespaces/org\ndata: {}\n---\npath: sys/namespaces/org/team\ndata: {custom_metadata: {owner: a}}\n---\nnamespace: org/team\npath: sys/policies/acl/p\ndata: {policy: '# none'}\n";

/// Objects by namespace and path. A namespace that is being deleted has a number of reads left.
type Objects = BTreeMap<(String, String), (Value, Option<u32>)>;

fn answer(objects: &mut Objects, request: &Request) -> Response {
    let refuse = |status, message: &str| Response::json(status, json!({"errors": [message]}));
    let namespace = request.header("x-vault-namespace").to_owned();
    let path = request.path().trim_start_matches("/v1/").to_owned();
    let key_of = |namespace: &str| {
        namespace.trim_end_matches('/').rsplit_once('/').map_or(
            (String::new(), namespace.trim_end_matches('/').to_owned()),
            |(parent, name)| (format!("{parent}/"), name.to_owned()),
        )
    };
    let (parent, name) = key_of(&namespace);
    if !namespace.is_empty() && !objects.contains_key(&(parent, format!("sys/namespaces/{name}"))) {
        return refuse(404, "namespace not found");
    }
    let child = path.strip_prefix("sys/namespaces/").map(|name| format!("{namespace}{name}/"));
    let key = (namespace, path.clone());
    match (request.method.as_str(), child) {
        ("GET", _) if path == "sys/seal-status" => {
            Response::json(200, json!({"sealed": false, "cluster_id": "fake"}))
        }
        ("POST", _) if path == "sys/capabilities-self" => {
            let paths = request.json()["paths"].as_array().unwrap().clone();
            let rights: Value =
                paths.iter().map(|path| (path.as_str().unwrap(), json!(["root"]))).collect();
            Response::json(200, json!({"data": rights}))
        }
        (_, Some(_)) if path.matches('/').count() > 2 => {
            refuse(400, "a namespace's name cannot contain a slash")
        }
        ("POST", Some(_)) if objects.contains_key(&key) => refuse(400, "namespace already exists"),
        ("PATCH", _) if request.header("content-type") != "application/merge-patch+json" => {
            refuse(415, "unsupported media type")
        }
        ("POST" | "PATCH", _) => {
            objects.insert(key, (request.json(), None));
            Response::bytes(204, "")
        }
        ("DELETE", Some(child))
            if objects
                .keys()
                .any(|(inside, path)| *inside == child && path.starts_with("sys/namespaces/")) =>
        {
            refuse(400, "child namespaces exist")
        }
        ("DELETE", child) => {
            objects.get_mut(&key).unwrap().1 = Some(2);
            objects.retain(|found, _| child.is_some() || *found != key);
            Response::json(200, json!({"data": {"status": "in-progress"}}))
        }
        _ => {
            objects.retain(|found, (_, reads_left)| *found != key || *reads_left != Some(0));
            let Some((data, reads_left)) = objects.get_mut(&key) else {
                return Response::json(404, json!({"errors": []}));
            };
            *reads_left = reads_left.map(|left| left - 1);
            Response::json(200, json!({"data": data}))
        }
    }
}

fn enterprise() -> (Project, Server, Arc<Mutex<Objects>>) {
    let objects = Arc::new(Mutex::new(Objects::new()));
    let shared = objects.clone();
    let server = Server::start(move |request| answer(&mut shared.lock().unwrap(), request));
    let project = Project::new();
    project.set("VAULT_ADDR", &server.url).set("VAULT_TOKEN", "any");
    (project, server, objects)
}

fn stored(objects: &Mutex<Objects>) -> Vec<String> {
    objects.lock().unwrap().keys().map(|(namespace, path)| format!("{namespace} {path}")).collect()
}

#[test]
fn nested_namespaces_go_through_the_parents_header_and_are_deleted_from_the_inside() {
    let (project, _server, objects) = enterprise();
    assert_eq!(
        project.declare(NESTED).changes(),
        [
            "create org/team/sys/policies/acl/p",
            "create sys/namespaces/org",
            "create sys/namespaces/org/team"
        ]
    );
    project.apply().exits(0);
    assert_eq!(
        stored(&objects),
        [" sys/namespaces/org", "org/ sys/namespaces/team", "org/team/ sys/policies/acl/p"]
    );

    project.change("owner: a", "owner: b").apply().exits(0);
    assert_eq!(
        objects.lock().unwrap()[&("org/".into(), "sys/namespaces/team".into())].0["custom_metadata"]
            ["owner"],
        "b"
    );

    project.declare("").apply().exits(3);
    assert_eq!(stored(&objects).len(), 3, "deletions inside a held deletion wait too");
    project.approve().exits(0);
    assert_eq!(stored(&objects), [""; 0]);
}

#[test]
fn a_resources_namespace_lies_inside_the_clients() {
    let (project, _server, objects) = enterprise();
    objects
        .lock()
        .unwrap()
        .insert((String::new(), "sys/namespaces/admin".into()), (json!({}), None));
    project
        .set("VAULT_NAMESPACE", "admin")
        .declare(NESTED.to_owned() + &policy("top", "read") + "namespace: /\n")
        .apply()
        .exits(0);
    assert_eq!(
        stored(&objects)[1..],
        [
            "admin/ sys/namespaces/org",
            "admin/ sys/policies/acl/top",
            "admin/org/ sys/namespaces/team",
            "admin/org/team/ sys/policies/acl/p"
        ]
    );
    project.set("VAULT_NAMESPACE", "").apply().exits(1).says("another Vault cluster");
}

#[test]
fn a_server_that_ignores_the_header_gets_no_write() {
    let vault = Vault::start();
    let project = Project::on(&vault);
    project
        .declare(policy("plain", "read") + &policy("inside", "read") + "namespace: team\n")
        .apply()
        .exits(1)
        .says("has no namespaces");
    // Nor with a token that may not look at namespaces.
    project
        .set(
            "VAULT_TOKEN",
            &vault.token_with("path \"sys/policies/*\" { capabilities = [\"update\"] }"),
        )
        .apply()
        .exits(1)
        .says("has no namespaces");
    project
        .declare(policy("plain", "read"))
        .set("VAULT_NAMESPACE", "team")
        .apply()
        .exits(1)
        .says("has no namespaces");
    assert_eq!(vault.writes(), [""; 0]);
}
