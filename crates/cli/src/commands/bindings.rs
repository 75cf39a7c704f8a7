//! `warren bindings`.

use serde_json::{Value, json};

use super::flags::Arguments;
use super::manager::{Listing, Manager, delete, exchange_cell, exchange_name};
use crate::examples;
use crate::failure::{Cause, Result};
use crate::remote::Call;
use crate::terminal::prompt::Consent;
use crate::terminal::table::{Column, plain};

const COLUMNS: &[Column] = &[
    Column::text("VHOST", "vhost"),
    Column::made("SOURCE", "source", |it| exchange_cell(&it["source"])),
    Column::text("KEY", "routing_key"),
    Column::text("TO", "destination_type"),
    Column::text("DESTINATION", "destination"),
    Column::text("ARGUMENTS", "arguments"),
];

#[derive(clap::Subcommand)]
pub(super) enum Verb {
    /// Lists bindings; the filter is for the source, the key and the destination
    #[command(after_help = examples![
        "warren bindings list orders",
        "warren bindings list --queue jobs",
    ])]
    List {
        /// Only those that lead to this queue
        #[arg(short, long)]
        queue: Option<String>,
        #[command(flatten)]
        listing: Listing,
    },
    /// Binds a queue, or another exchange, to an exchange
    #[command(after_help = examples![
        "warren bindings create amq.topic readings --key 'plant.*.temp'",
        "warren bindings create amq.headers europe --arg region=eu",
        "warren bindings create amq.topic orders --to-exchange --key 'order.#'",
    ])]
    Create(Binding),
    /// Deletes the binding that has this key and these arguments
    #[command(after_help = examples![
        "warren bindings delete amq.topic readings --key 'plant.*.temp'",
    ])]
    Delete {
        #[command(flatten)]
        binding: Binding,
        #[command(flatten)]
        consent: Consent,
    },
}

#[derive(clap::Args)]
pub(super) struct Binding {
    /// The exchange
    source: String,
    /// The queue
    destination: String,
    /// The destination is an exchange
    #[arg(long)]
    to_exchange: bool,
    /// The binding key, with dots
    #[arg(short, long, default_value = "")]
    key: String,
    #[command(flatten)]
    arguments: Arguments,
}

pub(super) fn run(verb: Verb, manager: &Manager) -> Result {
    match verb {
        Verb::List { queue, listing } => {
            let of_queue = queue.map(|it| manager.queue(&it).join("bindings"));
            manager.list(of_queue.unwrap_or_else(|| manager.all("bindings")), &listing, COLUMNS)
        }
        Verb::Create(binding) => {
            let routing =
                json!({"routing_key": binding.key, "arguments": binding.arguments.to_json()});
            binding.between(manager).post(&routing).map(drop)
        }
        Verb::Delete { binding, consent } => {
            let (between, arguments) = (binding.between(manager), binding.arguments.to_json());
            let candidates: Vec<Value> = serde_json::from_str(&between.get()?)?;
            let is_it =
                |it: &&Value| it["routing_key"] == binding.key && it["arguments"] == arguments;
            let Some(found) = candidates.iter().find(is_it) else {
                let text =
                    format!("cannot find {} with that key and those arguments", between.subject);
                return Err(Cause::NotFound.saying(text));
            };
            delete(&between.join(&plain(&found["properties_key"])), &consent)
        }
    }
}

impl Binding {
    /// All the bindings that have its ends.
    fn between<'a>(&self, manager: &'a Manager) -> Call<'a> {
        let (source, destination) = (exchange_name(&self.source), &self.destination);
        let call = manager.api.at("bindings").join(manager.vhost()).join("e").join(source);
        let call = call.join(if self.to_exchange { "e" } else { "q" }).join(destination);
        call.about(format!("the binding from '{source}' to '{destination}'"))
    }
}
