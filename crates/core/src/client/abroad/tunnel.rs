//! A session in a cluster. Who has it is in the register. One that ends with its client is the
//! client's own, as on a single broker. One that lasts is at the home of its queue, where the
//! client's agent has it, and its commands and deliveries pass through as they are.

use std::collections::BTreeSet;
use std::sync::Arc;

use xxhash_rust::xxh3::xxh3_64;

use super::super::{Peer, State, Step};
use super::Role;
use super::agency::Asked;
use crate::cluster::{Chore, Errand, Handed, Home, LastWill, Matter, Presence};
use crate::{Answer, Command, Delivery, Error, Event, Eviction, Handshake, LaneId, OpenSession};

pub(super) struct Tunnel {
    home: Home,
    lane: LaneId,
    /// What has the next agent take up the session, once one has opened it.
    reopening: Option<OpenSession>,
    /// The numbers of the deliveries whose handshakes the client has not finished.
    outstanding: BTreeSet<u16>,
    /// That of the last publish which the agent is to retain.
    retaining: Option<Arc<Errand>>,
}

impl State {
    /// Whether it is a connection's, in a cluster.
    pub(in crate::client) fn is_front(&self) -> bool {
        self.courier.abroad.is_some() && self.role == Role::Own
    }

    #[inline]
    pub(in crate::client) fn has_tunnel(&self) -> bool {
        self.travels.as_ref().is_some_and(|travels| travels.tunnel.is_some())
    }

    fn tunnel(&mut self) -> Option<&mut Tunnel> {
        self.travels.as_mut()?.tunnel.as_deref_mut()
    }

    fn is_to_last(&self, open: &OpenSession) -> Result<bool, Error> {
        Ok(open.expiry_ms > 0
            || (!open.starts_anew && self.vhost()?.topology.read().has_session(&open.name)))
    }

    pub(in crate::client) fn claim_in_cluster(&mut self, open: &OpenSession) -> Result<(), Error> {
        let (owner, is_to_last) = (Arc::clone(self.identity()?), self.is_to_last(open)?);
        let will = open.will.as_ref().filter(|_| !is_to_last).map(|will| {
            let (message, client_id) = (Arc::clone(&will.publish.message), self.client_id());
            Box::new(LastWill { message, owner, client_id })
        });
        let presence = Presence { client: self.id, user: self.user(), will };
        self.bring_forward(
            None,
            Matter::Claim((self.vhost()?.name.clone(), open.name.clone()), presence),
        );
        Ok(())
    }

    /// After the claim. `None` if the client is to open the session itself.
    pub(in crate::client) fn open_in_cluster(
        &mut self,
        lane: LaneId,
        open: &OpenSession,
    ) -> Result<Option<Step>, Error> {
        self.take_decision(None).transpose()?;
        let (vhost, command) = (self.vhost()?, Command::OpenSession(Box::new(open.clone())));
        let key = (vhost.name.clone(), open.name.clone());
        if self.broker.node().is_some_and(|node| !node.is_first(&key, self.id)) {
            self.awaited += 1;
            return Ok(Some(Step::Again(command)));
        }
        let queue = self.any_queue(&open.name).ok().filter(|queue| queue.spec.outlives_restart());
        if !self.is_to_last(open)? {
            let has_session = vhost.topology.read().has_session(&open.name);
            if let Some(old) = queue.filter(|_| has_session) {
                self.decide(old.spec.removal())?;
            }
            return Ok(None);
        }
        let by_name = || Home::of_group(xxh3_64(open.name.as_bytes()) as usize);
        let home = queue.map_or_else(by_name, |queue| queue.spec.id.home());
        let (reopening, outstanding, retaining) = Default::default();
        self.travels().tunnel =
            Some(Box::new(Tunnel { home, lane, reopening, outstanding, retaining }));
        self.ask_for_client(home, lane, command);
        Ok(Some(Step::Answered(Answer::Done)))
    }

    #[inline]
    pub(in crate::client) fn is_for_tunnel(&self, command: &Command) -> bool {
        use Command::*;
        self.has_tunnel()
            && match command {
                Publish(publish) => publish.number.is_some(),
                AmendSession { .. }
                | Subscribe(_)
                | Unsubscribe(_)
                | Handshake(_)
                | Discard { .. } => true,
                _ => false,
            }
    }

