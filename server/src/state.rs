//! Keeping debts and lockouts in a file, across restarts.

use std::fs::{self, File};
use std::io::{self, BufWriter, ErrorKind};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::pin::pin;
use std::time::Duration;

use anyhow::{Context, Result};
use millpond::rules::RuleLimiter;
use tokio::task::spawn_blocking;
use tokio::time::timeout;

/// A crash forgets what happened in this time, and in the time of one save.
const SAVE_EVERY: Duration = Duration::from_secs(5);
const OWNER_ONLY: u32 = 0o600;

#[derive(Clone)]
pub struct StateFile {
    path: PathBuf,
    limiter: RuleLimiter,
}

impl StateFile {
    /// Restores what the file holds. A missing file is a first start, and a damaged one an error.
    pub fn open(path: &Path, limiter: &RuleLimiter) -> Result<Self> {
        let restore = || match fs::read(path) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(std::path::absolute(path)?),
            bytes => {
                limiter.restore(serde_json::from_slice(&bytes?)?)?;
                // A link stays a link, and the file behind it is replaced.
                anyhow::Ok(path.canonicalize()?)
            }
        };
        let path = restore().with_context(|| {
            format!("cannot restore {}, which is left as it is", path.display())
        })?;
        let state = Self { path, limiter: limiter.clone() };
        // A file that cannot be written is found now, and not when the state depends on it.
        state.save()?;
        Ok(state)
    }

    /// Saves now and then while `work` runs, and once more after it. Saves never overlap.
    pub async fn keep_saving_during<T>(self, work: impl Future<Output = T>) -> Result<T> {
        let mut work = pin!(work);
        loop {
            let done = timeout(SAVE_EVERY, &mut work).await;
            let state = self.clone();
            let saved = spawn_blocking(move || state.save()).await?;
            metrics::gauge!("millpond_server_save_failed").set(u8::from(saved.is_err()));
            match (done, saved) {
                (Ok(output), saved) => return saved.map(|()| output),
                (Err(_), Err(error)) => tracing::error!("{error:#}"),
                (Err(_), Ok(())) => {}
            }
        }
    }

    fn save(&self) -> Result<()> {
        let write = |file: &File| {
            let mut writer = BufWriter::with_capacity(1 << 16, file);
            serde_json::to_writer(&mut writer, &self.limiter.snapshot())?;
            writer.into_inner()?.sync_all()
        };
        replace(&self.path, write).with_context(|| format!("cannot save {}", self.path.display()))
    }
}

/// Writes a private file, and puts it in `path`'s place in one step. It has a fixed name until
/// then, so the next save clears away what a killed one left.
fn replace(path: &Path, write: impl Fn(&File) -> io::Result<()>) -> io::Result<()> {
    let folder = path.parent().unwrap_or(path);
    let mut next = path.as_os_str().to_owned();
    next.push(".saving");
    let _ = fs::remove_file(&next);
    if !write_unnamed(folder, next.as_ref(), &write)? {
        write(&File::options().write(true).create_new(true).mode(OWNER_ONLY).open(&next)?)?;
    }
    fs::rename(&next, path)?;
    File::open(folder)?.sync_all()
}

/// Gives the file its `name` only when it is whole, so that a kill during the writing leaves
/// nothing. False if the system cannot.
#[cfg(target_os = "linux")]
fn write_unnamed(
    folder: &Path,
    name: &Path,
    write: impl Fn(&File) -> io::Result<()>,
) -> io::Result<bool> {
    use std::os::fd::AsRawFd;

    use rustix::fs::{AtFlags, CWD, OFlags, linkat, open};

    let flags = OFlags::TMPFILE | OFlags::WRONLY | OFlags::CLOEXEC;
    let Ok(file) = open(folder, flags, OWNER_ONLY.into()).map(File::from) else { return Ok(false) };
    write(&file)?;
    let handle = format!("/proc/self/fd/{}", file.as_raw_fd());
    Ok(linkat(CWD, handle, CWD, name, AtFlags::SYMLINK_FOLLOW).is_ok())
}

#[cfg(not(target_os = "linux"))]
fn write_unnamed(_: &Path, _: &Path, _: impl Fn(&File) -> io::Result<()>) -> io::Result<bool> {
    Ok(false)
}
