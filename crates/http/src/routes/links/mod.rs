//! The links to other brokers: all kinds in one form, and beside it RabbitMQ's two.

mod federation;
mod shovels;

use std::time::{Duration, UNIX_EPOCH};

use regex::Regex;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use utoipa_axum::routes;
use warren_core::{Name, Operator, UnixMillis};
use warren_federation::{Endpoint, LinkFigures, LinkId, LinkKind, LinkView};

use crate::call::Call;
use crate::error::{ApiError, Reply};
use crate::input::{Query, Scope, Segments};
use crate::listing::{Listing, Row};
use crate::openapi::{Routes, also_at, showing};
use crate::reply::{Done, Listed};

pub(super) fn routes() -> Routes {
    showing::<Link>()
        .routes(routes!(list))
        .routes(also_at("/links/{vhost}", routes!(list)))
        .routes(routes!(restart))
        .merge(federation::routes())
        .merge(shovels::routes())
}

#[derive(Serialize, ToSchema)]
struct Link {
    id: String,
    vhost: String,
    /// `exchange` or `queue` for federation, `shovel` or `bridge`.
    kind: &'static str,
    /// Of a shovel or a bridge, or else of what is federated.
    name: String,
    upstream: Option<String>,
    node: String,
    author: Option<String>,
    /// `starting`, `running`, `blocked` or `down`.
    state: &'static str,
    /// This and `last_error_at` are milliseconds since 1970.
    since: u64,
    /// That of a bridge is this broker.
    source: End,
    destination: End,
    /// Confirmed by the destination.
    forwarded: u64,
    forwarded_rate: f64,
    /// By a bridge, from the other broker.
    received: u64,
    received_rate: f64,
    in_flight: u64,
    dropped: u64,
    failures: u64,
    /// It stays after the link has recovered.
    last_error: Option<String>,
    last_error_at: Option<u64>,
}

#[derive(Serialize, ToSchema)]
struct End {
    /// Without its login.
    uri: String,
    queue: Option<String>,
    exchange: Option<String>,
    key: Option<String>,
}

#[derive(Deserialize)]
struct Address {
    vhost: String,
    link: String,
}

impl Link {
    fn of(LinkView { id, author, figures }: &LinkView, call: &Call) -> Self {
        let LinkFigures { forwarded: [forwarded, received], rates, .. } = *figures;
        let [source, destination] = figures.endpoints.each_ref().map(End::of);
        let (last_error_at, last_error) =
            figures.last_error.clone().map(|(time, it)| (time.0, it)).unzip();
        Self {
            id: id_of(id),
            vhost: id.vhost.to_string(),
            kind: id.kind.name(),
            name: id.name.to_string(),
            upstream: id.upstream.as_ref().map(|it| it.0.to_string()),
            node: call.api.node.name.clone(),
            author: text(author),
            state: figures.state.name(),
            since: figures.since.0,
            source,
            destination,
            forwarded,
            forwarded_rate: rates[0],
            received,
            received_rate: rates[1],
            in_flight: figures.in_flight,
            dropped: figures.dropped,
            failures: figures.failures,
            last_error,
            last_error_at,
        }
    }
}

impl End {
    fn of(Endpoint { uri, queue, exchange, key }: &Endpoint) -> Self {
        Self { uri: uri.clone(), queue: text(queue), exchange: text(exchange), key: text(key) }
    }
}

impl Row for LinkView {
    fn name(&self) -> &str {
        &self.id.name
    }

    fn vhost(&self) -> &str {
        &self.id.vhost
    }

    fn mentions(&self, sought: &Regex) -> bool {
        self.id.upstream.as_ref().is_some_and(|it| sought.is_match(&it.0))
            || self.figures.endpoints.iter().any(|it| sought.is_match(&it.uri))
    }
}

/// Those on this node that the caller monitors, or could define.
pub(crate) fn visible(call: &Call, vhost: Option<&str>) -> Reply<Vec<LinkView>> {
    let operator: &Operator = &call.operator;
    let is_seen = operator.sees_links_of()?;
    vhost.map(|vhost| operator.vhosts(Some(vhost))).transpose()?;
    let mut all = call.api.node.links.list();
    all.retain(|LinkView { id, .. }| vhost.is_none_or(|it| id.vhost == it) && is_seen(&id.vhost));
    Ok(all)
}

/// Of the whole cluster.
async fn list_where<T: Serialize + 'static>(
    (call, scope, listing): (Call, Scope, Listing),
    is_listed: fn(&LinkView) -> bool,
    show: fn(&LinkView, &Call) -> T,
) -> Reply<Listed<T>> {
    let rows = move |call: &Call| {
        Ok(visible(call, scope.vhost())?.into_iter().filter(is_listed).collect())
    };
    listing.across_nodes(&call, rows, show).await
}

fn restart_where(call: &Call, vhost: &str, is_it: impl Fn(&LinkId) -> bool) -> Reply<Done> {
    call.operator.require_policymaker(vhost)?;
    let link = visible(call, Some(vhost))?.into_iter().find(|link| is_it(&link.id));
    call.api.node.links.restart(&link.ok_or_else(ApiError::not_here)?.id);
    call.log_change();
    Ok(Done)
}

fn id_of(id: &LinkId) -> String {
    format!("{:016x}", id.digest())
}

fn text(name: &Option<Name>) -> Option<String> {
    name.as_ref().map(Name::to_string)
}

/// As RabbitMQ writes one, but in UTC.
fn timestamp(time: UnixMillis) -> String {
    let text = humantime::format_rfc3339_seconds(UNIX_EPOCH + Duration::from_millis(time.0));
    text.to_string().replace('T', " ").replace('Z', "")
}

fn is_of_federation(id: &LinkId) -> bool {
    matches!(id.kind, LinkKind::Exchange | LinkKind::Queue)
}

/// Lists federation links, shovels and MQTT bridges, with their rates and last errors.
#[utoipa::path(get, path = "/links", params(Listing))]
async fn list(
    call: Call,
    Segments(scope): Segments<Scope>,
    Query(listing): Query<Listing>,
) -> Reply<Listed<Link>> {
    list_where((call, scope, listing), |_| true, Link::of).await
}

/// Has the link with this id connect anew at once.
#[utoipa::path(post, path = "/links/{vhost}/{link}/restart")]
async fn restart(call: Call, Segments(address): Segments<Address>) -> Reply<Done> {
    restart_where(&call, &address.vhost, |id| id_of(id) == address.link)
}
