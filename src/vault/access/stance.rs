//! What following escalation finds: the tokens that a principal can get, and the chains that lead there.

use std::rc::Rc;

use super::acl::Acl;
use super::estate::{Estate, Id};
use super::part::Sort;
use super::token::Token;

/// The requests that lead to something.
#[derive(Clone, Default)]
pub struct Chain {
    pub steps: Vec<String>,
    /// Why the chain may not work.
    pub doubt: Option<String>,
}

impl Chain {
    pub fn then(&self, step: String) -> Self {
        Self { steps: [&self.steps[..], &[step]].concat(), doubt: self.doubt.clone() }
    }

    pub fn doubting(self, doubt: Option<String>) -> Self {
        Self { doubt: self.doubt.or(doubt), ..self }
    }

    /// This chain, and then the steps of `other` that it lacks.
    pub fn and(&self, other: &Self) -> Self {
        let further = other.steps.iter().filter(|step| !self.steps.contains(step));
        further
            .fold(self.clone(), |chain, step| chain.then(step.clone()))
            .doubting(other.doubt.clone())
    }
}

/// A token that the principal has, or can get.
#[derive(Clone, Default)]
pub struct Stance {
    pub token: Token,
    /// The principal that the token is a login of.
    pub principal: Option<Id>,
    /// The policies that the token has through its entity. `None` if it may have no entity.
    pub entity: Option<Token>,
    pub chain: Chain,
}

impl Stance {
    /// A login as the principal `id`.
    pub fn login(estate: &Estate, id: Id, chain: Chain) -> Self {
        let entity = match estate.principals[id].sort {
            Sort::Token | Sort::TokenRole => None,
            Sort::Entity | Sort::Group => Some(estate.token(id)),
            _ => Some(estate.inherited(id)),
        };
        Self { token: estate.token(id), principal: Some(id), entity, chain }
    }
}

/// Tells one set of policies from another.
pub fn identity(token: &Token) -> Vec<*const Acl> {
    token.policies().iter().map(Rc::as_ptr).collect()
}

/// The power to add any policy of a namespace to a token.
#[derive(Clone)]
pub struct Choice {
    pub namespace: String,
    pub token: Token,
    pub chain: Chain,
}

impl Choice {
    pub fn of(&self, policy: Rc<Acl>) -> Stance {
        let chain = self.chain.then(format!("take the policy `{}` with that", policy.name()));
        Stance { token: self.token.with([policy]), chain, ..Stance::default() }
    }
}

/// All that a principal can get.
#[derive(Default)]
pub struct Reach {
    /// The first is the principal's own token. Shorter chains come first.
    pub stances: Vec<Stance>,
    pub choices: Vec<Choice>,
    /// The chains that lead to something unknown.
    pub unknown: Vec<Chain>,
}

impl Reach {
    pub fn chains(&self) -> impl Iterator<Item = &Chain> {
        let of_stances = self.stances.iter().map(|stance| &stance.chain);
        of_stances.chain(self.choices.iter().map(|choice| &choice.chain)).chain(&self.unknown)
    }
}
