//! Starts an empty server that keeps everything in memory, and ends with this process.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use tokio::process::{Child, Command};

use crate::base::env::Env;
use crate::base::error::{Context, Error, Result};
use crate::base::files;
use crate::base::progress::Cancel;
use crate::base::retry::Repeat;
use crate::base::watchdog::Watchdog;
use crate::model::address::Address;
use crate::vault_api::Client;

/// The variable that names the server's program, in place of the `vault` or `bao` on `PATH`.
const PROGRAM: &str = "COUNTERSIGN_REHEARSAL_SERVER";

const START_TIMEOUT: Duration = Duration::from_secs(60);

/// The arguments of `unshare` that give a program a network namespace of its own, in which not even
/// loopback is up. The second needs privileges, and serves where user namespaces are turned off.
const WAYS_TO_ISOLATE: [&[&str]; 2] = [&["--user", "--net"], &["--net"]];

pub struct Server {
    pub client: Client,
    /// The program's name and version, such as "vault 2.0.1".
    pub name: String,
    /// Why the server has a network, if it has.
    pub exposure: Option<String>,
    _process: (Child, Watchdog),
    _folder: tempfile::TempDir,
}

impl Server {
    pub async fn start(env: &Env, cancel: &Cancel) -> Result<Self> {
        let (program, isolation) = (program(env)?, isolation(env).await);
        let folder = files::temp_dir()?;
        let (listener, address) = listener(folder.path())?;
        let config = json!({
            "storage": {"inmem": {}},
            "listener": [listener],
            "disable_mlock": true,
            "log_level": "error",
            "unsafe_allow_api_audit_creation": true,
        });
        let (config_file, log_file) =
            (folder.path().join("server.json"), folder.path().join("log"));
        files::write(&config_file, config.to_string().as_bytes())?;
        let log = || {
            std::fs::File::options().create(true).append(true).open(&log_file).on_file(&log_file)
        };

        let mut words = isolation.clone().unwrap_or_default();
        words.extend([
            program.clone().into(),
            "server".into(),
            "-config".into(),
            config_file.into(),
        ]);
        let mut command = Command::new(&words[0]);
        command.args(&words[1..]).current_dir(&folder).kill_on_drop(true);
        command.stdin(Stdio::null()).stdout(log()?).stderr(log()?);
        // The server gets none of the job's credentials, and looks for none.
        command
            .env_clear()
            .envs(["PATH", "SYSTEMROOT"].iter().filter_map(|name| Some((name, env.get(name)?))));
        command.env("HOME", folder.path()).env("AWS_EC2_METADATA_DISABLED", "true");
        command.env("DBUS_SESSION_BUS_ADDRESS", "disabled:").env("GOGC", "400");
        let watchdog = Watchdog::over(&mut command)?;
        let next_step =
            format!("run `{} server -dev` to see whether it works here", program.display());
        let mut child =
            command.spawn().context(format!("cannot start {}", program.display()), &next_step)?;

        let client = Client::for_only_node(&address, cancel)?;
        let version = open(&client, &mut child).await.map_err(|why| {
            let log = files::read_text(&log_file, "the server's log").unwrap_or_default();
            let last = log
                .lines()
                .rfind(|line| !line.trim().is_empty())
                .map(|line| format!(": {}", line.trim()));
            Error::new(
                format!("{} {why}{}", program.display(), last.unwrap_or_default()),
                &next_step,
            )
        })?;
        let name =
            format!("{} {version}", program.file_stem().unwrap_or_default().to_string_lossy());
        Ok(Self {
            client,
            name,
            exposure: isolation.err(),
            _process: (child, watchdog),
            _folder: folder,
        })
    }
}

fn program(env: &Env) -> Result<PathBuf> {
    let Some(named) = env.get(PROGRAM) else {
        return env.find_program("vault").or_else(|| env.find_program("bao")).ok_or_else(|| {
            Error::new(
                "a rehearsal needs a server, and neither `vault` nor `bao` is on the PATH",
                format!(
                    "install the version that your server runs, or name its program in {PROGRAM}"
                ),
            )
        });
    };
    let found = env
        .find_program(named)
        .or_else(|| Some(PathBuf::from(named)).filter(|path| path.is_file()));
    found.and_then(|path| std::path::absolute(path).ok()).ok_or_else(|| {
        Error::new(
            format!("{PROGRAM} names `{named}`, which is not there"),
            "set it to the path of `vault` or `bao`",
        )
    })
}

/// The words that start a program without a network, or why there are none.
async fn isolation(env: &Env) -> Result<Vec<OsString>, String> {
    if !cfg!(target_os = "linux") {
        return Err("only Linux can cut off a program's network".into());
    }
    let unshare =
        env.find_program("unshare").ok_or("`unshare`, from util-linux, is not on the PATH")?;
    for way in WAYS_TO_ISOLATE {
        let trial = Command::new(&unshare).args(way).args(["/bin/sh", "-c", ":"]).output().await;
        if trial.is_ok_and(|output| output.status.success()) {
            return Ok([unshare.into()]
                .into_iter()
                .chain(way.iter().map(OsString::from))
                .collect());
        }
    }
    Err("this job may not create a network namespace".into())
}

/// The server's listener and its address. A socket file can be reached from outside the network namespace.
#[cfg(unix)]
fn listener(folder: &Path) -> Result<(Value, String)> {
    let socket = folder.join("socket");
    std::os::unix::net::SocketAddr::from_pathname(&socket)
        .context("cannot make a socket in the temporary folder", "set TMPDIR to a shorter path")?;
    Ok((
        json!({"unix": {"address": socket.to_string_lossy()}}),
        format!("unix://{}", socket.display()),
    ))
}

#[cfg(not(unix))]
fn listener(_: &Path) -> Result<(Value, String)> {
    let free = std::net::TcpListener::bind("127.0.0.1:0").and_then(|free| free.local_addr());
    let address = free.context("cannot find a free port", "run it again")?.to_string();
    Ok((json!({"tcp": {"address": address, "tls_disable": true}}), format!("http://{address}")))
}

/// Waits for the server, initialises and unseals it, and gives `client` its root token. Returns the
/// server's version. The error is worded to follow the program's name.
async fn open(client: &Client, child: &mut Child) -> Result<String, String> {
    let start = Instant::now();
    while !client.is_listening().await {
        if let Ok(Some(status)) = child.try_wait() {
            return Err(format!("ended at once ({status})"));
        }
        if start.elapsed() > START_TIMEOUT || client.is_cancelled() {
            return Err("did not start to listen".into());
        }
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
    let post = async |path: &str, body: Value| {
        let reply = client.post(&Address::root(path), &body, Repeat::Never).await;
        reply.map_err(|error| format!("does not answer like Vault ({})", error.summary()))
    };
    let keys = post("sys/init", json!({"secret_shares": 1, "secret_threshold": 1})).await?;
    let status = post("sys/unseal", json!({"key": keys["keys"][0]})).await?;
    let ready = keys["root_token"]
        .as_str()
        .zip(status["version"].as_str())
        .filter(|_| status["sealed"] == false);
    let (token, version) = ready.ok_or("does not answer like Vault")?;
    client.use_token(token);
    Ok(version.to_owned())
}
