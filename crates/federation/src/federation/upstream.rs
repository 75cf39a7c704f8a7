//! The parameters `federation-upstream` and `federation-upstream-set`, as RabbitMQ has them.

use serde_json::Value as Json;
use warren_core::{Name, QUEUE_KIND_ARGUMENT, TIME_MS_MAX, Table, Value};

use crate::address::{AMQP, Address};
use crate::fields::{Fields, Reading, fields_of, items, required};
use crate::work::Terms;

/// A binding has a table for each hop, and must fit in a frame.
const HOPS_MAX: u64 = 255;

pub(crate) struct Upstream {
    pub(crate) addresses: Vec<Address>,
    pub(super) options: Options,
}

/// What a member of a set may override.
pub(super) struct Options {
    pub(super) terms: Terms,
    pub(super) exchange: Option<Name>,
    pub(super) queue: Option<Name>,
    pub(super) label: Option<Name>,
    pub(super) hops_max: u64,
    pub(super) trusts_user: bool,
    /// Of the queue that an exchange's link has in the upstream.
    pub(super) queue_arguments: Table,
    pub(super) clears_away: bool,
}

impl Upstream {
    pub(crate) fn read(value: &Json, overrides: Option<Fields>, vhost: &str) -> Reading<Self> {
        let mut fields = fields_of(value)?;
        let addresses = Address::read_all(&mut fields, "uri", AMQP, vhost)?;
        overrides.into_iter().for_each(|it| fields.override_with(it));
        let options = Options::read(&mut fields)?;
        fields.finish().map(|()| Self { addresses, options })
    }
}

impl Options {
    fn read(fields: &mut Fields) -> Reading<Self> {
        let mut queue_arguments = Table::default();
        for (field, least) in [("expires", 1), ("message-ttl", 0)] {
            if let Some(millis) = fields.count(field, least..=TIME_MS_MAX)? {
                queue_arguments.push(format!("x-{field}"), Value::Integer(millis.cast_signed()));
            }
        }
        let kind = fields.choice("queue-type", &[("classic", "classic"), ("quorum", "quorum")])?;
        queue_arguments.push(QUEUE_KIND_ARGUMENT, kind.unwrap_or("classic"));
        // Bindings never wait for each other here, and have a channel of their own.
        fields.flag("bind-nowait")?;
        fields.choice("channel-use-mode", &[("multiple", ()), ("single", ())])?;
        Ok(Self {
            terms: Terms::read(fields, "prefetch-count")?.with_acks(fields)?,
            exchange: fields.filled_name("exchange")?,
            queue: fields.filled_name("queue")?,
            label: fields.filled_name("consumer-tag")?,
            hops_max: fields.count("max-hops", 1..=u32::MAX.into())?.unwrap_or(1).min(HOPS_MAX),
            trusts_user: fields.flag("trust-user-id")?.unwrap_or(false),
            queue_arguments,
            clears_away: fields
                .choice("resource-cleanup-mode", &[("default", true), ("never", false)])?
                .unwrap_or(true),
        })
    }
}

/// The name of each member's upstream, and what it overrides.
pub(super) fn read_set(value: &Json) -> Reading<Vec<(Name, Fields)>> {
    items("value", value, |fields| {
        let (upstream, overrides) =
            (required("upstream", fields.name("upstream")?)?, fields.clone());
        Options::read(fields).map(|_| (upstream, overrides))
    })
}
