//! A broker whose clock, disk and restarts a test controls.

use std::sync::Arc;
use std::task::Waker;

use serde_json::Value as Json;
use warren_core::*;

use crate::store::Gated;
use crate::support::*;

pub(crate) struct World {
    pub(crate) client: Tester,
    pub(crate) store: Arc<Gated>,
    pub(crate) broker: Arc<Broker>,
    timekeeper: Timekeeper,
    pub(crate) now: UnixMillis,
}

/// Runs a test with backlogs in memory, and again with them in the log.
pub(crate) fn in_both_worlds(test: impl Fn(&mut World)) {
    [false, true].into_iter().for_each(|is_cramped| test(&mut World::new(is_cramped)));
}

impl World {
    /// If it is cramped, a queue without a consumer keeps no message in memory.
    pub(crate) fn new(is_cramped: bool) -> Self {
        let memory_bytes_max = if is_cramped { 400_000 } else { 4 << 30 };
        Self::of(Gated::with_broker(Limits { memory_bytes_max, ..Limits::default() }), START)
    }

    pub(crate) fn of((store, broker): (Arc<Gated>, Arc<Broker>), now: UnixMillis) -> Self {
        let (client, timekeeper) = (Tester::new(&broker), Timekeeper::new(broker.clone()));
        let mut world = Self { client, store, broker, timekeeper, now };
        world.wait(0);
        world
    }

    pub(crate) fn wait(&mut self, millis: u64) {
        self.now.0 += millis;
        while self.timekeeper.advance(self.now, Waker::noop()) <= self.now {}
    }

    /// The world after a crash that came when this many groups of records were safe.
    pub(crate) fn crashed_at(&self, groups: usize, downtime_ms: u64) -> Self {
        let now = UnixMillis(self.now.0 + downtime_ms);
        Self::of(self.store.restart(groups, *self.broker.limits(), now), now)
    }

    pub(crate) fn restart(&mut self, downtime_ms: u64) {
        *self = self.crashed_at(self.store.log_len(), downtime_ms);
    }

    pub(crate) fn queue(&mut self, name: &str, arguments: Json) {
        self.client.declare(with(name, arguments));
    }

    /// Also declares the queue `dead`, to which its dead letters go.
    pub(crate) fn mortal_queue(&mut self, name: &str, mut arguments: Json) {
        arguments["x-dead-letter-exchange"] = "".into();
        arguments["x-dead-letter-routing-key"] = "dead".into();
        self.queue(name, arguments);
        self.client.declare(durable("dead"));
    }

    pub(crate) fn exchange(&mut self, name: &str, kind: &str, arguments: Json) {
        self.client.ok(exchange(name, kind, arguments));
    }

    /// Declares the queue if it must.
    pub(crate) fn bind(&mut self, source: &str, key: &str, queue: &str) {
        if !self.exists(queue) {
            self.client.declare(durable(queue));
        }
        self.client.ok(binding(source, key, Destination::Queue(queue.into())));
    }

    pub(crate) fn exists(&mut self, queue: &str) -> bool {
        let exists = self.client.ask_on(LaneId(98), Command::FindQueue(queue.into())).is_ok();
        self.client.ask_on(LaneId(98), Command::CloseLane).unwrap();
        exists
    }

    /// A new client in a session, and whether that was there.
    pub(crate) fn attend(&self, session: OpenSession) -> (Tester, bool) {
        let mut client = Tester::new(&self.broker);
        match client.ok(open(session)) {
            Answer::Session { is_resumed, .. } => (client, is_resumed),
            other => panic!("{other:?}"),
        }
    }

    /// Returns the verdict's name.
    pub(crate) fn publish(&mut self, message: Message) -> String {
        match self
            .client
            .ok(Command::Publish(Publish::new(Message { arrived: self.now, ..message })))
        {
            Answer::Published(verdict) => format!("{verdict:?}"),
            other => panic!("{other:?}"),
        }
    }

    pub(crate) fn send(&mut self, queue: &str, bodies: &[&str]) {
        for body in bodies {
            assert_eq!(self.publish(to(queue, body)), "Routed");
        }
    }

    pub(crate) fn fetch(&mut self, queue: &str) -> Option<Fetched> {
        self.wait(0);
        match self.client.ok(Command::Fetch { queue: queue.into(), needs_ack: true }) {
            Answer::Fetched(fetched) => fetched,
            other => panic!("{other:?}"),
        }
    }

    /// Fetches a message that must be there, and settles it.
    pub(crate) fn handle(&mut self, queue: &str, outcome: Outcome) -> Fetched {
        let fetched = self.fetch(queue).expect("there is a message");
        self.client.settle(Selection::One(fetched.tag), outcome);
        fetched
    }

    pub(crate) fn drain(&mut self, queue: &str) -> Vec<String> {
        self.wait(0);
        self.client.drain(queue)
    }
}

pub(crate) fn to(queue: &str, body: &str) -> Message {
    via("", queue, body)
}

pub(crate) fn via(exchange: &str, key: &str, body: &str) -> Message {
    message(exchange, Subject::dotted(key), body)
}

/// A persistent message to the topic exchange.
pub(crate) fn on(topic: &str, body: &str) -> Message {
    message(TOPIC_EXCHANGE, Subject::slashed(topic), body)
}

pub(crate) fn subscription(
    filter: &str,
    shared_queue: Option<&str>,
    assurance: Assurance,
) -> Command {
    let filter = Filter {
        pattern: Pattern::slashed(filter).unwrap(),
        shared_queue: shared_queue.map(Name::from),
    };
    let options =
        BindingOptions { marks: Marks::new(assurance, None), ..BindingOptions::default() };
    Command::Subscribe(vec![Subscribe { filter, options, retained: Replay::Always }])
}

/// One that never expires.
pub(crate) fn kept(name: &str) -> OpenSession {
    OpenSession { expiry_ms: FOREVER_MS, ..session(name) }
}

pub(crate) fn exchange(name: &str, kind: &str, arguments: Json) -> Command {
    let plain = ExchangeSpec::new(name, ExchangeKind::from_name(kind).unwrap());
    Command::DeclareExchange(Box::new(ExchangeSpec { arguments: table(arguments), ..plain }))
}

pub(crate) fn binding(source: &str, key: &str, destination: Destination) -> Command {
    let binding = Binding::new(source, destination, Pattern::dotted(key));
    Command::Bind(Box::new(Bind::new(binding)))
}

pub(crate) fn consumer_with(queue: &str, label: &str, prefetch: u32, arguments: Table) -> Command {
    let plain = Consume::new(queue.into(), label.into(), AckMode::Always);
    Command::Consume(Box::new(Consume { prefetch, arguments, ..plain }))
}

pub(crate) fn headers_of(fetched: &Fetched) -> Json {
    Json::Object(fetched.message.neutral_properties().headers.to_json())
}
