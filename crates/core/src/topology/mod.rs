//! The exchanges, queues and bindings of one vhost.

mod change;
mod check;
mod equivalence;
mod route;
mod rulebook;

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::HashMap;
use parking_lot::Mutex;

pub(crate) use self::change::{Applied, Ended};
pub(crate) use self::check::Effect;
pub(crate) use self::route::{Origin, Passage, Routing, Target, Waypoint};
use self::rulebook::Rulebook;
use crate::compact::{ByName, Named};
use crate::error::Resource;
use crate::links::{BindingWatch, BindingWatches, FederatedQueues};
use crate::pressure::Pressure;
use crate::queue::{Queue, Resources};
use crate::retained::Shelf;
use crate::routing::Index;
use crate::rules::{ExchangeRules, Policies, QueueKind, QueueRules};
use crate::tap::Tap;
use crate::{
    Binding, DEFAULT_EXCHANGE, Error, ExchangeKind, ExchangeSpec, Limits, Name, QueueId, QueueSpec,
    SessionSpec, TOPIC_EXCHANGE, undelivered,
};

/// Names that start with this belong to the broker.
pub const RESERVED_PREFIX: &str = "amq.";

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
    queues: ByName<Arc<Queue>>,
    /// Every binding, with the place of its route in the list that it shares with others.
    bindings: BTreeMap<Arc<Binding>, usize>,
    /// Of the sessions that outlive a restart.
    sessions: ByName<Box<SessionSpec>>,
    /// Held from logging a message to enqueuing it, for the queues that need those in one order.
    pub(crate) order: Mutex<()>,
    pub(crate) rulebook: Rulebook,
    /// Of the default exchange.
    pub(crate) passage: Passage,
    /// Its vhost is deleted, and it is empty for good.
    is_closed: bool,
}

#[derive(Debug)]
pub(crate) struct Exchange {
    pub(crate) spec: ExchangeSpec,
    pub(crate) rules: ExchangeRules,
    /// Its own, or else its policy's.
    pub(crate) alternate: Option<Name>,
    pub(crate) passage: Passage,
    pub(crate) annex: Option<Arc<Queue>>,
    pub(crate) shelf: Arc<Shelf>,
    pub(crate) index: Index,
    pub(crate) binding_count: usize,
    watches: BindingWatches,
}

impl Named for Arc<Queue> {
    #[inline]
    fn name(&self) -> &str {
        &self.spec.name
    }
}

impl Named for Box<SessionSpec> {
    fn name(&self) -> &str {
        &self.name
    }
}

impl Exchange {
    fn new(spec: ExchangeSpec, resources: &Arc<Resources>) -> Result<Self, Error> {
        let rules = exchange_rules(&spec, &resources.vhost)?;
        let annex = rules.for_annex().map(|rules| {
            let spec = QueueSpec {
                durable: spec.durable,
                ..QueueSpec::new(spec.annex, spec.name.clone())
            };
            let rules = Arc::new(rules);
            Queue::new(spec, [Arc::clone(&rules), rules], Arc::clone(resources))
        });
        let shelf = Shelf::new(spec.durable, resources);
        let (index, alternate, passage) =
            (Index::new(&rules), rules.alternate.clone(), Passage::default());
        let (binding_count, watches) = Default::default();
        Ok(Self { index, spec, rules, alternate, passage, annex, shelf, binding_count, watches })
    }

    fn follow(&mut self, policies: &Policies) {
        let of_policy = || policies.alternate_of(&self.spec.name);
        self.alternate = self.rules.alternate.clone().or_else(|| of_policy().map(Name::from));
    }

    #[inline]
    pub(crate) fn has_topics(&self) -> bool {
        self.rules.matching == ExchangeKind::Topic
    }

    pub(crate) fn is_internal(&self) -> bool {
        self.spec.internal
    }

    pub(crate) fn is_in_use(&self) -> bool {
        self.binding_count > 0
    }
}

impl Topology {
    pub(crate) fn new(resources: Resources) -> Self {
        let resources = Arc::new(resources);
        let built_in = |(name, kind): (&str, ExchangeKind)| {
            let mut spec = ExchangeSpec::new(name, kind);
            spec.internal = name == TRACE_EXCHANGE;
            if name == TOPIC_EXCHANGE {
                spec.annex = QueueId::of_delayed(&resources.vhost);
            }
            (name.into(), Exchange::new(spec, &resources).expect("it has no arguments"))
        };
        let exchanges = BUILT_IN_EXCHANGES.into_iter().map(built_in).collect();
        let (queues, bindings, sessions, order, rulebook, passage, is_closed) = Default::default();
        Self {
            vhost: resources.vhost.clone(),
            resources,
            exchanges,
            queues,
            bindings,
            sessions,
            order,
            rulebook,
            passage,
            is_closed,
        }
    }

