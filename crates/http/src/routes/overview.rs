use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use utoipa_axum::routes;
use warren_core::{Churn, ExchangeKind, NAME_PARAMETER, Name, QueueKind, Tag};

use super::own::{Listener, OfNode, Own};
use crate::call::Call;
use crate::error::Reply;
use crate::input::{Json, Query};
use crate::listing::Selection;
use crate::openapi::{Routes, also_at, showing};
use crate::rates::{Depth, Lengths, MessageStats, Sampling};
use crate::reply::{Done, One};
use crate::spec::ParameterValue;
use crate::{PRODUCT, PROTOCOLS, RABBITMQ_VERSION, VERSION};

pub(super) fn routes() -> Routes {
    showing::<Overview>()
        .routes(routes!(overview))
        .routes(routes!(show_cluster_name, put_cluster_name))
        .routes(routes!(whoami))
        .routes(routes!(own_vhosts))
        .routes(routes!(nothing))
        .routes(also_at("/deprecated-features", routes!(nothing)))
        .routes(also_at("/deprecated-features/used", routes!(nothing)))
        .routes(also_at("/extensions", routes!(nothing)))
}

#[derive(Serialize, ToSchema)]
struct Overview {
    product_name: &'static str,
    product_version: &'static str,
    /// This and the next are the release of RabbitMQ whose API is followed.
    rabbitmq_version: &'static str,
    management_version: &'static str,
    /// This and the next are empty, and there because tools require them.
    erlang_version: &'static str,
    erlang_full_version: &'static str,
    cluster_name: String,
    node: String,
    /// Whether that is a node of a cluster.
    clustered: bool,
    rates_mode: &'static str,
    default_queue_type: &'static str,
    /// 0, since counts pass through no queue.
    statistics_db_event_queue: u64,
    exchange_types: Vec<ExchangeType>,
    object_totals: ObjectTotals,
    queue_totals: Lengths,
    message_stats: MessageStats,
    /// The same by protocol. The API's own publishes and gets are those of `HTTP`.
    protocols: Vec<Protocol>,
    /// `memory` or `disk`, while publishers are held for want of it.
    alarms: Vec<&'static str>,
    /// This and the next are only for the tag `monitoring`.
    #[serde(skip_serializing_if = "Option::is_none")]
    churn_rates: Option<ChurnCounts>,
    #[serde(skip_serializing_if = "Option::is_none")]
    listeners: Option<Vec<Listener>>,
}

#[derive(Serialize, ToSchema)]
struct Protocol {
    name: &'static str,
    connections: usize,
    message_stats: MessageStats,
}

#[derive(Serialize, ToSchema)]
struct ExchangeType {
    name: &'static str,
    enabled: bool,
}

#[derive(Serialize, ToSchema)]
struct ObjectTotals {
    connections: usize,
    channels: usize,
    exchanges: u64,
    queues: usize,
    consumers: u64,
}

/// Since the broker started.
#[derive(Serialize, ToSchema)]
struct ChurnCounts {
    connection_created: u64,
    connection_closed: u64,
    channel_created: u64,
    channel_closed: u64,
    queue_declared: u64,
    queue_created: u64,
    queue_deleted: u64,
}

impl From<Churn> for ChurnCounts {
    fn from(churn: Churn) -> Self {
        Self {
            connection_created: churn.connections_opened,
            connection_closed: churn.connections_closed,
            channel_created: churn.lanes_opened,
            channel_closed: churn.lanes_closed,
            queue_declared: churn.queues_declared,
            queue_created: churn.queues_created,
            queue_deleted: churn.queues_deleted,
        }
    }
}

