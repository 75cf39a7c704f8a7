//! One consumer of a queue, and its credit.

use std::num::NonZeroU64;
use std::sync::Arc;

use super::SharedPrefetch;
use super::{Context, Entry};
use crate::mailbox::{ConsumerKey, Letter, Mailbox, Wakeups};
use crate::profile::Profile;
use crate::{AckMode, Assurance, Consume, ConsumerView, LaneId, Name, Table};

/// Names a consumer within its queue.
pub(crate) type Slot = usize;
/// How many more unsettled deliveries a consumer may have.
pub(crate) type Credit = (Slot, u32);

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Readiness {
    InRotation,
    /// Until it settles a delivery.
    OutOfPrefetch,
    /// Until its client resumes it.
    Stalled,
    /// Until the queue's single active consumer has gone.
    Standby,
    /// Removed, but still in the rotation, where finding it would take a search.
    Gone,
}

#[derive(Debug)]
pub(crate) struct Consumer {
    mailbox: Arc<Mailbox>,
    key: ConsumerKey,
    acks: AckMode,
    pub(super) exclusive: bool,
    pub(super) priority: i64,
    pub(super) prefetch_left: u32,
    pub(super) shared_prefetch: Arc<SharedPrefetch>,
    pub(super) readiness: Readiness,
    /// These five are only ever shown.
    lane: LaneId,
    label: Name,
    prefetch: u32,
    timeout_ms: Option<NonZeroU64>,
    arguments: Table,
}

impl Consumer {
    pub(crate) fn new(
        (lane, consume): (LaneId, &Consume),
        (priority, timeout_ms): (i64, Option<u64>),
        mailbox: Arc<Mailbox>,
        key: ConsumerKey,
        shared_prefetch: Arc<SharedPrefetch>,
    ) -> Self {
        let prefetch_left = if consume.prefetch == 0 { u32::MAX } else { consume.prefetch };
        let (acks, exclusive, readiness) = (consume.acks, consume.exclusive, Readiness::InRotation);
        let (label, prefetch, arguments) =
            (consume.label.clone(), consume.prefetch, consume.arguments.clone());
        Self {
            mailbox,
            key,
            acks,
            exclusive,
            priority,
            prefetch_left,
            shared_prefetch,
            readiness,
            lane,
            label,
            prefetch,
            timeout_ms: timeout_ms.and_then(NonZeroU64::new),
            arguments,
        }
    }

    pub(super) fn view(&self, vhost: &Name, queue: &Name) -> ConsumerView {
        let Profile { id, arrival, card, .. } = &self.mailbox.profile;
        ConsumerView {
            vhost: vhost.clone(),
            queue: queue.clone(),
            connection: *id,
            arrival: arrival.clone(),
            user: card.lock().user.clone(),
            lane: self.lane,
            label: self.label.clone(),
            needs_acks: self.acks != AckMode::Never,
            is_exclusive: self.exclusive,
            is_active: self.readiness != Readiness::Standby,
            prefetch: self.prefetch,
            timeout_ms: self.timeout_ms.map(u64::from),
            arguments: self.arguments.clone(),
        }
    }

    pub(super) fn is_ready(&self) -> bool {
        self.readiness == Readiness::InRotation
    }

    /// Returns whether that is what it was waiting for.
    pub(super) fn add_credit(&mut self, count: u32) -> bool {
        self.prefetch_left += count;
        self.wake_from(Readiness::OutOfPrefetch)
    }

    /// Returns whether it was stalled.
    pub(super) fn resume(&mut self) -> bool {
        self.wake_from(Readiness::Stalled)
    }

    pub(super) fn cancel(&self, wakeups: &mut Wakeups) {
        if self.readiness != Readiness::Gone {
            self.mailbox.post(Letter::QueueDeleted(self.key), wakeups);
        }
    }

    pub(super) fn wake_from(&mut self, readiness: Readiness) -> bool {
        let is_woken = self.readiness == readiness;
        if is_woken {
            self.readiness = Readiness::InRotation;
        }
        is_woken
    }

    /// Takes the entry, and then `more`. Gives back the first for which the consumer lacks the
    /// credit, and notes which credit.
    #[inline]
    pub(super) fn offer(
        &mut self,
        mut entry: Entry,
        mut more: impl FnMut() -> Option<Entry>,
        cx: &mut Context<'_>,
    ) -> Result<(), Entry> {
        let mut mailbox = self.mailbox.open(cx.wakeups);
        loop {
            let needs_ack = match self.acks {
                AckMode::Never => false,
                AckMode::Always => true,
                AckMode::WhereAssured => {
                    let asked = entry.place.marks.assurance().min(entry.message.assurance());
                    asked > Assurance::AtMostOnce
                }
            };
            if needs_ack && self.prefetch_left == 0 {
                self.readiness = Readiness::OutOfPrefetch;
                return Err(entry);
            }
            if !mailbox.has_room() || (needs_ack && !self.shared_prefetch.acquire()) {
                self.readiness = Readiness::Stalled;
                mailbox.post(Letter::Stalled(self.key));
                return Err(entry);
            }
            self.prefetch_left -= u32::from(needs_ack);
            cx.counts.note_delivered(needs_ack, entry.place.redelivered);
            mailbox.deliver(self.key, entry, needs_ack);
            let Some(next) = more() else { return Ok(()) };
            entry = next;
        }
    }
}
