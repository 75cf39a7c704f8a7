//! Federation links, as RabbitMQ shows them.

use serde::Serialize;
use utoipa::ToSchema;
use utoipa_axum::routes;
use warren_federation::{LinkKind, LinkState, LinkView};

use super::{Address, id_of, is_of_federation, list_where, restart_where, text, timestamp};
use crate::call::Call;
use crate::error::Reply;
use crate::input::{Query, Scope, Segments};
use crate::listing::Listing;
use crate::openapi::{Routes, also_at};
use crate::reply::{Done, Listed};

pub(super) fn routes() -> Routes {
    Routes::new()
        .routes(routes!(list))
        .routes(also_at("/federation-links/{vhost}", routes!(list)))
        .routes(routes!(list_down))
        .routes(also_at("/federation-links/{vhost}/state/down", routes!(list_down)))
        .routes(routes!(restart))
}

#[derive(Serialize, ToSchema)]
struct FederationLink {
    node: String,
    /// This and the next, or the two after them.
    #[serde(skip_serializing_if = "Option::is_none")]
    exchange: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    upstream_exchange: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    queue: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    upstream_queue: Option<String>,
    /// `exchange` or `queue`.
    #[serde(rename = "type")]
    kind: &'static str,
    vhost: String,
    upstream: String,
    id: String,
    /// `starting`, `running` or `error`.
    status: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<String>,
    uri: String,
    timestamp: String,
}

impl FederationLink {
    fn of(LinkView { id, figures, .. }: &LinkView, call: &Call) -> Self {
        let (upstream, there) = id.upstream.clone().unwrap_or_default();
        let (ends, is_queue) = (Some((id.name.clone(), there)), id.kind == LinkKind::Queue);
        let (exchange, upstream_exchange) = ends.clone().filter(|_| !is_queue).unzip();
        let (queue, upstream_queue) = ends.filter(|_| is_queue).unzip();
        let (status, error) = match figures.state {
            LinkState::Starting => ("starting", None),
            LinkState::Running | LinkState::Blocked => ("running", None),
            LinkState::Down => ("error", figures.last_error.clone().map(|it| it.1)),
        };
        Self {
            node: call.api.node.name.clone(),
            exchange: text(&exchange),
            upstream_exchange: text(&upstream_exchange),
            queue: text(&queue),
            upstream_queue: text(&upstream_queue),
            kind: id.kind.name(),
            vhost: id.vhost.to_string(),
            upstream: upstream.into(),
            id: id_of(id),
            status,
            error,
            uri: figures.endpoints[0].uri.clone(),
            timestamp: timestamp(figures.since),
        }
    }
}

/// Lists federation links.
#[utoipa::path(get, path = "/federation-links", params(Listing))]
async fn list(
    call: Call,
    Segments(scope): Segments<Scope>,
    Query(listing): Query<Listing>,
) -> Reply<Listed<FederationLink>> {
    list_where((call, scope, listing), |it| is_of_federation(&it.id), FederationLink::of).await
}

/// Lists the federation links that are down.
#[utoipa::path(get, path = "/federation-links/state/down", params(Listing))]
async fn list_down(
    call: Call,
    Segments(scope): Segments<Scope>,
    Query(listing): Query<Listing>,
) -> Reply<Listed<FederationLink>> {
    let is_down = |it: &LinkView| is_of_federation(&it.id) && it.figures.state == LinkState::Down;
    list_where((call, scope, listing), is_down, FederationLink::of).await
}

/// Restarts the federation link with this id, whichever node it is on.
#[utoipa::path(delete, path = "/federation-links/vhost/{vhost}/{link}/{node}/restart")]
async fn restart(call: Call, Segments(address): Segments<Address>) -> Reply<Done> {
    restart_where(&call, &address.vhost, |id| is_of_federation(id) && id_of(id) == address.link)
}
