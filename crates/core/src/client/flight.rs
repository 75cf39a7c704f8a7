//! A session's deliveries. One that needs an ack has a number, which is its tag, and keeps it
//! through reconnections and restarts until its handshake has ended.
//!
//! Exactly once rests on two waits for the log. A message is not sent before its number is safe,
//! so it never comes again under another. Its receipt is not answered before its removal is safe,
//! so it never comes again once the client has forgotten the number.

use std::collections::VecDeque;
use std::sync::Arc;

use foldhash::HashMap;
use thin_vec::ThinVec;

use super::session::Attendance;
use super::{Peer, Role, State};
use crate::compact::Seldom;
use crate::mailbox::ConsumerKey;
use crate::queue::Entry;
use crate::session::Stage;
use crate::storage::{Flight, Note};
use crate::undelivered::Case;
use crate::{
    Answer, Assurance, Delivery, Error, Event, Handshake, LaneId, Marks, Message, Mishap, Outcome,
    Settle,
};

type Content = (Arc<Message>, Marks);

pub(super) struct Flights {
    /// Each with its place in the order in which they reached their stages.
    pub(super) stages: HashMap<u16, (u64, Stage)>,
    last_order: u64,
    pub(super) last_number: u16,
    /// How many there may be.
    pub(super) window: u16,
    /// Deliveries that wait for the log, or behind one that does.
    deferred: ThinVec<(Option<u16>, Arc<Message>, Marks)>,
    /// Those of an earlier client that have not been sent again, with their messages once loaded.
    pub(super) resends: Seldom<VecDeque<(u16, Option<Content>)>>,
    pub(super) is_loading: bool,
    /// Whether the session's consumers wait for those.
    pub(super) is_resuming: bool,
}

impl Flights {
    pub(super) fn new(window: u16) -> Self {
        let (stages, last_order, last_number, deferred, resends, is_loading, is_resuming) =
            Default::default();
        Self { stages, last_order, last_number, window, deferred, resends, is_loading, is_resuming }
    }

    #[inline]
    pub(super) fn has_resends(&self) -> bool {
        !self.resends.is_empty()
    }

    #[inline]
    pub(super) fn has_deferred(&self) -> bool {
        !self.deferred.is_empty()
    }

    #[inline]
    pub(super) fn set_stage(&mut self, number: u16, stage: Stage) {
        self.last_order += 1;
        self.stages.insert(number, (self.last_order, stage));
    }

    #[inline]
    fn cancel_resend(&mut self, number: u16) {
        if let Some(resends) = self.resends.existing() {
            resends.retain(|resend| resend.0 != number);
        }
    }

    /// The window is smaller than the range of numbers, so there is one.
    #[inline]
    fn free_number(&mut self) -> u16 {
        loop {
            self.last_number = self.last_number.checked_add(1).unwrap_or(1);
            if !self.stages.contains_key(&self.last_number) {
                return self.last_number;
            }
        }
    }
}

impl State {
    #[inline]
    pub(super) fn deliver_in_session(
        &mut self,
        key: ConsumerKey,
        entry: Entry,
        needs_ack: bool,
        peer: &mut impl Peer,
    ) {
        if !self.may_be_sent(&entry.message) {
            let subscription = &mut self.subscriptions[key];
            subscription.settled += u32::from(needs_ack);
            if let Some(foreign) = subscription.foreign.as_mut().filter(|_| needs_ack) {
                foreign.settle(&entry.place, Outcome::Accept);
            }
            self.settlements.touch(key, subscription);
            subscription.queue.note_mishaps([Case::of(Mishap::Unreadable, Some(&entry.message))]);
            return self.courier.journal.note_removed(&subscription.queue, &entry.place);
        }
        self.traffic.note_delivered(&entry.message, false);
        let Some(Attendance { session, lane, flights, .. }) = self.attendance.as_deref_mut() else {
            return;
        };
        let (subscription, Entry { message, place }) = (&self.subscriptions[key], &entry);
        let (marks, journal) =
            (subscription.marks.as_ref().unwrap_or(&place.marks), &mut self.courier.journal);
        let (number, mut must_wait) = (needs_ack.then(|| flights.free_number()), false);
        if let Some(number) = number {
            let exactly_once = marks.assurance().min(message.assurance()) == Assurance::ExactlyOnce;
            flights.set_stage(number, Stage::Sent(Assurance::of(true, exactly_once)));
            // Any other goes to the next session that shares its queue, if this one leaves.
            let stays = exactly_once || subscription.marks.is_none();
            if let Some((own, sequence)) =
                session.lasting_queue().zip(place.stored).filter(|_| stays)
            {
                let (queue, body_bytes) = (subscription.queue.spec.id, place.body_bytes);
                let flight = Flight::Sent { queue, sequence, body_bytes, exactly_once };
                journal.note(own, Note::Flying(number, flight));
                must_wait = exactly_once;
            }
        }
        if must_wait || flights.has_deferred() {
            flights.deferred.push((number, Arc::clone(message), marks.clone()));
        } else {
            peer.handle_event(Event::Delivery(numbered(*lane, number, message, marks)));
        }
        match number {
            Some(number) => self.await_settlement(key, number.into(), entry.lend()),
            None => journal.note_removed(&subscription.queue, place),
        }
    }

