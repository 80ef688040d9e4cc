//! Where modules come from: real registries, and local folders.

use std::sync::Mutex;

use base64::Engine;

use crate::support::forge::gitea::{self, Gitea};
use crate::support::forge::{Flavor, Team};
use crate::support::registry::{self, PASSWORD, Registry, USER, zip_of};
use crate::support::server::{Proxy, Response, Server};
use crate::support::tofu::{NETWORK, workspace, workspace_of};
use crate::support::*;

fn says(word: &str) -> String {
    format!("output \"word\" {{ value = \"{word}\" }}\n")
}

fn from(host: &str, name: &str, version: &str) -> String {
    format!("source: 'oci://{host}/{name}', pullSecretRef: {{name: registry}}, {version}")
}

fn with_login(project: &Project) -> &Project {
    project
        .set("COUNTERSIGN_SECRET_REGISTRY__USERNAME", USER)
        .set("COUNTERSIGN_SECRET_REGISTRY__PASSWORD", PASSWORD)
}

#[test]
fn two_workspaces_go_from_pull_request_to_deletion_after_their_registry_is_gone() {
    let (team, registry) = (Team::new(Flavor::GitHub, ""), Registry::start());
    let laptop = with_login(&team.laptop).set("COUNTERSIGN_SECRET_APP__SSH_KEY", "ssh-key-canary");
    registry.push_zip("acme/network:1.10", &[("main.tf", NETWORK)]);
    let digest = registry.push_zip(
        "acme/server:1",
        &[(
            "main.tf",
            &(laptop.file_module("server")
                + "variable \"ssh\" {}\nresource \"terraform_data\" \"key\" { input = var.ssh }\n"),
        )],
    );
    let inputs = "varsFrom: [{workspaceOutputRef: {name: network, output: subnet_id}, varName: content, default: mock}, {secretRef: {name: app, key: ssh-key}, varName: ssh}]";
    let network = workspace_of(
        "network",
        &from(&registry.host, "acme/network", "tag: 1.10"),
        "vars: {cidr: a}, deletionPolicy: Destroy",
    );
    let app = workspace_of(
        "app",
        &from(&registry.host, "acme/server", &format!("digest: '{digest}'")),
        &format!("dependsOn: [{{name: network}}], deletionPolicy: Destroy, {inputs}"),
    );

    let pull = team.propose(|files| _ = files.declare(network + &app));
    team.assert_comment(
        pull,
        "plan",
        "<code>app</code> (Workspace): 2 to add, 0 to change, 0 to destroy; provisional",
    );
    team.assert_comment(pull, "plan", "acme/network:1.10@sha256:");
    team.merge_and_apply(pull).exits(0);
    assert_eq!(json!(laptop.in_cloud("server")), laptop.output("network", "subnet_id"));

    drop(registry);
    laptop.set("COUNTERSIGN_SECRET_APP__SSH_KEY", "");
    let removal = team.propose(|files| _ = files.declare(""));
    team.assert_comment(removal, "plan", "**delete** `local_file.it` in `app`");
    team.approve(removal);
    team.merge_and_apply(removal).exits(0).says("2 applied");
    assert_eq!((laptop.in_cloud("server"), laptop.status("network")), (None, Value::Null));
    let published = [
        team.comments(pull, "").concat(),
        team.comments(removal, "").concat(),
        team.transcript.borrow().clone(),
        every_object(&laptop.home.path().join("remote.git"), "countersign-state"),
    ];
    assert_hidden(&["ssh-key-canary", PASSWORD], &published.concat());
}

#[test]
fn every_layout_is_read_and_a_moved_tag_is_a_change() {
    let (registry, project) = (Registry::start(), Project::new());
    let calls_sibling = "module \"inner\" { source = \"../inner\" }\noutput \"word\" { value = module.inner.word }\n";
    registry.push_zip(
        "zip:latest",
        &[("modules/outer/main.tf", calls_sibling), ("modules/inner/main.tf", &says("zip"))],
    );
    registry.push("folder:1", &[("module/main.tf", says("folder").as_bytes())], &["module"]);
    let source = Project::new();
    Run::of(tool("tar").current_dir(&source.write("main.tf", says("flux")).dir).args([
        "-czf",
        "../flux.tgz",
        ".",
    ]))
    .exits(0);
    registry.push(
        "flux:1",
        &[("flux.tgz", &std::fs::read(source.home.path().join("flux.tgz")).unwrap())],
        &["flux.tgz:application/vnd.cncf.flux.content.v1.tar+gzip"],
    );

    let layouts = [
        ("zip", "zip//modules/outer", ""),
        ("folder", "folder", "tag: 1"),
        ("flux", "flux", "tag: 1"),
    ];
    with_login(&project)
        .declare(
            layouts
                .map(|(name, path, version)| {
                    workspace_of(name, &from(&registry.host, path, version), "")
                })
                .concat(),
        )
        .apply()
        .exits(0);
    for (name, ..) in layouts.iter() {
        assert_eq!(project.output(name, "word"), *name);
    }
    project.forbid_tofu().assert_settled();

    let digest = registry.push_zip("flux:1", &[("main.tf", &says("moved"))]);
    project.allow_tofu().run(&["plan"]).exits(0).says(&digest).says("1 to update");
}

