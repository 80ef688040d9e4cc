//! On random estates, Vault's `sys/capabilities` agrees with every answer, proof and counter-example.

use std::collections::BTreeSet;

use fastrand::Rng;

use super::estate::{CAPABILITIES, Estate, path_in, pattern, pick, rule, seeds};
use crate::support::*;

fn policy(random: &mut Rng) -> String {
    let one = |random: &mut Rng| {
        let some = Vec::from_iter((0..random.usize(1..4)).map(|_| pick(random, &CAPABILITIES)));
        rule(&pattern(random), if random.u8(..4) == 0 { &["deny"] } else { &some })
    };
    (0..random.usize(2..6)).map(|_| one(random)).collect()
}

/// Asks `access who` about some paths. Returns the number of pairs of a principal and a path, and how many of
/// those have any capability.
fn compare_answers(estate: &Estate, random: &mut Rng) -> [usize; 2] {
    let paths = Vec::from_iter((0..60).map(|_| path_in(&pattern(random), random)));
    let ask = |path: &String| {
        estate.project.run(&["access", "who", path, "--format", "json"]).exits(0).json()
    };
    let (answers, mut allowed) = (Vec::from_iter(paths.iter().map(ask)), 0);
    for (name, token) in &estate.tokens {
        for ((path, answer), real) in
            paths.iter().zip(&answers).zip(estate.capabilities(token, &paths))
        {
            let found =
                answer["principals"].as_array().unwrap().iter().find(|own| own["name"] == *name);
            let said: BTreeSet<String> = found
                .map(|own| serde_json::from_value(own["capabilities"].clone()).unwrap())
                .unwrap_or_default();
            assert_eq!(
                said,
                real,
                "{name} on {path}: {answer:#}\n{}",
                estate.project.read("main.yaml")
            );
            allowed += usize::from(!real.is_empty());
        }
    }
    [paths.len() * estate.tokens.len(), allowed]
}

/// Whether the principal has `capability` on each of `paths`, by Vault's word.
fn has(estate: &Estate, name: &str, capability: &str, paths: &[String]) -> Vec<bool> {
    let real = estate.capabilities(&estate.tokens[name], paths);
    real.iter()
        .map(|own| own.contains(capability) || (capability == "any" && !own.is_empty()))
        .collect()
}

/// Paths of `pattern` on which a request can need `capability`. Only a list request goes to a folder.
fn samples(pattern: &str, capability: &str, random: &mut Rng) -> Vec<String> {
    let paths = (0..30).map(|_| path_in(pattern, random));
    paths
        .filter(|path| {
            !path.ends_with('/') || capability == "list" || !pattern.contains(['*', '+'])
        })
        .collect()
}

/// Returns how many claims of each kind were proved, and how many were refuted.
fn compare_proofs(estate: &Estate, random: &mut Rng) -> [usize; 6] {
    let names = Vec::from_iter(estate.tokens.keys().map(String::as_str));
    // A token role can also give a token with fewer policies. `chains` covers that.
    let (of_tokens, logins): (Vec<&str>, Vec<&str>) =
        names.iter().partition(|name| name.starts_with("auth/token"));
    let claim = |n: usize, random: &mut Rng| {
        let (who, capability) =
            (pick(random, &logins), pick(random, &["any", "any", "read", "list", "update"]));
        match n % 9 {
            0..4 => (0, vec![who], capability, pattern(random)),
            4..8 => (1, vec![who], capability, pattern(random)),
            _ => (
                2,
                logins
                    .iter()
                    .copied()
                    .filter(|name| name.starts_with("auth/approle"))
                    .filter(|_| random.u8(..3) == 0)
                    .collect(),
                "any",
                pattern(random),
            ),
        }
    };
    let claims = Vec::from_iter((0..180).map(|n| claim(n, random)));
    let items = claims.iter().map(|(kind, who, capability, path)| match kind {
        2 => json!({"path": path, "only": names.iter().filter(|name| !who.contains(name)).collect::<Vec<_>>()}),
        _ => json!({"who": who[0], (["can", "cannot"][*kind]): {*capability: [path]}}),
    });
    let mut counts = [0; 6];
    for ((kind, who, capability, pattern), failures) in
        claims.iter().zip(estate.verdicts(&Vec::from_iter(items)))
    {
        let context = format!(
            "{kind} {who:?} {capability} {pattern}: {failures:?}\n{}",
            estate.project.read("main.yaml")
        );
        counts[kind * 2 + usize::from(!failures.is_empty())] += 1;
        for failure in &failures {
            assert!(
                !failure.is_unknown
                    && failure.steps.is_empty()
                    && !of_tokens.contains(&&*failure.principal),
                "{context}"
            );
            let is_listed =
                *capability == "any" && failure.path.ends_with('/') && pattern.contains(['*', '+']);
            let real = has(
                estate,
                &failure.principal,
                if is_listed { "list" } else { capability },
                std::slice::from_ref(&failure.path),
            );
            assert_eq!(real, [*kind != 0], "{context}");
        }
        let paths = samples(pattern, capability, random);
        for name in who.iter().filter(|_| failures.is_empty() && !paths.is_empty()) {
            assert!(
                has(estate, name, capability, &paths).iter().all(|has| *has == (*kind == 0)),
                "{paths:?} {context}"
            );
        }
    }
    counts
}

#[test]
fn vault_agrees_with_every_answer_proof_and_counter_example() {
    let mut totals = [0; 8];
    for seed in seeds(4) {
        let mut random = Rng::with_seed(seed);
        let estate = Estate::new(&mut random, policy);
        let counts =
            [&compare_answers(&estate, &mut random)[..], &compare_proofs(&estate, &mut random)]
                .concat();
        totals.iter_mut().zip(counts).for_each(|(total, count)| *total += count);
    }
    println!("questions, allowed; proved and refuted `can`, `cannot`, `only`: {totals:?}");
    assert!(
        totals[0] >= 10_000 && totals[1] >= 1000 && totals.iter().all(|count| *count >= 5),
        "{totals:?}"
    );
}

#[test]
fn an_undeclared_default_is_the_one_that_vault_has() {
    let (vault, project) = (Vault::start(), Project::new());
    let rules = |project: &Project| {
        project.run(&["access", "what", "auth/approle/role/a", "--format", "json"]).exits(0).json()
    };
    let assumed = rules(project.declare("{path: auth/approle/role/a, data: {}}"));
    let real = json!({"path": "sys/policies/acl/default", "data": {"policy": vault.text("sys/policies/acl/default", "/policy")}});
    assert_eq!(assumed, rules(project.write("default.yaml", real.to_string())));
    assert!(assumed["principals"][0]["via"].as_array().unwrap().len() > 15);
}
