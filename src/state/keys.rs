//! The state key and the plan key. Both are post-quantum age identities, so the standard `age`
//! command accepts them.

use std::io::{Read, Write};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use age::pq::{Identity, Recipient};
use ed25519_dalek::{Signer, SigningKey};

use crate::base::env::{Env, suffix_for};
use crate::base::error::{Context, Error, Result};
use crate::base::{digest, files};

pub const STATE_KEY: &str = "COUNTERSIGN_STATE_KEY";
pub const PLAN_KEY: &str = "COUNTERSIGN_PLAN_KEY";
const PREFIX: bech32::Hrp = bech32::Hrp::parse_unchecked("AGE-SECRET-KEY-PQ-");

struct AgeKey {
    seed: [u8; 32],
    identity: Identity,
    recipient: Recipient,
}

impl AgeKey {
    fn from_seed(seed: [u8; 32]) -> Result<Rc<Self>> {
        let identity: Identity = encode(&seed)
            .parse()
            .map_err(|why| Error::new(format!("cannot make a key: {why}"), ""))?;
        Ok(Rc::new(Self { seed, recipient: identity.to_public(), identity }))
    }

    /// Parses a bare key, or the file that `age-keygen -pq` writes. `source` names the key in
    /// errors.
    fn parse(text: &str, source: &str) -> Result<Rc<Self>> {
        let line =
            text.lines().map(str::trim).find(|line| !line.is_empty() && !line.starts_with('#'));
        let decoded =
            line.and_then(|line| bech32::decode(line).ok()).filter(|(prefix, _)| *prefix == PREFIX);
        match decoded.and_then(|(_, seed)| seed.try_into().ok()) {
            Some(seed) => Self::from_seed(seed),
            None => Err(Error::new(
                format!("{source} is not a Countersign key"),
                format!(
                    "use the whole line that `countersign keygen` printed; it starts with \
                     {PREFIX}1"
                ),
            )),
        }
    }

    /// Derives another secret from the seed, which cannot be recovered from the result. The labels
    /// are part of the state format.
    fn derive(&self, label: &str) -> [u8; 32] {
        digest::hmac(&self.seed, label.as_bytes())
    }

    fn open(&self, sealed: &[u8]) -> Result<Vec<u8>> {
        let failed = ("cannot open the sealed state", "check that the key is this project's");
        let decryptor = age::Decryptor::new_buffered(sealed).context(failed.0, failed.1)?;
        let mut reader = decryptor
            .decrypt([&self.identity as &dyn age::Identity].into_iter())
            .context(failed.0, failed.1)?;
        let mut plain = Vec::new();
        reader.read_to_end(&mut plain).context(failed.0, failed.1)?;
        Ok(plain)
    }
}

fn encode(seed: &[u8; 32]) -> String {
    bech32::encode_upper::<bech32::Bech32>(PREFIX, seed).unwrap_or_default()
}

fn seal(plain: &[u8], keys: &[&AgeKey]) -> Result<Vec<u8>> {
    let failed = "cannot seal the state";
    let recipients = keys.iter().map(|key| &key.recipient as &dyn age::Recipient);
    let encryptor = age::Encryptor::with_recipients(recipients).context(failed, "")?;
    let mut writer = encryptor.wrap_output(Vec::new()).context(failed, "")?;
    writer.write_all(plain).and_then(|()| writer.finish()).context(failed, "")
}

/// The key that decrypts every sealed file and signs every write.
#[derive(Clone)]
pub struct StateKey {
    key: Rc<AgeKey>,
    signing: SigningKey,
    pub plan: PlanKey,
}

impl StateKey {
    pub fn generate() -> Result<Self> {
        Self::new(AgeKey::from_seed(digest::random()?)?)
    }

    pub fn parse(text: &str, source: &str) -> Result<Self> {
        Self::new(AgeKey::parse(text, source)?)
    }

    fn new(key: Rc<AgeKey>) -> Result<Self> {
        Ok(Self {
            signing: SigningKey::from_bytes(&key.derive("countersign/v1/signing")),
            plan: PlanKey(AgeKey::from_seed(key.derive("countersign/v1/plan-key"))?),
            key,
        })
    }

    pub fn reveal(&self) -> String {
        encode(&self.key.seed)
    }

    pub fn public_key(&self) -> String {
        hex::encode(self.signing.verifying_key().as_bytes())
    }

    pub(super) fn sign(&self, message: &[u8]) -> String {
        hex::encode(self.signing.sign(message).to_bytes())
    }

    pub(super) fn seal(&self, plain: &[u8], for_plan_key_too: bool) -> Result<Vec<u8>> {
        if for_plan_key_too {
            seal(plain, &[&self.key, &self.plan.0])
        } else {
            seal(plain, &[&self.key])
        }
    }

    pub(super) fn open(&self, sealed: &[u8]) -> Result<Vec<u8>> {
        self.key.open(sealed)
    }
}

