//! Prometheus metrics. They are read from the core's own counts at each scrape.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use axum::extract::State;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, MetricEncoder, NoLabelSet, text};
use prometheus_client::metrics::MetricType::{self, Counter, Gauge};
use prometheus_client::registry::Registry;
use warren_cluster::GroupStatus;
use warren_core::{Operator, QueueFigures, QueueView, Traffic, VhostView};
use warren_federation::{LinkFigures, LinkKind, LinkState, LinkView};

use crate::call::{Call, in_turn};
use crate::error::{ApiError, Reply};
use crate::routes::cluster::STATES;
use crate::routes::links;
use crate::{Api, PROTOCOLS, VERSION};

const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

/// A name, its kind, its help, and how to read it from a `T`.
type Metric<T> = (&'static str, MetricType, &'static str, fn(&T) -> u64);
type Labels<'a> = Vec<(&'static str, &'a str)>;

#[rustfmt::skip]
const OF_TRAFFIC: [Metric<Traffic>; 9] = [
    ("messages_published", Counter, "Messages that clients have published.", |it| it.published),
    ("messages_returned", Counter, "Those that reached no queue, and went back.", |it| it.returned),
    ("messages_unroutable", Counter, "Those that reached no queue, and were dropped.", |it| it.unroutable),
    ("messages_refused", Counter, "Those that a queue refused.", |it| it.refused),
    ("messages_delivered", Counter, "Deliveries to consumers, and gets.", |it| it.delivered),
    ("messages_redelivered", Counter, "Those that were not a message's first.", |it| it.redelivered),
    ("messages_acknowledged", Counter, "Deliveries that were acknowledged.", |it| it.acknowledged),
    ("received_bytes", Counter, "Bytes from clients, without TLS.", |it| it.read_bytes),
    ("sent_bytes", Counter, "Bytes to clients, without TLS.", |it| it.written_bytes),
];

#[rustfmt::skip]
const OF_VHOST: [Metric<VhostView>; 3] = [
    ("queues", Gauge, "Queues, with those of sessions.", |it| it.queues),
    ("exchanges", Gauge, "Exchanges, with the built-in ones.", |it| it.exchanges),
    ("retained_messages", Gauge, "Retained messages.", |it| it.retained),
];

#[rustfmt::skip]
const OF_BACKLOG: [Metric<QueueFigures>; 5] = [
    ("messages_ready", Gauge, "Messages that wait for a consumer.", |it| it.ready),
    ("messages_ready_bytes", Gauge, "The size of their bodies.", |it| it.ready_body_bytes),
    ("messages_resting", Gauge, "Messages that wait for their next try.", |it| it.resting),
    ("messages_unacknowledged", Gauge, "Deliveries that await an ack.", |it| it.counts.unsettled),
    ("consumers", Gauge, "Consumers.", |it| it.consumers),
];

#[rustfmt::skip]
const OF_QUEUE: [Metric<QueueFigures>; 3] = [
    ("messages_queued", Counter, "Messages that the queue has taken.", |it| it.counts.published),
    ("messages_redelivered", Counter, "Deliveries that were not a message's first.", |it| it.counts.redelivered),
    ("messages_acknowledged", Counter, "Deliveries that were acknowledged.", |it| it.counts.acknowledged),
];

#[rustfmt::skip]
const OF_LINK: [Metric<LinkFigures>; 7] = [
    ("up", Gauge, "1 while both ends are open.", |it| matches!(it.state, LinkState::Running | LinkState::Blocked).into()),
    ("blocked", Gauge, "1 while its destination takes nothing.", |it| (it.state == LinkState::Blocked).into()),
    ("messages_forwarded", Counter, "Messages that its destination has confirmed.", |it| it.forwarded[0]),
    ("messages_received", Counter, "Messages that a bridge has brought in.", |it| it.forwarded[1]),
    ("messages_dropped", Counter, "Messages that a bridge has given up.", |it| it.dropped),
    ("messages_in_flight", Gauge, "Messages that await a confirm.", |it| it.in_flight),
    ("failures", Counter, "Ends that were lost, or could not be opened.", |it| it.failures),
];

const OF_LINK_ERROR: [Metric<u64>; 1] =
    [("last_error_timestamp_seconds", Gauge, "When it was, and in a label what.", |ms| ms / 1000)];

/// Names nothing that a client chose, so it needs no login and has a fixed number of series.
pub(crate) async fn totals(State(api): State<Arc<Api>>) -> Reply<Response> {
    in_turn(&Arc::clone(&api.scrapers), move || render(Scrape::Totals(api))).await
}

