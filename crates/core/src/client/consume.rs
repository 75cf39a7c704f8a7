//! Consumers, from their start to their end, and the deliveries that they get.

use std::mem;
use std::sync::Arc;

use foldhash::HashSet;

use super::lane::{Subscription, Unsettled};
use super::{Peer, Role, State};
use crate::courier::Reading;
use crate::error::Resource;
use crate::limits::check_label;
use crate::mailbox::{ConsumerKey, Letter};
use crate::queue::{Consumer, Entry, Fate, Fetch, Lent, Queue};
use crate::rules::ConsumerRules;
use crate::{
    AckMode, Answer, Consume, Delivery, Error, Event, Fetched, LaneId, Outcome, UnixMillis,
};

/// How much of a client's unsettled deliveries stays in memory. The log keeps the rest.
const UNSETTLED_BYTES_MAX: usize = 16 << 20;
/// How many queues a client may fetch from without having to open one again.
const FETCH_READINGS_MAX: usize = 1024;

impl State {
    pub(super) fn consume(&mut self, lane: LaneId, consume: Consume) -> Result<Answer, Error> {
        if self.lane(lane).consumers.contains_key(&consume.label) {
            return Err(Error::ConsumerExists(consume.label));
        }
        check_label(&consume.label)?;
        self.check_room_for_consumer()?;
        let key = self.start_consumer(lane, consume)?;
        let Subscription { queue, slot, .. } = &self.subscriptions[key];
        let start = slot.filter(|_| self.role == Role::Agent).and_then(|slot| queue.start_of(slot));
        Ok(start.map_or(Answer::Done, Answer::Reading))
    }

    fn check_room_for_consumer(&self) -> Result<(), Error> {
        let max = self.broker.limits().subscriptions_max as usize;
        // Fetches and ended consumers are among the subscriptions, which are quicker to count.
        let consumers = || self.lanes.iter().map(|(_, lane)| lane.consumers.len()).sum::<usize>();
        match self.subscriptions.len() >= max && consumers() >= max {
            true => Err(Error::TooMany { what: "subscriptions", max }),
            false => Ok(()),
        }
    }

    pub(super) fn start_consumer(
        &mut self,
        lane_id: LaneId,
        consume: Consume,
    ) -> Result<ConsumerKey, Error> {
        let queue = self.usable_queue(&consume.queue)?;
        let rules = ConsumerRules::read(&consume.arguments, &queue.rules(), queue.now())
            .map_err(|invalid| invalid.of(Resource::queue(&queue.spec.name, queue.vhost())))?;
        let (key, mailbox) = (self.subscriptions.vacant_key(), Arc::clone(&self.mailbox));
        let shared = Arc::clone(&self.lane(lane_id).shared_prefetch);
        let timeout_ms = rules.timeout_ms.or(self.broker.limits().consumer_timeout_ms);
        let timeout_ms = timeout_ms.filter(|_| consume.times_out);
        if !self.courier.is_here(&queue) {
            return Ok(self.consume_abroad(lane_id, consume, queue, timeout_ms));
        }
        let terms = (rules.priority, timeout_ms);
        let consumer = Consumer::new((lane_id, &consume), terms, mailbox, key, Arc::clone(&shared));
        let attached = queue.attach(consumer, rules.start, &mut self.courier.fallout);
        let slot = attached.map_err(|refusal| refusal.of(&queue))?;
        self.lane(lane_id).consumers.insert(consume.label.clone(), key);
        self.lane(lane_id).show_counts();
        if self.subscriptions.is_empty() {
            // Most clients never have a second one.
            self.subscriptions.reserve_exact(1);
        }
        let marks_redelivery = queue.spec.outlives_restart() && !queue.is_stream();
        let reading = marks_redelivery.then(|| self.courier.journal.open(queue.spec.id));
        // An agent's client keeps the time itself.
        let timeout_ms = timeout_ms.filter(|_| self.role == Role::Own);
        let mut subscription = Subscription::detached(lane_id, queue, reading, timeout_ms);
        subscription.attach(
            consume.label,
            slot,
            (consume.acks != AckMode::Never).then_some(shared),
        );
        Ok(self.subscriptions.insert(subscription))
    }

