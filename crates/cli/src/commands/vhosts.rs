//! `warren vhosts`.

use serde_json::json;

use super::manager::{Listing, Manager, require_absent};
use crate::examples;
use crate::failure::Result;
use crate::terminal::prompt::Consent;
use crate::terminal::table::Column;

const COLUMNS: &[Column] = &[
    Column::text("NAME", "name"),
    Column::count("MESSAGES", "messages"),
    Column::rate("IN/S", "message_stats.publish_details.rate"),
    Column::rate("OUT/S", "message_stats.deliver_get_details.rate"),
    Column::text("DESCRIPTION", "description"),
];

#[derive(clap::Subcommand)]
pub(super) enum Verb {
    /// Lists vhosts
    #[command(after_help = examples!["warren vhosts list"])]
    List(Listing),
    /// Adds a vhost, in which the caller may then do anything
    #[command(after_help = examples!["warren vhosts create staging --description 'For trials'"])]
    Create {
        /// The vhost
        name: String,
        /// What it is for
        #[arg(long, value_name = "TEXT")]
        description: Option<String>,
        /// classic, quorum or stream [default: classic]
        #[arg(long, value_name = "TYPE")]
        default_queue_type: Option<String>,
    },
    /// Deletes a vhost with all that is in it, and closes its connections
    #[command(after_help = examples!["warren vhosts delete staging"])]
    Delete {
        /// The vhost
        name: String,
        #[command(flatten)]
        consent: Consent,
    },
}

pub(super) fn run(verb: Verb, manager: &Manager) -> Result {
    match verb {
        Verb::List(listing) => manager.list(manager.api.at("vhosts"), &listing, COLUMNS),
        Verb::Create { name, description, default_queue_type } => {
            let vhost = manager.named("vhosts", "vhost", &name);
            require_absent(&vhost)?;
            vhost
                .put(&json!({"description": description, "default_queue_type": default_queue_type}))
        }
        Verb::Delete { name, consent } => {
            let vhost = manager.named("vhosts", "vhost", &name);
            consent.ask(&format!("Delete {} with all its queues and messages", vhost.subject))?;
            vhost.delete().map(drop)
        }
    }
}
