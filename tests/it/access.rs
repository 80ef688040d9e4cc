//! Access diffs, held to what a real Vault says.

use crate::support::*;

fn declare_policy(name: &str, text: &str) -> String {
    format!(
        "---\n{}\n",
        json!({"path": format!("sys/policies/acl/{name}"), "data": {"policy": text}})
    )
}

fn access_of(plan: &Value, name: &str) -> Value {
    plan["changes"]
        .as_array()
        .unwrap()
        .iter()
        .find(|change| change["name"] == name)
        .map_or(json!({"paths": []}), |change| change["access"].clone())
}

fn rule(random: &mut fastrand::Rng) -> (String, Vec<&'static str>) {
    let mut path = (0..random.usize(1..4))
        .map(|_| ["a", "b", "ab", "+"][random.usize(..4)])
        .collect::<Vec<_>>()
        .join("/");
    path += ["", "/*", if path.ends_with('+') { "" } else { "*" }][random.usize(..3)];
    (
        path,
        (0..random.usize(1..3))
            .map(|_| ["read", "list", "update", "create", "sudo", "deny"][random.usize(..6)])
            .collect(),
    )
}

fn text_of(rules: &[(String, Vec<&str>)], as_json: bool) -> String {
    if as_json {
        return json!({"path": rules.iter().map(|(path, capabilities)| json!({path: {"capabilities": capabilities}})).collect::<Value>()}).to_string();
    }
    rules
        .iter()
        .map(|(path, capabilities)| {
            format!("path \"{path}\"\n{{\n  \"capabilities\" = {capabilities:?}, // note\n}}\n")
        })
        .collect()
}

/// Whether the listed pattern covers the path. `…` is the rest of a segment.
fn covers(pattern: &str, path: &str) -> bool {
    let (own, theirs): (Vec<&str>, Vec<&str>) =
        (pattern.split('/').collect(), path.split('/').collect());
    let fits = |(own, theirs): (&&str, &&str)| {
        *own == "+"
            || own == theirs
            || (own.ends_with(['*', '…']) && theirs.starts_with(own.trim_end_matches(['*', '…'])))
    };
    (own.len() == theirs.len() || (pattern.ends_with('*') && own.len() < theirs.len()))
        && own.iter().zip(&theirs).all(fits)
}

#[test]
fn generated_policies_differ_exactly_where_vault_says_that_they_do() {
    let (vault, mut random) = (Vault::start(), fastrand::Rng::with_seed(5));
    let project = Project::on(&vault);
    let pairs: Vec<[String; 2]> = (0..80)
        .map(|_| {
            let mut rules: Vec<_> = (0..random.usize(2..7)).map(|_| rule(&mut random)).collect();
            let before = text_of(&rules, random.bool());
            rules.drain(..random.usize(..3));
            rules.extend((0..random.usize(1..3)).map(|_| rule(&mut random)).collect::<Vec<_>>());
            [before, text_of(&rules, random.bool())]
        })
        .collect();
    let side = |side: usize| {
        pairs
            .iter()
            .enumerate()
            .map(|(n, pair)| declare_policy(&format!("p{n}"), &pair[side]))
            .collect::<String>()
    };
    project.declare(side(0)).apply().exits(0);
    let plan = project.declare(side(1)).plan();

    let mut differences = 0;
    for (n, pair) in pairs.iter().enumerate() {
        let access = access_of(&plan, &format!("sys/policies/acl/p{n}"));
        let listed = access["paths"].as_array().unwrap();
        let mut paths: Vec<String> = (0..40)
            .map(|_| {
                (0..random.usize(1..6))
                    .map(|_| ["a", "b", "ab", "abc", "x"][random.usize(..5)])
                    .collect::<Vec<_>>()
                    .join("/")
            })
            .collect();
        paths.extend(listed.iter().map(|row| row["example"].as_str().unwrap().to_owned()));
        let [before, after] = [0, 1].map(|side| {
            vault.post(&format!("sys/policies/acl/p{n}"), json!({"policy": pair[side]}));
            let token = vault.post(
                "auth/token/create",
                json!({"policies": [format!("p{n}")], "no_default_policy": true}),
            );
            vault.post(
                "sys/capabilities",
                json!({"token": token["auth"]["client_token"], "paths": paths}),
            )
        });
        // Vault says "deny" for a path that no rule matches, too.
        let set = |names: &Value| {
            names
                .as_array()
                .unwrap()
                .iter()
                .map(|name| name.as_str().unwrap().to_owned())
                .filter(|name| name != "deny")
                .collect::<std::collections::BTreeSet<_>>()
        };
        let agrees = |row: &Value, path: &str| {
            (set(&row["before"]), set(&row["after"]))
                == (set(&before["data"][path]), set(&after["data"][path]))
        };
        for row in listed {
            assert!(agrees(row, row["example"].as_str().unwrap()), "{row} for {pair:#?}");
        }
        for path in
            paths.iter().filter(|path| set(&before["data"][*path]) != set(&after["data"][*path]))
        {
            differences += 1;
            assert!(
                listed
                    .iter()
                    .any(|row| covers(row["path"].as_str().unwrap(), path) && agrees(row, path)),
                "{path} is not in {listed:#?} for {pair:#?}"
            );
        }
    }
    assert!(differences > 500, "the generator must reach differences");
}

