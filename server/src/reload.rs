//! Reloading the rules when their file changes, and on SIGHUP.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use millpond::rules::AnyRuleLimiter;
use notify::{Config, Event, PollWatcher, RecursiveMode, Watcher};
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::sync::{Notify, watch};
use tokio::task::spawn_blocking;
use tokio::time::timeout;

use crate::options::Options;
use crate::rules_file::RulesFile;

const POLL_EVERY: Duration = Duration::from_millis(150);
/// Half a file can be valid, and would lift the other half's limits. So it must rest this long.
const REST: Duration = Duration::from_millis(350);

pub struct Changes {
    file: Arc<Notify>,
    hangup: Signal,
    _watcher: PollWatcher,
}

impl Changes {
    /// Polls the contents, as the kernel reports neither a swapped link higher up the path nor a
    /// write to a network's file system.
    pub fn watch(path: &Path) -> Result<Self> {
        let file = Arc::new(Notify::new());
        let changed = file.clone();
        let on_event = move |event: notify::Result<Event>| {
            // A missing file is one event, and then an error at every poll.
            if event.is_ok() {
                changed.notify_one();
            }
        };
        let config = Config::default().with_poll_interval(POLL_EVERY).with_compare_contents(true);
        let mut watcher = PollWatcher::new(on_event, config)?;
        watcher.watch(path, RecursiveMode::NonRecursive)?;
        Ok(Self { file, hangup: signal(SignalKind::hangup())?, _watcher: watcher })
    }
}

pub async fn follow(
    mut changes: Changes,
    options: Arc<Options>,
    limiter: AnyRuleLimiter,
    in_force: watch::Sender<RulesFile>,
) -> Result<()> {
    let read = || {
        let options = options.clone();
        spawn_blocking(move || RulesFile::read(&options))
    };
    loop {
        let file = tokio::select! {
            _ = changes.hangup.recv() => read().await?,
            () = changes.file.notified() => loop {
                let file = read().await?;
                if timeout(REST, changes.file.notified()).await.is_err() {
                    break file;
                }
            },
        };
        let limiter = limiter.clone();
        let apply =
            move || file.and_then(|file| Ok(limiter.reload(file.rules.clone()).map(|()| file)?));
        let outcome = spawn_blocking(apply).await?;
        metrics::gauge!("millpond_server_reload_failed").set(u8::from(outcome.is_err()));
        match outcome {
            Ok(file) => {
                file.log_warnings();
                in_force.send_replace(file);
                tracing::info!("reloaded {}", options.rules.display());
            }
            Err(error) => tracing::error!("the old rules stay in force: {error:#}"),
        }
    }
}