#[test]
fn dockers_config_logs_in_and_a_pinned_module_comes_from_the_cache() {
    let (registry, project) = (Registry::start(), Project::new());
    let digest = registry.push_zip("a:1", &[("main.tf", &says("a"))]);
    project
        .declare(workspace_of(
            "a",
            &format!("source: 'oci://{}/a', digest: '{digest}'", registry.host),
            "",
        ))
        .run(&["plan"])
        .exits(1)
        .says("main.yaml:5")
        .says("refused")
        .says("pullSecretRef");
    let login = |password: &str| {
        json!({"auths": {&registry.host: {"auth": base64::prelude::BASE64_STANDARD.encode(format!("{USER}:{password}"))}}}).to_string()
    };
    project
        .write("../.docker/config.json", login("wrong-password"))
        .run(&["plan"])
        .exits(1)
        .says("check the user name and password")
        .lacks("wrong-password");
    project.write("../.docker/config.json", login(PASSWORD)).run(&["plan"]).exits(0);
    drop(registry);
    project.apply().exits(0);
}

#[test]
fn dockers_credential_helper_wins_over_a_stale_login_and_any_form_of_the_host_is_found() {
    let (registry, project) = (Registry::start(), Project::new());
    registry.push_zip("a:1", &[("main.tf", &says("a"))]);
    project.declare(workspace_of(
        "a",
        &format!("source: 'oci://{}/a', tag: '1'", registry.host),
        "",
    ));
    project.install(
        "docker-credential-test",
        &format!("cat >/dev/null; echo '{}'", json!({"Username": USER, "Secret": PASSWORD})),
    );
    let login = |password: &str| json!({"auth": base64::prelude::BASE64_STANDARD.encode(format!("{USER}:{password}"))});
    let stale = json!({&registry.host: login("stale-password")});
    let configs = [
        json!({"auths": stale, "credsStore": "test"}),
        json!({"auths": stale, "credHelpers": {&registry.host: "test"}}),
        json!({"auths": {format!("https://{}/v2/", registry.host): login(PASSWORD)}}),
        json!({"auths": {&registry.host: login(PASSWORD)}, "credsStore": "not-installed"}),
    ];
    for config in configs {
        project
            .write("../.docker/config.json", config.to_string())
            .run(&["plan"])
            .exits(0)
            .lacks(PASSWORD);
    }
}

#[test]
fn a_registry_that_asks_for_a_bearer_token_works() {
    let (gitea, project) = (Gitea::start(), Project::new());
    let host = gitea.url.trim_start_matches("http://");
    registry::push(
        &format!("{host}/team/a:1"),
        (gitea::BOT, gitea::PASSWORD),
        &[("a.zip", &zip_of(&[("main.tf", &says("bearer"))]))],
        &["a.zip:archive/zip"],
    );
    project
        .set("COUNTERSIGN_SECRET_REGISTRY__USERNAME", gitea::BOT)
        .set("COUNTERSIGN_SECRET_REGISTRY__PASSWORD", gitea::PASSWORD);
    project.declare(workspace_of("a", &from(host, "team/a", "tag: 1"), "")).apply().exits(0);
    assert_eq!(project.output("a", "word"), "bearer");
}

#[test]
fn a_package_that_is_wrong_escapes_or_is_too_large_is_refused() {
    let (registry, project) = (Registry::start(), Project::new());
    let refused = |host: &str, name: &str, version: &str, words: &str| {
        _ = with_login(&project)
            .declare(workspace_of("a", &from(host, name, version), ""))
            .apply()
            .exits(1)
            .says(words);
    };
    registry.push_zip("escapes:1", &[("main.tf", ""), ("../../outside.tf", "")]);
    refused(&registry.host, "escapes", "tag: 1", "leads out of its folder");
    registry.push_zip("large:1", &[("main.tf", &" ".repeat(129 << 20))]);
    refused(&registry.host, "large", "tag: 1", "limit of 128 MiB");
    registry.push("text:1", &[("a.txt", b"a")], &["a.txt:text/plain"]);
    refused(&registry.host, "text", "tag: 1", "not a module package");
    refused(&registry.host, "text", "tag: 2", "cannot pull");

    let digest = registry.push_zip("a:1", &[("main.tf", &says("a"))]);
    let proxy = Proxy::to(&format!("http://{}", registry.host));
    for (part, version) in
        [("/manifests/", format!("digest: '{digest}'")), ("/blobs/", "tag: 1".into())]
    {
        proxy.intercept(move |request, pass| {
            let mut response = pass();
            response.body.extend(request.path().contains(part).then_some(b' '));
            response
        });
        refused(proxy.url.trim_start_matches("http://"), "a", &version, "digest mismatch");
    }
}