    #[inline]
    pub(crate) fn vhost(&self) -> &Name {
        &self.vhost
    }

    pub(crate) fn limits(&self) -> &Limits {
        &self.resources.limits
    }

    pub(crate) fn pressure(&self) -> &Pressure {
        &self.resources.pressure
    }

    pub(crate) fn casebook(&self) -> undelivered::Opened<'_> {
        self.resources.open_casebook()
    }

    pub(crate) fn has_binding(&self, binding: &Binding) -> bool {
        self.bindings.contains_key(binding)
    }

    pub(crate) fn has_session(&self, name: &str) -> bool {
        self.session(name).is_some()
    }

    pub(crate) fn session(&self, name: &str) -> Option<&SessionSpec> {
        self.sessions.get(name).map(Box::as_ref)
    }

    /// Whether a queue is a session's own, or is shared by sessions.
    pub(crate) fn is_of_sessions(
        &self,
        QueueSpec { name, is_shared, is_of_brief_session, .. }: &QueueSpec,
    ) -> bool {
        *is_shared || *is_of_brief_session || self.has_session(name)
    }

    pub(crate) fn sessions(&self) -> impl Iterator<Item = &SessionSpec> {
        self.sessions.values().map(Box::as_ref)
    }

    pub(crate) fn queues(&self) -> impl ExactSizeIterator<Item = &Arc<Queue>> {
        self.queues.values()
    }

    pub(crate) fn exchanges(&self) -> impl ExactSizeIterator<Item = &Exchange> {
        self.exchanges.values()
    }

    pub(crate) fn bindings(&self) -> impl Iterator<Item = &Arc<Binding>> {
        self.bindings.keys()
    }

    /// Whether there is a topic exchange of this name.
    pub(crate) fn has_topics(&self, exchange: &str) -> bool {
        self.exchanges.get(exchange).is_some_and(Exchange::has_topics)
    }

    pub(crate) fn queues_and_annexes(&self) -> impl Iterator<Item = &Arc<Queue>> {
        self.queues.values().chain(self.exchanges.values().flat_map(|exchange| &exchange.annex))
    }

    pub(crate) fn queue(&self, name: &str) -> Result<&Arc<Queue>, Error> {
        self.queues.get(name).ok_or_else(|| Error::NotFound(Resource::queue(name, &self.vhost)))
    }

    #[inline]
    pub(crate) fn exchange(&self, name: &str) -> Result<&Exchange, Error> {
        let not_found = || Error::NotFound(Resource::exchange(name, &self.vhost));
        self.exchanges.get(name).ok_or_else(not_found)
    }

    /// `None` for the default exchange.
    pub(crate) fn named_exchange(&self, name: &str) -> Result<Option<&Exchange>, Error> {
        (name != DEFAULT_EXCHANGE).then(|| self.exchange(name)).transpose()
    }

    pub(crate) fn passage_of(&self, exchange: &str) -> Result<&Passage, Error> {
        Ok(self.named_exchange(exchange)?.map_or(&self.passage, |it| &it.passage))
    }

    pub(crate) fn federated_queues(&self) -> &FederatedQueues {
        &self.resources.federated
    }

    pub(crate) fn watch_bindings(&mut self, name: &str) -> Result<BindingWatch, Error> {
        let missing = || Error::NotFound(Resource::exchange(name, &self.vhost));
        let Exchange { watches, index, .. } = self.exchanges.get_mut(name).ok_or_else(missing)?;
        Ok(watches.add(index.routes().into_iter().map(|route| &*route.binding)))
    }

    pub(crate) fn taps_mut(&mut self, exchange: &str) -> Result<&mut Vec<Arc<Tap>>, Error> {
        self.passage_of(exchange)?;
        Ok(&mut self
            .exchanges
            .get_mut(exchange)
            .map_or(&mut self.passage, |it| &mut it.passage)
            .taps)
    }
}

fn exchange_rules(spec: &ExchangeSpec, vhost: &str) -> Result<ExchangeRules, Error> {
    ExchangeRules::read(spec).map_err(|invalid| invalid.of(Resource::exchange(&spec.name, vhost)))
}

fn queue_rules(spec: &QueueSpec, vhost: &str) -> Result<Arc<QueueRules>, Error> {
    let resource = || Resource::queue(&spec.name, vhost);
    let rules = QueueRules::read(&spec.arguments).map_err(|invalid| invalid.of(resource()))?;
    let property = match spec {
        _ if rules.kind == QueueKind::Classic => return Ok(rules),
        QueueSpec { auto_delete: true, .. } => "auto-delete",
        QueueSpec { owner: Some(_), .. } => "exclusive-owner",
        QueueSpec { durable: false, .. } => "non-durable",
        _ => return Ok(rules),
    };
    Err(Error::InvalidProperty { resource: resource(), property })
}
