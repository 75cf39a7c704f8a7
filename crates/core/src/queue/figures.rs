//! What operators see of a queue.

use std::mem;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use serde::{Deserialize, Serialize};

use super::{Consumer, Kind, Locked, Queue};
use crate::compact::Blank;
use crate::{ConsumerView, Name, QueueId, QueueKind};

/// All but `unsettled` count from the queue's declaration, or from the broker's start.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct QueueCounts {
    pub published: u64,
    pub delivered: u64,
    pub delivered_without_ack: u64,
    pub fetched: u64,
    pub fetched_without_ack: u64,
    /// Among those four.
    pub redelivered: u64,
    pub acknowledged: u64,
    /// The deliveries that await an ack now.
    pub unsettled: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct QueueFigures {
    /// In a stream, all that it has.
    pub ready: u64,
    pub ready_body_bytes: u64,
    /// They wait for their next try.
    pub resting: u64,
    /// Of the messages that it has in memory.
    pub memory_bytes: u64,
    pub consumers: u64,
    pub counts: QueueCounts,
}

impl Blank for QueueCounts {
    const BLANK: &Self = &Self {
        published: 0,
        delivered: 0,
        delivered_without_ack: 0,
        fetched: 0,
        fetched_without_ack: 0,
        redelivered: 0,
        acknowledged: 0,
        unsettled: 0,
    };
}

impl QueueFigures {
    /// With those that rest, and those that await an ack.
    pub fn messages(&self) -> u64 {
        self.ready + self.resting + self.counts.unsettled
    }
}

impl QueueCounts {
    /// To consumers and by fetches.
    pub fn handed_out(&self) -> u64 {
        self.delivered + self.delivered_without_ack + self.fetched + self.fetched_without_ack
    }

    #[inline]
    pub(super) fn note_delivered(&mut self, needs_ack: bool, is_again: bool) {
        *if needs_ack { &mut self.delivered } else { &mut self.delivered_without_ack } += 1;
        self.note_lent(needs_ack, is_again);
    }

    pub(super) fn note_fetched(&mut self, needs_ack: bool, is_again: bool) {
        *if needs_ack { &mut self.fetched } else { &mut self.fetched_without_ack } += 1;
        self.note_lent(needs_ack, is_again);
    }

    #[inline]
    fn note_lent(&mut self, needs_ack: bool, is_again: bool) {
        self.unsettled += u64::from(needs_ack);
        self.redelivered += u64::from(is_again);
    }
}

/// The queues that have changed since they were last sampled, so that idle ones cost nothing.
#[derive(Default)]
pub(crate) struct Stirred {
    /// Until somebody samples, the list would only grow.
    is_wanted: AtomicBool,
    /// Nothing else is locked while this is.
    queues: Mutex<Vec<Stir>>,
}

struct Stir {
    vhost: Name,
    id: QueueId,
    queue: Weak<Queue>,
    /// Whether the sampler has figures of it, which its end must clear.
    is_known: bool,
}

impl Stirred {
    #[inline]
    pub(super) fn add(&self, queue: &Arc<Queue>, is_known: bool) -> bool {
        self.is_wanted.load(Relaxed).then(|| self.push(queue, is_known)).is_some()
    }

    fn push(&self, queue: &Arc<Queue>, is_known: bool) {
        let mut queues = self.queues.lock();
        if queues.len() == queues.capacity() {
            // Or queues that come and go between two samples would keep their memory until the second.
            queues.retain(|it| it.is_known || it.queue.strong_count() > 0);
            let kept = queues.len();
            queues.reserve(kept);
        }
        let (vhost, id) = (queue.vhost().clone(), queue.spec.id);
        queues.push(Stir { vhost, id, queue: Arc::downgrade(queue), is_known });
    }

    pub(crate) fn take_for_peers(&self) -> Vec<QueueId> {
        let queues = mem::take(&mut *self.queues.lock());
        let queues = queues.into_iter().filter_map(|it| it.queue.upgrade());
        queues.inspect(|it| it.locked.lock().is_stirred[1] = false).map(|it| it.spec.id).collect()
    }

    /// The figures of one that is gone are all zero.
    pub(crate) fn take(&self) -> Vec<(Name, QueueId, QueueFigures)> {
        self.is_wanted.store(true, Relaxed);
        let queues = mem::take(&mut *self.queues.lock());
        let figures = |queue: Weak<Queue>| {
            let queue = queue.upgrade()?;
            let mut locked = queue.locked.lock();
            locked.is_stirred[0] = false;
            let is_listed = !locked.state.is_closed && locked.rules.kind != QueueKind::Annex;
            drop(locked);
            is_listed.then(|| queue.figures())
        };
        let entry = |Stir { vhost, id, queue, .. }| (vhost, id, figures(queue).unwrap_or_default());
        queues.into_iter().map(entry).collect()
    }
}

impl Queue {
    #[inline]
    pub(super) fn note_stirred(self: &Arc<Self>, [here, for_peers]: &mut [bool; 2]) {
        *here = *here || self.resources.stirred.add(self, true);
        if !mem::replace(for_peers, true) {
            self.resources.node.iter().for_each(|node| node.board.stirred.push(self, false));
        }
    }

    /// For one whose figures have changed on another node.
    pub(crate) fn stir(self: &Arc<Self>) {
        self.note_stirred(&mut self.locked.lock().is_stirred);
    }

    /// The last that were heard of, unless it works here.
    pub(super) fn figures_elsewhere(&self) -> Option<QueueFigures> {
        let node = self.resources.node.as_ref().filter(|_| !self.works_here())?;
        Some(node.board.seen(self.spec.id))
    }

    pub(crate) fn figures(&self) -> QueueFigures {
        if let Some(figures) = self.figures_elsewhere() {
            return figures;
        }
        let Locked { rules, counts, state, .. } = &*self.locked.lock();
        let (ready, ready_body_bytes, resting, memory_bytes, consumers) = match &state.kind {
            Kind::Work(work) if self.is_annex() => {
                (0, 0, work.departures.as_ref().map_or(0, |it| it.len() as u64), 0, 0)
            }
            Kind::Work(work) => {
                let ready = work.backlog.ready();
                let resting = work.backlog.len() as u64 - ready.count;
                let count = work.message_count(rules);
                (count, ready.body_bytes, resting, work.head_bytes(), work.consumers.len())
            }
            Kind::Stream(it) => (it.len(), it.body_bytes(), 0, it.head_bytes(), it.reader_count()),
        };
        let (memory_bytes, consumers) = (memory_bytes as u64, consumers as u64);
        QueueFigures { ready, ready_body_bytes, resting, memory_bytes, consumers, counts: **counts }
    }

    pub(crate) fn consumers(&self) -> Vec<ConsumerView> {
        let view = |consumer: &Consumer| consumer.view(self.vhost(), &self.spec.name);
        match &self.locked.lock().state.kind {
            Kind::Work(work) => work.consumers.iter().map(view).collect(),
            Kind::Stream(stream) => stream.readers().map(view).collect(),
        }
    }
}