impl StateKey {
    /// The id that this key would have as a plan key. Used to detect a plan key that was given as
    /// the state key.
    pub(super) fn id_as_plan_key(&self) -> String {
        PlanKey(self.key.clone()).id()
    }
}

/// The key for pull requests. It decrypts a Workspace's files except its Provider credentials, and
/// cannot sign.
#[derive(Clone)]
pub struct PlanKey(Rc<AgeKey>);

impl PlanKey {
    pub fn reveal(&self) -> String {
        encode(&self.0.seed)
    }

    /// A public id, used to recognise a wrong plan key. The id reveals nothing about the key.
    pub(super) fn id(&self) -> String {
        hex::encode(&self.0.derive("countersign/v1/key-id")[..16])
    }

    /// A keyed hash (HMAC), which is safe to publish even if `message` contains guessable secrets.
    pub fn digest(&self, message: &[u8]) -> String {
        hex::encode(digest::hmac(&self.0.derive("countersign/v1/fingerprint"), message))
    }

    pub(super) fn open(&self, sealed: &[u8]) -> Result<Vec<u8>> {
        self.0.open(sealed)
    }
}

/// The keys that this run was given.
#[derive(Clone, Default)]
pub struct Keys {
    pub state: Option<StateKey>,
    pub plan: Option<PlanKey>,
    /// What the variables of the keys' environment end in, for messages.
    pub suffix: String,
}

/// The file in `.countersign/` for the `kind` of key, `state` or `plan`, such as `state.prod.key`.
pub fn key_file(project: &Path, kind: &str, environment: Option<&str>) -> PathBuf {
    let environment = environment.map(|name| format!(".{name}")).unwrap_or_default();
    project.join(files::PRIVATE_DIR).join(format!("{kind}{environment}.key"))
}

impl Keys {
    pub fn from_env(env: &Env) -> Result<Self> {
        // An environment's own plan key wins over a state key that is not its own.
        let is_outranked = env.is_own(PLAN_KEY) && !env.is_own(STATE_KEY);
        let Some(text) = env.get(STATE_KEY) else { return Self::plan_from_env(env) };
        let key = StateKey::parse(text, &env.source_of(STATE_KEY))?;
        if is_outranked {
            let own = Self::plan_from_env(env)?;
            if own.plan.as_ref().is_some_and(|own| own.id() != key.plan.id()) {
                return Ok(own);
            }
        }
        Ok(Self { suffix: env.suffix().to_owned(), ..key.into() })
    }

    pub fn plan_from_env(env: &Env) -> Result<Self> {
        let plan = env
            .get(PLAN_KEY)
            .map(|text| AgeKey::parse(text, &env.source_of(PLAN_KEY)))
            .transpose()?;
        Ok(Self { state: None, plan: plan.map(PlanKey), suffix: env.suffix().to_owned() })
    }

    /// Like [`Keys::local`], but first generates the environment's own key if there is none.
    pub fn create_local(project: &Path, environment: Option<&str>) -> Result<Self> {
        files::private_dir(project)?;
        let path = key_file(project, "state", environment);
        if !path.exists() {
            files::create_private(
                &path,
                format!("{}\n", StateKey::generate()?.reveal()).as_bytes(),
            )?;
        }
        Self::local(project, environment)
    }

    /// The key that the local store keeps for itself in `project`, if there is one. The project's own
    /// file serves each environment that has none.
    pub fn local(project: &Path, environment: Option<&str>) -> Result<Self> {
        let suffix = environment.map(suffix_for).unwrap_or_default();
        let paths = [environment, None].map(|environment| key_file(project, "state", environment));
        let Some(path) = paths.iter().find(|path| path.exists()) else {
            return Ok(Self { suffix, ..Self::default() });
        };
        let text = std::fs::read_to_string(path).on_file(path)?;
        Ok(Self { suffix, ..StateKey::parse(&text, &path.to_string_lossy())?.into() })
    }

    pub fn state_key(&self) -> Result<&StateKey> {
        self.state.as_ref().ok_or_else(|| {
            let why = if self.plan.is_some() { "; the plan key cannot do this" } else { "" };
            let next_step = if self.suffix.is_empty() {
                "set it to the project's state key, which `init` left in .countersign/state.key; \
                 `countersign keygen` makes one for a new project"
            } else {
                "set it to the environment's state key, which `init` left in \
                 .countersign/state.ENVIRONMENT.key; `countersign keygen` makes one for a new environment"
            };
            Error::new(format!("{STATE_KEY}{} is not set{why}", self.suffix), next_step)
        })
    }

    pub fn plan_key(&self) -> Result<&PlanKey> {
        let missing = || {
            Error::new(
                format!("{PLAN_KEY}{} is not set", self.suffix),
                "set it to what `countersign keygen --plan` prints",
            )
        };
        self.plan.as_ref().ok_or_else(missing)
    }
}

impl From<StateKey> for Keys {
    fn from(key: StateKey) -> Self {
        Self { plan: Some(key.plan.clone()), state: Some(key), suffix: String::new() }
    }
}