/// For each vhost, queue and link that the caller may see.
pub(crate) async fn per_object(call: Call) -> Reply<Response> {
    call.api.refresh_figures().await;
    call.work(|call @ Call { operator, .. }| {
        let links = links::visible(call, None).unwrap_or_default();
        render(Scrape::PerObject(operator.vhosts(None)?, operator.queues(None)?, links))
    })
    .await
}

fn render(scrape: Scrape) -> Reply<Response> {
    let (mut registry, mut body) = (Registry::with_prefix("warren"), String::new());
    registry.register_collector(Box::new(scrape));
    text::encode(&mut body, &registry).map_err(ApiError::unavailable)?;
    Ok(([(CONTENT_TYPE, OPEN_METRICS)], body).into_response())
}

enum Scrape {
    Totals(Arc<Api>),
    PerObject(Vec<VhostView>, Vec<QueueView>, Vec<LinkView>),
}

impl Collector for Scrape {
    fn encode(&self, mut out: DescriptorEncoder<'_>) -> fmt::Result {
        match self {
            Self::Totals(api) => write_totals(api, &mut out),
            Self::PerObject(vhosts, queues, links) => write_per_object(vhosts, queues, &mut out)
                .and_then(|()| write_links(links, &mut out)),
        }
    }
}

impl fmt::Debug for Scrape {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("Scrape")
    }
}

