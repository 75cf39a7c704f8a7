//! `warren policies`.

use serde_json::json;

use super::flags::{Field, field, object};
use super::manager::{Listing, Manager, delete};
use crate::examples;
use crate::failure::Result;
use crate::terminal::prompt::Consent;
use crate::terminal::table::Column;

const COLUMNS: &[Column] = &[
    Column::text("VHOST", "vhost"),
    Column::text("NAME", "name"),
    Column::text("PATTERN", "pattern"),
    Column::text("APPLY-TO", "apply-to"),
    Column::count("PRIORITY", "priority"),
    Column::text("DEFINITION", "definition"),
];

#[derive(clap::Subcommand)]
pub(super) enum Verb {
    /// Lists policies
    #[command(after_help = examples!["warren policies list --operator"])]
    List {
        #[command(flatten)]
        kind: Kind,
        #[command(flatten)]
        listing: Listing,
    },
    /// Adds or replaces a policy, which applies at once
    #[command(after_help = examples![
        "warren policies set devices '^mqtt-subscription-' max-length=1000 --apply-to queues",
    ])]
    Set {
        /// The policy
        name: String,
        /// A regular expression for the names that it applies to
        pattern: String,
        /// What it sets; a value is JSON or else text
        #[arg(required = true, value_name = "KEY=VALUE", value_parser = field)]
        definition: Vec<Field>,
        /// all, exchanges, queues, classic_queues, quorum_queues or streams
        #[arg(long, value_name = "KIND", default_value = "all")]
        apply_to: String,
        /// Of the policies that match, only the highest applies
        #[arg(long, value_name = "N", default_value_t = 0, allow_negative_numbers = true)]
        priority: i64,
        #[command(flatten)]
        kind: Kind,
    },
    /// Deletes a policy
    #[command(after_help = examples!["warren policies delete devices"])]
    Delete {
        /// The policy
        name: String,
        #[command(flatten)]
        kind: Kind,
        #[command(flatten)]
        consent: Consent,
    },
}

#[derive(clap::Args)]
pub(super) struct Kind {
    /// Operator policies, rather than the others
    #[arg(long)]
    operator: bool,
}

pub(super) fn run(verb: Verb, manager: &Manager) -> Result {
    let (Verb::List { kind, .. } | Verb::Set { kind, .. } | Verb::Delete { kind, .. }) = &verb;
    let (path, noun) = if kind.operator {
        ("operator-policies", "operator policy")
    } else {
        ("policies", "policy")
    };
    match verb {
        Verb::List { listing, .. } => manager.list(manager.all(path), &listing, COLUMNS),
        Verb::Set { name, pattern, definition, apply_to, priority, .. } => {
            manager.in_vhost(path, noun, &name).put(&json!({
                "pattern": pattern,
                "definition": object(&definition),
                "apply-to": apply_to,
                "priority": priority,
            }))
        }
        Verb::Delete { name, consent, .. } => {
            delete(&manager.in_vhost(path, noun, &name), &consent)
        }
    }
}