    /// Holds all deliveries back until the numbers of the deferred ones are safe.
    pub(super) fn await_numbers(&mut self) {
        if self.attendance.as_ref().is_some_and(|it| it.flights.has_deferred()) {
            self.courier.journal.flush();
            self.deliveries_after = self.courier.journal.latest();
        }
    }

    pub(super) fn send_deferred(&mut self, peer: &mut impl Peer) {
        let Some(Attendance { lane, flights, .. }) = self.attendance.as_deref_mut() else { return };
        for (number, message, marks) in std::mem::take(&mut flights.deferred) {
            if peer.is_open() {
                peer.handle_event(Event::Delivery(numbered(*lane, number, &message, &marks)));
            }
        }
    }

    /// A step that fits no handshake does nothing, since it may be a repeat.
    #[inline]
    pub(super) fn handshake(&mut self, step: Handshake) -> Result<Answer, Error> {
        use Assurance::{AtLeastOnce, ExactlyOnce};
        let attendance = self.attendance.as_deref_mut().ok_or(Error::NoSession)?;
        let stage_of = |number| attendance.flights.stages.get(&number).map(|it| it.1);
        let is_known = match step {
            Handshake::Released(number) => {
                let is_known = attendance.session.unreleased.remove(&number);
                attendance.session.unreleased.forget_if(|it| it.is_empty());
                if is_known {
                    self.note_in_session(Note::Released(number));
                }
                is_known
            }
            Handshake::Accepted(number) if stage_of(number) == Some(Stage::Sent(AtLeastOnce)) => {
                self.land(number, Outcome::Accept)?
            }
            Handshake::Refused(number) if matches!(stage_of(number), Some(Stage::Sent(_))) => {
                self.land(number, Outcome::Reject)?
            }
            Handshake::Received(number) if stage_of(number) == Some(Stage::Sent(ExactlyOnce)) => {
                self.receive(number);
                true
            }
            Handshake::Received(number) => stage_of(number) == Some(Stage::Received),
            Handshake::Completed(number) if stage_of(number) == Some(Stage::Received) => {
                self.land(number, Outcome::Accept)?
            }
            _ => false,
        };
        Ok(Answer::Removed(is_known.into()))
    }

    /// It becomes a dead letter where it can, and otherwise counts as sent.
    pub(super) fn discard(
        &mut self,
        message: &Message,
        number: Option<u16>,
    ) -> Result<Answer, Error> {
        let Attendance { session, lane, .. } =
            self.attendance.as_deref().ok_or(Error::NoSession)?;
        let delivery = number.and_then(|it| self.lanes.get(lane)?.unsettled.get(it.into()));
        let number = number.filter(|_| delivery.is_some());
        let queue = delivery.map(|it| &self.subscriptions[it.subscription].queue);
        let goes_on = queue.is_some_and(|queue| queue.rules().forwards());
        if let Some(queue) = queue.or(session.queue.as_ref()).filter(|_| !goes_on) {
            queue.note_mishaps([Case::of(Mishap::Discarded, Some(message))]);
        }
        if let Some(number) = number {
            self.land(number, if goes_on { Outcome::Reject } else { Outcome::Accept })?;
        }
        Ok(Answer::Done)
    }

    /// The message leaves its queue, while the delivery stays unsettled and so keeps its credit.
    pub(super) fn receive(&mut self, number: u16) {
        let Attendance { lane, flights, .. } = self.attendance();
        flights.set_stage(number, Stage::Received);
        flights.cancel_resend(number);
        let lane = *lane;
        let lane = self.lanes.get_mut(&lane);
        if let Some(delivery) = lane.and_then(|lane| lane.unsettled.get_mut(number.into())) {
            let (queue, entry) =
                (&self.subscriptions[delivery.subscription].queue, &mut delivery.entry);
            self.courier.journal.note_removed(queue, &entry.place);
            self.settlements.unsettled_bytes -= entry.footprint();
            (entry.message, entry.place.stored) = (None, None);
            self.settlements.unsettled_bytes += entry.footprint();
        }
        self.note_in_session(Note::Flying(number, Flight::Received));
    }

    #[inline]
    pub(super) fn land(&mut self, number: u16, outcome: Outcome) -> Result<bool, Error> {
        let Attendance { lane, flights, .. } = self.attendance();
        flights.stages.remove(&number);
        flights.cancel_resend(number);
        let lane = *lane;
        if self.role == Role::Agent && self.lane(lane).unsettled.get(number.into()).is_none() {
            self.lane(lane).shared_prefetch.release(1);
            return Ok(true);
        }
        self.note_in_session(Note::Landed(number));
        self.settle(lane, &Settle::one(number.into(), outcome)).map(|_| true)
    }

    #[inline]
    pub(super) fn note_in_session(&mut self, note: Note) {
        if let Some(queue) = self.attendance.as_ref().and_then(|it| it.session.lasting_queue()) {
            self.courier.journal.note(queue, note);
        }
    }
}

#[inline]
pub(super) fn numbered<'a>(
    lane: LaneId,
    number: Option<u16>,
    message: &'a Arc<Message>,
    marks: &'a Marks,
) -> Delivery<'a> {
    let (tag, needs_ack) = (number.unwrap_or(0).into(), number.is_some());
    Delivery { lane, consumer: "", tag, needs_ack, redelivered: false, message, marks, stamp: None }
}