fn write_totals(api: &Api, out: &mut DescriptorEncoder<'_>) -> fmt::Result {
    let system = Operator::system(Arc::clone(&api.broker));
    let (node, process) = (system.node(), (api.node.measure)());
    let mut series = |name: &str, kind, help: &str, all: &[(Labels<'_>, u64)]| {
        let mut metric = out.encode_descriptor(name, help, None, kind)?;
        all.iter().try_for_each(|(labels, value)| write(&mut metric, kind, labels, *value))
    };
    series("build_info", Gauge, "The version.", &[(vec![("version", VERSION)], 1)])?;
    let raised = api.alarms();
    let alarms = ["memory", "disk"]
        .map(|it| (vec![("resource", it)], raised.iter().any(|alarm| alarm.0 == it).into()));
    series("alarm", Gauge, "1 while publishers are held for want of it.", &alarms)?;
    let mut connections = BTreeMap::from(PROTOCOLS.map(|it| (it, 0)));
    for connection in system.connections() {
        *connections.entry(connection.arrival.protocol).or_default() += 1;
    }
    let connections = connections.into_iter().map(|(it, count)| (vec![("protocol", it)], count));
    series("connections", Gauge, "Clients that have logged in.", &Vec::from_iter(connections))?;

    let (churn, budget) = (node.churn, node.limits.memory_bytes_max as u64);
    let channels = churn.lanes_opened.saturating_sub(churn.lanes_closed);
    #[rustfmt::skip]
    let plain = [
        ("uptime_seconds", Gauge, "Since the start.", Some(node.uptime_ms / 1000)),
        ("connections_opened", Counter, "Logins into a vhost.", Some(churn.connections_opened)),
        ("logins_refused", Counter, "Wrong passwords, tokens and the like.", Some(node.refused_logins)),
        ("channels", Gauge, "AMQP channels.", Some(channels)),
        ("message_memory_bytes", Gauge, "What counts against max_memory.", Some(node.message_bytes)),
        ("message_memory_limit_bytes", Gauge, "The setting max_memory.", Some(budget)),
        ("resident_memory_bytes", Gauge, "Of the process.", process.resident_bytes),
        ("disk_free_bytes", Gauge, "On the data folder's volume.", process.disk_free_bytes),
        ("disk_free_limit_bytes", Gauge, "The setting min_free_disk.", process.disk_free_bytes_min),
        ("open_files", Gauge, "With the connections.", process.open_files),
        ("open_files_limit", Gauge, "The most that may be open.", process.open_files_max),
    ];
    for (name, kind, help, value) in plain {
        value.map_or(Ok(()), |value| series(name, kind, help, &[(vec![], value)]))?;
    }

    let (links, mut by_state) = (api.node.links.list(), vec![]);
    for (kind, state) in
        LinkKind::ALL.into_iter().flat_map(|kind| LinkState::ALL.map(|it| (kind, it)))
    {
        let count =
            links.iter().filter(|it| it.id.kind == kind && it.figures.state == state).count();
        by_state.push((vec![("kind", kind.name()), ("state", state.name())], count as u64));
    }
    series("links", Gauge, "Links to other brokers that run on this node.", &by_state)?;
    let carried = LinkKind::ALL.map(|it| (vec![("kind", it.name())], api.node.links.forwarded(it)));
    series("links_messages", Counter, "Messages that those have carried, either way.", &carried)?;

    if let Some(cluster) = &api.node.cluster {
        let status = cluster.status();
        let count = |health| status.members.iter().filter(|it| it.health == health).count() as u64;
        let nodes = STATES.map(|(health, name)| (vec![("state", name)], count(health)));
        series("cluster_nodes", Gauge, "The members, as this node sees them.", &nodes)?;
        let groups = |is_counted: &dyn Fn(&GroupStatus) -> bool| {
            status.groups.iter().filter(|it| is_counted(it)).count() as u64
        };
        #[rustfmt::skip]
        let plain = [
            ("cluster_ready", "1 while /ready passes.", status.hindrance.is_none().into()),
            ("cluster_groups_led", "By this node.", groups(&|it| it.leader.as_deref() == Some(cluster.name()))),
            ("cluster_groups_without_leader", "Their queues take and give nothing.", groups(&|it| it.leader.is_none())),
            ("cluster_groups_short_of_replicas", "One is down or behind.", groups(&|it| it.current.len() < it.planned.len())),
        ];
        plain
            .into_iter()
            .try_for_each(|(name, help, value)| series(name, Gauge, help, &[(vec![], value)]))?;
    }

    let vhosts = system.vhosts(None).map_err(|_| fmt::Error)?;
    let queues = system.queues(None).map_err(|_| fmt::Error)?;
    for (name, kind, help, read) in OF_TRAFFIC {
        series(name, kind, help, &[(vec![], read(&node.traffic))])?;
    }
    for (name, kind, help, read) in OF_VHOST {
        series(name, kind, help, &[(vec![], vhosts.iter().map(read).sum())])?;
    }
    OF_BACKLOG.into_iter().try_for_each(|(name, kind, help, read)| {
        series(name, kind, help, &[(vec![], queues.iter().map(|it| read(&it.figures)).sum())])
    })
}

fn write_per_object(
    vhosts: &[VhostView],
    queues: &[QueueView],
    out: &mut DescriptorEncoder<'_>,
) -> fmt::Result {
    let vhosts = vhosts.iter().map(|vhost| (vec![("vhost", vhost.name.as_str())], vhost));
    write_each("vhost", &OF_TRAFFIC, vhosts.clone().map(|(it, vhost)| (it, &vhost.traffic)), out)?;
    write_each("vhost", &OF_VHOST, vhosts, out)?;
    let queues = queues.iter().map(|queue| {
        (vec![("vhost", queue.vhost().as_str()), ("queue", &queue.spec().name)], &queue.figures)
    });
    write_each("queue", &OF_BACKLOG, queues.clone(), out)?;
    write_each("queue", &OF_QUEUE, queues, out)
}

fn write_links(links: &[LinkView], out: &mut DescriptorEncoder<'_>) -> fmt::Result {
    let labelled = links.iter().map(|LinkView { id, figures, .. }| {
        let (upstream, there) = id.upstream.as_ref().map_or(("", ""), |it| (&*it.0, &*it.1));
        let names = ["vhost", "kind", "name", "upstream", "upstream_object"];
        (
            Vec::from_iter(names.into_iter().zip([
                &id.vhost,
                id.kind.name(),
                &id.name,
                upstream,
                there,
            ])),
            figures,
        )
    });
    write_each("link", &OF_LINK, labelled.clone(), out)?;
    let errors = labelled.filter_map(|(mut labels, figures)| {
        let (time, error) = figures.last_error.as_ref()?;
        labels.push(("error", error));
        Some((labels, &time.0))
    });
    write_each("link", &OF_LINK_ERROR, errors, out)
}

fn write_each<'a, T: 'a>(
    prefix: &str,
    metrics: &[Metric<T>],
    objects: impl Iterator<Item = (Labels<'a>, &'a T)> + Clone,
    out: &mut DescriptorEncoder<'_>,
) -> fmt::Result {
    metrics.iter().try_for_each(|&(name, kind, help, read)| {
        let name = format!("{prefix}_{name}");
        let mut metric = out.encode_descriptor(&name, help, None, kind)?;
        objects.clone().try_for_each(|(labels, it)| write(&mut metric, kind, &labels, read(it)))
    })
}

fn write(
    metric: &mut MetricEncoder<'_>,
    kind: MetricType,
    labels: &Labels<'_>,
    value: u64,
) -> fmt::Result {
    let sample = |metric: &mut MetricEncoder<'_>| match kind {
        Counter => metric.encode_counter::<NoLabelSet, _, u64>(&value, None),
        _ => metric.encode_gauge(&value),
    };
    if labels.is_empty() { sample(metric) } else { sample(&mut metric.encode_family(labels)?) }
}
