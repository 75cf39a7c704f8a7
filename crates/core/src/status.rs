//! What a vhost says of itself, as retained messages under `$SYS/broker/`.
//!
//! They are made only for those who listen: when one binds, and then at intervals.

use std::mem;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use parking_lot::Mutex;

use crate::clock::{Alarm, Sleeper};
use crate::courier::Courier;
use crate::limits::count_up;
use crate::topology::{Origin, Routing};
use crate::traffic::TrafficByProtocol;
use crate::vhost::Vhost;
use crate::{
    Binding, Broker, Encoding, Message, MessageProperties, Pattern, Properties, Separator, Subject,
    TOPIC_EXCHANGE, UnixMillis,
};

const FIRST_WORD: &str = "$SYS";
const PREFIX: &str = "$SYS/broker/";
/// Where a Mosquitto bridge says whether it is connected. Clients may publish nowhere else.
const BRIDGE_PREFIX: &str = "$SYS/broker/connection/";
const INTERVAL_MS: u64 = 10_000;

/// For the broker's own messages, which have no properties.
pub(crate) static NO_PROPERTIES: Encoding =
    Encoding { name: "none", decode: |_, _| Properties::default(), encode: |_| vec![] };

#[derive(Default)]
pub(crate) struct Status {
    clients: AtomicU64,
    clients_max: AtomicU64,
    pub(crate) traffic: TrafficByProtocol,
    /// Locked before the vhost's sessions and topology.
    reporter: Mutex<Reporter>,
}

#[derive(Default)]
struct Reporter {
    /// The figures of the last report.
    last: Vec<String>,
    time: UnixMillis,
    alarm: Option<Alarm>,
}

impl Status {
    /// Returns false if there are `max` clients already.
    pub(crate) fn admit(&self, max: Option<u64>) -> bool {
        let count = count_up(&self.clients, max);
        count.inspect(|&count| _ = self.clients_max.fetch_max(count, Relaxed)).is_some()
    }

    pub(crate) fn note_left(&self) {
        self.clients.fetch_sub(1, Relaxed);
    }

    pub(crate) fn client_count(&self) -> u64 {
        self.clients.load(Relaxed)
    }
}

/// Whether a subject must be asked for by its first word, even with dots.
#[inline]
pub(crate) fn is_hidden(subject: &Subject) -> bool {
    subject.text.starts_with("$SYS/") && subject.separator == Separator::Slash
}

pub(crate) fn is_report(message: &Message) -> bool {
    *message.properties.as_arrived().0 == NO_PROPERTIES
}

/// Whether only the broker may have this exchange route this subject.
#[inline]
pub(crate) fn is_reserved(exchange: &str, subject: &Subject) -> bool {
    subject.text.starts_with(FIRST_WORD) && exchange == TOPIC_EXCHANGE && {
        let topic = subject.written_with(Separator::Slash);
        topic.split('/').next() == Some(FIRST_WORD) && !topic.starts_with(BRIDGE_PREFIX)
    }
}

pub(crate) fn is_listener(binding: &Binding) -> bool {
    binding.source == TOPIC_EXCHANGE && is_asked_for(&binding.pattern)
}

pub(crate) fn is_asked_for(pattern: &Pattern) -> bool {
    pattern.words().next() == Some(FIRST_WORD)
}

/// Answers its alarm.
pub(crate) fn ring(broker: &Broker, vhost: &Arc<Vhost>, courier: &mut Courier) {
    vhost.status.reporter.lock().alarm.take().iter_mut().for_each(|it| broker.clock().cancel(it));
    report(broker, vhost, courier);
}

/// Publishes the figures that have changed, and sees to the next report if anybody listens.
pub(crate) fn report(broker: &Broker, vhost: &Arc<Vhost>, courier: &mut Courier) {
    let mut reporter = vhost.status.reporter.lock();
    let now = broker.clock().now();
    // The clock stands still during a turn, which may bind any number of listeners.
    if mem::replace(&mut reporter.time, now) == now && reporter.alarm.is_some() {
        return;
    }
    let figures = figures(broker, vhost);
    let (topology, mut has_listeners) = (vhost.topology.read(), false);
    for (place, (name, value)) in figures.iter().enumerate() {
        let (subject, body) =
            (Subject::slashed(format!("{PREFIX}{name}")), value.as_bytes().into());
        let properties = MessageProperties::new(&NO_PROPERTIES, &[]);
        let message = Message::new(TOPIC_EXCHANGE.into(), subject, properties, body, now);
        let (origin, mut routing) = (Origin::Client(None), Routing::default());
        topology.route(&message, &origin, |_| false, &mut routing).ok();
        has_listeners |= !routing.targets.is_empty();
        if reporter.last.get(place) != Some(value) {
            courier.post_own(&topology, Arc::new(Message { retain: true, ..message }), origin);
        }
    }
    reporter.last = figures.into_iter().map(|(_, value)| value).collect();
    drop((topology, reporter));
    if has_listeners {
        schedule(broker, vhost, courier);
    }
}

pub(crate) fn schedule(broker: &Broker, vhost: &Arc<Vhost>, courier: &mut Courier) {
    vhost.status.reporter.lock().alarm.get_or_insert_with(|| {
        let (clock, sleeper) = (broker.clock(), Sleeper::Status(Arc::downgrade(vhost)));
        let time = clock.now().after(INTERVAL_MS);
        clock.set_alarm(Alarm::OFF, time, sleeper, &mut courier.fallout.wakeups)
    });
}

/// Under the names that Mosquitto gave them.
fn figures(broker: &Broker, vhost: &Vhost) -> Vec<(&'static str, String)> {
    let (Status { clients, clients_max, .. }, traffic) =
        (&vhost.status, vhost.status.traffic.get());
    let asleep = vhost.all_sessions().values().map(|it| it.asleep_count() as u64).sum();
    let connected = clients.load(Relaxed);
    let topology = vhost.topology.read();
    let exchange = topology.exchange(TOPIC_EXCHANGE);
    let (bindings, retained) = exchange.map_or((0, 0), |it| (it.binding_count, it.shelf.len()));
    let counts = [
        ("clients/connected", connected),
        ("clients/disconnected", asleep),
        ("clients/total", connected + asleep),
        ("clients/maximum", clients_max.load(Relaxed)),
        ("subscriptions/count", bindings as u64),
        ("retained messages/count", retained as u64),
        ("messages/received", traffic.published),
        ("messages/sent", traffic.delivered),
        ("publish/messages/received", traffic.published),
        ("publish/messages/sent", traffic.delivered),
        ("publish/bytes/received", traffic.published_body_bytes),
        ("publish/bytes/sent", traffic.delivered_body_bytes),
        ("bytes/received", traffic.read_bytes),
        ("bytes/sent", traffic.written_bytes),
    ];
    let texts = [
        ("version", concat!("Warren ", env!("CARGO_PKG_VERSION")).into()),
        ("uptime", format!("{} seconds", broker.uptime_ms() / 1000)),
    ];
    texts.into_iter().chain(counts.map(|(name, count)| (name, count.to_string()))).collect()
}
