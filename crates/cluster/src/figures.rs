//! Fetching the figures of queues that work on other nodes.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use tokio::time::sleep;
use warren_core::cluster::{Figures, Home};

use crate::Cluster;
use crate::calls::{Call, Caller};
use crate::node::{Node, offload};

const FIGURES_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(crate) struct FiguresSource {
    home: Option<Home>,
    through: u64,
    caller: Caller,
}

impl Cluster {
    /// Fetches the figures of the queues that have changed on other nodes.
    pub async fn refresh_figures(&self) {
        self.0.refresh_figures().await;
    }
}

impl Node {
    pub(crate) async fn figures_since(self: &Arc<Self>, number: u64) -> io::Result<Figures> {
        let node = Arc::clone(self);
        offload(move || Ok(node.core().figures_since(number))).await
    }

    async fn refresh_figures(&self) {
        let (mut sources, others) = (self.figures.lock().await, self.others());
        sources.retain(|name, source| {
            others.contains(&(name.clone(), source.home.unwrap_or_default()))
        });
        for (name, home) in others {
            sources.entry(name).or_default().home = Some(home);
        }
        let fetch = async |(name, source): (&String, &mut FiguresSource)| {
            let call = Call::Figures { since: source.through };
            if let Ok(figures) =
                source.caller.call::<Figures>((self, name), &call, FIGURES_INTERVAL).await
            {
                source.through = figures.through;
                self.core().learn_figures(figures);
            }
        };
        join_all(Vec::from_iter(sources.iter_mut().map(fetch))).await;
    }
}

/// For rates, and so that dead letters wait for a full queue on another node.
pub(crate) async fn keep_figures_fresh(node: Arc<Node>) {
    loop {
        sleep(FIGURES_INTERVAL).await;
        node.refresh_figures().await;
    }
}
