//! The core's side of one connection.
//!
//! This module decides when commands run and when they are answered. What they do is in
//! the modules beside it.

mod abroad;
mod access;
mod answers;
mod bind;
mod consume;
mod declare;
mod execute;
mod flight;
mod hold;
mod lane;
mod ledger;
mod login;
mod pipeline;
mod publish;
mod resend;
mod session;
mod settle;
mod state;
mod subscribe;
mod timeout;
mod transaction;

use std::collections::VecDeque;
use std::sync::Arc;
use std::task::Waker;

use self::abroad::{Part, Role};
use self::answers::{Asker, Pending, speaks_for_acks};
use self::execute::Step;
use self::hold::Held;
use self::pipeline::is_pipelined;
use self::state::State;
use crate::access::Principal;
use crate::compact::Seldom;
use crate::courier::Courier;
use crate::mailbox::{Letter, Mailbox};
use crate::{Arrival, Broker, ClientId, Command, Error, Event, Limits, Name, Request, UnixMillis};

/// What a command counts as in a turn's work, unless it is pipelined.
const COMMAND_WORK: usize = 64;
/// How many answers may wait for the log before further commands do.
const ANSWERS_MAX: usize = 64 * 1024;

/// The adapter's side of one connection.
pub trait Peer {
    type Token;

    /// Whether a failed command takes its lane down: the lane is closed, and its later commands
    /// are dropped until `CloseLane`. Then an ack cannot take effect after the publish that
    /// came before it has failed.
    const FAILURE_STOPS_LANE: bool;

    /// The commands that are still to run.
    fn requests(&mut self) -> &mut VecDeque<Request<Self::Token>>;

    fn handle_event(&mut self, event: Event<'_, Self::Token>);

    /// Comes before deliveries whose messages take about this many bytes.
    fn reserve(&mut self, bytes: usize);

    /// Once this is false there are no more events, and undelivered messages go back.
    fn is_open(&self) -> bool;

    /// While this is false no command runs, since each could add to the unread answers.
    fn has_room(&self) -> bool;
}

/// Runs one connection's commands. Dropping it ends all that the connection had: its unsettled
/// messages are requeued, its exclusive queues are deleted, and its session sleeps or ends.
pub struct Client<Token> {
    state: State,
    answers: Seldom<VecDeque<Pending<Token>>>,
    held: Option<Box<Held<Token>>>,
}

impl<Token: 'static> Client<Token> {
    pub fn new(broker: Arc<Broker>, arrival: Arrival) -> Self {
        let mailbox = broker.new_mailbox(arrival);
        broker.register(&mailbox);
        let courier = broker.courier(Some(Arc::clone(&mailbox)));
        Self::with(broker, (mailbox.profile.id, Role::Own), mailbox, courier)
    }

    fn with(
        broker: Arc<Broker>,
        (id, role): (ClientId, Role),
        mailbox: Arc<Mailbox>,
        courier: Courier,
    ) -> Self {
        let state = State::new(broker, (id, role), mailbox, courier);
        Self { state, answers: Seldom::default(), held: None }
    }

    /// For an operator or a link, which has logged in already and has no connection.
    pub(crate) fn visiting(
        broker: Arc<Broker>,
        arrival: Arrival,
        principal: Principal,
        vhost: &str,
    ) -> Result<Self, Error> {
        let mut client = Self::new(broker, arrival);
        client.state.become_user(principal)?;
        client.state.go_into(client.state.broker.vhost(vhost)?)?;
        Ok(client)
    }

    pub fn arrival(&self) -> &Arrival {
        &self.state.mailbox.profile.arrival
    }

    pub fn limits(&self) -> &Limits {
        self.state.broker.limits()
    }

    /// Once it has logged in.
    pub fn user(&self) -> Option<&Name> {
        self.state.principal.as_ref().map(Principal::name)
    }

    /// To be called before each turn.
    pub fn set_time(&self, now: UnixMillis) {
        self.state.broker.set_time(now);
    }

    pub fn is_logged_in(&self) -> bool {
        self.state.vhost.is_some()
    }

    /// Whether a command that it has taken is still to be run or answered.
    pub fn owes_answers(&self) -> bool {
        !self.answers.is_empty() || self.held.is_some()
    }

    /// Runs the peer's commands and gives it all the events there are, for one turn. `waker` is
    /// woken when the store or a shortage no longer holds it up; for the rest, see [`Self::park`].
    pub fn advance<P: Peer<Token = Token>>(&mut self, peer: &mut P, waker: &Waker) {
        self.state.courier.start_turn();
        while self.finish_replays(waker) {
            // Asked first, so that no delivery gets ahead of the answer that it waited with.
            let may_deliver = self.state.may_deliver(waker);
            self.give_answers(peer, waker);
            let was_waiting = self.state.awaited > 0;
            if self.is_answer_due() {
                self.read_news(peer);
                self.give_answers(peer, waker);
            }
            if may_deliver && !self.is_answer_due() {
                self.read_letters(peer);
            }
            if was_waiting && self.state.awaited == 0 {
                continue;
            }
            self.review_hold(peer, waker);
            if self.state.courier.is_turn_over() || !self.can_run(peer) {
                break;
            }
            self.run(peer, waker);
            self.state.forward_departures();
        }
        self.state.resume_stalled();
        self.state.end_turn();
    }

