use serde::Serialize;
use utoipa::ToSchema;
use utoipa_axum::routes;
use warren_core::ConsumerView;

use super::{channels, connections};
use crate::call::Call;
use crate::error::Reply;
use crate::input::{Query, Scope, Segments};
use crate::lenient::Object;
use crate::listing::{Listing, Row};
use crate::openapi::{Routes, also_at, showing};
use crate::reply::Listed;

pub(super) fn routes() -> Routes {
    showing::<Consumer>().routes(routes!(list)).routes(also_at("/consumers/{vhost}", routes!(list)))
}

#[derive(Serialize, ToSchema)]
pub(super) struct Consumer {
    consumer_tag: String,
    queue: QueueAddress,
    channel_details: ChannelDetails,
    ack_required: bool,
    exclusive: bool,
    active: bool,
    /// `up`, or `waiting` while it stands by for a single active consumer.
    activity_status: &'static str,
    prefetch_count: u32,
    /// Milliseconds; 0 for none.
    consumer_timeout: u64,
    #[schema(value_type = Object)]
    arguments: Object,
}

#[derive(Serialize, ToSchema)]
struct QueueAddress {
    name: String,
    vhost: String,
}

/// Empty if the caller may not see the connection.
#[derive(Serialize, ToSchema)]
struct ChannelDetails {
    #[serde(flatten)]
    #[schema(value_type = Object)]
    seen: Option<SeenChannel>,
}

#[derive(Serialize)]
struct SeenChannel {
    name: String,
    number: u16,
    connection_name: String,
    node: String,
    user: String,
    peer_host: String,
    peer_port: u16,
}

impl SeenChannel {
    fn of(view: &ConsumerView, call: &Call) -> Self {
        let (peer, connection_name) = (view.arrival.peer, connections::name_of(&view.arrival));
        Self {
            name: channels::name_of(&connection_name, view.lane),
            number: view.lane.0,
            connection_name,
            node: call.api.node_of(view.connection.home()).unwrap_or_default(),
            user: view.user.to_string(),
            peer_host: peer.ip().to_string(),
            peer_port: peer.port(),
        }
    }
}

impl Consumer {
    pub(super) fn of(view: &ConsumerView, call: &Call) -> Self {
        let seen = call.operator.oversees(&view.user).then(|| SeenChannel::of(view, call));
        Self {
            consumer_tag: view.label.to_string(),
            queue: QueueAddress { name: view.queue.to_string(), vhost: view.vhost.to_string() },
            channel_details: ChannelDetails { seen },
            ack_required: view.needs_acks,
            exclusive: view.is_exclusive,
            active: view.is_active,
            activity_status: if view.is_active { "up" } else { "waiting" },
            prefetch_count: view.prefetch,
            consumer_timeout: view.timeout_ms.unwrap_or(0),
            arguments: view.arguments.to_json(),
        }
    }
}

impl Row for ConsumerView {
    fn name(&self) -> &str {
        &self.queue
    }

    fn vhost(&self) -> &str {
        &self.vhost
    }
}

pub(super) fn all(call: &Call, vhost: Option<&str>) -> Reply<Vec<ConsumerView>> {
    let queues = call.operator.queues(vhost)?;
    Ok(queues.iter().filter(|it| it.figures.consumers > 0).flat_map(|it| it.consumers()).collect())
}

/// Lists the consumers of every protocol. `name` filters by their queue.
#[utoipa::path(get, path = "/consumers", params(Listing))]
async fn list(
    call: Call,
    Segments(scope): Segments<Scope>,
    Query(listing): Query<Listing>,
) -> Reply<Listed<Consumer>> {
    listing.across_nodes(&call, move |call| all(call, scope.vhost()), Consumer::of).await
}
