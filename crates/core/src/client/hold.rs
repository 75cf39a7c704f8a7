//! Holding a client's publishes back while memory or disk is short, or the store is behind.

use std::collections::VecDeque;
use std::mem;
use std::task::Waker;

use super::{Client, Peer, State};
use crate::{Command, Event, Handshake, Request, Shortage};

/// How much of its publishes a held client may send, for the acks behind them to be heard.
const HELD_BYTES_MAX: usize = 1 << 20;
/// How much of its publishes may be on the way to other homes.
const AWAITED_BYTES_MAX: usize = 2 << 20;

pub(super) struct Held<Token> {
    publishes: VecDeque<Request<Token>>,
    bytes: usize,
    /// Whether the peer was told of a shortage.
    is_announced: bool,
    /// Whether an ack has run that came after one of the publishes.
    is_overtaken: bool,
}

enum Obstacle {
    Shortage(Shortage),
    /// It ends soon, such as with the next sync.
    Congestion,
}

impl<Token: 'static> Client<Token> {
    /// Whether its publishes wait for memory or disk, which may take any time.
    pub fn is_blocked(&self) -> bool {
        self.held.as_ref().is_some_and(|held| held.is_announced)
    }

    /// Holds the client while its first command must wait, and wakes `waker` when it need not.
    pub(super) fn review_hold<P: Peer<Token = Token>>(&mut self, peer: &mut P, waker: &Waker) {
        let first = self.held.as_ref().and_then(|held| held.publishes.front());
        let first = first.or(peer.requests().front());
        let Some(obstacle) = first.and_then(|it| self.state.obstacle(it, waker)) else {
            return self.release(peer);
        };
        let held = self.held.get_or_insert_with(|| {
            let publishes = VecDeque::new();
            Box::new(Held { publishes, bytes: 0, is_announced: false, is_overtaken: false })
        });
        let Obstacle::Shortage(shortage) = obstacle else { return };
        if !mem::replace(&mut held.is_announced, true) {
            self.state.mailbox.profile.card.lock().is_blocked = true;
            peer.handle_event(Event::Blocked(Some(shortage)));
        }
        let requests = peer.requests();
        while let Some(Request { command: Command::Publish(publish), .. }) = requests.front()
            && held.bytes + publish.message.footprint() <= HELD_BYTES_MAX
        {
            held.bytes += publish.message.footprint();
            held.publishes.extend(requests.pop_front());
        }
    }

    pub(super) fn is_held_back(&self, request: &Request<Token>) -> bool {
        self.held.is_some() && !may_overtake(request)
    }

    /// Whether a batch can go on with this request. If not, the hold is due for a review.
    #[inline]
    pub(super) fn admits(&mut self, request: &Request<Token>, waker: &Waker) -> bool {
        let Some(held) = &mut self.held else {
            return self.state.obstacle(request, waker).is_none();
        };
        held.is_overtaken |= may_overtake(request);
        may_overtake(request)
    }

    fn release<P: Peer<Token = Token>>(&mut self, peer: &mut P) {
        let Some(mut held) = self.held.take() else { return };
        held.publishes.append(peer.requests());
        *peer.requests() = held.publishes;
        if held.is_announced {
            self.state.mailbox.profile.card.lock().is_blocked = false;
            peer.handle_event(Event::Blocked(None));
        }
    }
}

impl<Token> Drop for Client<Token> {
    /// A worker may have acked a job behind its result, and then the result must not be dropped.
    fn drop(&mut self) {
        let overtaken = self.held.take().filter(|held| held.is_overtaken);
        for request in overtaken.into_iter().flat_map(|held| held.publishes) {
            if let Command::Publish(publish) = request.command
                && !self.state.lane(request.lane).stopped
            {
                self.state.publish_last(request.lane, publish);
            }
        }
    }
}

impl State {
    #[inline]
    fn obstacle<Token>(&mut self, request: &Request<Token>, waker: &Waker) -> Option<Obstacle> {
        let (bytes_to_store, takes_memory) = match &request.command {
            _ if may_overtake(request) => return None,
            Command::Publish(publish) => (publish.message.footprint(), true),
            Command::Commit(id) => {
                let lane = self.lanes.get(&request.lane);
                (lane.and_then(|it| it.transactions.get(id)).map_or(0, |it| it.bytes), false)
            }
            _ => (0, false),
        };
        if bytes_to_store > 0 && self.broker.store().poll_room(bytes_to_store, waker).is_pending() {
            return Some(Obstacle::Shortage(Shortage::Disk));
        }
        if takes_memory && self.broker.pressure().poll_room(self.id, waker).is_pending() {
            return Some(Obstacle::Shortage(Shortage::Memory));
        }
        if let Some(abroad) = self.courier.abroad.as_ref().filter(|_| bytes_to_store > 0) {
            if let Err(shortage) = abroad.node.gate.admit(self.id, self.broker.clock().now(), waker)
            {
                return Some(shortage.map_or(Obstacle::Congestion, Obstacle::Shortage));
            }
            // The answers that end this wake the client.
            if abroad.awaited_bytes > AWAITED_BYTES_MAX {
                return Some(Obstacle::Congestion);
            }
        }
        self.courier.journal.poll_caught_up(waker).is_pending().then_some(Obstacle::Congestion)
    }
}

/// An ack that gets a receipt may not, since that would speak for what came before it.
#[inline]
fn may_overtake<Token>(request: &Request<Token>) -> bool {
    match &request.command {
        Command::Settle(settle) => request.quiet && settle.transaction.is_none(),
        Command::Handshake(step) => !matches!(step, Handshake::Released(_)),
        Command::Ping | Command::Discard { .. } => true,
        _ => false,
    }
}
