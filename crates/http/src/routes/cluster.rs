use axum::http::StatusCode;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use utoipa_axum::routes;
use warren_cluster::{AdminError, Cluster, GroupStatus, Health, MemberStatus};
use warren_core::{Shortage, Tag};

use crate::call::Call;
use crate::error::{ApiError, Reply};
use crate::input::{Json, Segments};
use crate::openapi::{Routes, also_at, showing};
use crate::reply::{Done, One, Stored};

pub(super) fn routes() -> Routes {
    showing::<Status>()
        .routes(routes!(status))
        .routes(routes!(add, remove))
        .routes(routes!(drain, revive))
        .routes(routes!(rebalance))
        .routes(also_at("/rebalance/queues", routes!(rebalance)))
}

#[derive(Serialize, ToSchema)]
struct Status {
    /// `null` until this node is in a cluster.
    id: Option<String>,
    /// The one that answers.
    node: String,
    ready: bool,
    /// Why it is not.
    reason: Option<&'static str>,
    nodes: Vec<Member>,
    /// That of the definitions, and then the data groups.
    groups: Vec<Group>,
}

#[derive(Serialize, ToSchema)]
struct Member {
    name: String,
    address: String,
    /// `serving`, `joining`, `drained`, `leaving` or `down`.
    state: &'static str,
    /// How many data groups it should have, and how many it leads.
    replicas: usize,
    leads: usize,
    /// `memory` or `disk`.
    alarm: Option<&'static str>,
    /// Why links to it are refused, or that its disk does not answer.
    problem: Option<String>,
}

#[derive(Serialize, ToSchema)]
struct Group {
    name: String,
    leader: Option<String>,
    /// The nodes that should have it.
    replicas: Vec<String>,
    /// Those of them that are in reach and have caught up.
    in_sync: Vec<String>,
    /// False while a replica or the lead is moving.
    settled: bool,
}

pub(crate) const STATES: [(Health, &str); 5] = [
    (Health::Serving, "serving"),
    (Health::Joining, "joining"),
    (Health::Drained, "drained"),
    (Health::Leaving, "leaving"),
    (Health::Down, "down"),
];

impl Member {
    fn of(
        MemberStatus { name, address, health, shortage, problem }: MemberStatus,
        data_groups: &[GroupStatus],
    ) -> Self {
        Self {
            address,
            state: STATES.iter().find(|it| it.0 == health).map_or("", |it| it.1),
            replicas: data_groups.iter().filter(|it| it.planned.contains(&name)).count(),
            leads: data_groups.iter().filter(|it| it.leader.as_ref() == Some(&name)).count(),
            alarm: shortage.map(|it| if it == Shortage::Disk { "disk" } else { "memory" }),
            problem,
            name,
        }
    }
}

impl From<GroupStatus> for Group {
    fn from(
        GroupStatus { name, leader, mut planned, mut current, is_settled }: GroupStatus,
    ) -> Self {
        planned.sort();
        current.sort();
        Self { name, leader, replicas: planned, in_sync: current, settled: is_settled }
    }
}

impl From<AdminError> for ApiError {
    fn from(error: AdminError) -> Self {
        match error {
            AdminError::NoSuchNode(_) => Self::new(StatusCode::NOT_FOUND, "not_found", error),
            AdminError::Unavailable => Self::unavailable(error),
            _ => Self::bad_request(error),
        }
    }
}

fn cluster(call: &Call, tag: Tag) -> Reply<&Cluster> {
    call.operator.require(tag)?;
    let alone =
        || ApiError::new(StatusCode::NOT_FOUND, "not_found", "this broker is not in a cluster");
    call.api.node.cluster.as_ref().ok_or_else(alone)
}

fn done(call: &Call, outcome: Result<(), AdminError>) -> Reply<Done> {
    outcome?;
    call.log_change();
    Ok(Done)
}

/// Shows the cluster's nodes and groups, as this node sees them.
#[utoipa::path(get, path = "/cluster")]
async fn status(call: Call) -> Reply<One<Status>> {
    let cluster = cluster(&call, Tag::Monitoring)?;
    let status = cluster.status();
    Ok(One::new(Status {
        id: cluster.id().map(|id| format!("{id:016x}")),
        node: cluster.name().into(),
        ready: status.hindrance.is_none(),
        reason: status.hindrance,
        nodes: status.members.into_iter().map(|it| Member::of(it, &status.groups[1..])).collect(),
        groups: status.groups.into_iter().map(Group::from).collect(),
    }))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct Newcomer {
    /// `HOST:PORT`, where it listens for other nodes.
    address: String,
}

/// Adds a node, which gets its share of the replicas once it runs, or changes a node's address.
#[utoipa::path(put, path = "/cluster/nodes/{node}")]
async fn add(
    call: Call,
    Segments(name): Segments<String>,
    Json(newcomer): Json<Newcomer>,
) -> Reply<Stored> {
    let cluster = cluster(&call, Tag::Administrator)?;
    let existed = cluster.status().members.iter().any(|member| member.name == name);
    done(&call, cluster.add(&name, &newcomer.address).await).map(|_| Stored::unless(existed))
}

/// Starts to remove a node, running or not. It is listed until its replicas are elsewhere.
#[utoipa::path(delete, path = "/cluster/nodes/{node}")]
async fn remove(call: Call, Segments(name): Segments<String>) -> Reply<Done> {
    done(&call, cluster(&call, Tag::Administrator)?.remove(&name).await)
}

/// Has a node close its clients and hand on the groups that it leads, until it starts again.
#[utoipa::path(put, path = "/cluster/nodes/{node}/drain")]
async fn drain(call: Call, Segments(name): Segments<String>) -> Reply<Done> {
    done(&call, cluster(&call, Tag::Administrator)?.drain(&name, true).await)
}

/// Ends a drain.
#[utoipa::path(delete, path = "/cluster/nodes/{node}/drain")]
async fn revive(call: Call, Segments(name): Segments<String>) -> Reply<Done> {
    done(&call, cluster(&call, Tag::Administrator)?.drain(&name, false).await)
}

/// Starts to spread replicas and leaders evenly over the nodes.
#[utoipa::path(post, path = "/cluster/rebalance")]
async fn rebalance(call: Call) -> Reply<Done> {
    done(&call, cluster(&call, Tag::Administrator)?.rebalance().await)
}
