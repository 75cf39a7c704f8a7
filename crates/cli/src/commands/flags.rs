//! Flags that several commands have.

use std::fs;
use std::io::{self, Read};
use std::path::Path;

use serde_json::{Map, Value};
use warren_core::{DEFAULT_EXCHANGE, TOPIC_EXCHANGE};

use super::manager::Manager;
use crate::failure::{Failure, Result};
use crate::remote::Call;

// Where a message is published, or with wildcards, which messages are meant.
#[derive(clap::Args)]
pub(super) struct Route {
    /// An MQTT topic, with slashes; in a filter, + is one level and # all the rest
    #[arg(short, long, conflicts_with_all = ["exchange", "key"])]
    pub(super) topic: Option<String>,
    /// An exchange [default: amq.topic]
    #[arg(short, long)]
    pub(super) exchange: Option<String>,
    /// A routing key, with dots; in a filter, * is one word and # any number
    #[arg(short, long)]
    pub(super) key: Option<String>,
}

impl Route {
    pub(super) fn exchange(&self) -> &str {
        match self.exchange.as_deref() {
            Some("amq.default") => DEFAULT_EXCHANGE,
            name => name.unwrap_or(TOPIC_EXCHANGE),
        }
    }

    /// A call on its exchange, for the messages that it matches.
    pub(super) fn filtering<'a>(&self, manager: &'a Manager, path: &str) -> Call<'a> {
        let call = manager.exchange(self.exchange()).join(path);
        call.query("topic", self.topic.as_ref()).query("routing_key", self.key.as_ref())
    }
}

// What the JSON protocol calls an address.
#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("address")
    .args(["topic", "exchange", "key", "queue"]).required(true).multiple(true))]
pub(super) struct Place {
    #[command(flatten)]
    route: Route,
    /// A queue
    #[arg(short, long, conflicts_with_all = ["topic", "exchange", "key"])]
    pub(super) queue: Option<String>,
}

impl Place {
    /// The default exchange cannot.
    pub(super) fn can_retain(&self) -> bool {
        self.queue.is_none() && self.route.exchange() != DEFAULT_EXCHANGE
    }

    pub(super) fn add_to(&self, request: &mut Value, usual_key: &str) {
        match (&self.queue, &self.route.topic) {
            (Some(queue), _) => request["queue"] = queue.as_str().into(),
            (_, Some(topic)) => request["topic"] = topic.as_str().into(),
            (None, None) => {
                request["exchange"] = self.route.exchange().into();
                request["key"] = self.route.key.as_deref().unwrap_or(usual_key).into();
            }
        }
    }
}

pub(super) type Field = (String, Value);

/// `NAME=VALUE`. The value is JSON if it can be, but no number loses a digit: `1.10` is text.
pub(super) fn field(text: &str) -> Result<Field, &'static str> {
    let (name, value) = text.split_once('=').ok_or("expected NAME=VALUE")?;
    let json = serde_json::from_str(value).ok();
    let json = json.filter(|it: &Value| it.as_number().is_none_or(|it| it.to_string() == value));
    Ok((name.into(), json.unwrap_or_else(|| value.into())))
}

pub(super) fn object(fields: &[Field]) -> Value {
    Map::from_iter(fields.iter().cloned()).into()
}

#[derive(clap::Args)]
pub(super) struct Headers {
    /// A header, whose value is JSON or else text; may be repeated
    #[arg(short = 'H', long = "header", value_name = "NAME=VALUE", value_parser = field)]
    pub(super) headers: Vec<Field>,
}

#[derive(clap::Args)]
pub(super) struct Arguments {
    /// An argument, whose value is JSON or else text; may be repeated
    #[arg(long = "arg", value_name = "NAME=VALUE", value_parser = field)]
    arguments: Vec<Field>,
}

impl Arguments {
    pub(super) fn to_json(&self) -> Value {
        object(&self.arguments)
    }
}

/// All of a file, or with `-`, of stdin.
pub(super) fn read_input(file: &Path) -> Result<Vec<u8>> {
    let mut bytes = vec![];
    let read = if file == "-" {
        io::stdin().read_to_end(&mut bytes).map(|_| bytes)
    } else {
        fs::read(file)
    };
    read.map_err(|error| Failure::unreadable(file, error))
}
