//! Rate limits for any site behind nginx, Traefik or Caddy. The proxy asks about each request, and
//! this answers from a rules file. `docs/server.md` is the manual.

mod admin;
mod connections;
mod monitor;
mod options;
mod question;
mod reload;
mod rules_file;
mod state;

use std::io::{self, Write};
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::{Context, Result};
use clap::Parser;
use millpond::rules::{RuleLimiter, SharedRuleLimiter};
use tokio::runtime::Runtime;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;

use crate::admin::Admin;
use crate::connections::Port;
use crate::options::Options;
use crate::question::Questions;
use crate::reload::Changes;
use crate::rules_file::RulesFile;
use crate::state::StateFile;

const MOST_CONNECTIONS: u32 = 4096;
const MOST_ADMIN_CONNECTIONS: u32 = 64;

fn main() -> ExitCode {
    let options = Options::parse();
    tracing_subscriber::fmt()
        .with_writer(io::stderr)
        .with_target(false)
        .log_internal_errors(false)
        .init();
    let result = if options.check { check(&options) } else { run(options) };
    let Err(error) = result else { return ExitCode::SUCCESS };
    eprintln!("error: {error:#}");
    ExitCode::FAILURE
}

/// Touches no port, state file or Redis, so it can run beside a server that has them.
fn check(options: &Options) -> Result<()> {
    let file = RulesFile::read(options)?;
    file.warnings.iter().for_each(|warning| eprintln!("warning: {warning}"));
    match options.redis.builder() {
        Some(store) => drop(SharedRuleLimiter::new(file.rules, store.connect_lazy()?)?),
        None => drop(RuleLimiter::new(file.rules)?),
    }
    Ok(writeln!(io::stdout(), "{} is valid", options.rules.display())?)
}

fn run(options: Options) -> Result<()> {
    let runtime = Runtime::new()?;
    let result = runtime.block_on(serve(options));
    // Dropping it would wait for a reload that hangs on its file.
    runtime.shutdown_background();
    result
}

async fn serve(options: Options) -> Result<()> {
    // These come first, so that no signal or change is missed while the rest starts.
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    let changes = Changes::watch(&options.rules)?;

    let file = RulesFile::read(&options)?;
    file.log_warnings();
    connections::allow_many_files();
    // A second server with the same flags stops here, before it touches the first one's state.
    let port = Port::bind(options.listen, MOST_CONNECTIONS)?;
    let admin_port = options.admin.map(|at| Port::bind(at, MOST_ADMIN_CONNECTIONS)).transpose()?;

    let store = options.redis.connect().await?;
    let (limiter, state) = match &store {
        Some(store) => (SharedRuleLimiter::new(file.rules.clone(), store.clone())?, None),
        None => {
            let limiter = RuleLimiter::new(file.rules.clone())?;
            let state = options.state.as_deref().map(|path| StateFile::open(path, &limiter));
            (limiter.into(), state.transpose()?)
        }
    };
    let questions = Questions::new(&options, limiter.clone())?;
    let in_force = watch::Sender::new(file);
    let admin = match admin_port {
        Some(port) => {
            Some((port, Admin::new(&options, &limiter, store.as_ref(), in_force.subscribe())?))
        }
        None => None,
    };

    announce("listening", &port)?;
    let stop = watch::Sender::new(false);
    let answering = tokio::spawn(port.serve(questions, stop.subscribe()));
    if let Some((port, admin)) = admin {
        announce("admin", &port)?;
        tokio::spawn(port.serve(admin, stop.subscribe()));
    }
    tokio::spawn(monitor::log_trouble(limiter.clone(), store));
    tokio::spawn(reload::follow(changes, Arc::new(options), limiter, in_force));

    let draining = async {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
        tracing::info!("stopping");
        stop.send_replace(true);
        answering.await.context("the listener failed")
    };
    match state {
        Some(state) => state.keep_saving_during(draining).await?,
        None => draining.await,
    }
}

/// With port 0, this line is how a script learns the address.
fn announce(what: &str, port: &Port) -> Result<()> {
    Ok(writeln!(io::stdout(), "{what} on http://{}", port.address()?)?)
}
