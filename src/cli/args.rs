//! The commands and their flags. The doc comments on commands, flags and values are the text of
//! `--help`.

use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, Parser, Subcommand, ValueEnum};

use crate::base::duration;
use crate::engine::PlanRequest;
use crate::engine::commands::history::Moment;
use crate::engine::plan::request::Selection;
use crate::forge::Flavor;
use crate::input::config::StoreKind;
use crate::model::capabilities::Capabilities;

#[derive(Parser)]
#[command(
    name = "countersign",
    version,
    about,
    after_help = "Exit codes: 0 done, 1 error, 2 changes (with --detailed-exitcode), 3 held for \
                  approval or for another environment, or paused, 4 locked."
)]
pub struct Arguments {
    /// The project's folder
    #[arg(short = 'C', global = true, value_name = "DIR", default_value = ".")]
    pub dir: PathBuf,
    /// The environment to work on, as COUNTERSIGN_ENV does; `init` takes one for each environment
    #[arg(long = "env", global = true, value_name = "NAME", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    pub environments: Vec<String>,
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
pub enum Command {
    /// Check the config and the manifests, and run the access tests, offline
    Validate(FormatArg),
    /// Print the manifests with variables, files and components expanded, offline
    Render(RenderArgs),
    /// Show what an apply would change
    Plan(PlanArgs),
    /// Plan, then apply what is not gated
    Apply(ApplyArgs),
    /// Do what the CI's event asks for: plan and comment, or apply and report
    Ci(CiArgs),
    /// Look for drift in the units that are due, repair it where `mode` is `apply`, and rotate credentials
    Refresh(RefreshArgs),
    /// Stop applying, repairing and rotating something, as during an incident
    Pause(PauseArgs),
    /// End a pause, and show which hand edits will be undone
    Resume(ResumeArgs),
    /// Print manifests for what lives in Vault already
    Import {
        /// A mount, a folder such as sys/policies/acl, or one object [default: everything]
        #[arg(value_name = "PATH")]
        paths: Vec<String>,
    },
    /// Say who can reach a path in Vault, or what a role can reach, offline
    #[command(subcommand)]
    Access(AccessCommand),
    /// Show each unit's conditions, last results and lock
    Status(FormatArg),
    /// Print a Workspace's outputs
    Output(OutputArgs),
    /// Draw the dependency graph
    Graph {
        #[arg(long, value_enum, default_value_t = GraphFormat::Mermaid)]
        format: GraphFormat,
    },
    /// Write the config and the CI file, and create the state
    Init(InitArgs),
    /// Check what a first run needs, and print the fix for what is missing
    Doctor(FormatArg),
    /// Print the JSON Schema of manifests or of the config, for editors
    Schema {
        #[arg(value_enum, default_value_t = SchemaOf::Manifests)]
        of: SchemaOf,
    },
    /// Print completions for a shell
    Completions { shell: clap_complete::Shell },
    /// Print a new state key
    Keygen {
        /// Print the plan key that belongs to COUNTERSIGN_STATE_KEY instead
        #[arg(long)]
        plan: bool,
    },
    /// Look after the state
    #[command(subcommand)]
    State(StateCommand),
}

impl Command {
    /// Whether the command was asked for JSON, so that a failure has to be JSON too.
    pub fn wants_json(&self) -> bool {
        match self {
            Self::Plan(plan) => plan.format == PlanFormat::Json,
            Self::Output(outputs) => matches!(outputs.format, OutputsFormat::Json),
            Self::Graph { format } => matches!(format, GraphFormat::Json | GraphFormat::Matrix),
            Self::Access(
                AccessCommand::Who { options, .. } | AccessCommand::What { options, .. },
            ) => options.output.is_json(),
            Self::Validate(output)
            | Self::Render(RenderArgs { output, .. })
            | Self::Status(output)
            | Self::Doctor(output)
            | Self::Apply(ApplyArgs { output, .. })
            | Self::Refresh(RefreshArgs { output, .. })
            | Self::Pause(PauseArgs { output, .. })
            | Self::Resume(ResumeArgs { output, .. })
            | Self::State(
                StateCommand::Log { output, .. }
                | StateCommand::Show { output, .. }
                | StateCommand::Verify { output, .. },
            ) => output.is_json(),
            Self::Ci(_)
            | Self::Import { .. }
            | Self::Init(_)
            | Self::Schema { .. }
            | Self::Completions { .. }
            | Self::Keygen { .. }
            | Self::State(_) => false,
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Format {
    Text,
    Json,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum PlanFormat {
    Text,
    Json,
    Markdown,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum GraphFormat {
    Mermaid,
    Dot,
    Text,
    Json,
    /// The units that have changes, in waves, for a CI matrix
    Matrix,
    /// The same, as the jobs of a GitLab child pipeline
    Gitlab,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum SchemaOf {
    Manifests,
    Config,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum OutputsFormat {
    Text,
    Json,
    Env,
}

#[derive(Args)]
pub struct FormatArg {
    #[arg(long, value_enum, default_value_t = Format::Text)]
    format: Format,
}

impl FormatArg {
    pub fn is_json(&self) -> bool {
        self.format == Format::Json
    }
}

#[derive(Args)]
pub struct Scope {
    /// Only this resource, Workspace or `vault`, and what it depends on; repeatable
    #[arg(long = "target", value_name = "NAME")]
    targets: Vec<String>,
    /// Go on when no manifest is found, which removes everything in state
    #[arg(long)]
    allow_empty: bool,
}

impl Scope {
    pub fn request(&self) -> PlanRequest {
        PlanRequest {
            selection: Selection::of_targets(&self.targets),
            allow_empty: self.allow_empty,
            ..PlanRequest::default()
        }
    }
}

#[derive(Args)]
pub struct CiArgs {
    #[command(flatten)]
    pub scope: Scope,
    /// On a pull request, exit with 3 until it has the approval that it needs
    #[arg(long)]
    pub require_approval: bool,
}

#[derive(Args)]
pub struct Reason {
    /// Why, for the audit trail
    #[arg(long, value_name = "TEXT")]
    pub reason: Option<String>,
}

impl Reason {
    pub fn text(&self) -> Option<&str> {
        self.reason.as_deref()
    }
}

#[derive(Args)]
pub struct RenderArgs {
    /// Print literal passwords too
    #[arg(long)]
    pub show_sensitive: bool,
    #[command(flatten)]
    pub output: FormatArg,
}

#[derive(Args)]
pub struct PlanArgs {
    #[command(flatten)]
    pub scope: Scope,
    #[arg(long, value_enum, default_value_t = PlanFormat::Text)]
    pub format: PlanFormat,
    /// Also ask Vault about the changes; a token that can read is enough
    #[arg(long)]
    pub live: bool,
    /// Also try the changes on a throwaway `vault` or `bao` server, with no credentials and no network
    #[arg(long)]
    pub rehearse: bool,
    /// Exit with 2 if there are changes, and with 1 if something was not planned
    #[arg(long)]
    pub detailed_exitcode: bool,
}

#[derive(Args)]
pub struct ApplyArgs {
    #[command(flatten)]
    pub scope: Scope,
    /// Do not ask. Gated changes are still held
    #[arg(long)]
    pub auto_approve: bool,
    /// Release the gated changes of exactly this plan; recorded as an override
    #[arg(long, value_name = "PLAN_ID")]
    pub approve: Option<String>,
    /// With --approve: release only these resources or Workspaces of that plan
    #[arg(long, value_name = "NAME", num_args = 1.., requires = "approve")]
    pub only: Vec<String>,
    /// Apply although HEAD lacks the last applied commit
    #[arg(long)]
    pub allow_behind: bool,
    /// Do not wait for the environments in `after`; recorded as an override
    #[arg(long)]
    pub skip_order: bool,
    #[command(flatten)]
    pub reason: Reason,
    #[command(flatten)]
    pub output: FormatArg,
}

#[derive(Args)]
pub struct RefreshArgs {
    /// Check every unit, due or not
    #[arg(long)]
    pub all: bool,
    /// Repair what is found, whatever `mode` says. Gated repairs are still held
    #[arg(long)]
    pub repair: bool,
    /// Also list what lives in Vault and is in no manifest
    #[arg(long)]
    pub unmanaged: bool,
    /// Exit with 2 if there is drift or a credential has expired, and with 1 if something could not be checked
    #[arg(long)]
    pub detailed_exitcode: bool,
    #[command(flatten)]
    pub output: FormatArg,
}

#[derive(Args)]
pub struct PauseArgs {
    /// A resource, a Workspace or `vault` [default: the whole project]
    #[arg(value_name = "NAME")]
    pub names: Vec<String>,
    /// Why, for whoever finds the pause
    #[arg(long, value_name = "TEXT")]
    pub reason: String,
    /// End the pause by itself after this time, such as 48h
    #[arg(long = "for", value_name = "DURATION", value_parser = duration::of_pause)]
    pub length: Option<Duration>,
    #[command(flatten)]
    pub output: FormatArg,
}

#[derive(Args)]
pub struct ResumeArgs {
    /// What was paused [default: everything]
    #[arg(value_name = "NAME")]
    pub names: Vec<String>,
    #[command(flatten)]
    pub reason: Reason,
    #[command(flatten)]
    pub output: FormatArg,
}

#[derive(Args)]
pub struct OutputArgs {
    pub workspace: String,
    #[arg(long, value_enum, default_value_t = OutputsFormat::Text)]
    pub format: OutputsFormat,
    /// With `--format env`: what each variable's name starts with
    #[arg(long, default_value = "", value_name = "TEXT")]
    pub prefix: String,
    /// Print sensitive outputs too
    #[arg(long)]
    pub show_sensitive: bool,
}

#[derive(Subcommand)]
pub enum AccessCommand {
    /// List the roles, groups, entities and users that reach a path, and by which rule
    Who {
        /// An API path, or a pattern with `+` and a final `*`
        path: String,
        /// Only those that have this capability
        #[arg(long, value_name = "NAME", value_parser = Capabilities::NAMES)]
        capability: Option<String>,
        #[command(flatten)]
        options: AccessOptions,
    },
    /// List the rules that a role, group, entity or user has, and how it can escalate
    What {
        /// Its path, such as auth/approle/role/app, or its resource's name
        name: String,
        #[command(flatten)]
        options: AccessOptions,
    },
}

#[derive(Args)]
pub struct AccessOptions {
    /// Answer from the signed history as of then, with who approved each rule
    #[arg(long, value_name = "DATE|SERIAL", value_parser = Moment::parse)]
    pub at: Option<Moment>,
    #[command(flatten)]
    pub output: FormatArg,
}

#[derive(Args)]
pub struct InitArgs {
    #[arg(long, value_enum, default_value_t = Flavor::GitHub)]
    pub forge: Flavor,
    /// Where CI finds Countersign: OWNER/REPO@COMMIT, or on GitLab its repository's URL [default: the folder .github/actions/countersign]
    #[arg(long, value_name = "USES")]
    pub action: Option<String>,
    /// The project's name, if the repository has several
    #[arg(long)]
    pub name: Option<String>,
    /// Log in to Vault with the CI's identity token and this JWT role, instead of a stored token
    #[arg(long, value_name = "ROLE")]
    pub vault_role: Option<String>,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Foreign {
    /// A terraform.tfstate file
    Tofu,
    /// The state file of vault-plugin-gitops
    GitopsPlugin,
}

#[derive(Subcommand)]
pub enum StateCommand {
    /// Create empty state
    Init {
        /// Go on although this folder has state under another name
        #[arg(long)]
        new: bool,
    },
    /// Print the audit trail, newest first
    Log {
        /// Only the latest N writes
        #[arg(short = 'n', long, value_name = "N")]
        limit: Option<usize>,
        /// Only what has happened to this resource or Workspace, with each change and its reviews
        #[arg(long, value_name = "NAME")]
        name: Option<String>,
        /// Only from this date, time or serial on
        #[arg(long, value_name = "DATE|SERIAL", value_parser = Moment::parse_start)]
        since: Option<Moment>,
        #[command(flatten)]
        output: FormatArg,
    },
    /// Print the readable index as JSON
    Show {
        /// `vault` or a Workspace [default: everything]
        unit: Option<String>,
        /// Print the sealed part instead, secrets included
        #[arg(long, requires = "unit", conflicts_with = "tofu")]
        sealed: bool,
        /// Print the Workspace's terraform.tfstate instead, secrets included
        #[arg(long, requires = "unit")]
        tofu: bool,
        #[command(flatten)]
        output: FormatArg,
    },
    /// Check every signature and link in the state's history; needs no secret key
    Verify {
        /// The key that the latest write must be signed with
        #[arg(long, value_name = "HEX")]
        public_key: Option<String>,
        #[command(flatten)]
        output: FormatArg,
    },
    /// Drop resources or Workspaces from state, and leave the real things alone
    Forget {
        #[arg(required = true, value_name = "NAME")]
        names: Vec<String>,
        #[command(flatten)]
        reason: Reason,
    },
    /// Break the lock of a run that has ended
    Unlock {
        id: String,
        #[command(flatten)]
        reason: Reason,
    },
    /// Bind the state to the Vault cluster at VAULT_ADDR
    Rebind(Reason),
    /// Pin the keys that the environments in `after` have now, after their state was made anew
    Trust(Reason),
    /// Bring back an earlier write of the state, as a new one
    Restore {
        /// A serial from `state log`, or a commit of the state's branch
        #[arg(value_name = "SERIAL|COMMIT")]
        write: Option<String>,
        #[command(flatten)]
        reason: Reason,
    },
    /// Take in state from another tool
    Import {
        file: PathBuf,
        #[arg(long, value_enum)]
        from: Foreign,
        /// The Workspace that it is for [default: the only one without state]
        #[arg(long, visible_alias = "target", value_name = "NAME")]
        workspace: Option<String>,
        #[command(flatten)]
        reason: Reason,
    },
    /// Take in the recovery file of a run that could not save
    Recover {
        /// The recovery file, or the job's log if that has it
        file: PathBuf,
        #[command(flatten)]
        reason: Reason,
    },
    /// Say what became of a request whose outcome is unknown, or let a killed Workspace run again
    #[command(group = clap::ArgGroup::new("outcome").args(["retry", "done"]).required(true))]
    Settle {
        name: String,
        /// It did not happen: send it again in the next apply
        #[arg(long)]
        retry: bool,
        /// It happened: do not send it again
        #[arg(long)]
        done: bool,
        #[command(flatten)]
        reason: Reason,
    },
    /// Seal and sign the state with the key in COUNTERSIGN_NEW_STATE_KEY from now on
    Rekey(Reason),
    /// Give the state of a project the `name` that the config has now
    Rename {
        /// The project's old name
        #[arg(long, value_name = "NAME")]
        from: String,
        #[command(flatten)]
        reason: Reason,
    },
    /// Take over resources and Workspaces whose manifests have moved here from another project
    Take {
        /// The other project's folder, from the current folder; or its name, if its folder is gone
        #[arg(long, value_name = "DIR")]
        from: PathBuf,
        /// The other project's environment [default: the one of the same name]
        #[arg(long, value_name = "NAME")]
        from_env: Option<String>,
        /// Only these [default: all that have moved]
        #[arg(value_name = "NAME")]
        names: Vec<String>,
        #[command(flatten)]
        reason: Reason,
    },
    /// Move the state from the configured store to another, and check the copy
    Migrate {
        #[arg(long, value_enum, value_name = "STORE")]
        to: StoreKind,
        #[command(flatten)]
        reason: Reason,
    },
}
