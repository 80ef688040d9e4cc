//! Finds out which files and folders `tofu`, its providers and its provisioners open in a run's copy.
//! Only Linux says so, through inotify.

use std::collections::BTreeSet;
use std::path::Path;

/// Paths from the top of the copy.
pub type Opened = BTreeSet<String>;

#[cfg(target_os = "linux")]
pub struct Watch {
    queue: std::os::fd::OwnedFd,
    folders: std::collections::HashMap<i32, String>,
}

#[cfg(target_os = "linux")]
impl Watch {
    /// Starts to watch `folders` and the files directly in them. `None` if the system's limits do not
    /// allow that.
    pub fn start(top: &Path, folders: &BTreeSet<&str>) -> Option<Self> {
        use rustix::fs::inotify::{CreateFlags, WatchFlags, add_watch, init};
        let queue = init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK).ok()?;
        let watch = |folder: &&str| {
            Some((
                add_watch(&queue, top.join(folder), WatchFlags::OPEN).ok()?,
                (*folder).to_owned(),
            ))
        };
        let folders = folders.iter().map(watch).collect::<Option<_>>()?;
        Some(Self { queue, folders })
    }

    /// What was opened since the start. `None` if the system has lost count.
    pub fn finish(self) -> Option<Opened> {
        use rustix::fs::inotify::{ReadFlags, Reader};
        let mut buffer = [std::mem::MaybeUninit::uninit(); 16 << 10];
        let (mut reader, mut opened) = (Reader::new(&self.queue, &mut buffer), Opened::new());
        loop {
            let event = match reader.next() {
                Ok(event) if !event.events().contains(ReadFlags::QUEUE_OVERFLOW) => event,
                Err(rustix::io::Errno::AGAIN) => break,
                _ => return None,
            };
            if event.events().contains(ReadFlags::OPEN) {
                let name = event.file_name().map(|name| name.to_string_lossy()).unwrap_or_default();
                opened.insert(crate::workspace::module::package::join(
                    self.folders.get(&event.wd())?,
                    &name,
                ));
            }
        }
        // Closing the queue takes the kernel milliseconds, which the run's one thread must not wait.
        drop(tokio::task::spawn_blocking(move || drop(self)));
        Some(opened)
    }
}

#[cfg(not(target_os = "linux"))]
pub struct Watch;

#[cfg(not(target_os = "linux"))]
impl Watch {
    pub fn start(_: &Path, _: &BTreeSet<&str>) -> Option<Self> {
        None
    }

    pub fn finish(self) -> Option<Opened> {
        None
    }
}
