//! Consuming from a queue that has another home. The agent's consumer has the same lane and label,
//! while tags, credit and timeouts are the client's own.

use std::collections::VecDeque;
use std::mem;
use std::sync::Arc;

use super::super::lane::{Subscription, Unsettled};
use super::super::{Peer, State};
use super::Travels;
use super::agency::Asked;
use crate::cluster::{Chore, Handed, Home};
use crate::mailbox::ConsumerKey;
use crate::queue::{Entry, Lent, Place, Queue};
use crate::{
    AckMode, Answer, Command, Consume, Error, LaneId, Outcome, STREAM_OFFSET, Stamp, Value,
};

/// The position of a delivery is its agent's tag, or this once that agent is gone.
const VOID: u64 = 0;

#[derive(Default)]
pub(in crate::client) struct Foreign {
    /// While it is attached.
    consume: Option<Consume>,
    /// For credit.
    pub(super) waiting: VecDeque<Handed>,
    /// Of the last delivery.
    pub(in crate::client) stamp: Option<Stamp>,
    /// Its agent has not been told of these.
    settled: Vec<(u64, Outcome)>,
}

impl Foreign {
    pub(in crate::client) fn settle(&mut self, place: &Place, outcome: Outcome) {
        if place.position != VOID {
            self.settled.push((place.position, outcome));
        }
    }
}

impl Travels {
    pub(in crate::client) fn pass_on_settlements(&mut self, subscription: &mut Subscription) {
        let Some(foreign) = subscription.foreign.as_mut().filter(|it| !it.settled.is_empty())
        else {
            return;
        };
        let (settled, lane) = (mem::take(&mut foreign.settled), subscription.lane);
        let agency = self.agencies.get_mut(&subscription.queue.spec.id.home());
        if let Some(agency) = agency.filter(|agency| agency.lanes.contains(&lane.0)) {
            agency.chores.push(Chore::Settle(lane, settled));
            agency.has_unconfirmed_acks = true;
        }
    }
}

impl State {
    pub(in crate::client) fn consume_abroad(
        &mut self,
        lane_id: LaneId,
        consume: Consume,
        queue: Arc<Queue>,
        timeout_ms: Option<u64>,
    ) -> ConsumerKey {
        let home = queue.spec.id.home();
        let credit = Arc::clone(&self.lane(lane_id).shared_prefetch);
        let mut subscription = Subscription::detached(lane_id, queue, None, timeout_ms);
        subscription.attach(
            consume.label.clone(),
            0,
            (consume.acks != AckMode::Never).then_some(credit),
        );
        subscription.foreign =
            Some(Box::new(Foreign { consume: Some(consume.clone()), ..Foreign::default() }));
        let key = self.subscriptions.insert(subscription);
        self.lane(lane_id).consumers.insert(consume.label.clone(), key);
        self.lane(lane_id).show_counts();
        let is_the_clients = self.attendance.is_none();
        self.ask(home, lane_id, Command::Consume(Box::new(consume)), is_the_clients);
        key
    }

    /// For a consumer that its lane no longer lists.
    pub(in crate::client) fn detach_abroad(&mut self, key: ConsumerKey, tells_agent: bool) {
        let subscription = &mut self.subscriptions[key];
        let (home, lane) = (subscription.queue.spec.id.home(), subscription.lane);
        let Some(foreign) = &mut subscription.foreign else { return };
        let (consume, waiting) = (foreign.consume.take(), mem::take(&mut foreign.waiting));
        subscription.slot = None;
        self.settlements.touch(key, subscription);
        self.travels().held.remove(&key);
        if let Some(consume) = consume.filter(|_| tells_agent && self.has_lane_at(home, lane)) {
            self.ask(home, lane, Command::Cancel(consume.label), false);
        }
        waiting.into_iter().for_each(|handed| self.give_back(home, &handed));
    }

    pub(super) fn lose_foreign(&mut self, key: ConsumerKey, peer: &mut impl Peer) {
        self.detach_abroad(key, false);
        self.lose_queue(key, peer);
    }

