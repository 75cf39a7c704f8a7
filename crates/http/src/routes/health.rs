use std::collections::BTreeSet;
use std::sync::Arc;

use axum::extract::State;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use utoipa::{IntoResponses, PartialSchema, ToSchema};
use utoipa_axum::routes;
use warren_core::{
    Answer, Command, DEFAULT_EXCHANGE, DeclareQueue, GeneratedName, QueueName, Subject,
};

use super::own::{OfNode, Own};
use crate::Api;
use crate::call::Call;
use crate::error::Reply;
use crate::input::Segments;
use crate::mapping::BasicProperties;
use crate::openapi::{Routes, also_at};
use crate::reply::{One, Responses, described};

const NO_LISTENER: &str = "No active listener";

/// Other names by which tools ask for a protocol.
const PROTOCOL_ALIASES: [(&str, &str); 10] = [
    ("amqp091", "amqp"),
    ("amqp0-9-1", "amqp"),
    ("amqps", "amqp/ssl"),
    ("mqtts", "mqtt/ssl"),
    ("stomps", "stomp/ssl"),
    ("web-mqtt", "http/web-mqtt"),
    ("web-stomp", "http/web-stomp"),
    ("web-mqtt/ssl", "https/web-mqtt"),
    ("web-stomp/ssl", "https/web-stomp"),
    ("management", "http"),
];

pub(super) fn routes() -> Routes {
    // A node that serves has all its vhosts and definitions.
    let passed_while_ready = [
        "/health/checks/virtual-hosts",
        "/health/checks/metadata-store/initialized",
        "/healthchecks/node",
        "/health/checks/is-in-service",
    ];
    passed_while_ready
        .into_iter()
        .fold(Routes::new(), |all, path| all.routes(also_at(path, routes!(ready))))
        .routes(routes!(ready))
        .routes(routes!(quorum_critical))
        .routes(routes!(alarms))
        .routes(routes!(local_alarms))
        .routes(routes!(port_listener))
        .routes(routes!(protocol_listener))
        .routes(routes!(certificate_expiration))
        .routes(routes!(aliveness))
}

#[derive(Serialize, ToSchema)]
pub(crate) struct Health {
    /// `ok` or `failed`.
    status: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    reason: Option<&'static str>,
    #[serde(flatten)]
    #[schema(value_type = Object)]
    details: Value,
}

impl Health {
    fn new(is_ok: bool, reason: &'static str, details: Value) -> Self {
        let status = if is_ok { "ok" } else { "failed" };
        Self { status, reason: (!is_ok).then_some(reason), details }
    }
}

impl IntoResponse for Health {
    fn into_response(self) -> Response {
        let status = self.reason.map_or(StatusCode::OK, |_| StatusCode::SERVICE_UNAVAILABLE);
        (status, One::new(self)).into_response()
    }
}

impl IntoResponses for Health {
    fn responses() -> Responses {
        let mut responses = described("200", "The check has passed.", Self::schema());
        responses.extend(described("503", "The check has failed.", Self::schema()));
        responses
    }
}

/// Needs no login, since load balancers and probes have none.
pub(crate) async fn probe(State(api): State<Arc<Api>>) -> Health {
    Health::new(!api.broker.is_shutting_down(), "the broker is shutting down", json!({}))
}

/// The same for whether to send it clients.
pub(crate) async fn readiness(State(api): State<Arc<Api>>) -> Health {
    match api.node.cluster.as_ref().and_then(|cluster| cluster.status().hindrance) {
        Some(hindrance) if !api.broker.is_shutting_down() => {
            Health::new(false, hindrance, json!({}))
        }
        _ => probe(State(api)).await,
    }
}

/// Fails once the broker is shutting down, and on a node that is drained or cut off.
#[utoipa::path(get, path = "/health/checks/ready-to-serve-clients")]
async fn ready(call: Call) -> Reply<Health> {
    Ok(readiness(State(call.api)).await)
}

/// Fails if a group would have no majority that is in sync without this node.
#[utoipa::path(get, path = "/health/checks/node-is-quorum-critical")]
async fn quorum_critical(call: Call) -> Reply<Health> {
    let groups = call.api.node.cluster.iter().flat_map(|cluster| cluster.status().groups);
    let critical =
        Vec::from_iter(groups.filter(|it| it.needs(&call.api.node.name)).map(|it| it.name));
    if critical.is_empty() {
        return Ok(probe(State(call.api)).await);
    }
    Ok(Health::new(
        false,
        "Some groups would lose their majority without this node",
        json!({"groups": critical}),
    ))
}

