//! Whether a declaration asks for what already exists.

use std::fmt::Display;

use crate::error::Resource;
use crate::{Error, ExchangeSpec, QueueSpec, Table, Value};

const QUEUE_TYPE: &str = "x-queue-type";

/// The arguments that mean something to RabbitMQ. They are kept and compared, but have no effect.
/// Any other argument may differ between two declarations.
const KNOWN_ARGUMENTS: [&str; 13] = [
    "alternate-exchange",
    "x-dead-letter-exchange",
    "x-dead-letter-routing-key",
    "x-delivery-limit",
    "x-expires",
    "x-max-age",
    "x-max-length",
    "x-max-length-bytes",
    "x-max-priority",
    "x-message-ttl",
    "x-overflow",
    "x-single-active-consumer",
    QUEUE_TYPE,
];

/// The arguments whose declarer expects an effect that there will not be.
pub(crate) fn inert_arguments(arguments: &Table) -> Vec<&'static str> {
    let is_inert = |name: &&str| match arguments.get(name) {
        Some(value) if *name == QUEUE_TYPE => value.to_text() == "stream",
        value => value.is_some(),
    };
    KNOWN_ARGUMENTS.into_iter().filter(is_inert).collect()
}

pub(super) fn of_queues(
    received: &QueueSpec,
    current: &QueueSpec,
    vhost: &str,
) -> Result<(), Error> {
    let resource = || Resource::queue(&current.name, vhost);
    if received.owner != current.owner {
        return Err(Error::Locked(resource()));
    }
    // An exclusive queue ends with its owner, whether or not it is called durable.
    compare("durable", received.outlives_restart(), current.outlives_restart())
        .and_then(|()| compare("auto_delete", received.auto_delete, current.auto_delete))
        .and_then(|()| compare_arguments(&received.arguments, &current.arguments))
        .map_err(|difference| difference.of(resource()))
}

pub(super) fn of_exchanges(
    received: &ExchangeSpec,
    current: &ExchangeSpec,
    vhost: &str,
) -> Result<(), Error> {
    compare("type", received.kind.name(), current.kind.name())
        .and_then(|()| compare("durable", received.durable, current.durable))
        .and_then(|()| compare("auto_delete", received.auto_delete, current.auto_delete))
        .and_then(|()| compare("internal", received.internal, current.internal))
        .and_then(|()| compare_arguments(&received.arguments, &current.arguments))
        .map_err(|difference| difference.of(Resource::exchange(&current.name, vhost)))
}

struct Difference {
    field: &'static str,
    received: String,
    current: String,
}

impl Difference {
    fn of(self, resource: Resource) -> Error {
        let (received, current) = (self.received.into(), self.current.into());
        Error::Inequivalent { resource, field: self.field, received, current }
    }
}

fn compare<T: PartialEq + Display>(
    field: &'static str,
    received: T,
    current: T,
) -> Result<(), Difference> {
    if received == current {
        return Ok(());
    }
    Err(Difference { field, received: format!("'{received}'"), current: format!("'{current}'") })
}

fn compare_arguments(received: &Table, current: &Table) -> Result<(), Difference> {
    let classic = Value::from("classic");
    let show =
        |value: Option<&Value>| value.map_or("none".into(), |it| format!("'{}'", it.to_text()));
    KNOWN_ARGUMENTS.into_iter().try_for_each(|field| {
        let default = (field == QUEUE_TYPE).then_some(&classic);
        match (received.get(field).or(default), current.get(field).or(default)) {
            (None, None) => Ok(()),
            (Some(received), Some(current)) if received.means(current) => Ok(()),
            (received, current) => {
                Err(Difference { field, received: show(received), current: show(current) })
            }
        }
    })
}
