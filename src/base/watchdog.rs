//! Cleans up when Countersign itself cannot, as after a SIGKILL. [`Watchdog`] kills `tofu`, its
//! providers and its provisioners, which would otherwise go on changing things with nowhere to save
//! their state. [`Sweeper`] deletes their folder, which contains secrets in plain text.

use std::process::Stdio;

use tokio::io::AsyncWriteExt;
use tokio::process::{ChildStdin, Command};

use crate::base::error::Result;

/// A shell that leads a process group, and kills the group when the pipe from this process closes.
/// The pipe closes when this value is dropped, or when this process ends in any way.
pub struct Watchdog {
    pipe: Option<ChildStdin>,
}

impl Watchdog {
    /// Makes `command` start in the watched process group. That also keeps the terminal's Ctrl-C
    /// from reaching it.
    #[cfg(unix)]
    pub fn over(command: &mut Command) -> Result<Self> {
        use crate::base::error::Context;

        let mut shell = Command::new("/bin/sh")
            .args(["-c", "trap '' HUP INT TERM; read -r _ || kill -s KILL 0"])
            .env_clear()
            .current_dir("/")
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .process_group(0)
            .spawn()
            .context(
                "cannot start /bin/sh to watch over OpenTofu or a check",
                "use an image with a shell",
            )?;
        command.process_group(shell.id().and_then(|id| id.try_into().ok()).unwrap_or(0));
        Ok(Self { pipe: shell.stdin.take() })
    }

    #[cfg(not(unix))]
    pub fn over(_: &mut Command) -> Result<Self> {
        Ok(Self { pipe: None })
    }

    /// Stops the watchdog without killing the group. A module may have started a process that is
    /// meant to keep running, such as a tunnel.
    pub async fn dismiss(self) {
        if let Some(mut pipe) = self.pipe {
            // Fails only when the shell has gone already.
            let _ = pipe.write_all(b"\n").await;
        }
    }
}

/// A shell that removes a folder if this process ends without dropping this value.
pub struct Sweeper(std::process::Child);

impl Sweeper {
    /// Starts the shell. It inherits `lock`, so that no other run takes the folder before it is
    /// deleted.
    pub fn of(folder: &std::path::Path, lock: Option<&std::fs::File>) -> Option<Self> {
        let mut shell = std::process::Command::new("/bin/sh");
        // Run `rm` twice, because `tofu` is being killed at the same moment and may still write.
        shell
            .args([
                "-c",
                "trap '' HUP INT TERM; read -r _ || { rm -rf -- \"$0\"; rm -rf -- \"$0\"; }",
            ])
            .arg(folder);
        shell.env_clear().current_dir("/").stdin(Stdio::piped()).stderr(Stdio::null());
        shell.stdout(
            lock.and_then(|lock| lock.try_clone().ok()).map_or_else(Stdio::null, Stdio::from),
        );
        #[cfg(unix)]
        std::os::unix::process::CommandExt::process_group(&mut shell, 0);
        shell.spawn().ok().map(Self)
    }
}

impl Drop for Sweeper {
    fn drop(&mut self) {
        // Both fail only when the shell has gone already.
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}
