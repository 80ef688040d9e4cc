//! A change: what a plan shows for one node.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::rc::Rc;

use serde::{Deserialize, Serialize};

use super::access::Access;
use super::alarm::Alarm;
use super::diff::{Addresses, Counts, Field, ResourceChange};
use super::drift::Drift;
use super::facts::Facts;
use super::ids::{Fingerprint, NodeId, NodeName, UnitId};
use super::pause::Pause;
use super::rules::{CheckRun, Needs};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ChangeKind {
    #[default]
    Vault,
    Workspace,
    Settings,
}

impl ChangeKind {
    pub fn node(self, name: &NodeName) -> NodeId {
        match self {
            Self::Vault => NodeId::Resource(name.clone()),
            Self::Workspace => NodeId::Workspace(name.clone()),
            Self::Settings => NodeId::Settings,
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Action {
    Create,
    #[default]
    Update,
    Replace,
    Rename,
    Read,
    Delete,
    Forget,
    /// Only a rotation has this action and the next.
    Rotate,
    Revoke,
}

impl Action {
    /// The verb and its past participle, such as "create" and "created".
    pub fn words(self) -> (&'static str, &'static str) {
        match self {
            Self::Create => ("create", "created"),
            Self::Update => ("update", "updated"),
            Self::Replace => ("replace", "replaced"),
            Self::Rename => ("rename", "renamed"),
            Self::Read => ("read", "read"),
            Self::Delete => ("delete", "deleted"),
            Self::Forget => ("forget", "forgotten"),
            Self::Rotate => ("rotate", "rotated"),
            Self::Revoke => ("revoke", "revoked"),
        }
    }
}

impl fmt::Display for Action {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.words().0)
    }
}

/// Why a change is in the plan. Grants and held changes store it, so its variants are part of the
/// state format.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Cause {
    /// A manifest or the config was edited.
    #[default]
    Manifest,
    /// The change is a repair: it undoes something that was changed outside Countersign.
    Drift,
    /// A credential's `rotate` asks for a new one.
    Rotation,
}

impl Cause {
    /// Whether someone's commit brought the change. Every command's plan shows such a change, and
    /// a run that only repairs drift leaves it alone.
    pub fn is_edit(self) -> bool {
        match self {
            Self::Manifest => true,
            Self::Drift | Self::Rotation => false,
        }
    }
}

/// How sure the plan is that a change will run as shown.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Certainty {
    #[default]
    Exact,
    /// A Vault resource that is sent again only if the value of one of its templates has changed.
    FollowUp,
    /// A Workspace whose inputs are not all known yet. It is planned again before it runs.
    Provisional,
    /// A provisional Workspace that was previewed with truly unknown inputs. An approval of this
    /// outline covers each real plan that merely fills in the unknowns.
    Outline,
}

/// What a change destroys that reverting it would not bring back.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Loss {
    #[default]
    Nothing,
    /// Data, keys or infrastructure. Users see such a change marked as "destructive".
    Data,
    /// Infrastructure of a Workspace that has `imports` and does not set `allowDestroyImported`.
    ImportedResources,
}

impl Loss {
    pub fn data_if(is_destructive: bool) -> Self {
        if is_destructive { Self::Data } else { Self::Nothing }
    }
}

/// A reason to think that a change is not what its author meant, or does more than it shows.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Doubt {
    /// The change removes a node whose manifest is still there, but is not loaded. The text says
    /// what hides the manifest.
    OutOfSight(String),
    /// The change's alarms are not known, because a policy's text or a list of policies cannot be read.
    UnknownAccess,
    /// Code that the Workspace downloads has changed, although its source is written as before. The
    /// text says which code.
    SourceMoved(String),
    /// The Workspace's last apply had untracked files that its plan does not see.
    FilesLeftOut,
    /// The Workspace's last apply was killed, and nobody has looked at what it left behind.
    Killed {
        /// The fingerprint that the change has after `state settle`. `None` while provisional.
        once_settled: Option<Fingerprint>,
    },
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum AgainstOutline {
    /// The plan merely fills in the unknowns of the outline with this fingerprint.
    FillsIn(Fingerprint),
    /// The plan goes beyond the outline with this fingerprint, in these ways.
    Beyond(Fingerprint, Vec<String>),
}

/// Whether a change needs approval, and whether an earlier run held it already.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Gating {
    /// The change needs no approval.
    #[default]
    Free,
    /// The change needs approval.
    Gated,
    /// The change needs no review, but waits for a command, because of `promotion: manual`.
    Promotion,
    /// The change needs approval, and has been held since an earlier run.
    StillHeld,
    /// An earlier merge brought the change, and no review of a later pull request releases it. Only
    /// a command that names its plan id does.
    HeldForCommand,
    /// An earlier run held the change, but the approval settings no longer gate it.
    NoLongerGated,
}

