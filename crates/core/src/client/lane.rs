//! What a client holds for each of its lanes.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use thin_vec::ThinVec;

use super::abroad::Foreign;
use super::ledger::Ledger;
use crate::compact::{FewMap, Seldom};
use crate::courier::{Consignment, Reading};
use crate::mailbox::ConsumerKey;
use crate::queue::{Fate, Lent, Queue, SharedPrefetch, Slot};
use crate::{LaneId, Marks, Message, Name, Outcome, TransactionId, UnixMillis};

#[derive(Default)]
pub(super) struct Lane {
    /// By label.
    pub(super) consumers: FewMap<Name, ConsumerKey>,
    pub(super) shared_prefetch: Arc<SharedPrefetch>,
    pub(super) last_tag: u64,
    pub(super) unsettled: Ledger<Unsettled>,
    pub(super) transactions: Seldom<BTreeMap<TransactionId, Transaction>>,
    /// By [`Command::OpenLane`](crate::Command).
    pub(super) is_open: bool,
    /// A command failed, and those after it are dropped.
    pub(super) stopped: bool,
}

impl Lane {
    #[inline]
    pub(super) fn next_tag(&mut self) -> u64 {
        self.last_tag += 1;
        self.last_tag
    }

    /// For operators, as an answer starts or ceases to wait. Only the lane's client writes it.
    #[inline]
    pub(super) fn show_unconfirmed(&self, change: i32) {
        let gauge = &self.shared_prefetch.unconfirmed;
        gauge.store(gauge.load(Relaxed).saturating_add_signed(change), Relaxed);
    }

    /// For operators, after each change.
    #[inline]
    pub(super) fn show_counts(&self) {
        self.shared_prefetch.unsettled.store(self.unsettled.len() as u32, Relaxed);
        self.shared_prefetch.consumers.store(self.consumers.len() as u32, Relaxed);
    }
}

pub(super) struct Unsettled {
    pub(super) subscription: ConsumerKey,
    pub(super) entry: Lent,
    pub(super) deadline: UnixMillis,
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
    /// Those of a session's share, which take the place of the marks of the queue's binding.
    pub(super) marks: Option<Marks>,
    /// How long each of its deliveries may go unsettled.
    pub(super) timeout_ms: Option<u64>,
    pub(super) unsettled: u32,
    /// None of its unsettled deliveries has a lower tag, so a search for them can start here.
    pub(super) lowest_tag: u64,
    /// Settled, but the queue has not been told yet.
    pub(super) settled: u32,
    /// Among those.
    pub(super) acknowledged: u32,
    /// To be given back when the queue is told.
    pub(super) returning: ThinVec<(Lent, Fate)>,
    /// If its queue has another home.
    pub(super) foreign: Option<Box<Foreign>>,
}

impl Subscription {
    pub(super) fn detached(
        lane: LaneId,
        queue: Arc<Queue>,
        reading: Option<Arc<Reading>>,
        timeout_ms: Option<u64>,
    ) -> Self {
        Self {
            lane,
            label: Name::default(),
            queue,
            _reading: reading,
            slot: None,
            shared_prefetch: None,
            marks: None,
            timeout_ms,
            unsettled: 0,
            lowest_tag: 0,
            settled: 0,
            acknowledged: 0,
            returning: ThinVec::new(),
            foreign: None,
        }
    }

    pub(super) fn attach(&mut self, label: Name, slot: Slot, shared: Option<Arc<SharedPrefetch>>) {
        (self.label, self.slot, self.shared_prefetch) = (label, Some(slot), shared);
    }
}

#[derive(Default)]
pub(super) struct Transaction {
    /// They are routed when they are published, as on RabbitMQ.
    pub(super) publishes: Vec<Consignment>,
    /// For each of those, whether it is mandatory.
    pub(super) mandatory: Vec<bool>,
    pub(super) settlements: Vec<(u64, Unsettled, Outcome)>,
    /// Of the publishes that have been posted.
    pub(super) returned: Vec<Arc<Message>>,
    pub(super) bytes: usize,
}
