//! Shovels, as RabbitMQ shows them.

use serde::Serialize;
use serde_json::Value as Json;
use utoipa::ToSchema;
use utoipa_axum::routes;
use warren_core::RuleChange;
use warren_federation::{Endpoint, LinkKind, LinkState, LinkView, SHOVEL, shovel_without_logins};

use super::{Address, list_where, restart_where, timestamp};
use crate::call::Call;
use crate::error::Reply;
use crate::input::{Query, Scope, Segments};
use crate::lenient::Object;
use crate::listing::Listing;
use crate::openapi::{Routes, also_at};
use crate::reply::{Done, Listed, One};
use crate::spec::{Named, ParameterSpec};

pub(super) fn routes() -> Routes {
    Routes::new()
        .routes(routes!(list))
        .routes(also_at("/shovels/{vhost}", routes!(list)))
        .routes(routes!(show, delete))
        .routes(routes!(restart))
}

#[derive(Serialize, ToSchema)]
struct Shovel {
    node: String,
    timestamp: String,
    name: String,
    vhost: String,
    #[serde(rename = "type")]
    kind: &'static str,
    /// `starting`, `running` or `terminated`.
    state: &'static str,
    /// `running` or `blocked`.
    blocked_status: &'static str,
    /// Why it is terminated.
    #[serde(skip_serializing_if = "Option::is_none")]
    reason: Option<String>,
    forwarded: u64,
    pending: u64,
    /// `src_uri`, `src_queue`, `dest_exchange_key` and the like.
    #[serde(flatten)]
    #[schema(ignore)]
    ends: Object,
}

impl Shovel {
    fn of(LinkView { id, figures, .. }: &LinkView, call: &Call) -> Self {
        let mut ends = Object::new();
        for (side, Endpoint { uri, queue, exchange, key }) in
            ["src", "dest"].into_iter().zip(&figures.endpoints)
        {
            let named = [("queue", queue), ("exchange", exchange), ("exchange_key", key)];
            let named = named.into_iter().filter_map(|(fact, name)| Some((fact, name.as_deref()?)));
            let facts = [("uri", &**uri), ("protocol", "amqp091")].into_iter().chain(named);
            ends.extend(facts.map(|(fact, text)| (format!("{side}_{fact}"), Json::from(text))));
        }
        let is_down = figures.state == LinkState::Down;
        let (state, blocked_status) = match figures.state {
            LinkState::Starting => ("starting", "running"),
            LinkState::Running => ("running", "running"),
            LinkState::Blocked => ("running", "blocked"),
            LinkState::Down => ("terminated", "running"),
        };
        Self {
            node: call.api.node.name.clone(),
            timestamp: timestamp(figures.since),
            name: id.name.to_string(),
            vhost: id.vhost.to_string(),
            kind: "dynamic",
            state,
            blocked_status,
            reason: figures.last_error.clone().filter(|_| is_down).map(|it| it.1),
            forwarded: figures.forwarded[0],
            pending: figures.in_flight,
            ends,
        }
    }
}

/// Lists shovels.
#[utoipa::path(get, path = "/shovels", params(Listing))]
async fn list(
    call: Call,
    Segments(scope): Segments<Scope>,
    Query(listing): Query<Listing>,
) -> Reply<Listed<Shovel>> {
    list_where((call, scope, listing), |it| it.id.kind == LinkKind::Shovel, Shovel::of).await
}

/// Shows a shovel's definition, without its logins.
#[utoipa::path(get, path = "/shovels/vhost/{vhost}/{link}")]
async fn show(
    call: Call,
    Segments(Address { vhost, link }): Segments<Address>,
) -> Reply<One<Named<ParameterSpec>>> {
    let mut shovel = ParameterSpec::find(&call.operator, &vhost, SHOVEL, &link)?;
    shovel.spec.value = shovel_without_logins(&shovel.spec.value);
    Ok(One::new(shovel))
}

/// Deletes a shovel.
#[utoipa::path(delete, path = "/shovels/vhost/{vhost}/{link}")]
async fn delete(call: Call, Segments(Address { vhost, link }): Segments<Address>) -> Reply<Done> {
    call.remove(
        RuleChange::RemoveParameter { component: SHOVEL.into(), name: link.into() }
            .in_vhost(&vhost),
    )
    .await
}

/// Restarts a shovel.
#[utoipa::path(delete, path = "/shovels/vhost/{vhost}/{link}/restart")]
async fn restart(call: Call, Segments(address): Segments<Address>) -> Reply<Done> {
    restart_where(&call, &address.vhost, |id| {
        id.kind == LinkKind::Shovel && id.name == address.link
    })
}
