use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::routes;
use warren_core::{
    Command, DeclareQueue, Destination, Error, Name, QueueName, QueueSpec, QueueView,
};

use super::consumers::Consumer;
use super::permissions::May;
use crate::call::Call;
use crate::error::Reply;
use crate::input::{Json, Query, Scope, Segments};
use crate::lenient::{self, Object};
use crate::listing::{Listing, Row, Selection};
use crate::openapi::{Routes, also_at, showing};
use crate::rates::{Lengths, MessageStats, Sampling};
use crate::reply::{Done, Listed, One, Stored};
use crate::spec::QueueFlags;

pub(super) fn routes() -> Routes {
    showing::<Queue>()
        .routes(routes!(list))
        .routes(also_at("/queues/detailed", routes!(list)))
        .routes(also_at("/queues/{vhost}", routes!(list)))
        .routes(routes!(show, put, delete))
        .routes(routes!(purge))
}

#[derive(Serialize, ToSchema)]
struct Queue {
    name: String,
    vhost: String,
    #[serde(rename = "type")]
    kind: &'static str,
    #[serde(flatten)]
    flags: QueueFlags,
    exclusive: bool,
    /// Where it works.
    node: String,
    /// `running`, or in a cluster `minority` while its group has no leader.
    state: &'static str,
    #[serde(flatten)]
    #[schema(inline)]
    replication: Option<Replication>,
    #[serde(skip_serializing_if = "Option::is_none")]
    policy: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    operator_policy: Option<String>,
    #[schema(value_type = Object)]
    effective_policy_definition: Object,
    consumers: u64,
    /// The bytes that its waiting messages take in memory.
    memory: u64,
    message_bytes_ready: u64,
    #[serde(flatten)]
    lengths: Lengths,
    #[serde(skip_serializing_if = "Option::is_none")]
    message_stats: Option<MessageStats>,
    /// This and the next are not in a list.
    #[serde(skip_serializing_if = "Option::is_none")]
    consumer_details: Option<Vec<Consumer>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    may: Option<May>,
}

/// Only in a cluster, and for a durable queue.
#[derive(Serialize, ToSchema)]
struct Replication {
    group: usize,
    leader: Option<String>,
    /// The nodes that should have it.
    members: Vec<String>,
}

impl Queue {
    fn of(view: &QueueView, call: &Call, sampling: &Sampling) -> Self {
        let (policies, rates) = (view.policies(), &call.api.rates);
        let (home, cluster) = (view.spec().id.home(), call.api.node.cluster.as_ref());
        let node = call.api.node_of(home);
        let replication = cluster.zip(home.group()).map(|(cluster, group)| Replication {
            group,
            leader: node.clone(),
            members: cluster.replicas(group),
        });
        Self {
            name: view.spec().name.to_string(),
            vhost: view.vhost().to_string(),
            kind: view.kind().name(),
            flags: QueueFlags::of(view.spec()),
            exclusive: view.spec().owner.is_some(),
            state: if node.is_some() { "running" } else { "minority" },
            node: node.unwrap_or_default(),
            replication,
            policy: policies.and_then(|it| it.policy.as_ref()).map(Name::to_string),
            operator_policy: policies
                .and_then(|it| it.operator_policy.as_ref())
                .map(Name::to_string),
            effective_policy_definition: policies
                .map(|it| it.definition.to_json())
                .unwrap_or_default(),
            consumers: view.figures.consumers,
            memory: view.figures.memory_bytes,
            message_bytes_ready: view.figures.ready_body_bytes,
            lengths: rates.queue_lengths(view, sampling),
            message_stats: rates.queue_stats(view, sampling),
            consumer_details: None,
            may: None,
        }
    }
}

impl Row for QueueView {
    fn name(&self) -> &str {
        &self.spec().name
    }

    fn vhost(&self) -> &str {
        QueueView::vhost(self)
    }
}

/// Lists queues.
#[utoipa::path(get, path = "/queues", params(Listing, Sampling))]
async fn list(
    call: Call,
    Segments(scope): Segments<Scope>,
    Query(listing): Query<Listing>,
    Query(sampling): Query<Sampling>,
) -> Reply<Listed<Queue>> {
    call.api.refresh_figures().await;
    call.work(move |call| {
        listing.of(&call.operator.queues(scope.vhost())?, |it| Queue::of(it, call, &sampling))
    })
    .await
}

/// Shows a queue with its consumers.
#[utoipa::path(get, path = "/queues/{vhost}/{queue}", params(Selection, Sampling))]
async fn show(
    call: Call,
    Segments((vhost, name)): Segments<(String, String)>,
    Query(selection): Query<Selection>,
    Query(sampling): Query<Sampling>,
) -> Reply<One<Queue>> {
    call.work(move |call| {
        let view = call.operator.queue(&vhost, &name)?;
        let home = view.spec().id.home();
        // Only its own node knows its consumers.
        if !call.is_asked && call.api.node_of(home).is_some_and(|it| it != call.api.node.name) {
            return Err(Error::Elsewhere(home).into());
        }
        let consumer_details =
            Some(view.consumers().iter().map(|it| Consumer::of(it, call)).collect());
        let may = Some(May::on(&Destination::Queue(name.into()), &vhost, call)?);
        Ok(selection.of(Queue { consumer_details, may, ..Queue::of(&view, call, &sampling) }))
    })
    .await
}

/// Declares a queue.
#[utoipa::path(put, path = "/queues/{vhost}/{queue}")]
async fn put(
    call: Call,
    Segments((vhost, name)): Segments<(String, String)>,
    Json(flags): Json<QueueFlags>,
) -> Reply<Stored> {
    let existed = call.operator.queue(&vhost, &name).is_ok();
    let QueueSpec { name, durable, auto_delete, arguments, .. } = flags.spec(&name)?;
    let name = QueueName::Chosen(name);
    let declare = DeclareQueue { name, durable, exclusive: false, auto_delete, arguments };
    call.run(&vhost, Command::DeclareQueue(Box::new(declare))).await?;
    Ok(Stored::unless(existed))
}

#[derive(Default, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(default, rename_all = "kebab-case")]
struct Conditions {
    /// Refuses if it has consumers.
    #[serde(deserialize_with = "lenient::scalar")]
    if_unused: bool,
    /// Refuses if it has messages.
    #[serde(deserialize_with = "lenient::scalar")]
    if_empty: bool,
}

/// Deletes a queue.
#[utoipa::path(delete, path = "/queues/{vhost}/{queue}", params(Conditions))]
async fn delete(
    call: Call,
    Segments((vhost, name)): Segments<(String, String)>,
    Query(Conditions { if_unused, if_empty }): Query<Conditions>,
) -> Reply<Done> {
    let name = call.operator.queue(&vhost, &name)?.spec().name.clone();
    call.run(&vhost, Command::DeleteQueue { name, if_unused, if_empty }).await.map(|_| Done)
}

/// Drops the messages that are ready.
#[utoipa::path(delete, path = "/queues/{vhost}/{queue}/contents")]
async fn purge(call: Call, Segments((vhost, name)): Segments<(String, String)>) -> Reply<Done> {
    call.run(&vhost, Command::PurgeQueue(name.into())).await.map(|_| Done)
}
