//! The `warren` command.

mod api;
mod banner;
mod check;
mod demo;
mod footing;
#[cfg(test)]
mod help_tests;
mod log;
mod memory;
mod peers;
mod seed;
mod server;
mod settings;
mod tokens;

use std::error::Error;
use std::io::{self, Write};
use std::pin::pin;
use std::process::ExitCode;
use std::sync::Arc;

use clap::error::ErrorKind;
use clap::{CommandFactory, Parser, Subcommand};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::signal::unix::{Signal, SignalKind, signal};
use warren_cli::examples;
use warren_transport::Certificates;

use crate::server::Server;
use crate::settings::{Flags, PlaceFlags, Settings};

/// A message takes two small allocations, and is often freed by another thread than made it.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// A message broker for AMQP, MQTT, STOMP and WebSocket clients.
///
/// Settings come from the file that --config names, then from WARREN_* variables, then from flags.
#[derive(Parser)]
#[command(name = "warren", version, args_conflicts_with_subcommands = true)]
#[command(after_help = examples!["warren", "warren demo", "warren help queues peek"])]
struct Arguments {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    flags: Flags,
}

#[derive(Subcommand)]
enum Command {
    /// Runs the broker, which is also what happens without a command
    #[command(after_help = examples![
        "warren serve --config warren.toml",
        "warren serve --bind 0.0.0.0 --stomp off",
        "warren serve --node a --cluster 10.0.0.1:7001 --peer b=10.0.0.2:7001 --peer c=10.0.0.3:7001 --cluster-secret-file secret",
    ])]
    Serve(Box<Flags>),
    /// Verifies a data folder that no broker is using
    #[command(after_help = examples!["warren check --data-dir /var/lib/warren --repair"])]
    Check {
        #[command(flatten)]
        place: PlaceFlags,
        /// Salvage what is whole in a damaged folder, and say what was lost
        #[arg(long)]
        repair: bool,
    },
    /// Measures this or any other broker, and checks every message
    #[command(after_help = examples![
        "warren bench",
        "warren bench mqtt://broker --publishers 200 --guarantee ack",
    ])]
    Bench(Box<warren_bench::Options>),
    /// Runs a throwaway broker with simulated clients, to see Warren at work
    #[command(after_help = examples!["warren demo"])]
    Demo(demo::Options),
    #[command(flatten)]
    Remote(Box<warren_cli::Command>),
    /// Prints a script with which a shell completes these commands
    #[command(after_help = examples![
        "warren completions bash > ~/.local/share/bash-completion/completions/warren",
        "warren completions fish | source",
    ])]
    Completions {
        /// The shell
        shell: warren_cli::Shell,
    },
}

fn main() -> ExitCode {
    let command = match Arguments::try_parse() {
        Ok(Arguments { command, flags }) => command.unwrap_or(Command::Serve(flags.into())),
        Err(error) if error.kind() == ErrorKind::ValueValidation => {
            return fail(
                error.to_string().lines().next().unwrap_or_default().trim_start_matches("error: "),
            );
        }
        Err(error) => error.exit(),
    };
    let outcome = match command {
        Command::Serve(flags) => load(*flags).and_then(|settings| serve(&settings)),
        Command::Check { place, repair } => {
            load(place.into()).and_then(|settings| check::run(&settings.data_dir, repair))
        }
        Command::Bench(options) => bench(*options),
        Command::Demo(options) => demo::run(&options),
        Command::Remote(command) => return conclude(command.run()),
        Command::Completions { shell } => {
            return conclude(warren_cli::print_completions(shell, Arguments::command()));
        }
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => fail(&error.to_string()),
    }
}

fn conclude(outcome: Result<(), warren_cli::Failure>) -> ExitCode {
    outcome.map_or_else(|failure| failure.report(), |()| ExitCode::SUCCESS)
}

/// Always one line, whatever the cause quotes.
fn fail(cause: &str) -> ExitCode {
    eprintln!("warren: {}", cause.replace('\n', "\\n").replace('\r', "\\r"));
    ExitCode::FAILURE
}

/// Each connection takes a descriptor, and the usual soft limit is only 1,024.
fn raise_descriptor_limit() {
    let limit = getrlimit(Resource::Nofile);
    if let Err(error) = setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit }) {
        tracing::debug!(%error, "cannot raise the limit on open files");
    }
}

fn load(flags: Flags) -> Result<Settings, Box<dyn Error>> {
    Ok(Settings::load(flags, |name| std::env::var_os(name))?)
}

fn bench(options: warren_bench::Options) -> Result<(), Box<dyn Error>> {
    raise_descriptor_limit();
    let is_json = options.json;
    let report = tokio::runtime::Runtime::new()?.block_on(warren_bench::run(options))?;
    writeln!(io::stdout(), "{}", if is_json { report.to_json() } else { report.to_string() })?;
    report.complaint().map_or(Ok(()), |complaint| Err(complaint.into()))
}

fn serve(settings: &Settings) -> Result<(), Box<dyn Error>> {
    let _flushed_on_return = log::start(settings.log_level, settings.log_format);
    raise_descriptor_limit();
    tokio::runtime::Runtime::new()?.block_on(async {
        // Before anybody listens, so that whoever finds the broker up can stop it cleanly.
        let mut signalled = pin!(stop_signal()?);
        let hangup = signal(SignalKind::hangup())?;
        let server = tokio::select! {
            started = Server::start(settings) => started?,
            () = &mut signalled => return Ok(()),
        };
        tokio::spawn(reload_on(hangup, server.certificates()));
        // The broker is of use even if nobody reads its output.
        io::stdout().write_all(banner::render(settings, &server).as_bytes()).ok();
        tokio::select! {
            () = signalled => {}
            () = server.failed() => {}
        }
        tracing::info!("shutting down");
        server.stop().await
    })
}

/// From this call on, SIGTERM and SIGINT only complete the future.
fn stop_signal() -> io::Result<impl Future<Output = ()>> {
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}

async fn reload_on(mut hangup: Signal, all: Vec<Arc<Certificates>>) {
    while hangup.recv().await.is_some() {
        if all.is_empty() {
            tracing::info!("SIGHUP reloads only certificates, and there are none");
            continue;
        }
        match tokio::task::block_in_place(|| all.iter().try_for_each(|it| it.reload())) {
            Ok(()) => tracing::info!("reloaded the certificates"),
            Err(error) => tracing::error!(%error, "kept the old certificates"),
        }
    }
}