    /// `None` if it is to be tried again when the queue has loaded its first message.
    pub(super) fn fetch(
        &mut self,
        lane: LaneId,
        queue: &str,
        needs_ack: bool,
    ) -> Result<Option<Answer>, Error> {
        let queue = self.usable_queue(queue)?;
        let fetched = queue.fetch(&self.mailbox, needs_ack, &mut self.courier.fallout);
        let (entry, remaining) = match fetched.map_err(|refusal| refusal.of(&queue))? {
            Fetch::Got { entry, remaining } => (entry, remaining),
            Fetch::Empty => return Ok(Some(Answer::Fetched(None))),
            Fetch::Loading => {
                self.awaited += 1;
                return Ok(None);
            }
        };
        let reading = queue.spec.outlives_restart().then(|| self.fetch_reading(&queue));
        let (redelivered, stamp) = (entry.place.redelivered, queue.stamp(&entry.place));
        let (tag, message) = (self.lane(lane).next_tag(), Arc::clone(&entry.message));
        let marks = entry.place.marks.clone();
        self.traffic.note_delivered(&message, redelivered);
        if needs_ack {
            let usual_ms = self.broker.limits().consumer_timeout_ms;
            let timeout_ms = queue.rules().consumer_timeout_ms.or(usual_ms);
            let key =
                self.subscriptions.insert(Subscription::detached(lane, queue, reading, timeout_ms));
            self.await_settlement(key, tag, entry.lend());
        } else {
            self.courier.journal.note_removed(&queue, &entry.place);
        }
        Ok(Some(Answer::Fetched(Some(Fetched {
            tag,
            redelivered,
            stamp,
            message,
            marks,
            remaining,
        }))))
    }

    /// Kept between fetches, so that only the first waits for the disk.
    fn fetch_reading(&mut self, queue: &Queue) -> Arc<Reading> {
        if self.fetch_readings.len() >= FETCH_READINGS_MAX {
            self.courier.journal.flush();
            self.fetch_readings.clear();
        }
        let id = queue.spec.id;
        Arc::clone(self.fetch_readings.entry(id).or_insert_with(|| self.courier.journal.open(id)))
    }

    #[inline]
    pub(super) fn deliver(
        &mut self,
        key: ConsumerKey,
        entry: Entry,
        needs_ack: bool,
        peer: &mut impl Peer,
    ) {
        if self.attendance.as_ref().is_some_and(|it| it.lane == self.subscriptions[key].lane) {
            return self.deliver_in_session(key, entry, needs_ack, peer);
        }
        self.traffic.note_delivered(&entry.message, entry.place.redelivered);
        let subscription = &mut self.subscriptions[key];
        let lane = self.lanes.get_mut(&subscription.lane).expect("a lane outlives its consumers");
        let tag = lane.next_tag();
        peer.handle_event(Event::Delivery(Delivery {
            lane: subscription.lane,
            consumer: &subscription.label,
            tag,
            needs_ack,
            redelivered: entry.place.redelivered,
            message: &entry.message,
            marks: &entry.place.marks,
            stamp: match &subscription.foreign {
                Some(foreign) => foreign.stamp,
                None => subscription.queue.stamp(&entry.place),
            },
        }));
        if needs_ack {
            self.await_settlement(key, tag, entry.lend());
        } else {
            self.courier.journal.note_removed(&subscription.queue, &entry.place);
        }
    }

    #[inline]
    pub(super) fn await_settlement(&mut self, key: ConsumerKey, tag: u64, mut entry: Lent) {
        let subscription = &mut self.subscriptions[key];
        let queue = &subscription.queue;
        if queue.is_stream() || subscription.foreign.is_some() {
            // It cannot come back here.
            entry.message = None;
        } else if self.settlements.unsettled_bytes > UNSETTLED_BYTES_MAX {
            let receipt = self.courier.journal.spill(queue, &mut entry);
            if let Some(receipt) = receipt.filter(|receipt| receipt.is_congested) {
                self.deliveries_after = receipt.ticket;
            }
            entry.lighten();
        }
        self.settlements.unsettled_bytes += entry.footprint();
        subscription.unsettled += 1;
        let deadline =
            subscription.timeout_ms.map_or(UnixMillis::NEVER, |it| queue.now().after(it));
        let lane = self.lanes.get_or_insert_with(subscription.lane, Box::default);
        lane.unsettled.insert(tag, Unsettled { subscription: key, entry, deadline });
        lane.show_counts();
        self.watch(deadline);
    }

