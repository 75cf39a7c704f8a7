//! `warren links`.

use std::path::{Path, PathBuf};

use serde_json::{Value, json};
use warren_core::decode_file;

use super::flags::{Field, field, read_input};
use super::manager::{Listing, Manager, delete, items};
use crate::examples;
use crate::failure::{Cause, Failure, Result};
use crate::remote::Call;
use crate::terminal::prompt::Consent;
use crate::terminal::table::{Column, plain};
use crate::terminal::{json_line, print_lines};

const LINKS: &[Column] = &[
    Column::text("VHOST", "vhost"),
    Column::text("KIND", "kind"),
    Column::text("NAME", "name"),
    Column::text("STATE", "state"),
    Column::made("FROM", "source", |link| describe(&link["source"])),
    Column::made("TO", "destination", |link| describe(&link["destination"])),
    Column::count("FORWARDED", "forwarded"),
    Column::rate("RATE", "forwarded_rate"),
    Column::count("RECEIVED", "received"),
    Column::text("LAST ERROR", "last_error"),
];

const UPSTREAMS: &[Column] = &[
    Column::text("VHOST", "vhost"),
    Column::text("NAME", "name"),
    Column::text("EXCHANGE", "value.exchange"),
    Column::text("QUEUE", "value.queue"),
    Column::text("MAX-HOPS", "value.max-hops"),
];

#[derive(clap::Subcommand)]
pub(super) enum Verb {
    /// Lists the links, with their states, rates and last errors
    #[command(after_help = examples!["warren links list --sort state"])]
    List(Listing),
    /// Lists the upstreams, which have links only where a policy names them
    #[command(after_help = examples!["warren links upstreams"])]
    Upstreams(Listing),
    /// Prints a definition, with its passwords
    #[command(after_help = examples!["warren links show shovel move > shovel.json"])]
    Show(Definition),
    /// Adds or replaces a definition, which takes effect at once
    #[command(after_help = examples![
        "warren links set shovel retry src-uri=amqp:// src-queue=failed dest-uri=amqp:// dest-queue=jobs",
        "warren links set bridge uplink --file bridge.json",
    ])]
    Set {
        #[command(flatten)]
        definition: Definition,
        /// A field, over that of the file; a value is JSON or else text
        #[arg(required_unless_present = "file", value_name = "KEY=VALUE", value_parser = field)]
        fields: Vec<Field>,
        /// The definition as JSON, or - for stdin; use this for one with a password
        #[arg(long)]
        file: Option<PathBuf>,
    },
    /// Deletes a definition, and the queues that its links have made for themselves
    #[command(after_help = examples!["warren links delete upstream north"])]
    Delete {
        #[command(flatten)]
        definition: Definition,
        #[command(flatten)]
        consent: Consent,
    },
    /// Has links connect anew at once
    #[command(after_help = examples!["warren links restart uplink"])]
    Restart {
        /// A shovel, a bridge, an upstream, or what is federated
        name: String,
    },
}

#[derive(clap::Args)]
pub(super) struct Definition {
    /// What is defined
    kind: Kind,
    /// Its name
    name: String,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Kind {
    Shovel,
    Bridge,
    Upstream,
    UpstreamSet,
}

impl Definition {
    fn at<'a>(&self, manager: &'a Manager) -> Call<'a> {
        let (component, noun) = match self.kind {
            Kind::Shovel => ("shovel", "shovel"),
            Kind::Bridge => ("mqtt-bridge", "bridge"),
            Kind::Upstream => ("federation-upstream", "upstream"),
            Kind::UpstreamSet => ("federation-upstream-set", "upstream set"),
        };
        manager.in_vhost(&format!("parameters/{component}"), noun, &self.name)
    }
}

pub(super) fn run(verb: Verb, manager: &Manager) -> Result {
    match verb {
        Verb::List(listing) => manager.list(manager.all("links"), &listing, LINKS),
        Verb::Upstreams(listing) => {
            manager.list(manager.all("parameters/federation-upstream"), &listing, UPSTREAMS)
        }
        Verb::Show(definition) => {
            let parameter: Value = serde_json::from_str(&definition.at(manager).get()?)?;
            print_lines(format!("{:#}", parameter["value"]).lines().map(json_line))
        }
        Verb::Set { definition, fields, file } => {
            let mut value = file.as_deref().map_or(Ok(json!({})), read_json)?;
            match value.as_object_mut() {
                Some(object) => object.extend(fields),
                None if fields.is_empty() => {}
                None => return Err(Failure::other("KEY=VALUE needs a file that has an object")),
            }
            definition.at(manager).put(&json!({"value": value}))
        }
        Verb::Delete { definition, consent } => delete(&definition.at(manager), &consent),
        Verb::Restart { name } => restart(&name, manager),
    }
}

fn restart(name: &str, manager: &Manager) -> Result {
    let all = || manager.named("links", "vhost", manager.vhost());
    let links: Value = serde_json::from_str(&all().get()?)?;
    let named = Vec::from_iter(
        items(&links).iter().filter(|it| it["name"] == name || it["upstream"] == name),
    );
    if named.is_empty() {
        return Err(Cause::NotFound
            .saying(format!("there is no link '{name}' in the vhost '{}'", manager.vhost())));
    }
    named.into_iter().try_for_each(|link| {
        all().join(&plain(&link["id"])).join("restart").post(&json!({})).map(drop)
    })
}

fn read_json(file: &Path) -> Result<Value> {
    let bytes = read_input(file)?;
    let text = decode_file(&bytes).map_err(|error| Failure::unreadable(file, error))?;
    serde_json::from_str(&text).map_err(|error| Failure::unreadable(file, error))
}

fn describe(end: &Value) -> String {
    let parts = ["uri", "queue", "exchange", "key"].map(|field| plain(&end[field]));
    Vec::from_iter(parts.into_iter().filter(|it| !it.is_empty())).join(" ")
}
