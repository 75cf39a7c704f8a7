//! Choosing the queues, exchanges and bindings of a map.

use std::cmp::Reverse;
use std::collections::VecDeque;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use serde::Serialize;
use utoipa::ToSchema;
use warren_core::{Binding, Destination, ExchangeView, Name, QueueView, RESERVED_PREFIX};

use super::{Omitted, Wish, cut};
use crate::MQTT_QUEUE_PREFIX;
use crate::call::Call;
use crate::error::Reply;

/// Into one queue or exchange.
const BINDINGS_MAX: usize = 16;

#[derive(Serialize, ToSchema)]
pub(super) struct ExchangeNode {
    name: String,
    #[serde(rename = "type")]
    kind: &'static str,
    alternate: Option<String>,
    /// By clients, straight to it.
    published: u64,
    /// The copies of those that went to queues.
    routed: u64,
}

impl ExchangeNode {
    pub(super) fn of(view: &ExchangeView) -> Self {
        Self {
            name: view.spec.name.to_string(),
            kind: view.spec.kind.name(),
            alternate: view.alternate.as_deref().map(String::from),
            published: view.published,
            routed: view.routed,
        }
    }
}

#[derive(Serialize, ToSchema)]
pub(super) struct QueueNode {
    name: String,
    #[serde(rename = "type")]
    kind: &'static str,
    messages: u64,
    messages_ready: u64,
    consumers: u64,
    published: u64,
    delivered: u64,
    dead_letter_exchange: Option<String>,
    dead_letter_routing_key: Option<String>,
    /// For the queue of an MQTT session.
    client_id: Option<String>,
}

impl QueueNode {
    pub(super) fn of(view: &QueueView) -> Self {
        let (name, figures, outlet) = (&view.spec().name, view.figures, view.dead_letter_address());
        let client_id = name.strip_prefix(MQTT_QUEUE_PREFIX).filter(|_| view.is_of_sessions);
        Self {
            name: name.to_string(),
            kind: view.kind().name(),
            messages: figures.messages(),
            messages_ready: figures.ready,
            consumers: figures.consumers,
            published: figures.counts.published,
            delivered: figures.counts.handed_out(),
            dead_letter_exchange: outlet.map(|(exchange, _)| exchange.to_string()),
            dead_letter_routing_key: outlet.and_then(|(_, key)| key).map(Name::to_string),
            client_id: client_id.map(String::from),
        }
    }
}

pub(super) struct Chosen {
    pub(super) queues: Vec<QueueView>,
    pub(super) exchanges: Vec<ExchangeView>,
    pub(super) bindings: Vec<Arc<Binding>>,
}

impl Chosen {
    pub(super) fn new(call: &Call, vhost: &str, wish: &Wish, omitted: &mut Omitted) -> Reply<Self> {
        let mut queues = rank_queues(call, vhost, wish)?;
        let pinned =
            queues.iter().take_while(|it| wish.queue.iter().any(|name| it.spec().name == name));
        let count = pinned.count() + wish.limit();
        omitted.queues = cut(&mut queues, count);

        let mut bindings = vec![];
        let mut sources_of = |destination| {
            let mut found = call.operator.bindings_to(vhost, destination)?;
            omitted.bindings += cut(&mut found, BINDINGS_MAX);
            bindings.extend(found.iter().map(|it| Arc::clone(&it.binding)));
            Reply::Ok(found.into_iter().map(|it| it.binding.source.clone()))
        };
        let mut wanted = VecDeque::from_iter(wish.exchange.iter().map(Name::from));
        for queue in &queues {
            wanted.extend(sources_of(Destination::Queue(queue.spec().name.clone()))?);
            wanted.extend(queue.dead_letter_address().map(|(exchange, _)| exchange.clone()));
        }
        let all = call.api.census.exchanges(call.operator.exchanges(Some(vhost))?);
        if wish.name.as_deref().is_none_or(str::is_empty) {
            wanted.extend(noteworthy(&all));
        }
        let mut unchosen = HashMap::from_iter(all.into_iter().map(|it| (it.spec.name.clone(), it)));
        let mut exchanges = vec![];
        while let Some(name) = wanted.pop_front() {
            let Some(exchange) = unchosen.remove(&name) else { continue };
            if exchanges.len() == wish.exchange.len() + wish.limit() {
                omitted.exchanges += 1;
                continue;
            }
            // What leads to a chosen one comes before what is only noteworthy.
            let around = sources_of(Destination::Exchange(name))?.chain(exchange.alternate.clone());
            let behind_pinned =
                wish.exchange.len().saturating_sub(exchanges.len() + 1).min(wanted.len());
            around.for_each(|name| wanted.insert(behind_pinned, name));
            exchanges.push(exchange);
        }

        let names = HashSet::from_iter(exchanges.iter().map(|it| &it.spec.name));
        omitted.bindings += bindings.extract_if(.., |it| !names.contains(&it.source)).count();
        Ok(Self { queues, exchanges, bindings })
    }
}

/// Those that were asked for, and then the busiest, by measures that keep their order for a while.
fn rank_queues(call: &Call, vhost: &str, wish: &Wish) -> Reply<Vec<QueueView>> {
    let pinned = HashSet::from_iter(wish.queue.iter().map(String::as_str));
    let part = wish.name.as_deref().unwrap_or_default().to_lowercase();
    let is_pinned = |queue: &QueueView| pinned.contains(queue.spec().name.as_str());
    let mut queues = call.operator.queues(Some(vhost))?;
    queues.retain(|it| {
        part.is_empty() || is_pinned(it) || it.spec().name.to_lowercase().contains(&part)
    });
    queues.sort_by_cached_key(|queue| {
        let (is_active, figures) = (call.api.rates.is_active(queue), queue.figures);
        let weight = (figures.counts.published.checked_ilog2(), figures.messages() > 0);
        (Reverse((is_pinned(queue), is_active, weight)), queue.spec().name.clone())
    });
    Ok(queues)
}

/// Those that somebody has declared or used, the busiest first.
fn noteworthy(exchanges: &[ExchangeView]) -> impl Iterator<Item = Name> {
    let is_declared = |name: &str| !name.is_empty() && !name.starts_with(RESERVED_PREFIX);
    let mut all = Vec::from_iter(
        exchanges.iter().filter(|it| it.published > 0 || is_declared(&it.spec.name)),
    );
    all.sort_by_key(|it| (Reverse(it.published.checked_ilog2()), &it.spec.name));
    all.into_iter().map(|it| it.spec.name.clone())
}
