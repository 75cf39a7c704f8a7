//! `warren connections`.

use serde_json::Value;

use super::manager::{Listing, Manager};
use crate::examples;
use crate::failure::Result;
use crate::terminal::prompt::Consent;
use crate::terminal::table::Column;

const COLUMNS: &[Column] = &[
    Column::text("VHOST", "vhost"),
    Column::text("NAME", "name"),
    Column::text("PROTOCOL", "protocol"),
    Column::text("USER", "user"),
    Column::made("CLIENT", "client_properties", client_name),
    Column::text("STATE", "state"),
    Column::time("SINCE", "connected_at"),
];

#[derive(clap::Subcommand)]
pub(super) enum Verb {
    /// Lists connections; the filter is for the addresses, the user and the client's name
    #[command(after_help = examples!["warren connections list 10.0.0.7 --sort connected_at"])]
    List(Listing),
    /// Shows all that is known of a connection
    #[command(after_help = examples!["warren connections show '10.0.0.7:50312 -> 10.0.0.1:1883'"])]
    Show {
        /// The connection, as it is listed
        name: String,
    },
    /// Closes a connection
    #[command(after_help = examples![
        "warren connections close '10.0.0.7:50312 -> 10.0.0.1:1883' --reason maintenance",
    ])]
    Close {
        /// The connection, as it is listed
        name: String,
        /// What to tell its client
        #[arg(long, value_name = "TEXT")]
        reason: Option<String>,
        #[command(flatten)]
        consent: Consent,
    },
}

pub(super) fn run(verb: Verb, manager: &Manager) -> Result {
    let connection = |name: &str| manager.named("connections", "connection", name);
    match verb {
        Verb::List(listing) => {
            manager.list(manager.all_under_vhost("connections"), &listing, COLUMNS)
        }
        Verb::Show { name } => manager.show(&connection(&name)),
        Verb::Close { name, reason, consent } => {
            let call = connection(&name).header("x-reason", reason);
            consent.ask(&format!("Close {}", call.subject))?;
            call.delete().map(drop)
        }
    }
}

fn client_name(connection: &Value) -> String {
    let names =
        ["client_id", "connection_name"].map(|it| connection["client_properties"][it].as_str());
    names.into_iter().flatten().next().unwrap_or_default().into()
}
