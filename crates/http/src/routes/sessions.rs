use serde::Serialize;
use utoipa::ToSchema;
use utoipa_axum::routes;
use warren_core::{Destination, SessionView};

use crate::MQTT_QUEUE_PREFIX;
use crate::call::{Call, in_time};
use crate::error::Reply;
use crate::input::{Query, Scope, Segments};
use crate::listing::{Listing, Row};
use crate::openapi::{Routes, also_at};
use crate::reply::{Done, Listed};

pub(super) fn routes() -> Routes {
    Routes::new()
        .routes(routes!(list))
        .routes(also_at("/sessions/{vhost}", routes!(list)))
        .routes(routes!(delete))
}

#[derive(Serialize, ToSchema)]
struct Session {
    /// That of its queue.
    name: String,
    client_id: String,
    vhost: String,
    user: String,
    /// Those that wait for its client, or for that client's ack.
    messages: u64,
    subscriptions: usize,
    /// This and the next are milliseconds since 1970.
    disconnected_at: u64,
    expires_at: Option<u64>,
    /// Whether its will is still to be published.
    has_will: bool,
}

impl Session {
    fn of(view: &SessionView, call: &Call) -> Self {
        let (name, figures) = (view.name(), view.figures());
        let own = call.operator.bindings_to(view.vhost(), Destination::Queue(name.clone()));
        Self {
            name: name.to_string(),
            client_id: name.strip_prefix(MQTT_QUEUE_PREFIX).unwrap_or(name).into(),
            vhost: view.vhost().to_string(),
            user: view.user.to_string(),
            messages: figures.messages(),
            subscriptions: own.map_or(0, |bindings| bindings.len()) + view.shares,
            disconnected_at: view.left.0,
            expires_at: view.end.map(|time| time.0),
            has_will: view.has_will,
        }
    }
}

impl Row for SessionView {
    fn name(&self) -> &str {
        SessionView::name(self)
    }

    fn vhost(&self) -> &str {
        SessionView::vhost(self)
    }
}

/// Lists the MQTT sessions whose clients are offline.
#[utoipa::path(get, path = "/sessions", params(Listing))]
async fn list(
    call: Call,
    Segments(scope): Segments<Scope>,
    Query(listing): Query<Listing>,
) -> Reply<Listed<Session>> {
    let rows = move |call: &Call| Ok(call.operator.sessions(scope.vhost())?);
    listing.across_nodes(&call, rows, Session::of).await
}

/// Ends an offline session, which is given by its name or else by its client id.
#[utoipa::path(delete, path = "/sessions/{vhost}/{session}")]
async fn delete(call: Call, Segments((vhost, name)): Segments<(String, String)>) -> Reply<Done> {
    let is_name = call.operator.queue(&vhost, &name).is_ok_and(|queue| queue.is_of_sessions);
    let name = if is_name { name } else { format!("{MQTT_QUEUE_PREFIX}{name}") };
    in_time(call.inspect(&vhost)?.end_session(&name)).await?;
    call.log_change();
    Ok(Done)
}