impl Overview {
    fn of(call: &Call, own: Own, sampling: &Sampling) -> Reply<Self> {
        let (operator, node, rates) = (&call.operator, &call.api.node, &call.api.rates);
        let (vhosts, queues) =
            (call.api.census.vhosts(operator.vhosts(None)?), operator.queues(None)?);
        let mut depth = Depth::default();
        queues.iter().for_each(|queue| depth += Depth::of(&queue.figures));
        let types = ExchangeKind::ALL.map(|it| ExchangeType { name: it.name(), enabled: true });
        let protocols = PROTOCOLS.into_iter().chain(["HTTP"]).map(|name| Protocol {
            name,
            connections: own.connections.get(name).copied().unwrap_or(0),
            message_stats: rates.protocol_stats(&vhosts, name, sampling),
        });
        let alarms = ["memory", "disk"]
            .into_iter()
            .filter(|it| own.alarms.iter().any(|alarm| alarm.0 == *it));
        let is_monitor = operator.require(Tag::Monitoring).is_ok();
        Ok(Self {
            product_name: PRODUCT,
            product_version: VERSION,
            rabbitmq_version: RABBITMQ_VERSION,
            management_version: RABBITMQ_VERSION,
            erlang_version: "",
            erlang_full_version: "",
            cluster_name: call.api.broker.name().into(),
            node: node.name.clone(),
            clustered: node.cluster.is_some(),
            rates_mode: "basic",
            default_queue_type: QueueKind::default().name(),
            statistics_db_event_queue: 0,
            exchange_types: types.into(),
            object_totals: ObjectTotals {
                connections: own.connections.values().sum(),
                channels: own.channels,
                exchanges: vhosts.iter().map(|it| it.exchanges).sum(),
                queues: queues.len(),
                consumers: queues.iter().map(|it| it.figures.consumers).sum(),
            },
            queue_totals: rates.lengths(&vhosts, depth, sampling),
            message_stats: rates.stats(&vhosts, sampling),
            protocols: protocols.collect(),
            alarms: alarms.collect(),
            churn_rates: is_monitor.then(|| own.churn.into()),
            listeners: is_monitor.then_some(own.listeners),
        })
    }
}

/// Shows the broker, with totals of what the caller may see.
#[utoipa::path(get, path = "/overview", params(Selection, Sampling))]
async fn overview(
    call: Call,
    Query(selection): Query<Selection>,
    Query(sampling): Query<Sampling>,
) -> Reply<One<Overview>> {
    let (own, ()) =
        tokio::join!(Own::sum(&call, OfNode { counts_clients: true }), call.api.take_census());
    call.work(move |call| Ok(selection.of(Overview::of(call, own?, &sampling)?))).await
}

#[derive(Serialize, Deserialize, ToSchema)]
struct ClusterName {
    name: String,
}

/// Shows the name by which links know this broker or cluster. Until it is set, it is a random one.
#[utoipa::path(get, path = "/cluster-name")]
async fn show_cluster_name(call: Call) -> Reply<One<ClusterName>> {
    Ok(One::new(ClusterName { name: call.api.broker.name().into() }))
}

/// Names the cluster.
#[utoipa::path(put, path = "/cluster-name")]
async fn put_cluster_name(call: Call, Json(body): Json<ClusterName>) -> Reply<Done> {
    let parameter = ParameterValue { value: body.name.into() };
    call.change(parameter.put_global(NAME_PARAMETER)).await.map(|_| Done)
}

#[derive(Serialize, ToSchema)]
struct Caller {
    name: String,
    tags: Vec<String>,
    /// Only there, and true, on a node of a cluster.
    #[serde(skip_serializing_if = "Option::is_none")]
    clustered: Option<bool>,
}

/// Shows the caller.
#[utoipa::path(get, path = "/whoami")]
async fn whoami(call: Call) -> Reply<One<Caller>> {
    let name = call.operator.user().map(Name::to_string).unwrap_or_default();
    Ok(One::new(Caller {
        name,
        clustered: call.api.node.cluster.as_ref().map(|_| true),
        tags: call.operator.tags().iter().map(Name::to_string).collect(),
    }))
}

/// Lists the vhosts in which the caller has permissions.
#[utoipa::path(get, path = "/whoami/vhosts")]
async fn own_vhosts(call: Call) -> Reply<One<Vec<String>>> {
    let mut names = Vec::from_iter(call.operator.own_vhosts().into_iter().map(String::from));
    names.sort_unstable();
    Ok(One::new(names))
}

/// An empty list: Warren has none of these, and tools ask for them.
#[utoipa::path(get, path = "/feature-flags")]
async fn nothing(_call: Call) -> Reply<One<Vec<String>>> {
    Ok(One::new(vec![]))
}
