//! Seeded fuzz tests for Countersign's own parsers. No input may cause a panic, and each test also
//! checks a property of the input that its parser accepts. `scripts/soak` runs many more rounds.

use crate::approval::comment::{self, CommentCommand};
use crate::base::duration;
use crate::base::json::lookup;
use crate::input::config::Config;
use crate::model::address::clean_path;
use crate::model::sources::Module;
use crate::model::template::Template;
use crate::render::markdown::request;
use crate::vault;

/// Fragments that are spliced into the examples.
const PIECES: &[&str] = &[
    "<",
    ">",
    ":",
    ".",
    "/",
    "//",
    "..",
    "*",
    "+",
    "\"",
    "\\",
    "{",
    "}",
    "[",
    "]",
    "=",
    ",",
    "#",
    "?",
    "@",
    "%2f",
    "|",
    "`",
    " ",
    "\t",
    "\n",
    "\r",
    "\0",
    "é",
    "\u{202e}",
    "𝒳",
    "-",
    "0",
    "9999999999999999999999",
    "1e309",
    "h",
    "ms",
    "<<",
    "/*",
    "*/",
    "EOT",
];

/// Calls `check` `rounds` times, each time with one of `examples` edited at random. Setting
/// `SOAK_SEED` chooses the seed and runs 50 times as many rounds.
fn fuzz(examples: &[&str], rounds: usize, mut check: impl FnMut(&str)) {
    let seed = std::env::var("SOAK_SEED").ok().and_then(|seed| seed.parse().ok());
    let mut random = fastrand::Rng::with_seed(seed.unwrap_or(9));
    for _ in 0..rounds * if seed.is_some() { 50 } else { 1 } {
        let mut text: Vec<char> = examples[random.usize(..examples.len())].chars().collect();
        for _ in 0..random.usize(..4) {
            let start = random.usize(..=text.len());
            let end = random.usize(start..=text.len().min(start + 8));
            let piece: Vec<char> = match random.u8(..4) {
                0 => Vec::new(),
                1 => text[start..end].repeat(random.usize(2..40)),
                _ => PIECES[random.usize(..PIECES.len())].chars().collect(),
            };
            text.splice(start..if random.bool() { start } else { end }, piece);
        }
        check(&text.into_iter().collect::<String>());
    }
}

#[test]
fn a_template_prints_as_it_was_written() {
    let reply = serde_json::json!({"a": {"b.c": [1, {"": 2}]}, "a.b": {"c": []}});
    fuzz(&["<name:a.b.c.1>", "<a/b:keys.0>", "<secret:app.key>"], 20_000, |text| {
        if let Some(found) = Template::parse(text) {
            assert_eq!(found.to_string(), text);
            lookup(&reply, &found.key);
        }
    });
}

#[test]
fn a_duration_is_plain_and_adds_up() {
    fuzz(&["90", "1h30m", "1.5h", "30d", "720h0m0s"], 20_000, |text| {
        if let Some(found) = duration::parse(text) {
            assert!(text.trim().chars().all(|c| "0123456789.dhms".contains(c)), "{text:?}");
            let longer = duration::parse(&format!("1h{}", text.trim()));
            assert!(longer.is_none_or(|longer| longer >= found - found / 1000), "{text:?}");
        }
    });
}

#[test]
fn a_path_stays_below_the_api() {
    fuzz(&["sys/policies/acl/a", "/kv/data/a b/"], 20_000, |text| {
        if let Ok(path) = clean_path(text) {
            assert_eq!(clean_path(&path).as_ref(), Ok(&path), "{text:?}");
            assert!(
                path.is_empty()
                    || path
                        .split('/')
                        .all(|segment| !["", ".", ".."].contains(&segment)
                            && !segment.contains('\n')),
                "{text:?}"
            );
        }
    });
}