#[test]
fn the_comment_puts_widened_access_first_and_names_who_gets_it() {
    let vault = Vault::start();
    let project = Project::on(&vault);
    let carriers = "---\npath: sys/auth/approle\ndata: {type: approle}\n---\npath: auth/approle/role/ci\ndata: {token_policies: 'APP, other'}\n---\npath: identity/group/name/ops\ndata: {policies: [tidy]}\n---\npath: identity/entity/name/bot\ndata: {policies: [app]}\n";
    let old = "path \"kv/a\" { capabilities = [\"read\", \"list\"] }\npath \"kv/+/x\" { capabilities = [\"read\"] }\npath \"kv/vip/x\" { capabilities = [\"deny\"] }";
    let tidy = "path \"t\" { capabilities = [\"read\", \"list\"] }";
    project
        .declare(
            declare_policy("app", old)
                + &declare_policy("tidy", tidy)
                + &declare_policy("odd", tidy)
                + &declare_policy("strict", tidy)
                + carriers,
        )
        .apply()
        .exits(0);

    let new = "path \"kv/a\" { capabilities = [\"read\", \"update\"] }\npath \"kv/+/x\" { capabilities = [\"read\"] }\npath \"apps/*\" { capabilities = [\"read\"] }\npath \"sys/mounts/a\" { capabilities = [\"update\", \"sudo\"] }";
    project.declare(
        declare_policy("app", new)
            + &declare_policy("tidy", "{\"path\": {\"/t\": {\"policy\": \"read\"}}}")
            + &declare_policy("odd", "path \"t\" {\n capabilities = [")
            + &declare_policy("strict", "path \"t\" {\n capabilities = [\"read\", \"list\"]\n allowed_parameters = { \"a\" = [] } }")
            + &carriers.replace("[tidy]", "[tidy, app, elsewhere, root]"),
    );
    let comment =
        project.set("VAULT_TOKEN", "").run(&["plan", "--format", "markdown"]).exits(0).stdout;
    let (top, rest) = comment.split_once("#### Changes").unwrap();
    for line in [
        "- **root** in `identity/group/name/ops`: gains the policy `root`",
        "- **sudo, writes to sys/** in `identity/group/name/ops`, `sys/policies/acl/app`: `sys/mounts/a` gains update, sudo",
        "- **deny removed** in `sys/policies/acl/app`: `kv/vip/x` gains read; is no longer denied",
        "- **new wildcard** in `identity/group/name/ops`, `sys/policies/acl/app`: `apps/*` gains read",
        "- **not known:** the policy `sys/policies/acl/odd` cannot be read",
    ] {
        assert!(top.contains(line), "{line} is not in {top}");
    }
    for line in [
        "Access: carried by `auth/approle/role/ci`, `identity/entity/name/bot`, `identity/group/name/ops`",
        "- `kv/a` gains update; loses list",
        "Access: gains the policy `app`, `elsewhere`, `root`",
        "- not known: the policy `elsewhere` is not declared here",
        "Access: no change in access",
        "- `t` has other conditions",
        "- not known: the policy cannot be parsed: expected a name, a value or a closing brace on line 2",
    ] {
        assert!(rest.contains(line), "{line} is not in {rest}");
    }
}
