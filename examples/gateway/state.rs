//! Keeping the rules' debts and lockouts in a file, across restarts.

use std::fs;
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
use millpond::rules::RuleLimiter;
use tempfile::NamedTempFile;
use tokio::task::block_in_place;
use tokio::time::sleep;

/// A crash forgets what happened in at most this time.
const SAVE_EVERY: Duration = Duration::from_secs(5);
/// How long requests in flight may take to finish, once the server is told to stop.
const GRACE: Duration = Duration::from_secs(5);

pub struct StateFile {
    path: PathBuf,
    limiter: RuleLimiter,
}

impl StateFile {
    /// Restores what the file holds. A missing file is a first start, and a damaged one an error.
    pub fn open(path: PathBuf, limiter: RuleLimiter) -> Result<Self> {
        let restore = || match fs::read(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => anyhow::Ok(()),
            bytes => Ok(limiter.restore(serde_json::from_slice(&bytes?)?)?),
        };
        restore().with_context(|| format!("cannot restore {}", path.display()))?;
        let state = Self { path, limiter };
        // A file that cannot be written is found now, and not when the state depends on it.
        state.save()?;
        Ok(state)
    }

    /// Replaces the file in one step. It names clients, so only its owner can read it.
    fn save(&self) -> Result<()> {
        let write = || {
            let mut file = NamedTempFile::new_in(self.path.parent().unwrap_or(Path::new(".")))?;
            file.write_all(&serde_json::to_vec(&self.limiter.snapshot())?)?;
            file.as_file().sync_all()?;
            file.persist(&self.path)?;
            anyhow::Ok(())
        };
        block_in_place(write).with_context(|| format!("cannot save {}", self.path.display()))
    }
}

/// Runs a server that shuts down on [`stop_signal`], and saves the state meanwhile and afterwards.
pub async fn run(
    server: impl IntoFuture<Output = io::Result<()>>,
    state: Option<StateFile>,
) -> Result<()> {
    let save = || state.as_ref().map_or(Ok(()), StateFile::save);
    let keep_saving = async {
        loop {
            sleep(SAVE_EVERY).await;
            save().unwrap_or_else(|error| eprintln!("warning: {error:#}"));
        }
    };
    let stop = stop_signal()?;
    tokio::select! {
        served = server.into_future() => served?,
        () = async { stop.await; sleep(GRACE).await } => {}
        () = keep_saving => {}
    }
    save()
}

/// Ctrl-C or, as service managers send, `SIGTERM`.
pub fn stop_signal() -> io::Result<impl Future<Output = ()>> {
    #[cfg(unix)]
    let mut terminate = tokio::signal::unix::signal(tokio::signal::unix::SignalKind::terminate())?;
    #[cfg(windows)]
    let mut terminate = tokio::signal::windows::ctrl_close()?;
    Ok(async move {
        tokio::select! {
            _ = tokio::signal::ctrl_c() => {}
            _ = terminate.recv() => {}
        }
    })
}