#[test]
fn a_policy_diff_is_symmetric_and_empty_for_equal_policies() {
    let examples = [
        "path \"a/+/b*\" {\n  capabilities = [\"read\", \"sudo\"] # x\n  allowed_parameters = { \
         \"k\" = [1, true] }\n}\npath \"a/*\" { policy = \"deny\" }",
        "/* c */ name = <<EOT\nx\nEOT\npath \"é/+\"\n{ \"capabilities\" = [\"list\",], }",
        "{\"path\": {\"sys/*\": {\"capabilities\": [\"update\"]}}}",
    ];
    fuzz(&examples, 5_000, |text| {
        assert!(vault::access::of_texts(text, text).paths.is_empty(), "{text:?}");
        let there = vault::access::of_texts(examples[0], text);
        let back = vault::access::of_texts(text, examples[0]);
        assert_eq!(
            there.paths.iter().any(|path| !path.gains.is_empty()),
            back.paths.iter().any(|path| !path.loses.is_empty()),
            "{text:?}"
        );
    });
}

#[test]
fn a_command_is_the_first_thing_in_its_comment() {
    fuzz(
        &[
            "/countersign approve ab12",
            "\n/countersign reject ab12\nwhy",
            "> /countersign approve ab12",
            "/countersign pause a —reason “b c” --for=2h",
        ],
        20_000,
        |text| {
            if let Some(CommentCommand::Approval(Ok(command))) = comment::parse(text) {
                let words: Vec<String> =
                    text.split_whitespace().take(3).map(str::to_lowercase).collect();
                assert_eq!(
                    words,
                    [
                        "/countersign",
                        if command.verb == crate::approval::command::Verb::Approve {
                            "approve"
                        } else {
                            "reject"
                        },
                        &command.plan_id
                    ],
                    "{text:?}"
                );
            }
        },
    );
}

#[test]
fn an_approval_request_yields_only_whole_fingerprints() {
    let id = "0123456789abcdef".repeat(2);
    fuzz(
        &[&format!(
            "| `a` | vault | delete | `{id}` |\nId of the whole set: `{id}`\n<!-- \
             countersign:data e30= -->"
        )],
        5_000,
        |text| {
            let request = request::read(text, None);
            assert!(
                request
                    .rows
                    .iter()
                    .map(|row| row.fingerprint.as_str())
                    .chain(request.set_id.as_deref())
                    .all(|id| id.len() == 32 && text.contains(id)),
                "{text:?}"
            );
        },
    );
}

#[test]
fn a_module_reference_stays_on_its_registry_and_in_its_package() {
    let dir = tempfile::tempdir().unwrap();
    fuzz(
        &["oci://registry.example:5000/acme/net//modules/a", "oci://[::1]/a", "./modules/a"],
        1_000,
        |text| {
            let spec = serde_json::json!({
                "module": {"source": text},
                "varsFrom": [{"secretRef": {"name": text.replace("oci://", ""), "key": "k"}}],
            });
            let manifest = serde_json::json!({
                "apiVersion": "tofu.stackngo.io/v1alpha1",
                "kind": "Workspace",
                "metadata": {"name": "w"},
                "spec": spec,
            });
            std::fs::write(dir.path().join("w.yaml"), manifest.to_string()).unwrap();
            for workspace in
                crate::input::manifest::load(dir.path(), &Config::load(dir.path()).unwrap())
                    .0
                    .workspaces
                    .values()
            {
                assert!(
                    workspace
                        .spec
                        .secrets()
                        .all(|secret| clean_path(&secret.name).as_ref() == Ok(&secret.name)),
                    "{text:?}"
                );
                if let Module::Oci(oci) = &workspace.spec.module {
                    assert!(
                        !oci.registry.contains(['/', '@', '?', '#', '\\'])
                            && !oci.repository.contains(['?', '#', '%', '@']),
                        "{text:?}"
                    );
                    assert!(
                        oci.repository
                            .split('/')
                            .chain(oci.subdirectory.split('/'))
                            .all(|segment| segment != "..")
                            && !oci.subdirectory.starts_with('/'),
                        "{text:?}"
                    );
                }
            }
        },
    );
}