    /// Counts the bytes that the connection has read and written.
    pub fn note_traffic(&mut self, read: usize, written: usize) {
        self.state.traffic.read_bytes += read as u64;
        self.state.traffic.written_bytes += written as u64;
    }

    /// Keeps, for operators, why the connection ends. It `is_expected` after a goodbye.
    pub fn note_ending(&self, reason: &str, is_expected: bool) {
        let State { broker, mailbox, .. } = &self.state;
        broker.disconnects.note(mailbox.profile.disconnect(
            reason,
            is_expected,
            broker.clock().now(),
        ));
    }

    /// Tells the client that all deliveries so far have left the peer's buffer.
    pub fn note_flushed(&mut self) {
        self.state.mailbox.release_room();
        self.state.note_flushed_abroad();
        self.state.resume_stalled();
        self.state.end_turn();
    }

    /// Asks for `waker` to be woken when there is more to do, and frees what an idle client does
    /// not need. Returns false if there is more to do already.
    pub fn park<P: Peer<Token = Token>>(&mut self, peer: &mut P, waker: &Waker) -> bool {
        self.answers.forget_if(VecDeque::is_empty);
        self.state.letters.forget_if(VecDeque::is_empty);
        self.state.stalled.forget_if(VecDeque::is_empty);
        self.state.replays.forget_if(VecDeque::is_empty);
        if !self.state.replays.is_empty() {
            return self.state.courier.journal.poll_caught_up(waker).is_pending();
        }
        let has_deferred = !self.is_answer_due()
            && self.state.attendance.as_ref().is_some_and(|it| it.flights.has_deferred());
        !self.can_run(peer)
            && (!self.state.may_deliver(waker) || (!has_deferred && self.state.mailbox.park(waker)))
    }

    /// Publishes and settlements run ahead of earlier answers, so that many share a sync. Any
    /// other command waits for them, and so its own answer comes before whatever it causes.
    fn can_run<P: Peer<Token = Token>>(&self, peer: &mut P) -> bool {
        if self.state.awaited > 0 || !peer.is_open() || !peer.has_room() {
            return false;
        }
        peer.requests().front().is_some_and(|request| {
            let answers_max = if is_pipelined(&request.command) { ANSWERS_MAX } else { 1 };
            self.answers.len() < answers_max && !self.is_held_back(request)
        })
    }

    /// Runs the next command, or a whole run of pipelined ones.
    fn run<P: Peer<Token = Token>>(&mut self, peer: &mut P, waker: &Waker) {
        self.state.follow_rights(peer);
        let requests = peer.requests();
        let vhost = self.state.vhost.clone();
        if let Some(vhost) = vhost
            && requests.front().is_some_and(|request| is_pipelined(&request.command))
        {
            self.run_pipeline::<P>(requests, &vhost.topology.read(), waker);
        } else if let Some(Request { lane, command, token, quiet }) = requests.pop_front() {
            if !self.state.is_stopped::<P>(lane) || matches!(command, Command::CloseLane) {
                let (asker, covers_acks) =
                    (Asker { lane, token, quiet }, speaks_for_acks(&command));
                // Its consumer's last deliveries come before its answer.
                let part =
                    if matches!(command, Command::Cancel(_)) { Part::Whole } else { Part::Cause };
                match self.state.attempt(lane, command) {
                    Ok(Step::Again(command)) => {
                        requests.push_front(Request { lane, command, token: asker.token, quiet });
                    }
                    Ok(Step::Answered(answer)) => {
                        self.conclude::<P>(asker, Ok(answer), (covers_acks, part))
                    }
                    Err(error) => self.conclude::<P>(asker, Err(error), (covers_acks, part)),
                }
            }
            // What a command causes comes after its answer, however long that waits.
            let answered_after =
                self.answers.back().map_or(self.state.courier.journal.promised(), |it| it.after);
            self.state.deliveries_after = self.state.deliveries_after.max(answered_after);
            self.state.courier.work += COMMAND_WORK;
        }
    }

    fn read_letters<P: Peer<Token = Token>>(&mut self, peer: &mut P) {
        let state = &mut self.state;
        state.send_deferred(peer);
        peer.reserve(state.mailbox.collect(&mut state.letters));
        // After that, so that no message published since a change goes out by the old rights.
        state.follow_rights(peer);
        while peer.is_open()
            && let Some(letter) = state.letters.pop_front()
        {
            match letter {
                Letter::Delivery { consumer, entry, needs_ack } => {
                    state.deliver(consumer, entry, needs_ack, peer);
                }
                Letter::Stalled(consumer) => state.stalled.push_back(consumer),
                Letter::QueueDeleted(consumer) => state.lose_queue(consumer, peer),
                Letter::Loaded(loaded) => state.fill_resends(loaded, peer),
                Letter::Alarm => {
                    state.time_out(peer);
                    state.watch_token(peer);
                }
                Letter::NewRights => {}
                Letter::Abroad(news) => state.take_news(*news, peer),
                Letter::Finished => state.awaited -= 1,
                Letter::Evicted(eviction) => peer.handle_event(Event::Evicted(eviction)),
            }
        }
        if state.travels.is_some() {
            state.deliver_held(peer);
        }
        state.resend(peer);
        state.await_numbers();
    }
}
