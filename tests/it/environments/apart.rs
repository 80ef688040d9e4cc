//! Each environment has its own settings, documents, state, keys, variables and Vault.

use crate::support::forge::Flavor;
use crate::support::organisation::{Organisation, TWO, variable};
use crate::support::tofu::{NETWORK, workspace};
use crate::support::*;

#[test]
fn an_environment_adds_its_layer_and_gets_only_its_documents() {
    let project = Project::new();
    project.write(
        "countersign.yaml",
        "variables: {db: {host: a, port: 1}, tags: [x, y]}\napproval: {required: 2}\n\
         environments:\n  dev:\n  prod: {after: dev, variables: {db: {host: b}, tags: [z]}, approval: {vault: manual}}",
    );
    project.module("app", NETWORK).declare(
        "path: auth/token/roles/<var:environment>\ndata: {db: '<var:db>', tags: '<var:tags>'}\n"
            .to_owned()
            + &policy("same-name", "read")
            + "environments: [dev]\n"
            + &policy("same-name", "list")
            + "environments: [prod]\n"
            + &workspace("app", "vars: {cidr: a}")
                .replace("name: app", "name: app, environments: [prod]"),
    );
    let all = project.run(&["render", "--format", "json"]).exits(0).json()["environments"].clone();
    let first = |name: &str| all[name]["manifests"][0]["manifest"].clone();
    assert_eq!(
        first("dev"),
        json!({"path": "auth/token/roles/dev", "data": {"db": {"host": "a", "port": 1}, "tags": ["x", "y"]}})
    );
    assert_eq!(
        first("prod"),
        json!({"path": "auth/token/roles/prod", "data": {"db": {"host": "b", "port": 1}, "tags": ["z"]}})
    );
    project
        .run(&["validate"])
        .exits(0)
        .says("Valid in dev: 2 Vault resources, 0 Workspaces")
        .says("Valid in prod: 2 Vault resources, 1 Workspace");

    let plans = project.plan()["environments"].clone();
    assert_eq!(
        (&plans["dev"]["changes"][0]["gated"], &plans["prod"]["changes"][0]["gated"]),
        (&json!(false), &json!(true))
    );
    let mut alone = project
        .set("COUNTERSIGN_ENV", "prod")
        .run(&["plan", "--env", "dev", "--format", "json"])
        .exits(0)
        .json();
    alone.as_object_mut().unwrap().remove("format_version");
    alone
        .as_object()
        .unwrap()
        .iter()
        .for_each(|(field, value)| assert_eq!(&plans["dev"][field], value));
    assert_eq!(project.plan()["changes"].as_array().unwrap().len(), 3);
    let status =
        project.set("COUNTERSIGN_ENV", "").run(&["status", "--format", "json"]).exits(0).json();
    assert!(
        status["environments"]["prod"]["waiting"].as_str().unwrap().contains("`dev`"),
        "{status:#}"
    );
}

#[test]
fn mistakes_in_the_environments_are_reported_together_and_nothing_guesses_one() {
    let project = Project::new();
    project.declare(policy("p", "read")).write(
        "countersign.yaml",
        "environments:\n  a: {after: b}\n  b: {after: a}\n  prod: {after: stagng, promotion: by-hand}\n  staging: {state: {store: git}}\n  token: {}\n  eu-1: {}\n  eu.1: {}",
    );
    project
        .run(&["validate"])
        .exits(1)
        .says("`after` has a cycle: a -> b -> a")
        .says("promotion")
        .says("countersign.yaml:5")
        .says("cannot be named `token`")
        .says("would both end in `_EU_1`");
    project
        .write("countersign.yaml", "environments: {staging: {}, prod: {after: stagng}}")
        .run(&["validate"])
        .exits(1)
        .says("did you mean `staging`");
    project
        .write("countersign.yaml", "environments: {a: {project: x}, b: {project: x}}")
        .run(&["validate"])
        .exits(1)
        .says("would share the state `x`");

    project
        .write("countersign.yaml", TWO)
        .run(&["plan", "--env", "prdo"])
        .exits(1)
        .says("did you mean `prod`");
    for command in
        ["apply", "refresh", "state init", "state forget p", "state rekey", "output app", "import"]
    {
        project
            .run(&Vec::from_iter(command.split(' ')))
            .exits(1)
            .says("pass `--env NAME`")
            .says("dev, prod");
    }
    assert!(!project.dir.join(".countersign/state").exists());
    project
        .remove("countersign.yaml")
        .run(&["apply", "--env", "prod"])
        .exits(1)
        .says("this project has no environments");
}

