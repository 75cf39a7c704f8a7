//! What the clients of the other nodes have moved, to be added to this node's own counts.

use std::collections::BTreeMap;
use std::sync::Arc;

use axum::extract::State;
use foldhash::HashMap;
use parking_lot::RwLock;
use serde::{Deserialize, Serialize};
use warren_core::{ExchangeView, Name, Operator, Traffic, VhostView};

use super::Question;
use crate::call::in_turn;
use crate::error::Reply;
use crate::reply::One;
use crate::{Api, PROTOCOLS};

/// By node. That of a node that is down stays, so that sums do not drop.
#[derive(Default)]
pub(crate) struct Census(RwLock<BTreeMap<String, Tally>>);

/// Both are by vhost.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Tally {
    protocols: HashMap<Name, Vec<(Name, Traffic)>>,
    /// How many were published to each, and routed by it.
    exchanges: HashMap<Name, HashMap<Name, [u64; 2]>>,
}

impl Census {
    pub(crate) const PATH: &str = "/part/tally";

    pub(crate) fn vhosts(&self, mut vhosts: Vec<VhostView>) -> Vec<VhostView> {
        let tallies = self.0.read();
        for vhost in &mut vhosts {
            for (name, traffic) in
                tallies.values().filter_map(|it| it.protocols.get(&vhost.name)).flatten()
            {
                vhost.traffic += *traffic;
                let protocol = PROTOCOLS.into_iter().chain(["HTTP"]).find(|it| it == name);
                match vhost.by_protocol.iter_mut().find(|it| it.0 == name) {
                    Some((_, sum)) => *sum += *traffic,
                    None => vhost.by_protocol.extend(protocol.map(|it| (it, *traffic))),
                }
            }
        }
        vhosts
    }

    pub(crate) fn exchanges(&self, exchanges: Vec<ExchangeView>) -> Vec<ExchangeView> {
        exchanges.into_iter().map(|it| self.exchange(it)).collect()
    }

    pub(crate) fn exchange(&self, mut view: ExchangeView) -> ExchangeView {
        for tally in self.0.read().values() {
            if let Some([published, routed]) =
                tally.exchanges.get(&view.vhost).and_then(|it| it.get(&view.spec.name))
            {
                (view.published, view.routed) = (view.published + published, view.routed + routed);
            }
        }
        view
    }
}

impl Api {
    /// Before counts of vhosts or exchanges are shown. It also refreshes the figures of queues.
    pub(crate) async fn take_census(&self) {
        let question = Question::own(Census::PATH);
        let (tallies, ()) = tokio::join!(self.gather(&question, &[]), self.refresh_figures());
        let tallies = tallies
            .into_iter()
            .filter_map(|(name, it)| Some((name, serde_json::from_slice(&it).ok()?)));
        self.census.0.write().extend(tallies);
    }
}

/// For other nodes.
pub(crate) async fn tally(State(api): State<Arc<Api>>) -> Reply<One<Tally>> {
    let system = Operator::system(Arc::clone(&api.broker));
    in_turn(&api.scrapers, move || {
        let mut tally = Tally::default();
        for vhost in system.vhosts(None)? {
            let parts = vhost.by_protocol.into_iter().map(|(name, traffic)| (name.into(), traffic));
            tally.protocols.insert(vhost.name, parts.collect());
        }
        for view in system.exchanges(None)?.into_iter().filter(|it| it.published > 0) {
            tally
                .exchanges
                .entry(view.vhost)
                .or_default()
                .insert(view.spec.name, [view.published, view.routed]);
        }
        Ok(One::new(tally))
    })
    .await
}
