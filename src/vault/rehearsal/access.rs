//! Asks the access tests of a throwaway server, with a real token for each principal.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::json;

use crate::base::error::{Place, Result};
use crate::base::retry::Repeat;
use crate::model::address::Address;
use crate::model::capabilities::Capabilities;
use crate::model::claim::{Claim, Statement};
use crate::model::finding::{Finding, FindingKind};
use crate::model::rehearsal::{Rehearsal, Skip};
use crate::vault::access::estate::{Estate, Id};
use crate::vault::access::proof::Prover;
use crate::vault::access::region::Region;
use crate::vault_api::Client;

/// Whether a principal has one of some capabilities on one path.
struct Question<'c> {
    claim: &'c (Claim, Place),
    path: String,
    capabilities: Capabilities,
}

/// Adds the answers to `result`. `is_on_server` says whether the resource of some name was set up.
pub async fn ask(
    client: &Client,
    estate: &Estate,
    claims: &[(Claim, Place)],
    is_on_server: &dyn Fn(&str) -> bool,
    result: &mut Rehearsal,
) -> Result<()> {
    let mut skipped = BTreeSet::new();
    for (id, questions) in questions(estate, claims) {
        let (name, token) = (&estate.principals[id].name, estate.token(id));
        let is_missing = |policy| estate.resource_of(policy).is_some_and(|own| !is_on_server(own));
        let policies = token.policies().iter().map(|policy| &policy.id);
        let obstacle = if token.unknowns().next().is_some() || policies.clone().any(is_missing) {
            Some("has policies that the throwaway server does not have")
        } else {
            policies
                .clone()
                .any(|(namespace, _)| !namespace.is_empty())
                .then_some("is in a namespace")
        };
        if let Some(why) = obstacle {
            skipped.extend(
                questions.iter().map(|own| (own.claim.0.test.clone(), format!("`{name}` {why}"))),
            );
            continue;
        }
        let granted =
            answers(client, policies.map(|(_, name)| name.as_str()).collect(), &questions).await?;
        result.access_questions += questions.len();
        let mut refuted = BTreeSet::new();
        for Question { claim: (claim, place), path, capabilities } in &questions {
            let has = granted.get(path).copied().unwrap_or_default() & *capabilities;
            if has.is_empty() != claim.keeps_out() && refuted.insert(claim) {
                let has =
                    if has.is_empty() { format!("no {capabilities}") } else { has.to_string() };
                result.findings.push(Finding {
                    name: claim.test.clone(),
                    kind: FindingKind::Rehearsal,
                    message: format!("the server gives a token of `{name}` {has} on `{path}`, but the test says: {claim}"),
                    fields: Vec::new(),
                    place: Some(place.clone()),
                });
            }
        }
    }
    result.skipped.extend(skipped.into_iter().map(|(name, reason)| Skip { name, reason }));
    Ok(())
}

/// One path for each way in which a principal's rules divide a claim's pattern. A rule with a template
/// needs a real entity, so the paths that one may decide are left to the proof.
fn questions<'c>(estate: &Estate, claims: &'c [(Claim, Place)]) -> BTreeMap<Id, Vec<Question<'c>>> {
    let (prover, mut questions) = (Prover::new(estate), BTreeMap::<_, Vec<_>>::new());
    for claim in claims {
        let region = Region::of(&claim.0.path);
        let (ids, wanted) = match &claim.0.says {
            Statement::Can { who, capability } | Statement::Cannot { who, capability } => (
                Vec::from_iter(estate.id(who)),
                Capabilities::named(capability).unwrap_or_default(),
            ),
            Statement::Only { allowed, trusted } => {
                (prover.others(&region, &(allowed | trusted)).collect(), Capabilities::ALL)
            }
        };
        for id in ids {
            let token = estate.token(id);
            let decisions = token.across(&region).unwrap_or_default();
            let plain = decisions
                .iter()
                .filter(|own| own.templated.is_empty() && own.possible.has_any(wanted));
            let asked = plain.map(|own| Question {
                claim,
                path: own.text(),
                capabilities: wanted & own.possible,
            });
            questions.entry(id).or_default().extend(asked.filter(|own| !own.path.is_empty()));
        }
    }
    questions
}

/// What a new token with `policies` may do on the path of each question.
async fn answers(
    client: &Client,
    policies: Vec<&str>,
    questions: &[Question<'_>],
) -> Result<BTreeMap<String, Capabilities>> {
    // A token that lists no policy would get its maker's.
    let policies = if policies.is_empty() { vec!["no-such-policy"] } else { policies };
    let body = json!({"policies": policies, "no_default_policy": !policies.contains(&"default")});
    let made = client.post(&Address::root("auth/token/create"), &body, Repeat::Safe).await?;
    let paths = Vec::from_iter(BTreeSet::from_iter(questions.iter().map(|own| own.path.as_str())));
    let granted = client.capabilities_of(made["auth"]["client_token"].as_str(), "", &paths).await?;
    let named =
        |name: &String| Capabilities::named(if name == "root" { Capabilities::ANY } else { name });
    Ok(granted
        .into_iter()
        .map(|(path, names)| (path, names.iter().filter_map(named).collect()))
        .collect())
}
