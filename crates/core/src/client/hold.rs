//! Holding a client's publishes back while memory or disk is short, or the store is behind.

use std::collections::VecDeque;
use std::task::Waker;

use super::{Client, Peer, State};
use crate::{Command, Event, Request, Shortage};

/// How much of its publishes a held client may send, for the acks behind them to be heard.
const HELD_BYTES_MAX: usize = 1 << 20;

pub(super) struct Held<Token> {
    publishes: VecDeque<Request<Token>>,
    bytes: usize,
    /// Whether the peer was told of a shortage.
    is_announced: bool,
}

impl<Token> Client<Token> {
    /// Whether its publishes wait for memory or disk, which may take any time.
    pub fn is_blocked(&self) -> bool {
        self.held.as_ref().is_some_and(|held| held.is_announced)
    }

    /// Sets publishes aside while they must wait, and puts them back when they need not.
    pub(super) fn review_hold<P: Peer<Token = Token>>(&mut self, peer: &mut P, waker: &Waker) {
        let state = &mut self.state;
        state.journal.review_congestion(waker);
        state.shortage = state.broker.pressure().shortage();
        let first = self.held.as_ref().and_then(|held| held.publishes.front());
        if !first.or(peer.requests().front()).is_some_and(|it| state.must_wait(it)) {
            return self.release(peer);
        }

        let new = || Box::new(Held { publishes: VecDeque::new(), bytes: 0, is_announced: false });
        let held = self.held.get_or_insert_with(new);
        if let Some(shortage) = state.shortage {
            state.broker.pressure().watch(shortage, state.id, waker);
            if !std::mem::replace(&mut held.is_announced, true) {
                peer.handle_event(Event::Blocked(Some(shortage)));
            }
        }
        let requests = peer.requests();
        while held.bytes < HELD_BYTES_MAX
            && let Some(Request { command: Command::Publish(publish), .. }) = requests.front()
        {
            held.bytes += publish.message.footprint();
            held.publishes.extend(requests.pop_front());
        }
    }

    #[inline]
    pub(super) fn is_held_back(&self, request: &Request<Token>) -> bool {
        if self.held.is_some() { !may_overtake(request) } else { self.state.must_wait(request) }
    }

    fn release<P: Peer<Token = Token>>(&mut self, peer: &mut P) {
        let Some(mut held) = self.held.take() else { return };
        held.publishes.append(peer.requests());
        *peer.requests() = held.publishes;
        if held.is_announced {
            peer.handle_event(Event::Blocked(None));
        }
    }
}

impl State {
    #[inline]
    fn must_wait<Token>(&self, request: &Request<Token>) -> bool {
        if self.journal.is_congested() {
            return !may_overtake(request);
        }
        match (self.shortage, &request.command) {
            (Some(_), Command::Publish(_)) => true,
            // Where memory is short, a commit is what frees it.
            (Some(Shortage::Disk), Command::Commit(id)) => (self.lanes.get(&request.lane))
                .and_then(|lane| lane.transactions.get(id))
                .is_some_and(|transaction| !transaction.publishes.is_empty()),
            _ => false,
        }
    }
}

/// An ack that gets an answer may not, since the answer would speak for what came before it.
fn may_overtake<Token>(request: &Request<Token>) -> bool {
    match &request.command {
        Command::Settle(settle) => request.quiet && settle.transaction.is_none(),
        Command::Ping => true,
        _ => false,
    }
}
