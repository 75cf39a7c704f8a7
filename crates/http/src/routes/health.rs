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
    // One node that serves has all its vhosts and definitions, and is in no quorum.
    let passed_while_serving = [
        "/health/checks/ready-to-serve-clients",
        "/health/checks/virtual-hosts",
        "/health/checks/metadata-store/initialized",
        "/health/checks/node-is-quorum-critical",
        "/healthchecks/node",
    ];
    passed_while_serving
        .into_iter()
        .fold(Routes::new(), |all, path| all.routes(also_at(path, routes!(in_service))))
        .routes(routes!(in_service))
        .routes(routes!(alarms))
        .routes(also_at("/health/checks/local-alarms", routes!(alarms)))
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

/// Fails once the broker is shutting down.
#[utoipa::path(get, path = "/health/checks/is-in-service")]
async fn in_service(call: Call) -> Reply<Health> {
    Ok(probe(State(call.api)).await)
}

/// Fails while publishers are held for want of memory or disk.
#[utoipa::path(get, path = "/health/checks/alarms")]
async fn alarms(call: Call) -> Reply<Health> {
    let node = call.operator.node();
    let resources = [("memory", node.is_short_of_memory), ("disk", node.is_short_of_disk)];
    let alarm = |(resource, _)| json!({"node": call.api.node.name, "resource": resource});
    let alarms: Vec<_> = resources.into_iter().filter(|it| it.1).map(alarm).collect();
    let details = if alarms.is_empty() { json!({}) } else { json!({"alarms": alarms}) };
    Ok(Health::new(alarms.is_empty(), "There are alarms in effect", details))
}

/// Fails unless the broker listens on this port.
#[utoipa::path(get, path = "/health/checks/port-listener/{port}", params(("port" = u16, Path)))]
async fn port_listener(call: Call, Segments(port): Segments<u16>) -> Reply<Health> {
    let ports: BTreeSet<_> = call.api.node.listeners.iter().map(|it| it.address.port()).collect();
    let is_ok = ports.contains(&port);
    let details =
        if is_ok { json!({"port": port}) } else { json!({"missing": port, "ports": ports}) };
    Ok(Health::new(is_ok, NO_LISTENER, details))
}

/// Fails unless the broker listens for all these protocols, which have commas between them.
#[utoipa::path(get, path = "/health/checks/protocol-listener/{protocols}")]
async fn protocol_listener(call: Call, Segments(asked): Segments<String>) -> Reply<Health> {
    let protocols: BTreeSet<_> = call.api.node.listeners.iter().map(|it| it.protocol).collect();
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
