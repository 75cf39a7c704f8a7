use axum::http::HeaderMap;
use regex::Regex;
use serde::Serialize;
use utoipa::ToSchema;
use utoipa_axum::routes;
use warren_core::{Arrival, ConnectionView, ErrorKind, Name, Value};

use crate::call::Call;
use crate::error::{ApiError, Reply};
use crate::input::{Query, Scope, Segments};
use crate::lenient::Object;
use crate::listing::{Listing, Row, Selection};
use crate::openapi::{Routes, also_at};
use crate::reply::{Done, Listed, One};

const REASON_HEADER: &str = "x-reason";
const USUAL_REASON: &str = "Closed via management API";

pub(super) fn routes() -> Routes {
    Routes::new()
        .routes(routes!(list))
        .routes(also_at("/vhosts/{vhost}/connections", routes!(list)))
        .routes(also_at("/connections/username/{user}", routes!(list)))
        .routes(routes!(close_of_user))
        .routes(routes!(show, close))
}

/// The name that RabbitMQ would give its connection.
pub(super) fn name_of(arrival: &Arrival) -> String {
    format!("{} -> {}", arrival.peer, arrival.local)
}

/// What its client calls itself, if anything.
pub(super) fn label(ConnectionView { introduction, .. }: &ConnectionView) -> &str {
    let name = || introduction.properties.get("connection_name").and_then(Value::as_str);
    introduction.client_id.as_deref().or_else(name).unwrap_or_default()
}

pub(super) struct Client {
    pub(super) name: String,
    pub(super) view: ConnectionView,
}

impl Client {
    pub(super) fn new(view: ConnectionView) -> Self {
        Self { name: name_of(&view.arrival), view }
    }

    pub(super) fn all(call: &Call, scope: &Scope) -> Reply<Vec<Self>> {
        if scope.vhost().is_some() {
            // It must exist, and be the caller's to see.
            call.operator.vhosts(scope.vhost())?;
        }
        let is_meant = |view: &ConnectionView| {
            scope.vhost().is_none_or(|vhost| view.vhost == vhost)
                && scope.user().is_none_or(|user| view.user == user)
        };
        Ok(call.operator.connections().into_iter().filter(is_meant).map(Self::new).collect())
    }

    pub(super) fn named(call: &Call, name: &str) -> Reply<Self> {
        let mut all = call.operator.connections().into_iter().map(Self::new);
        all.find(|it| it.name == name).ok_or_else(ApiError::not_here)
    }
}

impl Row for Client {
    fn name(&self) -> &str {
        &self.name
    }

    fn vhost(&self) -> &str {
        &self.view.vhost
    }

    fn mentions(&self, sought: &Regex) -> bool {
        sought.is_match(&self.view.user) || sought.is_match(label(&self.view))
    }
}

#[derive(Serialize, ToSchema)]
struct Connection {
    name: String,
    node: String,
    vhost: String,
    user: String,
    /// With its version, and `Web` before it over a WebSocket.
    protocol: String,
    /// `running`, or `blocked` while its publishes wait for memory or disk.
    state: &'static str,
    /// Milliseconds since 1970.
    connected_at: u64,
    host: String,
    port: u16,
    peer_host: String,
    peer_port: u16,
    ssl: bool,
    ssl_protocol: Option<&'static str>,
    ssl_cipher: Option<String>,
    peer_cert_subject: Option<String>,
    peer_cert_issuer: Option<String>,
    /// The seconds of its heartbeat or keep-alive.
    timeout: u32,
    frame_max: u32,
    channel_max: u16,
    channels: usize,
    /// With MQTT's `client_id`.
    #[schema(value_type = Object)]
    client_properties: Object,
    recv_oct: u64,
    send_oct: u64,
}

