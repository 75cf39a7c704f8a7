//! The deliveries that a session's client leaves unfinished, and the next one takes up.
//!
//! In between they stay out of their queues, where a limit or an expiry could drop them, and their
//! messages are only in the log.

use std::mem;
use std::sync::Arc;

use super::flight::numbered;
use super::lane::Subscription;
use super::session::Attendance;
use super::{Peer, State};
use crate::mailbox::{Letter, OUTBOX_BYTES_MAX, Wakeups};
use crate::queue::{Lent, Queue};
use crate::session::{Parked, Stage};
use crate::storage::{Load, Loaded, Sequence};
use crate::{Assurance, Delivery, Event, Outcome};

impl State {
    /// Takes the deliveries that stay with the session out of its lane.
    pub(super) fn park_flights(&mut self) {
        let Some(Attendance { session, lane, flights, .. }) = self.attendance.as_deref_mut() else {
            return;
        };
        let Some(lane) = self.lanes.get_mut(lane) else { return };
        let mut stages = Vec::from_iter(flights.stages.drain());
        stages.sort_unstable_by_key(|&(_, (order, _))| order);
        for (number, (_, stage)) in stages {
            let Some(delivery) = lane.unsettled.get(number.into()) else { continue };
            let queue = Arc::clone(&self.subscriptions[delivery.subscription].queue);
            let is_own = session.queue.as_ref().is_some_and(|own| Arc::ptr_eq(own, &queue));
            if self.courier.is_here(&queue)
                && (is_own || stage != Stage::Sent(Assurance::AtLeastOnce))
                && let Some(delivery) = lane.unsettled.remove(number.into())
            {
                let place = self.settlements.take(&mut self.subscriptions, delivery).place;
                // It is still unsettled, although this client's subscription ends.
                queue.add_unsettled(1);
                session.parked.push(Parked { number, stage, queue, place });
            }
        }
    }

    /// Makes the parked deliveries this client's. Returns the numbers of those that were received.
    pub(super) fn resume_flights(&mut self) -> Vec<u16> {
        let (lane, mut received) = (self.attendance().lane, vec![]);
        for Parked { number, stage, queue, place } in mem::take(&mut self.session().parked) {
            let flights = &mut self.attendance().flights;
            flights.set_stage(number, stage);
            flights.last_number = number;
            match stage {
                Stage::Received => received.push(number),
                Stage::Sent(_) => flights.resends.push_back((number, None)),
            }
            flights.is_resuming = flights.has_resends();
            let credit = Arc::clone(&self.lane(lane).shared_prefetch);
            credit.overdraw();
            let mut subscription = Subscription::detached(lane, queue, None, None);
            subscription.shared_prefetch = Some(credit);
            let key = self.subscriptions.insert(subscription);
            self.await_settlement(key, number.into(), Lent { message: None, place });
        }
        received
    }

    /// A lost agent's deliveries from shared queues have gone back there. Their numbers and their
    /// part of the window stay taken until the client has acknowledged them.
    pub(super) fn hold_numbers(&mut self) {
        for number in
            self.travels.as_mut().map(|it| mem::take(&mut it.reserved)).unwrap_or_default()
        {
            let Attendance { lane, flights, .. } = self.attendance();
            if !flights.stages.contains_key(&number) {
                flights.set_stage(number, Stage::Sent(Assurance::AtLeastOnce));
                let lane = *lane;
                self.lane(lane).shared_prefetch.overdraw();
            }
        }
    }

    /// Asks the log for the next messages to send again, once the last ones have been written.
    pub(super) fn load_resends(&mut self) {
        let Some(Attendance { flights, .. }) = self.attendance.as_deref() else { return };
        let Some(&(first, None)) = flights.resends.front() else { return };
        let Some((queue, _)) = self.source_of(first) else { return };
        if flights.is_loading || !self.mailbox.has_room() || !self.may_attend(&queue.spec.name) {
            return;
        }
        let mut sequences = vec![];
        for (source, sequence) in flights.resends.iter().map_while(|it| self.source_of(it.0)) {
            if !Arc::ptr_eq(source, queue) || sequences.last() >= Some(&sequence) {
                break;
            }
            sequences.push(sequence);
        }
        let (queue, mailbox) = (queue.spec.id, Arc::clone(&self.mailbox));
        let loaded = Box::new(move |it| mailbox.post(Letter::Loaded(it), &mut Wakeups::default()));
        self.attendance().flights.is_loading = true;
        let load = Load { queue, sequences, bytes_max: OUTBOX_BYTES_MAX, loaded };
        self.courier.journal.store().load(load);
    }

    pub(super) fn fill_resends(&mut self, loaded: Vec<Loaded>, peer: &mut impl Peer) {
        self.attendance().flights.is_loading = false;
        let (mut place, mut lost) = (0, vec![]);
        for (sequence, content) in loaded {
            // The client may have acknowledged some meanwhile.
            let Some(&(number, _)) = self.attendance().flights.resends.get(place) else { break };
            let Some((queue, _)) = self.source_of(number).filter(|it| it.1 == sequence) else {
                continue;
            };
            let (name, is_deleted) = (queue.spec.name.clone(), queue.is_ending());
            let is_barred = content.as_ref().is_ok_and(|it| !self.may_be_sent(&it.0));
            let Attendance { session, flights, .. } = self.attendance();
            match content {
                Ok(_) if is_barred => lost.push(number),
                Ok((message, marks)) => {
                    let share = session.shares.iter().find(|share| share.queue == name);
                    let marks = share.map_or(marks, |share| share.marks.clone());
                    flights.resends[place].1 = Some((message, marks));
                }
                Err(_) if is_deleted => lost.push(number),
                Err(cause) => {
                    tracing::error!(queue = ?name, %cause, "a damaged message cannot be sent again");
                    lost.push(number);
                }
            }
            place += 1;
        }
        for number in lost {
            let Attendance { lane, flights, .. } = self.attendance();
            if flights.stages[&number].1 == Stage::Sent(Assurance::ExactlyOnce) {
                peer.handle_event(Event::Abandoned { lane: *lane, number });
                self.receive(number);
            } else {
                self.land(number, Outcome::Accept).ok();
            }
        }
    }

    /// Sends what is loaded and fits the window. New deliveries start after the last of it.
    pub(super) fn resend(&mut self, peer: &mut impl Peer) {
        let Some(Attendance { lane, flights, .. }) = self.attendance.as_deref_mut() else { return };
        if !flights.is_resuming {
            return;
        }
        while peer.is_open()
            && flights.stages.len() - flights.resends.len() < flights.window.into()
            && let Some((number, Some((message, marks)))) =
                flights.resends.pop_front_if(|resend| resend.1.is_some())
            && let (_, Stage::Sent(assurance)) = flights.stages[&number]
        {
            let marks = marks.with_assurance(assurance);
            let delivery = numbered(*lane, Some(number), &message, &marks);
            peer.handle_event(Event::Delivery(Delivery { redelivered: true, ..delivery }));
            self.mailbox.take_room(message.size());
        }
        flights.is_resuming = flights.has_resends();
        flights.resends.forget_if(|it| it.is_empty());
        let lane = *lane;
        if self.attach_consumers().is_err() {
            peer.handle_event(Event::Cancelled { lane, consumer: "" });
        }
    }

    fn source_of(&self, number: u16) -> Option<(&Arc<Queue>, Sequence)> {
        let lane = self.lanes.get(&self.attendance.as_ref()?.lane)?;
        let delivery = lane.unsettled.get(number.into())?;
        Some((&self.subscriptions[delivery.subscription].queue, delivery.entry.place.stored?))
    }
}
