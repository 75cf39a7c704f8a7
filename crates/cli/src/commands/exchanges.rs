//! `warren exchanges`.

use serde_json::json;

use super::flags::Arguments;
use super::manager::{Listing, Manager, delete, exchange_cell};
use crate::examples;
use crate::failure::Result;
use crate::terminal::prompt::Consent;
use crate::terminal::table::Column;

const COLUMNS: &[Column] = &[
    Column::text("VHOST", "vhost"),
    Column::made("NAME", "name", |it| exchange_cell(&it["name"])),
    Column::text("TYPE", "type"),
    Column::count("RETAINED", "retained"),
    Column::count("DELAYED", "delayed"),
    Column::rate("IN/S", "message_stats.publish_in_details.rate"),
    Column::rate("OUT/S", "message_stats.publish_out_details.rate"),
];

#[derive(clap::Subcommand)]
pub(super) enum Verb {
    /// Lists exchanges
    #[command(after_help = examples!["warren exchanges list --vhost staging"])]
    List(Listing),
    /// Shows all that is known of an exchange
    #[command(after_help = examples!["warren exchanges show amq.topic"])]
    Show {
        /// The exchange
        name: String,
    },
    /// Declares a durable exchange
    #[command(after_help = examples![
        "warren exchanges create orders --type topic",
        "warren exchanges create later --type x-delayed-message --arg x-delayed-type=direct",
    ])]
    Create {
        /// The exchange
        name: String,
        /// direct, fanout, topic, headers, x-consistent-hash, x-delayed-message or x-message-deduplication
        #[arg(long = "type", value_name = "TYPE", default_value = "direct")]
        kind: String,
        /// Let it end with the broker's process
        #[arg(long)]
        transient: bool,
        /// Let only other exchanges publish to it
        #[arg(long)]
        internal: bool,
        #[command(flatten)]
        arguments: Arguments,
    },
    /// Deletes an exchange with its bindings, and its retained and delayed messages
    #[command(after_help = examples!["warren exchanges delete orders --if-unused"])]
    Delete {
        /// The exchange
        name: String,
        /// Only if it has no bindings
        #[arg(long)]
        if_unused: bool,
        #[command(flatten)]
        consent: Consent,
    },
}

pub(super) fn run(verb: Verb, manager: &Manager) -> Result {
    match verb {
        Verb::List(listing) => manager.list(manager.all("exchanges"), &listing, COLUMNS),
        Verb::Show { name } => manager.show(&manager.exchange(&name)),
        Verb::Create { name, kind, transient, internal, arguments } => {
            manager.exchange(&name).put(&json!({
                "type": kind,
                "durable": !transient,
                "internal": internal,
                "arguments": arguments.to_json(),
            }))
        }
        Verb::Delete { name, if_unused, consent } => {
            delete(&manager.exchange(&name).flag("if-unused", if_unused), &consent)
        }
    }
}