    /// Its agents then requeue all that it has, so nothing more is said of it.
    pub(in crate::client) fn close_lane_abroad(&mut self, lane: LaneId) {
        if self.travels.is_none() {
            return;
        }
        self.flush_settlements();
        let agencies = self.travels().agencies.iter_mut();
        for home in Vec::from_iter(
            agencies.filter_map(|(&home, it)| it.lanes.remove(&lane.0).then_some(home)),
        ) {
            self.ask(home, lane, Command::CloseLane, false);
        }
    }

    fn has_lane_at(&self, home: Home, lane: LaneId) -> bool {
        let agency = self.travels.as_ref().and_then(|travels| travels.agencies.get(&home));
        agency.is_some_and(|agency| agency.lanes.contains(&lane.0))
    }

    pub(super) fn consumer_at(&self, home: Home, lane: LaneId, label: &str) -> Option<ConsumerKey> {
        let key = *self.lanes.get(&lane)?.consumers.get(label)?;
        let subscription = &self.subscriptions[key];
        (subscription.foreign.is_some() && subscription.queue.spec.id.home() == home).then_some(key)
    }

    pub(super) fn take_delivery(&mut self, home: Home, handed: Handed, peer: &mut impl Peer) {
        if self.has_tunnel() {
            self.agency(home).taken_bytes += handed.message.size() as u64;
            return self.deliver_from_tunnel(&handed, peer);
        }
        let key = self.consumer_at(home, handed.lane, &handed.consumer);
        let Some(key) = key.filter(|&key| !self.is_shut_out(key, &handed)) else {
            return self.give_back(home, &handed);
        };
        if let Some(foreign) = &mut self.subscriptions[key].foreign {
            foreign.waiting.push_back(handed);
        }
        self.deliver_waiting(key, peer);
    }

    pub(super) fn give_back(&mut self, home: Home, handed: &Handed) {
        let Some(agency) = self.travels().agencies.get_mut(&home) else { return };
        agency.taken_bytes += handed.message.size() as u64;
        if handed.needs_ack && agency.lanes.contains(&handed.lane.0) {
            agency.chores.push(Chore::Settle(handed.lane, vec![(handed.tag, Outcome::Unseen)]));
        }
    }

    pub(super) fn deliver_waiting(&mut self, key: ConsumerKey, peer: &mut impl Peer) {
        while peer.is_open() {
            let Subscription { foreign: Some(foreign), shared_prefetch, queue, .. } =
                &mut self.subscriptions[key]
            else {
                return;
            };
            let has_credit = |it: &mut Handed| {
                !it.needs_ack || shared_prefetch.as_ref().is_none_or(|it| it.acquire())
            };
            let Some(handed) = foreign.waiting.pop_front_if(has_credit) else {
                if !foreign.waiting.is_empty() {
                    self.travels().held.insert(key);
                }
                return;
            };
            let Handed { tag, needs_ack, redelivered, message, marks, stamp, .. } = handed;
            foreign.stamp = stamp;
            let home = queue.spec.id.home();
            self.agency(home).taken_bytes += message.size() as u64;
            let place = Place { marks, redelivered, position: tag, ..Place::default() };
            self.deliver(key, Entry { message, place }, needs_ack, peer);
        }
    }