#[test]
fn one_environments_key_and_address_do_not_work_for_another() {
    let all = Organisation::new(Flavor::GitHub, TWO);
    all.push_to_main(|files| _ = files.declare(policy("p", "read")));
    all.apply("dev").exits(0).says(&all.vault("dev").proxy.url);
    assert_eq!(all.having("sys/policies/acl/p"), ["dev"]);
    all.job_of("dev").run(&["apply", "--env", "prod"]).exits(1).says("COUNTERSIGN_STATE_KEY_PROD");
    let dev_key = all.laptop.var("COUNTERSIGN_STATE_KEY_DEV");
    all.job_of("prod")
        .set("COUNTERSIGN_STATE_KEY_PROD", &dev_key)
        .run(&["apply"])
        .exits(1)
        .says("wrong key");

    let job = all.job_of("prod");
    let address = format!("after: dev, vault: {{address: '{}'}}", all.vault("prod").proxy.url);
    job.edit("countersign.yaml", "after: dev", &address)
        .set("VAULT_ADDR_PROD", "")
        .set("VAULT_ADDR", &all.vault("dev").proxy.url);
    all.vault("dev").proxy.take();
    job.run(&["apply", "--skip-order"])
        .exits(1)
        .says("VAULT_ADDR")
        .says(&all.vault("prod").proxy.url);
    job.set("VAULT_ADDR", &format!("{}/other", all.vault("prod").proxy.url))
        .run(&["apply"])
        .exits(1)
        .says("/other");
    assert!(all.vault("dev").proxy.take().is_empty(), "prod's token went to dev's server");

    // The variable with the suffix wins, and `doctor` warns of a plain one that is used.
    let job = all.job_of("prod");
    job.set("COUNTERSIGN_STATE_KEY", &dev_key)
        .set("VAULT_TOKEN", "wrong")
        .run(&["doctor"])
        .exits(0)
        .lacks("no suffix");
    job.set("VAULT_TOKEN", &all.vault("prod").token).set("VAULT_TOKEN_PROD", "");
    job.run(&["doctor"]).exits(0).says("VAULT_TOKEN has no suffix").says("ok: order");
    all.run(&job).exits(0).says(&all.vault("prod").proxy.url);
    assert_eq!(all.having("sys/policies/acl/p"), ["dev", "prod"]);
}

#[test]
fn secrets_and_tofu_get_only_their_own_environments_variables() {
    let all = Organisation::new(Flavor::GitHub, TWO);
    let laptop = &all.laptop;
    for name in &all.names {
        laptop.set(&variable("COUNTERSIGN_SECRET_APP__KEY", name), &format!("secret-of-{name}"));
        laptop.set(&variable("AWS_PROFILE", name), &format!("profile-of-{name}"));
        laptop.set(&variable("GITHUB_APP_PEM", name), &format!("pem-of-{name}"));
        laptop.set(&format!("COPY_{}_OF_TOKEN", name.to_uppercase()), &all.vault(name).token);
    }
    laptop
        .set("COUNTERSIGN_SECRET_APP__SHARED", "for-all")
        .wrap_tofu(&format!("env >> {}", laptop.cloud()));
    let secret = "---\npath: secret/data/a\ndata: {data: {own: '<secret:app.key>', shared: '<secret:app.shared>'}}";
    all.push_to_main(|files| {
        _ = files.module("net", NETWORK).declare(workspace("net", "vars: {cidr: a}") + secret);
    });
    for (own, other) in [("dev", "prod"), ("prod", "dev")] {
        std::fs::write(laptop.cloud(), "").unwrap();
        all.run_in(own, &["apply"]).exits(0);
        assert_eq!(
            all.vault(own).get("secret/data/a")["data"],
            json!({"own": format!("secret-of-{own}"), "shared": "for-all"})
        );
        let seen = laptop.read(laptop.cloud());
        assert!(
            seen.contains(&format!("AWS_PROFILE=profile-of-{own}"))
                && !seen.contains(&format!("-of-{other}")),
            "{seen}"
        );
        assert_hidden(
            &[
                &all.vault(other).token,
                &laptop.var(&variable("COUNTERSIGN_STATE_KEY", own)),
                "secret-of-",
            ],
            &seen,
        );
    }
    laptop.write(
        "dev.yaml",
        "path: secret/data/b\nenvironments: [dev]\ndata: {a: '<secret:other.key-prod>'}",
    );
    laptop.run(&["validate"]).exits(1).says("which is a variable of `prod`");
    laptop.remove("dev.yaml");
    // `app.key-prod` would be read from the variable that gives `app.key` in prod.
    laptop
        .change("app.shared", "app.key-prod")
        .run(&["validate"])
        .exits(1)
        .says("COUNTERSIGN_SECRET_APP__KEY_PROD");
}

#[test]
fn local_state_and_keys_are_kept_for_each_environment() {
    let (dev, prod, project) = (Vault::start(), Vault::start(), Project::new());
    for (name, vault) in [("dev", &dev), ("prod", &prod)] {
        project
            .set(&variable("VAULT_ADDR", name), &vault.address)
            .set(&variable("VAULT_TOKEN", name), &vault.token);
    }
    let apply = |name| project.run(&["apply", "--env", name]);
    project.write("countersign.yaml", TWO).declare(policy("p", "read"));
    apply("prod").exits(3).says("`dev`, which has no state yet");
    apply("dev").exits(0);
    // Outside Git, the files' contents stand for the commit.
    project.change("read", "list");
    apply("prod").exits(3).says("the files as they are now");
    project.change("list", "read");
    apply("prod").exits(0);
    project.assert_settled();
    assert!(dev.has("sys/policies/acl/p") && prod.has("sys/policies/acl/p"));
    let keys = ["dev", "prod"].map(|name| project.read(format!(".countersign/state.{name}.key")));
    assert!(keys[0] != keys[1] && keys.iter().all(|key| key.contains("AGE-SECRET")));
}

#[test]
fn a_misspelt_variable_of_an_environment_is_warned_of() {
    let project = Project::new();
    let config = "variables: {ttl: 1h, db: {host: a}}\nenvironments: {dev: {}, prod: {variables: {tll: 1m, db: {hots: b}, own: c}}}";
    project.write("countersign.yaml", config).declare("path: a/b\ndata: {a: '<var:ttl> <var:db.host>'}\n---\npath: a/<var:own>\nenvironments: [prod]\ndata: {}");
    project
        .comment()
        .says("`tll` replaces none")
        .says("did you mean `ttl`")
        .says("`db.hots`")
        .lacks("`own`");
    project.change("[prod]", "[]").run(&["validate"]).exits(1).says("`environments` is empty");
}
