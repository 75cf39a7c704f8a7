//! Rates and samples. The core only counts; a task here notes its counts every few seconds.

mod figures;
mod history;
mod sampler;
mod trend;

use std::hash::Hash;
use std::ops::AddAssign;

use parking_lot::RwLock;
use warren_core::{ExchangeView, Name, QueueCounts, QueueId, QueueView, Traffic, VhostView};

pub(crate) use self::figures::{Depth, Lengths};
use self::figures::{OF_EXCHANGES, OF_QUEUES, OF_VHOSTS, Passage};
use self::history::History;
pub(crate) use self::sampler::keep_up;
pub(crate) use self::trend::{MessageStats, Sampling};
use self::trend::{Trend, Window};

const INTERVAL_MS: u64 = 5000;
/// A minute.
const ACTIVE_ROUNDS: usize = 12;

#[derive(Default)]
pub(crate) struct Rates {
    queue_depths: RwLock<History<QueueId, Depth>>,
    queue_counts: RwLock<History<QueueId, QueueCounts>>,
    vhost_depths: RwLock<History<Name, Depth>>,
    vhost_counts: RwLock<History<Name, Traffic>>,
    protocol_counts: RwLock<History<(Name, &'static str), Traffic>>,
    /// By vhost and name.
    exchange_counts: RwLock<History<(Name, Name), Passage>>,
}

impl Rates {
    pub(crate) fn queue_lengths(&self, queue: &QueueView, sampling: &Sampling) -> Lengths {
        let now = Depth::of(&queue.figures);
        trend(&self.queue_depths, &queue.spec().id, now, sampling.of_lengths()).into()
    }

    /// As on RabbitMQ, there are none until a message has passed.
    pub(crate) fn queue_stats(
        &self,
        queue: &QueueView,
        sampling: &Sampling,
    ) -> Option<MessageStats> {
        let now = Some(queue.figures.counts).filter(|it| *it != QueueCounts::default())?;
        Some(
            trend(&self.queue_counts, &queue.spec().id, now, sampling.of_counts()).stats(OF_QUEUES),
        )
    }

    pub(crate) fn exchange_stats(
        &self,
        exchange: &ExchangeView,
        sampling: &Sampling,
    ) -> Option<MessageStats> {
        let (key, now) = sampler::of_exchange(exchange)?;
        Some(trend(&self.exchange_counts, &key, now, sampling.of_counts()).stats(OF_EXCHANGES))
    }

    /// Of these vhosts together, whose queues hold `now`.
    pub(crate) fn lengths(&self, vhosts: &[VhostView], now: Depth, sampling: &Sampling) -> Lengths {
        sum(&self.vhost_depths, vhosts.iter().map(|it| it.name.clone()), now, sampling.of_lengths())
            .into()
    }

    /// Of these vhosts together.
    pub(crate) fn stats(&self, vhosts: &[VhostView], sampling: &Sampling) -> MessageStats {
        let mut now = Traffic::default();
        vhosts.iter().for_each(|vhost| now += vhost.traffic);
        let names = vhosts.iter().map(|it| it.name.clone());
        sum(&self.vhost_counts, names, now, sampling.of_counts()).stats(OF_VHOSTS)
    }

    /// The part of that which is one protocol's.
    pub(crate) fn protocol_stats(
        &self,
        vhosts: &[VhostView],
        protocol: &'static str,
        sampling: &Sampling,
    ) -> MessageStats {
        let (parts, mut now) = (vhosts.iter().flat_map(|it| &it.by_protocol), Traffic::default());
        parts.filter(|(name, _)| *name == protocol).for_each(|(_, traffic)| now += *traffic);
        let keys = vhosts.iter().map(|it| (it.name.clone(), protocol));
        sum(&self.protocol_counts, keys, now, sampling.of_counts()).stats(OF_VHOSTS)
    }

    /// Whether a message has come or gone lately.
    pub(crate) fn is_active(&self, queue: &QueueView) -> bool {
        let (now, history) = (queue.figures.counts, self.queue_counts.read());
        now != QueueCounts::default()
            && history.past(&queue.spec().id).take(ACTIVE_ROUNDS).any(|then| then != now)
    }
}

fn trend<K: Clone + Eq + Hash, T: Copy + Default + PartialEq>(
    history: &RwLock<History<K, T>>,
    key: &K,
    now: T,
    window: Option<Window>,
) -> Trend<T> {
    let history = history.read();
    let past = history.times().zip(history.past(key)).take(Window::rounds(window)).collect();
    Trend { now, past, window }
}

fn sum<K: Clone + Eq + Hash, T: Copy + Default + PartialEq + AddAssign>(
    history: &RwLock<History<K, T>>,
    keys: impl Iterator<Item = K>,
    now: T,
    window: Option<Window>,
) -> Trend<T> {
    let history = history.read();
    let times = history.times().take(Window::rounds(window));
    let mut past: Vec<_> = times.map(|time| (time, T::default())).collect();
    for key in keys {
        past.iter_mut().zip(history.past(&key)).for_each(|((_, sum), part)| *sum += part);
    }
    Trend { now, past, window }
}
