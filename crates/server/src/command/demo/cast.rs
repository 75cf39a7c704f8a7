//! Who is in the demo: a plant with sensors, and a shop. `definitions.json` has their queues.

use std::net::SocketAddr;
use std::num::{NonZeroU16, NonZeroU64};
use std::time::Duration;

use warren_bench::client::{Address, Guarantee, Part, Protocol, Publishing, Subscription, Topics};

use super::actor::{Actor, Habit, Stay};

const PASSWORD: &str = "demo";
const PATIENCE: Duration = Duration::from_secs(30);
const PREFETCH: NonZeroU16 = NonZeroU16::new(50).expect("it is not zero");
const SENSORS: u32 = 6;
const ALERTS: &str = "plant/alerts";
const ITEMS: [&str; 5] = ["kettle", "lamp", "notebook", "teapot", "umbrella"];

/// Consumers come before their publishers. `listener` says where each protocol is served.
pub(super) fn actors(listener: impl Fn(Protocol) -> SocketAddr) -> Vec<Actor> {
    let actor = |protocol, user, name: &str| Actor::new(protocol, listener(protocol), user, name);
    let mut actors = vec![
        actor(Protocol::Json, "dashboard", "dashboard").consuming("live-view", None),
        actor(Protocol::Mqtt, "plant", "pager").asleep_on(ALERTS),
        actor(Protocol::Amqp, "plant", "monitor")
            .consuming("telemetry", None)
            .publishing(Publishing::default(), repeats("plant.alerts", 4_000, 3, alert)),
        actor(Protocol::Amqp, "shop", "mailer").consuming("emails", None),
        actor(Protocol::Stomp, "legacy-erp", "warehouse").consuming("shipping", None).publishing(
            Publishing { headers: vec![("x-delay".into(), "20000".into())], ..to("reminders") },
            Habit::PassesOn { key: "review" },
        ),
        actor(Protocol::Amqp, "shop", "billing")
            .consuming("payments", NonZeroU64::new(20))
            .publishing(to("orders"), Habit::PassesOn { key: "order.paid" }),
        // Its first orders leave a few dead letters at once.
        actor(Protocol::Amqp, "shop", "storefront")
            .publishing(to("orders"), repeats("order.created", 200, 45, order)),
        // The capitals are the mistake that there is to explain.
        actor(Protocol::Stomp, "legacy-erp", "till")
            .publishing(to("orders"), repeats("Order.Created", 3_000, 1, order)),
    ];
    for line in 1..=SENSORS {
        let name = format!("sensor-{line}");
        let will = Some((ALERTS.into(), format!(r#"{{"alert":"{name} is offline"}}"#)));
        let mut sensor = actor(Protocol::Mqtt, "plant", &name).publishing(
            Publishing { is_retained: true, will, ..Publishing::default() },
            repeats(&format!("plant/line-{line}/temp"), 400, 1, move |it| reading(line, it)),
        );
        if line == SENSORS {
            sensor.stay = Stay::For(Duration::from_secs(40));
        }
        actors.push(sensor);
    }
    actors
}

impl Actor {
    fn new(protocol: Protocol, listener: SocketAddr, user: &str, name: &str) -> Self {
        let address = Address {
            websocket_path: (protocol == Protocol::Json).then(|| "/ws".into()),
            user: user.into(),
            password: PASSWORD.into(),
            ..Address::new(protocol, listener.ip().to_string(), listener.port())
        };
        let part = Part {
            address,
            name: name.into(),
            guarantee: Guarantee::Ack,
            is_mqtt5: false,
            patience: PATIENCE,
            publishing: None,
            subscription: None,
        };
        Self { part, habit: Habit::Listens, stay: Stay::Forever }
    }

    fn consuming(mut self, queue: &str, rejects_one_in: Option<NonZeroU64>) -> Self {
        let queue = queue.into();
        self.part.subscription =
            Some(Subscription { queue, topics: None, prefetch: PREFETCH, rejects_one_in });
        self
    }

    fn asleep_on(mut self, filter: &str) -> Self {
        let topics = Some(Topics { filter: filter.into(), is_shared: false, queue_type: None });
        let queue = self.part.name.clone();
        self.part.subscription =
            Some(Subscription { queue, topics, prefetch: PREFETCH, rejects_one_in: None });
        self.part.guarantee = Guarantee::Durable;
        Self { stay: Stay::Briefly, ..self }
    }

    fn publishing(mut self, publishing: Publishing, habit: Habit) -> Self {
        self.part.publishing = Some(publishing);
        Self { habit, ..self }
    }
}

fn to(exchange: &'static str) -> Publishing {
    Publishing { exchange, ..Publishing::default() }
}

fn repeats(
    key: &str,
    every_ms: u64,
    first: u32,
    compose: impl Fn(u32) -> String + Send + Sync + 'static,
) -> Habit {
    let every = Duration::from_millis(every_ms);
    Habit::Repeats { key: key.into(), every, first, compose: Box::new(compose) }
}

fn reading(line: u32, serial: u32) -> String {
    let drift = (f64::from(serial) / 40.0 + f64::from(line)).sin();
    format!(r#"{{"celsius":{:.1}}}"#, 19.0 + f64::from(line) + 2.0 * drift)
}

fn alert(_serial: u32) -> String {
    format!(r#"{{"alert":"line-{} is running warm"}}"#, fastrand::u32(1..=SENSORS))
}

fn order(serial: u32) -> String {
    let (item, quantity) = (ITEMS[fastrand::usize(..ITEMS.len())], fastrand::u8(1..5));
    format!(r#"{{"order":{serial},"item":"{item}","quantity":{quantity}}}"#)
}
