//! Notes the broker's counts in the histories. After its first round, an idle queue costs nothing.

use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use tokio::task::spawn_blocking;
use tokio::time::sleep;
use warren_core::{Error, ExchangeView, Name, Operator, QueueFigures, QueueId, QueueView};

use super::figures::{Depth, Passage};
use super::{INTERVAL_MS, Rates};
use crate::Api;

/// Until the broker shuts down.
pub(crate) async fn keep_up(api: Arc<Api>) {
    let mut is_first = true;
    while !api.broker.is_shutting_down() {
        api.take_census().await;
        let api = Arc::clone(&api);
        let round = spawn_blocking(move || sample(&api, is_first));
        if let Ok(Err(error)) = round.await {
            tracing::warn!(%error, "cannot sample rates");
        }
        is_first = false;
        sleep(Duration::from_millis(INTERVAL_MS)).await;
    }
}

fn sample(Api { broker, node, rates, census, .. }: &Api, is_first: bool) -> Result<(), Error> {
    let (operator, now) = (Operator::system(Arc::clone(broker)), (node.clock)());
    let mut queues = operator.take_stirred_queues()?;
    if is_first {
        let entry = |queue: &QueueView| (queue.vhost().clone(), queue.spec().id, queue.figures);
        queues = operator.queues(None)?.iter().map(entry).collect();
    }
    let depths = vhost_depths(rates, &queues);
    rates.vhost_depths.write().record(now, depths);
    rates.queue_depths.write().record(now, queues.iter().map(|(_, id, it)| (*id, Depth::of(it))));
    rates.queue_counts.write().record(now, queues.iter().map(|(_, id, it)| (*id, it.counts)));

    let vhosts = census.vhosts(operator.vhosts(None)?);
    let parts = vhosts.iter().flat_map(|vhost| {
        vhost.by_protocol.iter().map(|&(protocol, part)| ((vhost.name.clone(), protocol), part))
    });
    rates.protocol_counts.write().record_all(now, parts.collect());
    let totals = vhosts.into_iter().map(|it| (it.name, it.traffic));
    rates.vhost_counts.write().record_all(now, totals.collect());
    let exchanges =
        census.exchanges(operator.exchanges(None)?).iter().filter_map(of_exchange).collect();
    rates.exchange_counts.write().record_all(now, exchanges);
    Ok(())
}

/// The new sums of the vhosts in which these queues have changed.
fn vhost_depths(rates: &Rates, queues: &[(Name, QueueId, QueueFigures)]) -> HashMap<Name, Depth> {
    let (of_vhosts, of_queues) = (rates.vhost_depths.read(), rates.queue_depths.read());
    let mut sums = HashMap::default();
    for (vhost, id, figures) in queues {
        let sum = sums.entry(vhost.clone()).or_insert_with(|| of_vhosts.latest(vhost));
        sum.take(of_queues.latest(id));
        *sum += Depth::of(figures);
    }
    sums
}

/// `None` until a message has passed.
pub(super) fn of_exchange(exchange: &ExchangeView) -> Option<((Name, Name), Passage)> {
    let ExchangeView { ref vhost, ref spec, published, routed, .. } = *exchange;
    (published > 0).then(|| ((vhost.clone(), spec.name.clone()), Passage { published, routed }))
}