    /// Resumes stalled consumers for as long as there is credit. Each that stalls again goes to
    /// the back, so that a deep queue cannot starve the client's other consumers.
    pub(super) fn resume_stalled(&mut self) {
        let mut index = 0;
        while index < self.stalled.len() && self.mailbox.has_room() {
            let subscription = &self.subscriptions[self.stalled[index]];
            if subscription.shared_prefetch.as_ref().is_some_and(|shared| !shared.has_room()) {
                index += 1;
                continue;
            }
            if let Some(slot) = subscription.slot {
                subscription.queue.resume(slot, &mut self.courier.fallout);
            }
            self.stalled.remove(index);
        }
    }

    pub(super) fn cancel(&mut self, lane: LaneId, label: &str) -> Answer {
        if let Some(key) = self.lane(lane).consumers.remove(label) {
            self.lane(lane).show_counts();
            self.end_consumers(&[key], vec![]);
        }
        Answer::Done
    }

    pub(super) fn lose_queue(&mut self, key: ConsumerKey, peer: &mut impl Peer) {
        let subscription = &mut self.subscriptions[key];
        let (lane, label) = (subscription.lane, mem::take(&mut subscription.label));
        subscription.slot = None;
        self.settlements.touch(key, subscription);
        self.stalled.retain(|&stalled| stalled != key);
        self.lane(lane).consumers.remove(&label);
        self.lane(lane).show_counts();
        peer.handle_event(Event::Cancelled { lane, consumer: &label });
    }

    pub(super) fn close_lane(&mut self, lane: LaneId) -> Answer {
        self.close_lanes(vec![lane]);
        Answer::Done
    }

    pub(super) fn close_lanes(&mut self, lanes: Vec<LaneId>) {
        let (mut consumers, mut unsettled) = (vec![], vec![]);
        for id in lanes {
            self.close_lane_abroad(id);
            let Some(mut lane) = self.lanes.remove(&id) else { continue };
            if lane.is_open {
                self.forget_lane(id);
            }
            consumers.extend(lane.consumers.into_values());
            unsettled.extend(lane.unsettled.take_all());
            for transaction in lane.transactions.take().unwrap_or_default().into_values() {
                self.end_transaction(&transaction);
                unsettled.extend(transaction.settlements.into_iter().map(|(_, it, _)| it));
            }
        }
        self.end_consumers(&consumers, unsettled);
    }

    /// Detaches consumers first, so that what is requeued cannot come straight back to them.
    pub(super) fn end_consumers(&mut self, keys: &[ConsumerKey], requeued: Vec<Unsettled>) {
        self.flush_settlements();
        let mut auto_delete = vec![];
        for &key in keys {
            if self.subscriptions[key].foreign.is_some() {
                self.detach_abroad(key, true);
                continue;
            }
            let subscription = &mut self.subscriptions[key];
            if let Some(slot) = subscription.slot.take() {
                subscription.queue.detach(slot, &mut self.courier.fallout);
            }
            // A consumer that a shutdown ends has not left, and its queue must be there afterwards.
            if subscription.queue.spec.auto_delete
                && self.role != Role::Suspended
                && !self.broker.is_shutting_down()
            {
                auto_delete.push(Arc::clone(&subscription.queue));
            }
            self.settlements.touch(key, subscription);
        }
        self.take_back_letters(&keys.iter().copied().collect());
        // Before anything goes back, which could only make dead letters of it.
        auto_delete.dedup_by_key(|queue| queue.spec.id);
        auto_delete.iter().for_each(|queue| self.abandon_queue(queue));
        for delivery in requeued {
            let (subscriptions, journal) = (&mut self.subscriptions, &mut self.courier.journal);
            self.settlements.add(subscriptions, journal, delivery, Outcome::Requeue);
        }
        self.flush_settlements();
    }

    /// Messages that were on their way to these consumers go back as if they had never left.
    fn take_back_letters(&mut self, ended: &HashSet<ConsumerKey>) {
        self.stalled.retain(|key| !ended.contains(key));
        self.mailbox.collect(&mut self.letters);
        for letter in *self.letters.take().unwrap_or_default() {
            match letter {
                Letter::Delivery { consumer, entry, needs_ack } if ended.contains(&consumer) => {
                    let subscription = &mut self.subscriptions[consumer];
                    subscription.settled += u32::from(needs_ack);
                    subscription.returning.push((entry.lend(), Fate::Requeue));
                }
                Letter::Stalled(key) | Letter::QueueDeleted(key) if ended.contains(&key) => {}
                other => self.letters.push_back(other),
            }
        }
    }
}