    /// Does the client's part of what its agent has answered.
    pub(super) fn follow_answer(
        &mut self,
        home: Home,
        Asked { lane, command, is_the_clients, .. }: &Asked,
        result: &mut Result<Answer, Error>,
        peer: &mut impl Peer,
    ) {
        let ended = match (command, result) {
            (Command::Fetch { queue, needs_ack }, Ok(Answer::Fetched(Some(fetched)))) => {
                let position = mem::replace(&mut fetched.tag, self.lane(*lane).next_tag());
                self.traffic.note_delivered(&fetched.message, fetched.redelivered);
                // One that is gone can still be settled.
                let stand_in =
                    || self.vhost().ok()?.topology.read().queues_and_annexes().next().cloned();
                if let Some(queue) =
                    self.any_queue(queue).ok().or_else(stand_in).filter(|_| *needs_ack)
                {
                    let position = if queue.spec.id.home() == home { position } else { VOID };
                    let timeout_ms = queue
                        .rules()
                        .consumer_timeout_ms
                        .or(self.broker.limits().consumer_timeout_ms);
                    let mut subscription = Subscription::detached(*lane, queue, None, timeout_ms);
                    subscription.foreign = Some(Box::default());
                    let key = self.subscriptions.insert(subscription);
                    let place = Place { position, ..Place::default() };
                    self.await_settlement(key, fetched.tag, Lent { message: None, place });
                }
                return;
            }
            (Command::Consume(consume), Ok(answer @ Answer::Reading(_))) => {
                if let (Answer::Reading(offset), Some(key)) = (
                    mem::replace(answer, Answer::Done),
                    self.consumer_at(home, *lane, &consume.label),
                ) && let Some(Foreign { consume: Some(consume), .. }) =
                    self.subscriptions[key].foreign.as_deref_mut()
                {
                    consume.arguments.set(STREAM_OFFSET, Value::Integer(offset.cast_signed()));
                }
                return;
            }
            (Command::SharePrefetch(_), Ok(_)) => return self.note_shut(home, *lane),
            (Command::Cancel(label), _) if *is_the_clients => label,
            // It waits for the next agent.
            (Command::Consume(_), Err(Error::Unavailable)) if !is_the_clients => return,
            (Command::Consume(consume), Err(_)) => &consume.label,
            _ => return,
        };
        let Some(key) = self.consumer_at(home, *lane, ended) else { return };
        // Whoever has a shared queue to itself gets its messages, and a session is not told.
        if *is_the_clients || self.attendance.is_some() {
            self.lane(*lane).consumers.remove(ended);
            self.lane(*lane).show_counts();
            self.detach_abroad(key, false);
        } else {
            self.lose_foreign(key, peer);
        }
    }

    pub(in crate::client) fn is_void(&self, delivery: &Unsettled) -> bool {
        let Subscription { foreign, queue, .. } = &self.subscriptions[delivery.subscription];
        foreign.is_some() && delivery.entry.place.position == VOID && !queue.is_ending()
    }

    /// Settling what a lost agent has delivered does nothing.
    pub(super) fn void_deliveries(&mut self, home: Home) {
        let is_void = |it: &Subscription| it.foreign.is_some() && it.queue.spec.id.home() == home;
        for id in Vec::from_iter(self.lanes.iter().map(|(&id, _)| id)) {
            let lane = &mut **self.lanes.get_or_insert_with(id, Box::default);
            let transactions =
                lane.transactions.existing().into_iter().flat_map(|it| it.values_mut());
            let held = transactions.flat_map(|it| &mut it.settlements).map(|it| &mut it.1);
            for delivery in lane.unsettled.values_mut().chain(held) {
                if is_void(&self.subscriptions[delivery.subscription]) {
                    delivery.entry.place.position = VOID;
                }
            }
        }
        for (_, subscription) in self.subscriptions.iter_mut().filter(|(_, it)| is_void(it)) {
            subscription
                .foreign
                .iter_mut()
                .for_each(|it| (it.waiting, it.settled) = Default::default());
        }
    }

    /// What starts its consumers at a home again, but for those that are still to be `asked`.
    pub(super) fn reattachments(
        &mut self,
        home: Home,
        asked: &VecDeque<Asked>,
        peer: &mut impl Peer,
    ) -> Vec<(LaneId, Command)> {
        let (mut commands, mut gone) = (vec![], vec![]);
        for (key, Subscription { lane, queue, foreign, .. }) in &self.subscriptions {
            let Some(Foreign { consume: Some(consume), stamp, .. }) = foreign.as_deref() else {
                continue;
            };
            let is_it = |it: &Asked| {
                it.lane == *lane
                    && matches!(&it.command, Command::Consume(it) if it.label == consume.label)
            };
            if queue.spec.id.home() != home || asked.iter().any(is_it) {
                continue;
            }
            if queue.is_ending() {
                gone.push(key);
                continue;
            }
            let mut consume = consume.clone();
            if let Some(Stamp::StreamOffset(offset)) = stamp {
                consume.arguments.set(STREAM_OFFSET, Value::Integer(offset.cast_signed() + 1));
            }
            commands.push((*lane, Command::Consume(Box::new(consume))));
        }
        gone.into_iter().for_each(|key| self.lose_foreign(key, peer));
        commands
    }
}
