use std::rc::Rc;

use serde::{Deserialize, Serialize};
use serde_json::{Value as Json, json};
use utoipa::ToSchema;
use utoipa_axum::routes;
use warren_core::{ClientId, LaneId, LaneView, Name};

use super::connections::Client;
use super::consumers::{self, Consumer};
use crate::call::Call;
use crate::cluster::Inquiry;
use crate::error::{Reply, found};
use crate::input::{Query, Scope, Segments};
use crate::listing::{Listing, Row, Selection};
use crate::openapi::{Routes, also_at, showing};
use crate::reply::{Listed, One};

pub(super) fn routes() -> Routes {
    showing::<Channel>()
        .routes(routes!(list))
        .routes(also_at("/vhosts/{vhost}/channels", routes!(list)))
        .routes(routes!(list_of_connection))
        .routes(routes!(show))
}

pub(super) fn name_of(connection: &str, lane: LaneId) -> String {
    format!("{connection} ({})", lane.0)
}

struct Lane {
    name: String,
    client: Rc<Client>,
    view: LaneView,
}

fn lanes(client: Client) -> Vec<Lane> {
    let client = Rc::new(client);
    let lane = |&view: &LaneView| Lane {
        name: name_of(&client.name, view.id),
        client: Rc::clone(&client),
        view,
    };
    client.view.lanes.iter().map(lane).collect()
}

impl Row for Lane {
    fn name(&self) -> &str {
        &self.name
    }

    fn vhost(&self) -> &str {
        self.client.vhost()
    }
}

#[derive(Serialize, ToSchema)]
struct Channel {
    name: String,
    number: u16,
    node: String,
    vhost: String,
    user: String,
    state: &'static str,
    connection_details: ConnectionDetails,
    confirm: bool,
    transactional: bool,
    prefetch_count: u16,
    global_prefetch_count: u32,
    consumer_count: u32,
    messages_unacknowledged: u32,
    messages_unconfirmed: u32,
    /// Not in a list.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<Vec<Consumer>>)]
    consumer_details: Option<Vec<Json>>,
}

#[derive(Serialize, ToSchema)]
struct ConnectionDetails {
    name: String,
    peer_host: String,
    peer_port: u16,
}

impl Channel {
    fn of(Lane { name, client, view }: &Lane, call: &Call) -> Self {
        let peer = client.view.arrival.peer;
        Self {
            name: name.clone(),
            number: view.id.0,
            node: call.api.node.name.clone(),
            vhost: client.view.vhost.to_string(),
            user: client.view.user.to_string(),
            state: "running",
            connection_details: ConnectionDetails {
                name: client.name.clone(),
                peer_host: peer.ip().to_string(),
                peer_port: peer.port(),
            },
            confirm: view.mode.confirms,
            transactional: view.mode.is_transactional,
            prefetch_count: view.mode.prefetch,
            global_prefetch_count: view.shared_prefetch,
            consumer_count: view.consumers,
            messages_unacknowledged: view.unsettled,
            messages_unconfirmed: view.unconfirmed,
            consumer_details: None,
        }
    }
}

/// Of a channel. Their queues may be on any node.
#[derive(Serialize, Deserialize)]
pub(super) struct ItsConsumers {
    vhost: Name,
    channel: (ClientId, LaneId),
}

impl Inquiry for ItsConsumers {
    const PATH: &str = "/part/consumers";
    type Part = Vec<Json>;

    fn answer(self, call: &Call) -> Reply<Vec<Json>> {
        let all = consumers::all(call, Some(&self.vhost))?;
        let own = all.iter().filter(|it| (it.connection, it.lane) == self.channel);
        Ok(own.map(|it| json!(Consumer::of(it, call))).collect())
    }
}

/// Lists AMQP's channels.
#[utoipa::path(get, path = "/channels", params(Listing))]
async fn list(
    call: Call,
    Segments(scope): Segments<Scope>,
    Query(listing): Query<Listing>,
) -> Reply<Listed<Channel>> {
    let rows =
        move |call: &Call| Ok(Client::all(call, &scope)?.into_iter().flat_map(lanes).collect());
    listing.across_nodes(&call, rows, Channel::of).await
}

/// Lists the channels of a connection.
#[utoipa::path(get, path = "/connections/{connection}/channels", params(Listing))]
async fn list_of_connection(
    call: Call,
    Segments(name): Segments<String>,
    Query(listing): Query<Listing>,
) -> Reply<Listed<Channel>> {
    call.work(move |call| {
        listing.of(&lanes(Client::named(call, &name)?), |it| Channel::of(it, call))
    })
    .await
}

/// Shows a channel with its consumers.
#[utoipa::path(get, path = "/channels/{channel}", params(Selection))]
async fn show(
    call: Call,
    Segments(name): Segments<String>,
    Query(selection): Query<Selection>,
) -> Reply<One<Channel>> {
    let find = move |call: &Call| {
        let client = Client::named(call, found(name.rsplit_once(" ("))?.0)?;
        let lane = found(lanes(client).into_iter().find(|lane| lane.name == name))?;
        let (vhost, channel) =
            (lane.client.view.vhost.clone(), (lane.client.view.id, lane.view.id));
        Ok((Channel::of(&lane, call), ItsConsumers { vhost, channel }))
    };
    let (channel, inquiry) = call.work(find).await?;
    let consumer_details = Some(call.inquire(inquiry).await?.concat());
    Ok(selection.of(Channel { consumer_details, ..channel }))
}
