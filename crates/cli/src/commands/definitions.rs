//! `warren definitions`.

use std::path::PathBuf;

use serde_json::Value;
use ureq::http::Method;

use super::flags::read_input;
use super::manager::{Manager, items};
use crate::examples;
use crate::failure::{Failure, Result};
use crate::terminal::table::plain;
use crate::terminal::{json_line, note, print_lines};

#[derive(clap::Subcommand)]
pub(super) enum Verb {
    /// Prints those of the broker, with its users' password hashes, or those of one --vhost
    #[command(after_help = examples!["warren definitions export > definitions.json"])]
    Export,
    /// Adds those of an export, Warren's or RabbitMQ's: all of them, or none
    #[command(after_help = examples!["warren definitions import definitions.json"])]
    Import {
        /// The export, or - for stdin
        file: PathBuf,
    },
}

pub(super) fn run(verb: Verb, manager: &Manager) -> Result {
    let call = manager.all("definitions").patient();
    match verb {
        // Indented, since it is kept in files and compared.
        Verb::Export => manager
            .print(&call.get()?, |it| print_lines(format!("{it:#}").lines().map(json_line)))
            .map(drop),
        Verb::Import { file } => {
            let bytes = read_input(&file)?;
            let named = |it: Failure| it.cause.saying(format!("{}: {}", file.display(), it.text));
            let answer = call.send(Method::POST, &bytes).map_err(named)?;
            let answer = Some(answer).filter(|it| !it.is_empty());
            let warn = |answer: &Value| {
                items(&answer["warnings"])
                    .iter()
                    .for_each(|it| note(&format!("Warning: {}", plain(it))));
                Ok(())
            };
            manager.print(answer.as_deref().unwrap_or(r#"{"warnings":[]}"#), warn).map(drop)
        }
    }
}
