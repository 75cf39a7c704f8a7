use std::num::NonZero;
use std::{process, thread};

use serde::Serialize;
use utoipa::ToSchema;
use utoipa_axum::routes;
use warren_cluster::Health;
use warren_core::Tag;

use crate::call::Call;
use crate::error::{ApiError, Reply};
use crate::input::{Query, Segments};
use crate::listing::{Listing, Row, Selection};
use crate::openapi::Routes;
use crate::reply::{Listed, One};

pub(super) fn routes() -> Routes {
    Routes::new().routes(routes!(list)).routes(routes!(show))
}

#[derive(Clone, Default, Serialize, ToSchema)]
struct Node {
    name: String,
    #[serde(rename = "type")]
    kind: &'static str,
    running: bool,
    being_drained: bool,
    /// The nodes that it cannot reach.
    partitions: Vec<String>,
    os_pid: String,
    /// Milliseconds.
    uptime: u64,
    processors: usize,
    rates_mode: &'static str,
    /// What messages take, which is what `mem_limit` is for.
    mem_used: u64,
    mem_limit: u64,
    mem_alarm: bool,
    /// Of the whole process.
    mem_resident: Option<u64>,
    disk_free: Option<u64>,
    disk_free_limit: Option<u64>,
    disk_free_alarm: bool,
    fd_used: Option<u64>,
    fd_total: Option<u64>,
}

impl Node {
    fn this(call: &Call) -> Reply<Self> {
        call.operator.require(Tag::Monitoring)?;
        let (view, resources) = (call.operator.node(), (call.api.node.measure)());
        let members = call.api.node.cluster.iter().flat_map(|cluster| cluster.status().members);
        let (own, others): (Vec<_>, Vec<_>) = members.partition(|it| it.name == call.api.node.name);
        let is_drained =
            own.iter().any(|it| matches!(it.health, Health::Drained | Health::Leaving));
        Ok(Self {
            name: call.api.node.name.clone(),
            kind: "disc",
            running: true,
            being_drained: view.is_shutting_down || is_drained,
            partitions: others
                .into_iter()
                .filter(|it| it.health == Health::Down)
                .map(|it| it.name)
                .collect(),
            os_pid: process::id().to_string(),
            uptime: view.uptime_ms,
            processors: thread::available_parallelism().map_or(1, NonZero::get),
            rates_mode: "basic",
            mem_used: view.message_bytes,
            mem_limit: view.limits.memory_bytes_max as u64,
            mem_alarm: view.is_short_of_memory,
            mem_resident: resources.resident_bytes,
            disk_free: resources.disk_free_bytes,
            disk_free_limit: resources.disk_free_bytes_min,
            disk_free_alarm: call.api.alarms().iter().any(|it| it.0 == "disk"),
            fd_used: resources.open_files,
            fd_total: resources.open_files_max,
        })
    }

    /// With the members that have nothing to say for themselves, unless another node is asking.
    fn known(call: &Call) -> Reply<Vec<Self>> {
        let mut known = vec![Self::this(call)?];
        if let Some(cluster) = call.api.node.cluster.as_ref().filter(|_| !call.is_asked) {
            let (present, members) = (cluster.others(), cluster.status().members.into_iter());
            let absent = members
                .map(|it| it.name)
                .filter(|it| it != cluster.name() && !present.contains(it));
            known.extend(absent.map(|name| Self { name, kind: "disc", ..Self::default() }));
        }
        Ok(known)
    }
}

impl Row for Node {
    fn name(&self) -> &str {
        &self.name
    }
}

/// Lists nodes.
#[utoipa::path(get, path = "/nodes", params(Listing))]
async fn list(call: Call, Query(listing): Query<Listing>) -> Reply<Listed<Node>> {
    listing.across_nodes(&call, Node::known, |node, _| node.clone()).await
}

/// Shows a node.
#[utoipa::path(get, path = "/nodes/{node}", params(Selection))]
async fn show(
    call: Call,
    Segments(name): Segments<String>,
    Query(selection): Query<Selection>,
) -> Reply<One<Node>> {
    let node = call.work(Node::known).await?.into_iter().find(|node| node.name == name);
    node.map(|node| selection.of(node)).ok_or_else(ApiError::not_here)
}
