//! All that a client holds, and what its end lets go of.

use std::collections::{BTreeMap, VecDeque};
use std::mem;
use std::sync::Arc;
use std::task::Waker;

use slab::Slab;

use super::Peer;
use super::abroad::{Role, Travels};
use super::access::Access;
use super::lane::{Lane, Subscription};
use super::session::Attendance;
use super::settle::Settlements;
use crate::access::{Attempt, Principal};
use crate::clock::Alarm;
use crate::compact::{FewMap, Seldom};
use crate::courier::{Courier, Reading, Replaying};
use crate::mailbox::{ConsumerKey, Letter, Mailbox};
use crate::pressure::Meter;
use crate::queue::Queue;
use crate::storage::Ticket;
use crate::vhost::Vhost;
use crate::{Broker, ClientId, Error, LaneId, Name, QueueId, ReplyTo, Traffic};

pub(super) struct State {
    pub(super) broker: Arc<Broker>,
    pub(super) id: ClientId,
    pub(super) attempt: Option<Arc<Attempt>>,
    pub(super) principal: Option<Principal>,
    pub(super) vhost: Option<Arc<Vhost>>,
    pub(super) access: Access,
    /// Whether it counts among the connections of its user and vhost.
    pub(super) is_connection: bool,
    /// The name of the session that it has, or waits for.
    pub(super) claim: Option<Name>,
    pub(super) attendance: Option<Box<Attendance>>,
    /// See [`Command::SpeakFor`].
    pub(super) spoken_for: Option<QueueId>,
    /// Where it last asked for a reply, and the token for that.
    pub(super) last_reply: Option<Box<(ReplyTo, Option<Name>)>>,
    /// Retained messages that must reach their queues before its last command is answered.
    pub(super) replays: Seldom<VecDeque<Replaying>>,
    /// Of this turn.
    pub(super) traffic: Seldom<Traffic>,
    pub(super) owned_queues: Seldom<BTreeMap<Name, Arc<Queue>>>,
    pub(super) lanes: FewMap<LaneId, Box<Lane>>,
    pub(super) subscriptions: Slab<Subscription>,
    /// Consumers to resume when there is credit, the one that has waited longest first.
    pub(super) stalled: Seldom<VecDeque<ConsumerKey>>,
    pub(super) settlements: Settlements,
    pub(super) transaction_bytes: usize,
    /// For the memory that unsettled deliveries and open transactions take.
    pub(super) meter: Meter,

    pub(super) courier: Courier,
    pub(super) fetch_readings: Seldom<BTreeMap<QueueId, Arc<Reading>>>,
    /// Letters stay unread until this is safe.
    pub(super) deliveries_after: Ticket,

    pub(super) mailbox: Arc<Mailbox>,
    /// Collected from the mailbox, and not yet read.
    pub(super) letters: Seldom<VecDeque<Letter>>,
    /// How many `Finished` letters must come before anything more is run or answered.
    pub(super) awaited: usize,
    /// Whether the next command has already waited for dead letters.
    pub(super) has_waited: bool,
    /// For the first delivery to time out, or earlier.
    pub(super) alarm: Alarm,

    pub(super) role: Role,
    /// Its dealings with other homes, in a cluster.
    pub(super) travels: Option<Box<Travels>>,
}

impl State {
    pub(super) fn new(
        broker: Arc<Broker>,
        (id, role): (ClientId, Role),
        mailbox: Arc<Mailbox>,
        courier: Courier,
    ) -> Self {
        Self {
            id,
            courier,
            role,
            travels: None,
            broker,
            attempt: None,
            principal: None,
            vhost: None,
            access: Access::default(),
            is_connection: false,
            claim: None,
            attendance: None,
            spoken_for: None,
            last_reply: None,
            replays: Seldom::default(),
            traffic: Seldom::default(),
            owned_queues: Seldom::default(),
            lanes: FewMap::default(),
            subscriptions: Slab::new(),
            stalled: Seldom::default(),
            settlements: Settlements::default(),
            transaction_bytes: 0,
            meter: Meter::default(),
            fetch_readings: Seldom::default(),
            deliveries_after: Ticket::default(),
            mailbox,
            letters: Seldom::default(),
            awaited: 0,
            has_waited: false,
            alarm: Alarm::OFF,
        }
    }

    pub(super) fn vhost(&self) -> Result<Arc<Vhost>, Error> {
        self.vhost.clone().ok_or(Error::NotLoggedIn)
    }

    pub(super) fn lane(&mut self, id: LaneId) -> &mut Lane {
        self.lanes.get_or_insert_with(id, Box::default)
    }

    #[inline]
    pub(super) fn is_stopped<P: Peer>(&self, lane: LaneId) -> bool {
        P::FAILURE_STOPS_LANE && self.lanes.get(&lane).is_some_and(|lane| lane.stopped)
    }

    pub(super) fn may_deliver(&mut self, waker: &Waker) -> bool {
        self.courier.journal.poll_safe(self.deliveries_after, waker).is_ready()
    }

    /// Now, so that the client's next command finds its dead letters where they go.
    #[inline]
    pub(super) fn forward_departures(&mut self) {
        self.courier.forward_departures(&self.broker, Waker::noop());
    }

    pub(super) fn end_turn(&mut self) {
        self.flush_settlements();
        self.forward_departures();
        let bytes = self.settlements.unsettled_bytes + self.transaction_bytes;
        if let Some(growth) = self.meter.update(bytes) {
            self.broker.pressure().add(growth);
        }
        if let Some(vhost) = &self.vhost
            && let Some(traffic) = self.traffic.take()
            && self.role == Role::Own
        {
            vhost.status.traffic.add(self.mailbox.profile.arrival.protocol, *traffic);
            self.mailbox.profile.card.lock().traffic += *traffic;
        }
        self.courier.end_turn();
        self.load_resends();
        // What is left is the timekeeper's.
        drop(mem::take(&mut self.courier.fallout));
    }
}

impl Drop for State {
    fn drop(&mut self) {
        for replay in *self.replays.take().unwrap_or_default() {
            replay.hand_over(0, &self.broker, &mut self.courier);
        }
        self.park_flights();
        self.close_lanes(self.lanes.iter().map(|(&id, _)| id).collect());
        for queue in self.owned_queues.take().unwrap_or_default().into_values() {
            self.abandon_queue(&queue);
        }
        self.leave_session();
        self.end_turn();
        // Last, so that whoever takes the name finds nothing of this client.
        if let (Some(vhost), Some(name)) = (&self.vhost, &self.claim) {
            vhost.release(name, &self.mailbox, &mut self.courier.fallout.wakeups);
        }
        self.leave_cluster();
        self.log_out();
        self.broker.clock().cancel(&mut self.alarm);
        self.broker.unregister(self.id);
    }
}