    pub(in crate::client) fn send_through_tunnel(
        &mut self,
        lane: LaneId,
        command: Command,
        is_quiet: bool,
    ) {
        let is_retained = matches!(&command, Command::Publish(it) if it.message.retain);
        let errand = is_retained.then(|| Arc::clone(self.courier.errand()));
        let Some(Tunnel { home, reopening, outstanding, retaining, .. }) = self.tunnel() else {
            return;
        };
        let home = *home;
        *retaining = errand.or(retaining.take());
        // Only what ends a delivery goes unanswered, so that nothing else can pile up on the way.
        let mut is_ending = false;
        match (&command, reopening) {
            (Command::AmendSession { expiry_ms, keeps_will }, Some(open)) => {
                open.expiry_ms = expiry_ms.unwrap_or(open.expiry_ms);
                open.will.take_if(|_| !keeps_will);
            }
            (
                Command::Handshake(
                    Handshake::Accepted(number)
                    | Handshake::Refused(number)
                    | Handshake::Completed(number),
                )
                | Command::Discard { number: Some(number), .. },
                _,
            ) => is_ending = outstanding.remove(number),
            (Command::Publish(publish), _) => self.traffic.note_published(&publish.message),
            _ => {}
        }
        if is_quiet && is_ending {
            self.agency(home).chores.push(Chore::Tell(lane, command));
        } else {
            self.ask_for_client(home, lane, command);
        }
    }

    /// What a later retained message must wait for, or it could be replaced by an earlier one.
    pub(super) fn take_retaining(&mut self) -> Option<Arc<Errand>> {
        self.tunnel()?.retaining.take()
    }

    pub(in crate::client) fn renew_in_tunnel(&mut self) {
        if let Some(home) = self.tunnel().map(|tunnel| tunnel.home) {
            let renewal = Chore::Engage(self.mandate(true));
            self.agency(home).chores.push(renewal);
        }
    }

    pub(super) fn deliver_from_tunnel(&mut self, handed: &Handed, peer: &mut impl Peer) {
        let &Handed { lane, tag, needs_ack, redelivered, stamp, .. } = handed;
        let Handed { consumer, message, marks, .. } = handed;
        if peer.is_open() {
            self.tunnel()
                .into_iter()
                .for_each(|it| it.outstanding.extend(needs_ack.then_some(tag as u16)));
            self.traffic.note_delivered(message, redelivered);
            let delivery =
                Delivery { lane, consumer, tag, needs_ack, redelivered, message, marks, stamp };
            peer.handle_event(Event::Delivery(delivery));
        }
    }

    pub(super) fn note_opened(
        &mut self,
        asked: &Asked,
        result: &Result<Answer, Error>,
        peer: &mut impl Peer,
    ) {
        let (Some(tunnel), Command::OpenSession(open)) = (self.tunnel(), &asked.command) else {
            return;
        };
        match result {
            Ok(_) if asked.is_the_clients => {
                tunnel.reopening =
                    Some(OpenSession { starts_anew: false, ..OpenSession::clone(open) });
            }
            // The end of their handshakes may have been lost with the last agent.
            Ok(Answer::Session { is_resumed: true, received }) => {
                let lane = asked.lane;
                received
                    .iter()
                    .for_each(|&number| peer.handle_event(Event::Abandoned { lane, number }));
            }
            _ if asked.is_the_clients => {}
            _ => peer.handle_event(Event::Evicted(Eviction::Isolated)),
        }
    }

    /// What the agent that follows a lost one is asked first.
    pub(super) fn reopening(
        &mut self,
        is_given_up: bool,
        peer: &mut impl Peer,
    ) -> Option<(LaneId, Command)> {
        let Tunnel { home, lane, reopening, outstanding, .. } = self.tunnel()?;
        let (home, lane, open) = (*home, *lane, reopening.clone()?);
        let reservation = Chore::Reserve(outstanding.iter().copied().collect());
        self.agency(home).chores.push(reservation);
        if is_given_up {
            peer.handle_event(Event::Evicted(Eviction::Isolated));
        }
        Some((lane, Command::OpenSession(Box::new(open))))
    }
}
