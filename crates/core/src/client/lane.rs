//! What a client holds for each of its lanes.

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::HashMap;

use super::journal::Reading;
use crate::mailbox::ConsumerKey;
use crate::queue::{Lent, Queue, SharedPrefetch, Slot};
use crate::{LaneId, Marks, Message, Name, Outcome, TransactionId};

#[derive(Default)]
pub(super) struct Lane {
    /// By label.
    pub(super) consumers: HashMap<Name, ConsumerKey>,
    pub(super) shared_prefetch: Arc<SharedPrefetch>,
    pub(super) last_tag: u64,
    /// By tag.
    pub(super) unsettled: BTreeMap<u64, Unsettled>,
    pub(super) transactions: HashMap<TransactionId, Transaction>,
    /// A command failed, and those after it are dropped.
    pub(super) stopped: bool,
}

impl Lane {
    pub(super) fn next_tag(&mut self) -> u64 {
        self.last_tag += 1;
        self.last_tag
    }
}

pub(super) struct Unsettled {
    pub(super) subscription: ConsumerKey,
    pub(super) entry: Lent,
}

/// Ties deliveries to the queue that they came from. It is made by a consumer or by a fetch, and
/// is kept until that has ended and all of its deliveries are settled.
pub(super) struct Subscription {
    pub(super) lane: LaneId,
    pub(super) label: Name,
    pub(super) queue: Arc<Queue>,
    /// Kept only to be dropped with the subscription.
    _reading: Option<Arc<Reading>>,
    /// The consumer's place in the queue, while it is attached.
    pub(super) slot: Option<Slot>,
    /// The credit that its deliveries use; a fetch, or a consumer without acks, uses none.
    pub(super) shared_prefetch: Option<Arc<SharedPrefetch>>,
    pub(super) unsettled: u32,
    /// None of its unsettled deliveries has a lower tag, so a search for them can start here.
    pub(super) lowest_tag: u64,
    /// Settled, but the queue has not been told yet.
    pub(super) settled: u32,
    /// To be given back when the queue is told.
    pub(super) returning: Vec<Lent>,
}

impl Subscription {
    pub(super) fn detached(lane: LaneId, queue: Arc<Queue>, reading: Option<Arc<Reading>>) -> Self {
        Self {
            lane,
            label: Name::default(),
            queue,
            _reading: reading,
            slot: None,
            shared_prefetch: None,
            unsettled: 0,
            lowest_tag: 0,
            settled: 0,
            returning: vec![],
        }
    }

    pub(super) fn attach(&mut self, label: Name, slot: Slot, shared: Option<Arc<SharedPrefetch>>) {
        (self.label, self.slot, self.shared_prefetch) = (label, Some(slot), shared);
    }
}

#[derive(Default)]
pub(super) struct Transaction {
    pub(super) publishes: Vec<RoutedMessage>,
    pub(super) settlements: Vec<(u64, Unsettled, Outcome)>,
    pub(super) bytes: usize,
}

/// A message in a transaction. It is routed when it is published, so a commit cannot half fail.
pub(super) struct RoutedMessage {
    pub(super) message: Arc<Message>,
    pub(super) mandatory: bool,
    pub(super) targets: Vec<(Arc<Queue>, Marks)>,
}

impl RoutedMessage {
    pub(super) fn targets(&self) -> impl Iterator<Item = (&Arc<Queue>, &Marks)> {
        self.targets.iter().map(|(queue, marks)| (queue, marks))
    }
}
