//! The `warren` command.

mod banner;
mod check;
mod demo;
mod flags;
#[cfg(test)]
mod help_tests;
mod log;
mod serve;

use std::error::Error;
use std::io::{self, Write};
use std::process::ExitCode;

use clap::error::ErrorKind;
use clap::{CommandFactory, Parser, Subcommand};
use warren_cli::examples;

use self::flags::{Flags, PlaceFlags};
use crate::machine;
use crate::settings::{Ports, Settings};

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
    /// Checks the settings, and prints those in effect as a settings file, without secrets
    #[command(after_help = examples!["warren config --config /etc/warren/warren.toml"])]
    Config(Box<Flags>),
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

/// Does what the process's arguments say.
pub fn run() -> ExitCode {
    let command = match Arguments::try_parse() {
        Ok(Arguments { command, flags }) => command.unwrap_or(Command::Serve(flags.into())),
        Err(error) if error.kind() == ErrorKind::ValueValidation => {
            return fail(
                error.to_string().lines().next().unwrap_or_default().trim_start_matches("error: "),
            );
        }
        Err(error) => error.exit(),
    };
    // Before the settings are read, since it gives `max_connections` its default.
    machine::raise_descriptor_limit();
    let outcome = match command {
        Command::Serve(flags) => load(*flags).and_then(|settings| serve::run(&settings)),
        Command::Config(flags) => print_settings(*flags),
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

fn load(flags: Flags) -> Result<Settings, Box<dyn Error>> {
    Ok(Settings::read(&flags.with_other_settings()?, Ports::Usual)?)
}

fn print_settings(flags: Flags) -> Result<(), Box<dyn Error>> {
    Ok(io::stdout().write_all(Settings::describe(&flags.with_other_settings()?)?.as_bytes())?)
}

fn bench(options: warren_bench::Options) -> Result<(), Box<dyn Error>> {
    let is_json = options.json;
    let report = tokio::runtime::Runtime::new()?.block_on(warren_bench::run(options))?;
    writeln!(io::stdout(), "{}", if is_json { report.to_json() } else { report.to_string() })?;
    report.complaint().map_or(Ok(()), |complaint| Err(complaint.into()))
}
