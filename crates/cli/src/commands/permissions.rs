//! `warren permissions`.

use clap::ArgGroup;
use serde_json::json;
use warren_core::TOPIC_EXCHANGE;

use super::manager::{Listing, Manager, delete};
use crate::examples;
use crate::failure::Result;
use crate::terminal::prompt::Consent;
use crate::terminal::table::Column;

const TOPICS: &str = "topic-permissions";

#[derive(clap::Subcommand)]
pub(super) enum Verb {
    /// Lists what users may do in vhosts
    #[command(after_help = examples!["warren permissions list ann"])]
    List(Listing),
    /// Lets a user into a vhost; what is left out, it may not do
    #[command(
        group = ArgGroup::new("rights").args(["configure", "write", "read"])
            .required(true).multiple(true),
        after_help = examples![
            "warren permissions set ann --configure '.*' --write '.*' --read '.*'",
            "warren permissions set worker --read '^jobs$' --vhost staging",
        ],
    )]
    Set {
        /// The user
        name: String,
        /// The names of the queues and exchanges that it may declare and delete
        #[arg(long, value_name = "REGEX", default_value = "", hide_default_value = true)]
        configure: String,
        #[command(flatten)]
        rights: Rights,
    },
    /// Shuts a user out of a vhost
    #[command(after_help = examples!["warren permissions delete ann --vhost staging"])]
    Delete {
        /// The user
        name: String,
        #[command(flatten)]
        consent: Consent,
    },
    /// Lists topic permissions
    #[command(after_help = examples!["warren permissions list-topics"])]
    ListTopics(Listing),
    /// Narrows the routing keys that a user may use; what is left out, it may not do
    #[command(
        group = ArgGroup::new("rights").args(["write", "read"]).required(true).multiple(true),
        after_help = examples![
            r"warren permissions set-topics fleet --write '^dev\.{client_id}\.' --read '^cmd\.'",
        ],
    )]
    SetTopics {
        /// The user
        name: String,
        /// The topic exchange
        #[arg(short, long, default_value = TOPIC_EXCHANGE)]
        exchange: String,
        #[command(flatten)]
        rights: Rights,
    },
    /// Lets a user use any routing key again
    #[command(after_help = examples!["warren permissions delete-topics fleet"])]
    DeleteTopics {
        /// The user
        name: String,
        /// The topic exchange
        #[arg(short, long, default_value = TOPIC_EXCHANGE)]
        exchange: String,
        #[command(flatten)]
        consent: Consent,
    },
}

#[derive(clap::Args)]
pub(super) struct Rights {
    /// What it may publish to
    #[arg(long, value_name = "REGEX", default_value = "", hide_default_value = true)]
    write: String,
    /// What it may consume from
    #[arg(long, value_name = "REGEX", default_value = "", hide_default_value = true)]
    read: String,
}

pub(super) fn run(verb: Verb, manager: &Manager) -> Result {
    let list = |path, listing, third| {
        let [vhost, user, write, read] =
            [("VHOST", "vhost"), ("USER", "user"), ("WRITE", "write"), ("READ", "read")]
                .map(|(title, field)| Column::text(title, field));
        manager.list(manager.all_under_vhost(path), &listing, &[vhost, user, third, write, read])
    };
    let grant = |path, name: &str, rights| {
        let subject = format!("the user '{name}' or the vhost '{}'", manager.vhost());
        manager.in_vhost(path, "user", name).about(subject).put(&rights)
    };
    match verb {
        Verb::List(listing) => list("permissions", listing, Column::text("CONFIGURE", "configure")),
        Verb::Set { name, configure, rights: Rights { write, read } } => grant(
            "permissions",
            &name,
            json!({"configure": configure, "write": write, "read": read}),
        ),
        Verb::Delete { name, consent } => {
            delete(&manager.in_vhost("permissions", "permissions of", &name), &consent)
        }
        Verb::ListTopics(listing) => list(TOPICS, listing, Column::text("EXCHANGE", "exchange")),
        Verb::SetTopics { name, exchange, rights: Rights { write, read } } => {
            grant(TOPICS, &name, json!({"exchange": exchange, "write": write, "read": read}))
        }
        Verb::DeleteTopics { name, exchange, consent } => {
            let noun = format!("topic permissions on '{exchange}' of");
            delete(&manager.in_vhost(TOPICS, &noun, &name).join(&exchange), &consent)
        }
    }
}