impl Connection {
    fn of(Client { name, view }: &Client, call: &Call) -> Self {
        let Arrival { peer, local, tls, .. } = &view.arrival;
        let (introduction, tls) = (&view.introduction, tls.as_deref());
        let mut client_properties = introduction.properties.to_json();
        if let Some(id) = &introduction.client_id {
            client_properties.insert("client_id".into(), id.as_str().into());
        }
        Self {
            name: name.clone(),
            node: call.api.node.name.clone(),
            vhost: view.vhost.to_string(),
            user: view.user.to_string(),
            protocol: protocol(view),
            state: if view.is_blocked { "blocked" } else { "running" },
            connected_at: view.since.0,
            host: local.ip().to_string(),
            port: local.port(),
            peer_host: peer.ip().to_string(),
            peer_port: peer.port(),
            ssl: tls.is_some(),
            ssl_protocol: tls.map(|it| it.version),
            ssl_cipher: tls.map(|it| it.cipher.to_string()),
            peer_cert_subject: tls.and_then(|it| it.subject.as_ref()).map(Name::to_string),
            peer_cert_issuer: tls.and_then(|it| it.issuer.as_ref()).map(Name::to_string),
            timeout: introduction.heartbeat_seconds,
            frame_max: introduction.frame_bytes_max,
            channel_max: introduction.lanes_max,
            channels: view.lanes.len(),
            client_properties,
            recv_oct: view.traffic.read_bytes,
            send_oct: view.traffic.written_bytes,
        }
    }
}

/// As RabbitMQ writes it: `AMQP 0-9-1`, `MQTT 3-1-1`, `Web STOMP 1.2`.
fn protocol(ConnectionView { arrival, introduction, .. }: &ConnectionView) -> String {
    let web = if arrival.is_websocket { "Web " } else { "" };
    let text = format!("{web}{} {}", arrival.protocol, introduction.version);
    if arrival.protocol == "MQTT" { text.replace('.', "-") } else { text.trim_end().into() }
}

/// Lists the connections of every protocol.
#[utoipa::path(get, path = "/connections", params(Listing))]
async fn list(
    call: Call,
    Segments(scope): Segments<Scope>,
    Query(listing): Query<Listing>,
) -> Reply<Listed<Connection>> {
    listing.across_nodes(&call, move |call| Client::all(call, &scope), Connection::of).await
}

/// Shows a connection.
#[utoipa::path(get, path = "/connections/{connection}", params(Selection))]
async fn show(
    call: Call,
    Segments(name): Segments<String>,
    Query(selection): Query<Selection>,
) -> Reply<One<Connection>> {
    call.work(move |call| Ok(selection.of(Connection::of(&Client::named(call, &name)?, call))))
        .await
}

/// Closes a connection, and tells its client what the header `X-Reason` says.
#[utoipa::path(delete, path = "/connections/{connection}")]
async fn close(call: Call, Segments(name): Segments<String>, headers: HeaderMap) -> Reply<Done> {
    call.work(move |call| close_all(call, &[Client::named(call, &name)?], &headers)).await
}

/// Closes a user's connections, and tells their clients what the header `X-Reason` says.
#[utoipa::path(delete, path = "/connections/username/{user}")]
async fn close_of_user(
    call: Call,
    Segments(scope): Segments<Scope>,
    headers: HeaderMap,
) -> Reply<Done> {
    let done =
        call.work(move |call| close_all(call, &Client::all(call, &scope)?, &headers)).await?;
    call.repeat_elsewhere().await;
    Ok(done)
}

fn close_all(call: &Call, clients: &[Client], headers: &HeaderMap) -> Reply<Done> {
    let given = headers.get(REASON_HEADER).map(|reason| String::from_utf8_lossy(reason.as_bytes()));
    let reason = given.as_deref().unwrap_or(USUAL_REASON);
    for client in clients {
        match call.operator.close_connection(client.view.id, reason) {
            Err(error) if error.kind() != ErrorKind::NotFound => return Err(error.into()),
            // It may have ended by itself just now.
            _ => {}
        }
    }
    if !clients.is_empty() {
        call.log_change();
    }
    Ok(Done)
}
