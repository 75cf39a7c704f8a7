//! The exchanges, queues and bindings of one vhost.

mod change;
mod equivalence;
mod route;

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::HashMap;

pub(crate) use self::change::Effect;
pub(crate) use self::equivalence::inert_arguments;
pub(crate) use self::route::Target;
use crate::error::Resource;
use crate::queue::{Queue, Resources};
use crate::routing::Index;
use crate::{Binding, Error, ExchangeKind, ExchangeSpec, Name, TOPIC_EXCHANGE, Table};

/// Names that start with this belong to the broker.
pub(crate) const RESERVED_PREFIX: &str = "amq.";

/// Nothing is published to it, but tools made for RabbitMQ expect it.
const TRACE_EXCHANGE: &str = "amq.rabbitmq.trace";

const BUILT_IN_EXCHANGES: [(&str, ExchangeKind); 6] = [
    ("amq.direct", ExchangeKind::Direct),
    ("amq.fanout", ExchangeKind::Fanout),
    (TOPIC_EXCHANGE, ExchangeKind::Topic),
    ("amq.headers", ExchangeKind::Headers),
    ("amq.match", ExchangeKind::Headers),
    (TRACE_EXCHANGE, ExchangeKind::Topic),
];

pub(crate) struct Topology {
    vhost: Name,
    resources: Arc<Resources>,
    /// The default exchange is not among them: it is the table of queues.
    exchanges: HashMap<Name, Exchange>,
    queues: HashMap<Name, Arc<Queue>>,
    /// Every binding, with the place of its route in the list that it shares with others.
    bindings: BTreeMap<Arc<Binding>, usize>,
}

#[derive(Debug)]
pub(crate) struct Exchange {
    spec: ExchangeSpec,
    index: Index,
    binding_count: usize,
}

impl Exchange {
    fn new(spec: ExchangeSpec) -> Self {
        Self { index: Index::new(spec.kind), spec, binding_count: 0 }
    }

    pub(crate) fn is_in_use(&self) -> bool {
        self.binding_count > 0
    }
}

impl Topology {
    pub(crate) fn new(vhost: Name, resources: Arc<Resources>) -> Self {
        let built_in = |(name, kind): (&str, ExchangeKind)| {
            let spec = ExchangeSpec {
                name: name.into(),
                kind,
                durable: true,
                auto_delete: false,
                internal: name == TRACE_EXCHANGE,
                arguments: Table::default(),
            };
            (name.into(), Exchange::new(spec))
        };
        let exchanges = BUILT_IN_EXCHANGES.into_iter().map(built_in).collect();
        Self { vhost, resources, exchanges, queues: HashMap::default(), bindings: BTreeMap::new() }
    }

    pub(crate) fn queue(&self, name: &str) -> Result<&Arc<Queue>, Error> {
        self.queues.get(name).ok_or_else(|| Error::NotFound(Resource::queue(name, &self.vhost)))
    }

    #[inline]
    pub(crate) fn exchange(&self, name: &str) -> Result<&Exchange, Error> {
        let not_found = || Error::NotFound(Resource::exchange(name, &self.vhost));
        self.exchanges.get(name).ok_or_else(not_found)
    }
}
