//! `warren sessions`.

use super::manager::{Listing, Manager, delete};
use crate::examples;
use crate::failure::Result;
use crate::terminal::prompt::Consent;
use crate::terminal::table::Column;

const COLUMNS: &[Column] = &[
    Column::text("VHOST", "vhost"),
    Column::text("CLIENT", "client_id"),
    Column::text("USER", "user"),
    Column::count("MESSAGES", "messages"),
    Column::count("SUBSCRIPTIONS", "subscriptions"),
    Column::time("OFFLINE", "disconnected_at"),
    Column::time("EXPIRES", "expires_at"),
];

#[derive(clap::Subcommand)]
pub(super) enum Verb {
    /// Lists offline sessions
    #[command(after_help = examples!["warren sessions list sensor --sort messages --reverse"])]
    List(Listing),
    /// Deletes an offline session with its subscriptions and its messages
    #[command(after_help = examples!["warren sessions delete sensor-7"])]
    Delete {
        /// Its client id, or the name of its queue
        name: String,
        #[command(flatten)]
        consent: Consent,
    },
}

pub(super) fn run(verb: Verb, manager: &Manager) -> Result {
    match verb {
        Verb::List(listing) => manager.list(manager.all("sessions"), &listing, COLUMNS),
        Verb::Delete { name, consent } => {
            delete(&manager.in_vhost("sessions", "offline session", &name), &consent)
        }
    }
}
