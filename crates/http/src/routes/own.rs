//! What each node has of its own: clients, listeners and alarms.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use warren_core::{Churn, Operator};

use crate::Api;
use crate::call::Call;
use crate::cluster::Inquiry;
use crate::error::Reply;

#[derive(Serialize, Deserialize, ToSchema)]
pub(super) struct Listener {
    node: String,
    pub(super) protocol: String,
    ip_address: String,
    pub(super) port: u16,
}

/// Asks for what each node has of its own.
#[derive(Serialize, Deserialize)]
pub(super) struct OfNode {
    /// That takes as long as there are connections.
    pub(super) counts_clients: bool,
}

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Own {
    /// By protocol. Those that the caller may see.
    pub(super) connections: BTreeMap<String, usize>,
    pub(super) channels: usize,
    pub(super) churn: Churn,
    pub(super) listeners: Vec<Listener>,
    /// Each with its node.
    pub(super) alarms: Vec<(String, String)>,
}

impl Inquiry for OfNode {
    const PATH: &str = "/part/overview";
    type Part = Own;

    fn is_quick(&self) -> bool {
        !self.counts_clients
    }

    fn answer(self, Call { operator, api, .. }: &Call) -> Reply<Own> {
        let (view, node, mut own) = (operator.node(), &api.node, Own::default());
        for connection in if self.counts_clients { operator.connections() } else { vec![] } {
            *own.connections.entry(connection.arrival.protocol.into()).or_default() += 1;
            own.channels += connection.lanes.len();
        }
        let listeners = node.listeners.iter().map(|listener| Listener {
            node: node.name.clone(),
            protocol: listener.protocol.into(),
            ip_address: listener.address.ip().to_string(),
            port: listener.address.port(),
        });
        Ok(Own { churn: view.churn, listeners: listeners.collect(), alarms: api.alarms(), ..own })
    }
}

impl Own {
    /// Of the whole cluster.
    pub(super) async fn sum(call: &Call, wish: OfNode) -> Reply<Self> {
        let mut all = call.inquire(wish).await?.into_iter();
        let mut sum = all.next().unwrap_or_default();
        for Self { connections, channels, churn, listeners, alarms } in all {
            connections
                .into_iter()
                .for_each(|(it, count)| *sum.connections.entry(it).or_default() += count);
            sum.channels += channels;
            // Every node has made and deleted every queue.
            sum.churn += Churn { queues_created: 0, queues_deleted: 0, ..churn };
            sum.listeners.extend(listeners);
            sum.alarms.extend(alarms);
        }
        Ok(sum)
    }
}

impl Api {
    /// What this node is short of, each with its name.
    pub(crate) fn alarms(&self) -> Vec<(String, String)> {
        let node = Operator::system(Arc::clone(&self.broker)).node();
        let is_short_of_disk = node.is_short_of_disk
            || self.node.cluster.as_ref().is_some_and(|it| it.is_short_of_disk());
        let resources = [("memory", node.is_short_of_memory), ("disk", is_short_of_disk)];
        resources
            .into_iter()
            .filter(|it| it.1)
            .map(|it| (it.0.into(), self.node.name.clone()))
            .collect()
    }
}
