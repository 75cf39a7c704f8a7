//! `warren retained`.

use super::flags::Route;
use super::manager::Manager;
use super::messages::{self, ARRIVED, BYTES, PAYLOAD, Span, TOPIC};
use crate::examples;
use crate::failure::Result;
use crate::terminal::prompt::Consent;

#[derive(clap::Subcommand)]
pub(super) enum Verb {
    /// Lists an exchange's retained messages, in the order of their topics
    #[command(after_help = examples!["warren retained list --topic 'plant/+/temp' --count 1000"])]
    List {
        #[command(flatten)]
        route: Route,
        #[command(flatten)]
        span: Span,
    },
    /// Deletes the retained messages that a filter matches
    #[command(
        group = clap::ArgGroup::new("filter").args(["topic", "key"]).required(true),
        after_help = examples![
            "warren retained delete --topic 'plant/7/#'",
            "warren retained delete --exchange prices --key '#'",
        ],
    )]
    Delete {
        #[command(flatten)]
        route: Route,
        #[command(flatten)]
        consent: Consent,
    },
}

pub(super) fn run(verb: Verb, manager: &Manager) -> Result {
    match verb {
        Verb::List { route, span } => {
            let call = route.filtering(manager, "retained");
            messages::list(manager, call, &span, &[TOPIC, ARRIVED, BYTES, PAYLOAD])?;
            match route.exchange {
                Some(_) => Ok(()),
                None => messages::mention_other_exchanges(manager, "retained"),
            }
        }
        Verb::Delete { route, consent } => {
            let call = route.filtering(manager, "retained");
            let filter = route.topic.or(route.key).unwrap_or_default();
            consent.ask(&format!("Delete what is retained for '{filter}' by {}", call.subject))?;
            manager.delete_many(call, "Deleted", "retained message")
        }
    }
}
