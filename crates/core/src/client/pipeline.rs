//! Running the publishes and settlements that a client has sent in a row.
//!
//! Messages in a row that go to the same queues form a convoy, for which the log, each queue and
//! each mailbox is locked once. One message is a convoy too.

use std::collections::VecDeque;
use std::sync::Arc;
use std::task::Waker;

use super::{Asker, Client, Part, Peer, Pending};
use crate::courier::Posted;
use crate::tap::Tap;
use crate::topology::{Routing, Target, Topology};
use crate::{Answer, Command, Message, Publish, Request, Verdict};

/// A convoy has its queues' locks to itself, and is not counted against memory or disk until posted.
const CONVOY_MESSAGES_MAX: usize = 256;
const CONVOY_BYTES_MAX: usize = 128 << 10;

struct Convoy<'t, Token> {
    topology: &'t Topology,
    targets: Vec<Target<'t>>,
    taps: Vec<Arc<Tap>>,
    messages: Vec<Arc<Message>>,
    /// For each message, with whether it is mandatory.
    askers: Vec<(Asker<Token>, bool)>,
    posted: Vec<Posted>,
    bytes: usize,
}

impl<'t, Token> Convoy<'t, Token> {
    fn new(topology: &'t Topology, requests: usize) -> Self {
        let count = requests.min(CONVOY_MESSAGES_MAX);
        let (messages, askers) = (Vec::with_capacity(count), Vec::with_capacity(count));
        Self { topology, targets: vec![], taps: vec![], messages, askers, posted: vec![], bytes: 0 }
    }

    #[inline]
    fn can_take(&self, message: &Message, routing: &Routing<'t>) -> bool {
        self.messages.first().is_some_and(|first| first.persistent == message.persistent)
            && self.targets == routing.targets
            && self.taps == routing.taps
    }
}

pub(super) fn is_pipelined(command: &Command) -> bool {
    use Command::*;
    matches!(command, Publish(_) | Settle(_) | Handshake(_) | Discard { .. })
}

impl<Token: 'static> Client<Token> {
    /// Runs the pipelined commands at the front, for as long as the turn lasts.
    pub(super) fn run_pipeline<P: Peer>(
        &mut self,
        requests: &mut VecDeque<Request<Token>>,
        topology: &Topology,
        waker: &Waker,
    ) {
        let mailbox = Arc::clone(&self.state.mailbox);
        let (mut routing, mut convoy) =
            (Routing::of(&mailbox.profile), Convoy::new(topology, requests.len()));
        let is_in_cluster = self.state.courier.abroad.is_some();
        while !(self.state.courier.is_turn_over()
            || is_in_cluster && self.state.moves_first(requests, topology))
            && let Some(Request { lane, command, token, quiet }) =
                requests.pop_front_if(|it| is_pipelined(&it.command) && self.admits(it, waker))
        {
            self.state.courier.work += 1;
            if self.state.is_stopped::<P>(lane) {
                continue;
            }
            let asker = Asker { lane, token, quiet };
            if is_in_cluster && self.state.is_for_tunnel(&command) {
                self.post(&mut convoy);
                self.state.send_through_tunnel(lane, command, quiet);
                self.conclude::<P>(asker, Ok(Answer::Done), (false, Part::Whole));
                continue;
            }
            if let Command::Publish(publish) = command {
                self.publish::<P>(asker, publish, topology, &mut routing, &mut convoy);
                continue;
            }
            self.post(&mut convoy);
            let result = match command {
                Command::Settle(settle) => self.state.settle(lane, &settle),
                Command::Handshake(step) => self.state.handshake(step),
                Command::Discard { message, number } => self.state.discard(&message, number),
                _ => unreachable!("only these are pipelined"),
            };
            self.conclude::<P>(asker, result, (true, Part::Whole));
        }
        self.post(&mut convoy);
        self.state.flush_settlements();
    }

    #[inline]
    fn publish<'t, P: Peer>(
        &mut self,
        asker: Asker<Token>,
        mut publish: Publish,
        topology: &'t Topology,
        routing: &mut Routing<'t>,
        convoy: &mut Convoy<'t, Token>,
    ) {
        let last = convoy.messages.last().map(Arc::as_ref);
        let routed = self.state.route(&mut publish, last, topology, routing);
        let is_plain =
            publish.transaction.is_none() && publish.number.is_none() && !publish.needs_room_in_all;
        if routed.is_err() || !is_plain || routing.needs_order() {
            self.post(convoy);
            if let Err(error) = &routed {
                self.state.courier.note_failed(topology, &publish.message, error);
            }
            let part = publish.number.map_or(Part::Message(0), Part::Numbered);
            self.state.begin_publish(&publish.message);
            let post = |()| self.state.post_alone(asker.lane, publish, topology, routing);
            let result = routed.and_then(post);
            self.state.courier.abroad.iter_mut().for_each(|it| it.has_retained = false);
            return self.conclude::<P>(asker, result, (false, part));
        }
        if !convoy.can_take(&publish.message, routing) {
            self.post(convoy);
            convoy.targets.clone_from(&routing.targets);
            convoy.taps.clone_from(&routing.taps);
        }
        convoy.bytes += publish.message.size();
        convoy.messages.push(publish.message);
        convoy.askers.push((asker, publish.mandatory));
        if convoy.messages.len() == CONVOY_MESSAGES_MAX || convoy.bytes >= CONVOY_BYTES_MAX {
            self.post(convoy);
        }
    }

    /// Leaves the convoy empty.
    #[inline]
    fn post(&mut self, convoy: &mut Convoy<'_, Token>) {
        let Convoy { topology, targets, taps, messages, askers, posted, bytes } = convoy;
        if messages.is_empty() {
            return;
        }
        *bytes = 0;
        posted.clear();
        posted.resize(messages.len(), Posted::Nowhere);
        self.state.courier.take_errand();
        self.state.courier.post(topology, messages, (targets, taps), posted);
        let (after, errand) = (self.state.courier.journal.promised(), self.state.await_errand());
        for ((message, (asker, mandatory)), (place, &posted)) in
            messages.drain(..).zip(askers.drain(..)).zip((0..).zip(&*posted))
        {
            match self.state.judge(message, posted, mandatory) {
                Verdict::Routed | Verdict::Unroutable if asker.quiet && errand.is_none() => {}
                verdict => {
                    let errand = errand.clone().map(|errand| (errand, Part::Message(place)));
                    self.owe(Pending {
                        asker,
                        result: Ok(Answer::Published(verdict)),
                        after,
                        errand,
                    });
                }
            }
        }
    }
}
