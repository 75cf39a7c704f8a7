//! A lane's shared prefetch, when its queues have several homes. Each agent may use all of it, so
//! some deliveries wait here for credit. Those that wait for long go back, for other consumers to
//! have, and their agent is shut until the lane has room.

use std::mem;

use super::super::{Peer, State};
use crate::cluster::{Chore, Handed, Home};
use crate::mailbox::ConsumerKey;
use crate::queue::SharedPrefetch;
use crate::{Command, LaneId};

const HOLD_MS_MAX: u64 = 100;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Shutter {
    /// More deliveries may be on their way, and must go back too, to keep their order.
    Closing,
    Closed,
}

impl State {
    pub(in crate::client) fn share_prefetch_abroad(&mut self, lane: LaneId, limit: u32) {
        for agency in self.travels.iter_mut().flat_map(|travels| travels.agencies.values_mut()) {
            if agency.lanes.contains(&lane.0) && !agency.shut.contains_key(&lane.0) {
                agency.chores.push(Chore::Tell(lane, Command::SharePrefetch(limit)));
            }
        }
    }

    pub(in crate::client) fn deliver_held(&mut self, peer: &mut impl Peer) {
        mem::take(&mut self.travels().held)
            .into_iter()
            .for_each(|key| self.deliver_waiting(key, peer));
        self.reopen_agents();
        let held = self.travels.iter().flat_map(|travels| &travels.held).copied();
        let held = Vec::from_iter(held.filter(|&key| self.can_take_back(key)));
        let (now, due) = (self.broker.clock().now(), self.travels().hold_end.take());
        match due.unwrap_or(now.after(HOLD_MS_MAX)) {
            _ if held.is_empty() => {}
            due if due <= now => held.into_iter().for_each(|key| self.shut_agent_of(key)),
            due => {
                self.travels().hold_end = Some(due);
                self.watch(due);
            }
        }
    }

    pub(super) fn is_shut_out(&self, key: ConsumerKey, handed: &Handed) -> bool {
        let home = self.subscriptions[key].queue.spec.id.home();
        let agency = self.travels.as_ref().and_then(|travels| travels.agencies.get(&home));
        agency.is_some_and(|it| it.shut.contains_key(&handed.lane.0))
            && handed.needs_ack
            && self.can_take_back(key)
    }

    pub(super) fn note_shut(&mut self, home: Home, lane: LaneId) {
        self.agency(home).shut.insert(lane.0, Shutter::Closed);
    }

    /// A stream takes nothing back, and keeps nothing from others.
    fn can_take_back(&self, key: ConsumerKey) -> bool {
        !self.subscriptions[key].queue.is_stream()
    }

    fn shut_agent_of(&mut self, key: ConsumerKey) {
        let subscription = &mut self.subscriptions[key];
        let (home, lane) = (subscription.queue.spec.id.home(), subscription.lane);
        let waiting = subscription.foreign.as_mut().map(|it| mem::take(&mut it.waiting));
        self.travels().held.remove(&key);
        if self.agency(home).shut.insert(lane.0, Shutter::Closing) != Some(Shutter::Closing) {
            self.ask_aside(home, lane, Command::SharePrefetch(SharedPrefetch::SHUT));
        }
        waiting.iter().flatten().for_each(|handed| self.give_back(home, handed));
    }

    fn reopen_agents(&mut self) {
        for agency in self.travels.iter_mut().flat_map(|travels| travels.agencies.values_mut()) {
            agency.shut.retain(|&id, shutter| {
                let credit = self.lanes.get(&LaneId(id)).map(|lane| &lane.shared_prefetch);
                let stays_shut =
                    *shutter == Shutter::Closing || credit.is_some_and(|it| !it.has_room());
                let reopening =
                    credit.filter(|_| !stays_shut).map(|it| Command::SharePrefetch(it.limit()));
                agency.chores.extend(reopening.map(|command| Chore::Tell(LaneId(id), command)));
                stays_shut
            });
        }
    }
}
