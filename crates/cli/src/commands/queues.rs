//! `warren queues`.

use std::num::NonZeroU64;

use serde_json::{Value, json};
use ureq::http::Method;
use warren_core::QUEUE_KIND_ARGUMENT;

use super::flags::Arguments;
use super::manager::{Listing, Manager, delete, items, number};
use super::messages::{self, ARRIVED, BYTES, KEY, PAYLOAD, Span};
use crate::examples;
use crate::failure::{Cause, Result};
use crate::terminal::prompt::Consent;
use crate::terminal::table::{Column, plain};
use crate::terminal::{counted, print_lines, printable, progress};

const COLUMNS: &[Column] = &[
    Column::text("VHOST", "vhost"),
    Column::text("NAME", "name"),
    Column::text("TYPE", "type"),
    Column::count("READY", "messages_ready"),
    Column::count("UNACKED", "messages_unacknowledged"),
    Column::count("CONSUMERS", "consumers"),
    Column::rate("IN/S", "message_stats.publish_details.rate"),
    Column::rate("OUT/S", "message_stats.deliver_get_details.rate"),
];

const MESSAGE_COLUMNS: &[Column] =
    &[ARRIVED, KEY, Column::made("DIED", "properties", last_death), BYTES, PAYLOAD];

#[derive(clap::Subcommand)]
pub(super) enum Verb {
    /// Lists queues
    #[command(after_help = examples!["warren queues list --sort messages --reverse | head"])]
    List(Listing),
    /// Shows all that is known of a queue
    #[command(after_help = examples!["warren queues show jobs"])]
    Show {
        /// The queue
        name: String,
    },
    /// Declares a durable queue
    #[command(after_help = examples![
        "warren queues create jobs --type quorum --arg x-dead-letter-exchange=failed",
    ])]
    Create {
        /// The queue
        name: String,
        /// classic, quorum or stream [default: the vhost's]
        #[arg(long = "type", value_name = "TYPE")]
        kind: Option<String>,
        /// Let it end with the broker's process
        #[arg(long)]
        transient: bool,
        #[command(flatten)]
        arguments: Arguments,
    },
    /// Deletes a queue with its messages
    #[command(after_help = examples!["warren queues delete jobs --if-empty"])]
    Delete {
        /// The queue
        name: String,
        /// Only if it has no messages
        #[arg(long)]
        if_empty: bool,
        /// Only if it has no consumers
        #[arg(long)]
        if_unused: bool,
        #[command(flatten)]
        consent: Consent,
    },
    /// Drops the messages that are ready
    #[command(after_help = examples!["warren queues purge jobs --yes"])]
    Purge {
        /// The queue
        name: String,
        #[command(flatten)]
        consent: Consent,
    },
    /// Shows waiting messages, and leaves them as they are
    #[command(after_help = examples![
        "warren queues peek jobs --offset 5000 --count 10",
        "warren queues peek jobs --count 1 --json | jq -r '.[].payload'",
    ])]
    Peek {
        /// The queue
        name: String,
        #[command(flatten)]
        span: Span,
    },
    /// Returns dead letters to the queues that they died in
    #[command(after_help = examples!["warren queues redrive jobs.failed --count 100"])]
    Redrive {
        /// The queue that holds them
        name: String,
        /// Return at most this many [default: all]
        #[arg(short = 'n', long, value_name = "N")]
        count: Option<NonZeroU64>,
        #[command(flatten)]
        consent: Consent,
    },
}

pub(super) fn run(verb: Verb, manager: &Manager) -> Result {
    match verb {
        Verb::List(listing) => manager.list(manager.all("queues"), &listing, COLUMNS),
        Verb::Show { name } => manager.show(&manager.queue(&name)),
        Verb::Create { name, kind, transient, arguments } => {
            let mut arguments = arguments.to_json();
            if let Some(kind) = kind {
                arguments[QUEUE_KIND_ARGUMENT] = kind.into();
            }
            manager.queue(&name).put(&json!({"durable": !transient, "arguments": arguments}))
        }
        Verb::Delete { name, if_empty, if_unused, consent } => delete(
            &manager.queue(&name).flag("if-empty", if_empty).flag("if-unused", if_unused),
            &consent,
        ),
        Verb::Purge { name, consent } => {
            let queue = manager.queue(&name);
            consent.ask(&format!("Drop the messages of {}", queue.subject))?;
            queue.join("contents").delete().map(drop)
        }
        Verb::Peek { name, span } => {
            messages::list(manager, manager.queue(&name).join("messages"), &span, MESSAGE_COLUMNS)
        }
        Verb::Redrive { name, count, consent } => redrive(manager, &name, count, &consent),
    }
}

fn last_death(message: &Value) -> String {
    let death = &message["properties"]["headers"]["x-death"][0];
    let described =
        death["queue"].as_str().map(|it| format!("{} in {it}", plain(&death["reason"])));
    described.unwrap_or_default()
}

fn redrive(manager: &Manager, name: &str, count: Option<NonZeroU64>, consent: &Consent) -> Result {
    let queue = manager.queue(name);
    consent.ask(&format!("Send dead letters back from {}", queue.subject))?;
    let depth = queue.clone().query("columns", Some("messages_ready"));
    let describe_progress = || {
        let answer = depth.send_unseen(Method::GET, &[]).unwrap_or_default();
        let left =
            number(&serde_json::from_str::<Value>(&answer).unwrap_or_default()["messages_ready"]);
        format!("Redriving; {} still in the queue", counted(left, "message"))
    };
    let (call, wish) = (queue.join("redrive").patient(), json!({"count": count}).to_string());
    let answer =
        progress::during(|| call.send_unseen(Method::POST, wish.as_bytes()), describe_progress)?;

    let answer = manager.print(&answer, |answer| {
        let messages = |count| counted(number(count), "message");
        let done =
            format!("Returned {}; {} left.", messages(&answer["redriven"]), answer["remaining"]);
        let skipped = items(&answer["skipped"]).iter();
        let skipped = skipped
            .map(|it| format!("Skipped {}: {}", messages(&it["count"]), plain(&it["reason"])));
        print_lines([done].into_iter().chain(skipped).map(|it| printable(&it).into_owned()))
    })?;
    match items(&answer["skipped"]) {
        [] => Ok(()),
        _ => {
            Err(Cause::NotRouted
                .saying("some messages could not be returned, and stay where they are"))
        }
    }
}
