//! `warren delayed`.

use warren_core::TOPIC_EXCHANGE;

use super::manager::Manager;
use super::messages::{self, BYTES, KEY, PAYLOAD, Span};
use crate::examples;
use crate::failure::Result;
use crate::terminal::prompt::Consent;
use crate::terminal::table::Column;

const COLUMNS: &[Column] =
    &[Column::text("ID", "id"), Column::time("DUE", "due_at"), KEY, BYTES, PAYLOAD];

#[derive(clap::Subcommand)]
pub(super) enum Verb {
    /// Lists an exchange's delayed messages, the soonest first
    #[command(after_help = examples!["warren delayed list --exchange later --count 10"])]
    List {
        #[command(flatten)]
        holder: Holder,
        #[command(flatten)]
        span: Span,
    },
    /// Drops a delayed message, or all of an exchange's
    #[command(after_help = examples![
        "warren delayed cancel 1798714523505-2 --exchange later",
        "warren delayed cancel --all --exchange later",
    ])]
    Cancel {
        /// The message, as it is listed
        #[arg(required_unless_present = "all", conflicts_with = "all")]
        id: Option<String>,
        /// All of them
        #[arg(long)]
        all: bool,
        #[command(flatten)]
        holder: Holder,
        #[command(flatten)]
        consent: Consent,
    },
}

#[derive(clap::Args)]
pub(super) struct Holder {
    /// The exchange in which they wait [default: amq.topic]
    #[arg(short, long)]
    exchange: Option<String>,
}

pub(super) fn run(verb: Verb, manager: &Manager) -> Result {
    let (Verb::List { holder, .. } | Verb::Cancel { holder, .. }) = &verb;
    let call =
        manager.exchange(holder.exchange.as_deref().unwrap_or(TOPIC_EXCHANGE)).join("delayed");
    match verb {
        Verb::List { span, holder } => {
            messages::list(manager, call, &span, COLUMNS)?;
            match holder.exchange {
                Some(_) => Ok(()),
                None => messages::mention_other_exchanges(manager, "delayed"),
            }
        }
        Verb::Cancel { id: Some(id), consent, .. } => {
            let subject = format!("the delayed message {id} of {}", call.subject);
            consent.ask(&format!("Cancel {subject}"))?;
            call.join(&id).about(subject).delete().map(drop)
        }
        Verb::Cancel { id: None, consent, .. } => {
            consent.ask(&format!("Cancel all delayed messages of {}", call.subject))?;
            manager.delete_many(call, "Cancelled", "delayed message")
        }
    }
}