/// What a plan shows for one node. The derived serialization only passes changes between the CI
/// jobs of one commit; `render::json` writes the public JSON.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Change {
    pub name: NodeName,
    pub kind: ChangeKind,
    pub action: Action,
    /// What the node is, in words: "ACL policy", "Workspace".
    pub what: String,
    /// The Vault path with its namespace, or the module's source.
    pub target: String,
    pub previous_name: Option<NodeName>,
    /// `None` for a provisional change that has no outline, and for a follow-up that is neither
    /// destructive nor gated.
    pub fingerprint: Option<Fingerprint>,
    /// How the change, a Workspace's real plan, compares with its outline.
    pub outline: Option<AgainstOutline>,
    /// The fingerprint that Countersign 0.1 gave this change, if that is another one. It approves
    /// nothing, and only explains why an approval from that version has lapsed.
    pub fingerprint_in_0_1: Option<Fingerprint>,
    pub cause: Cause,
    pub certainty: Certainty,
    pub loss: Loss,
    pub alarms: BTreeSet<Alarm>,
    pub doubt: Option<Doubt>,
    pub gating: Gating,
    /// The pause that keeps the change from running.
    pub pause: Option<Pause>,
    /// The hand edit that the change undoes.
    pub overwrites: Option<Drift>,
    pub diff: Vec<Field>,
    /// A digest of the new values that `diff` hides, if they are known. It is not salted, so it only tells
    /// within one run whether two changes hide the same, and is never written anywhere.
    #[serde(skip)]
    pub hidden_values: Option<String>,
    /// A Workspace's own resources and outputs.
    pub resources: Vec<ResourceChange>,
    /// The versions of what a Workspace runs: `tofu`, providers and downloaded modules, by name.
    pub versions: BTreeMap<String, String>,
    /// A short keyed digest of each value that the fingerprint covers and the diff hides, by name.
    pub concealed: BTreeMap<String, String>,
    /// For an outline: the variables that are unknown.
    pub unknown_variables: BTreeSet<String>,
    #[serde(skip_deserializing)]
    pub access: Option<Access>,
    pub notes: Vec<String>,
    #[serde(skip)]
    pub facts: Facts,
    /// The results of the checks for the change's unit.
    pub checks: Vec<Rc<CheckRun>>,
    /// The groups that have to approve. It is set with `gating`.
    pub needs: Needs,
    /// What the rules with `warn` say of the change: each rule's name and text.
    pub warnings: Vec<(String, String)>,
}

impl Change {
    pub fn node(&self) -> NodeId {
        self.kind.node(&self.name)
    }

    /// `None` for a change to the approval settings.
    pub fn unit(&self) -> Option<UnitId> {
        self.node().unit()
    }

    pub fn is_repair(&self) -> bool {
        self.cause == Cause::Drift
    }

    pub fn is_rotation(&self) -> bool {
        self.cause == Cause::Rotation
    }

    /// Whether planning this change needs access to Vault and to the sealed state. The `plan`
    /// command cannot plan such a change.
    pub fn needs_vault_to_plan(&self) -> bool {
        match self.cause {
            Cause::Manifest => false,
            Cause::Drift | Cause::Rotation => self.kind == ChangeKind::Vault,
        }
    }

    pub fn is_follow_up(&self) -> bool {
        self.certainty == Certainty::FollowUp
    }

    pub fn is_provisional(&self) -> bool {
        matches!(self.certainty, Certainty::Provisional | Certainty::Outline)
    }

    /// Whether the change is provisional and has no outline, so that it may turn out to do anything.
    pub fn is_open_ended(&self) -> bool {
        self.certainty == Certainty::Provisional
    }

    /// The fingerprints whose approval lets the change run: that of an outline which it fills in, and
    /// its own.
    pub fn approvable_as(&self) -> impl Iterator<Item = &Fingerprint> {
        self.filled_outline().into_iter().chain(&self.fingerprint)
    }

    pub fn filled_outline(&self) -> Option<&Fingerprint> {
        match &self.outline {
            Some(AgainstOutline::FillsIn(outline)) => Some(outline),
            _ => None,
        }
    }

    pub fn has_moved_source(&self) -> bool {
        matches!(self.doubt, Some(Doubt::SourceMoved(_)))
    }

    pub fn is_destructive(&self) -> bool {
        self.loss != Loss::Nothing
    }

    /// Whether the change has an alarm that is a risk, or may have one that cannot be seen.
    pub fn is_risky(&self) -> bool {
        self.alarms.iter().any(|alarm| alarm.is_risk()) || self.doubt == Some(Doubt::UnknownAccess)
    }

    /// Why the change may have alarms that cannot be seen, if it may.
    pub fn why_alarms_are_unknown(&self) -> Option<&str> {
        let hiding = self.access.as_ref().filter(|access| access.may_hide_risk);
        let is_in_doubt = self.doubt == Some(Doubt::UnknownAccess);
        let why = hiding.and_then(|access| access.unknown.first()).map(String::as_str);
        why.or(is_in_doubt.then_some("a policy cannot be read"))
    }

    pub fn follows_a_kill(&self) -> bool {
        matches!(self.doubt, Some(Doubt::Killed { .. }))
    }

    pub fn is_out_of_sight(&self) -> bool {
        matches!(self.doubt, Some(Doubt::OutOfSight(_)))
    }

    pub fn is_gated(&self) -> bool {
        matches!(
            self.gating,
            Gating::Gated | Gating::Promotion | Gating::StillHeld | Gating::HeldForCommand
        )
    }

    /// Whether an earlier run held this change.
    pub fn is_carried_over(&self) -> bool {
        matches!(self.gating, Gating::StillHeld | Gating::HeldForCommand | Gating::NoLongerGated)
    }

    pub fn addresses(&self) -> Addresses {
        let mut addresses = Addresses::new();
        for resource in &self.resources {
            addresses.entry(resource.action).or_default().push(resource.address.clone());
        }
        addresses
    }

    /// How many objects the change adds, changes and destroys, counted as OpenTofu does.
    pub fn counts(&self) -> Counts {
        let of = |add, change, destroy| Counts { add, change, destroy, ..Counts::default() };
        if self.kind != ChangeKind::Workspace {
            return match self.action {
                Action::Create | Action::Rotate => of(1, 0, 0),
                Action::Update => of(0, 1, 0),
                Action::Replace => of(1, 0, 1),
                Action::Delete | Action::Revoke => of(0, 0, 1),
                Action::Rename | Action::Read | Action::Forget => Counts::default(),
            };
        }
        self.resources.iter().map(ResourceChange::counts).sum()
    }
}
