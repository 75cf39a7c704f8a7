use std::cmp::Reverse;

use serde::Serialize;
use utoipa::ToSchema;
use utoipa_axum::routes;

use super::connections::name_of;
use crate::call::Call;
use crate::error::Reply;
use crate::input::{Query, Scope, Segments};
use crate::listing::{Listing, Row};
use crate::openapi::{Routes, also_at};
use crate::reply::Listed;

pub(super) fn routes() -> Routes {
    Routes::new().routes(routes!(list)).routes(also_at("/disconnects/{vhost}", routes!(list)))
}

#[derive(Clone, Serialize, ToSchema)]
struct Disconnect {
    name: String,
    protocol: &'static str,
    peer_host: String,
    peer_port: u16,
    /// This and the next two are there as far as its login got.
    user: Option<String>,
    vhost: Option<String>,
    client_id: Option<String>,
    /// This and the next are milliseconds since 1970.
    connected_at: u64,
    disconnected_at: u64,
    /// Whether its client said goodbye.
    expected: bool,
    reason: String,
    /// All that the filter is to find it by.
    #[serde(skip)]
    searched: String,
}

impl Disconnect {
    fn of(ended: warren_core::Disconnect) -> Self {
        let name = name_of(&ended.arrival);
        let names = [Some(name.as_str()), ended.user.as_deref(), ended.client_id.as_deref()];
        Self {
            searched: names.map(Option::unwrap_or_default).join("\n"),
            name,
            protocol: ended.arrival.protocol,
            peer_host: ended.arrival.peer.ip().to_string(),
            peer_port: ended.arrival.peer.port(),
            user: ended.user.map(String::from),
            vhost: ended.vhost.map(String::from),
            client_id: ended.client_id.map(String::from),
            connected_at: ended.since.0,
            disconnected_at: ended.until.0,
            expected: ended.is_expected,
            reason: ended.reason.into(),
        }
    }
}

impl Row for Disconnect {
    const IS_IN_ORDER: bool = true;

    fn time(&self) -> u64 {
        self.disconnected_at
    }

    fn name(&self) -> &str {
        self.searched.as_str()
    }
}

/// Lists the connections that ended last, the latest first. `name` also filters by user and client id.
#[utoipa::path(get, path = "/disconnects", params(Listing))]
async fn list(
    call: Call,
    Segments(scope): Segments<Scope>,
    Query(listing): Query<Listing>,
) -> Reply<Listed<Disconnect>> {
    let rows = move |call: &Call| {
        let mut all = call.operator.disconnects();
        if let Some(vhost) = scope.vhost() {
            call.inspect(vhost)?;
            all.retain(|ended| ended.vhost.as_deref() == Some(vhost));
        }
        all.sort_by_key(|ended| Reverse(ended.until));
        Ok(all.into_iter().map(Disconnect::of).collect())
    };
    listing.across_nodes(&call, rows, |row: &Disconnect, _| row.clone()).await
}