#[test]
fn a_local_module_brings_what_tofu_would_read_and_any_of_it_is_an_input() {
    let project = Project::new();
    let module = "variable \"word\" {}\nmodule \"shared\" { source = \"../shared\" }\noutput \"all\" { value = \"${var.word} ${module.shared.word} ${file(\"${path.module}/../texts/a.txt\")}\" }\n";
    project
        .write(".gitignore", "*.tfvars\n")
        .write("app/prod.auto.tfvars", "word = \"tfvars\"")
        .write("app/s3.tfstate.tf", module)
        .module("shared", says("one"))
        .write("texts/a.txt", "text");
    project.declare(workspace("app", "")).apply().exits(0);
    assert_eq!(project.output("app", "all"), "tfvars one text");
    project
        .edit("shared/main.tf", "one", "two")
        .change("app}, }", "app}, vars: {word: '${ours}'}}")
        .apply()
        .exits(0);
    project.write("texts/a.txt", "edited").apply().exits(0);
    assert_eq!(project.output("app", "all"), "${ours} two edited");
}

/// A registry in front of `registry` that gives out tokens for `identity-canary`, each good for one
/// request, and that first gives the answers in `troubles`.
fn token_registry(registry: &Registry, troubles: Vec<Response>) -> Server {
    let (host, troubles) = (registry.host.clone(), Mutex::new(troubles));
    let issued = Mutex::new(Vec::<String>::new());
    Server::start(move |request| {
        let mut issued = issued.lock().unwrap();
        if request.path() == "/token" {
            let form = String::from_utf8_lossy(&request.body);
            let wanted = [
                "grant_type=refresh_token",
                "refresh_token=identity-canary",
                "scope=repository%3Aa%3Apull",
            ];
            if request.method != "POST" || !wanted.iter().all(|part| form.contains(part)) {
                return Response::json(
                    401,
                    json!({"errors": [{"code": "UNAUTHORIZED", "message": "the refresh token has expired"}]}),
                );
            }
            issued.push(format!("token-{}", fastrand::u64(..)));
            return Response::json(200, json!({"access_token": issued.last()}));
        }
        if issued
            .pop()
            .is_none_or(|token| request.header("authorization") != format!("Bearer {token}"))
        {
            let challenge = format!(
                "Bearer realm=\"http://{}/token\",service=\"test\"",
                request.header("host")
            );
            return Response::bytes(401, "").with("www-authenticate", challenge);
        }
        troubles.lock().unwrap().pop().unwrap_or_else(|| {
            let asked = http()
                .get(format!("http://{host}{}", request.path()))
                .header("accept", request.header("accept"));
            let reply = asked.basic_auth(USER, Some(PASSWORD)).send().unwrap();
            Response::bytes(reply.status().as_u16(), reply.bytes().unwrap())
        })
    })
}

#[test]
fn an_identity_token_logs_in_troubles_are_retried_and_errors_are_in_the_registrys_words() {
    let registry = Registry::start();
    registry.push_zip("a:1", &[("main.tf", &says("a"))]);
    let limit = |seconds: u32| {
        let errors =
            json!({"errors": [{"code": "TOOMANYREQUESTS", "message": "pull limit reached"}]});
        Response::json(429, errors).with("retry-after", seconds)
    };
    let plan = |troubles, token: &str, tag: &str| {
        let (front, project) = (token_registry(&registry, troubles), Project::new());
        let host = front.url.trim_start_matches("http://");
        project.set(
            "DOCKER_AUTH_CONFIG",
            &json!({"auths": {host: {"identitytoken": token}}}).to_string(),
        );
        project
            .declare(workspace_of("a", &format!("source: 'oci://{host}/a', tag: '{tag}'"), ""))
            .run(&["plan"])
            .lacks("canary")
    };
    let passing =
        vec![limit(0), Response::bytes(503, ""), Response::bytes(401, ""), Response::none()];
    plan(passing, "identity-canary", "1").exits(0);
    plan(vec![limit(21_600)], "identity-canary", "1")
        .exits(1)
        .says("429")
        .says("pull limit reached");
    plan(Vec::new(), "other-canary", "1").exits(1).says("the refresh token has expired");
    plan(Vec::new(), "identity-canary", "2").exits(1).says("MANIFEST_UNKNOWN");
}

#[test]
fn a_link_to_a_link_in_a_package_is_followed_and_one_that_leads_out_is_refused() {
    let (registry, project, source) = (Registry::start(), Project::new(), Project::new());
    let push = |tag: &str| {
        Run::of(tool("tar").current_dir(&source.dir).args(["-czf", "../m.tgz", "."])).exits(0);
        let bytes = std::fs::read(source.home.path().join("m.tgz")).unwrap();
        registry.push(
            &format!("a:{tag}"),
            &[("m.tgz", &bytes)],
            &["m.tgz:application/vnd.cncf.flux.content.v1.tar+gzip"],
        );
        with_login(&project)
            .declare(workspace_of("a", &from(&registry.host, "a", &format!("tag: {tag}")), ""))
            .apply()
    };
    source.write("text/real", says("linked")).link("text/hop", "real").link("a.tf", "text/hop");
    push("1").exits(0);
    assert_eq!(project.output("a", "word"), "linked");
    source.link("b.tf", "../../outside");
    push("2").exits(1).says("leads out of its folder: b.tf");
}