fn of_alarms(alarms: &[(String, String)]) -> Health {
    let alarms = Vec::from_iter(alarms.iter().map(|it| json!({"node": it.1, "resource": it.0})));
    let details = if alarms.is_empty() { json!({}) } else { json!({"alarms": alarms}) };
    Health::new(alarms.is_empty(), "There are alarms in effect", details)
}

/// Fails while publishers are held for want of memory or disk, on any node.
#[utoipa::path(get, path = "/health/checks/alarms")]
async fn alarms(call: Call) -> Reply<Health> {
    Ok(of_alarms(&Own::sum(&call, OfNode { counts_clients: false }).await?.alarms))
}

/// The same for this node's memory and disk.
#[utoipa::path(get, path = "/health/checks/local-alarms")]
async fn local_alarms(call: Call) -> Reply<Health> {
    Ok(of_alarms(&call.api.alarms()))
}

/// Fails unless the broker, or a node of its cluster, listens on this port.
#[utoipa::path(get, path = "/health/checks/port-listener/{port}", params(("port" = u16, Path)))]
async fn port_listener(call: Call, Segments(port): Segments<u16>) -> Reply<Health> {
    let ports: BTreeSet<_> = Own::sum(&call, OfNode { counts_clients: false })
        .await?
        .listeners
        .iter()
        .map(|it| it.port)
        .collect();
    let is_ok = ports.contains(&port);
    let details =
        if is_ok { json!({"port": port}) } else { json!({"missing": port, "ports": ports}) };
    Ok(Health::new(is_ok, NO_LISTENER, details))
}

/// Fails unless the broker listens for all these protocols, which have commas between them.
#[utoipa::path(get, path = "/health/checks/protocol-listener/{protocols}")]
async fn protocol_listener(call: Call, Segments(asked): Segments<String>) -> Reply<Health> {
    let listeners = Own::sum(&call, OfNode { counts_clients: false }).await?.listeners;
    let protocols: BTreeSet<_> = listeners.iter().map(|it| it.protocol.as_str()).collect();
    let asked = asked.to_ascii_lowercase();
    let usual = |name| PROTOCOL_ALIASES.iter().find(|it| it.0 == name).map_or(name, |it| it.1);
    let missing: Vec<_> =
        asked.split(',').map(usual).filter(|it| !protocols.contains(it)).collect();
    let mut details = json!({"protocols": protocols});
    if !missing.is_empty() {
        details["missing"] = json!(missing);
    }
    Ok(Health::new(missing.is_empty(), NO_LISTENER, details))
}

#[derive(Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
enum Unit {
    Days,
    Weeks,
    Months,
    Years,
}

/// Fails if a certificate in the broker's own chain expires within this time.
#[utoipa::path(
    get,
    path = "/health/checks/certificate-expiration/{within}/{unit}",
    params(("within" = u16, Path), ("unit" = inline(Unit), Path))
)]
async fn certificate_expiration(
    call: Call,
    Segments((within, unit)): Segments<(u16, Unit)>,
) -> Reply<Health> {
    const DAY_MS: u64 = 24 * 60 * 60 * 1000;
    let days = match unit {
        Unit::Days => 1,
        Unit::Weeks => 7,
        Unit::Months => 30,
        Unit::Years => 365,
    };
    let node = &call.api.node;
    let horizon = (node.clock)().0 + u64::from(within) * days * DAY_MS;
    let early = (node.certificate_expiry)().filter(|expiry| expiry.0 <= horizon);
    let details = early.map_or(json!({}), |expiry| json!({"expires_at": expiry.0}));
    Ok(Health::new(early.is_none(), "Certificates expiring", details))
}

/// Sends a message through a queue of its own, which it then deletes.
#[utoipa::path(get, path = "/aliveness-test/{vhost}")]
async fn aliveness(call: Call, Segments(vhost): Segments<String>) -> Reply<Health> {
    let (mut commands, name) = (call.enter(&vhost)?, GeneratedName::with_prefix("aliveness-test-"));
    let (queue, now) = (name.name(), (call.api.node.clock)());
    let publish = BasicProperties::default().publish(
        DEFAULT_EXCHANGE,
        Subject::dotted(queue.clone()),
        vec![],
        now,
    )?;
    let declare = DeclareQueue::private(QueueName::Inbox(name));
    commands.run(Command::DeclareQueue(Box::new(declare))).await?;
    commands.run(Command::Publish(publish)).await?;
    let answer = commands.run(Command::Fetch { queue, needs_ack: false }).await?;
    let has_come = matches!(answer, Answer::Fetched(Some(_)));
    Ok(Health::new(has_come, "the message did not come back", json!({})))
}
