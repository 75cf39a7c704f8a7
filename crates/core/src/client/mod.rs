//! The core's side of one connection.
//!
//! This module decides when commands run and when they are answered. What they do is in
//! the modules beside it.

mod abroad;
mod access;
mod bind;
mod consume;
mod declare;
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
mod subscribe;
mod timeout;
mod transaction;

use std::collections::{BTreeMap, VecDeque};
use std::mem;
use std::sync::Arc;
use std::task::{Poll, Waker};

use slab::Slab;

use self::abroad::{Part, Role, Travels};
use self::access::Access;
use self::hold::Held;
use self::lane::{Lane, Subscription};
use self::pipeline::is_pipelined;
use self::session::Attendance;
use self::settle::Settlements;
use crate::access::{Attempt, Principal};
use crate::clock::Alarm;
use crate::cluster::Errand;
use crate::compact::{FewMap, Seldom};
use crate::courier::{Courier, Reading, Replaying};
use crate::mailbox::{ConsumerKey, Letter, Mailbox};
use crate::pressure::Meter;
use crate::queue::Queue;
use crate::storage::Ticket;
use crate::vhost::Vhost;
use crate::{
    Answer, Arrival, Broker, ClientId, Command, Error, Event, LaneId, Limits, Name, QueueId,
    ReplyTo, Request, Traffic, UnixMillis, Verdict,
};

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

/// What is left of a request once its command has run.
struct Asker<Token> {
    lane: LaneId,
    token: Token,
    quiet: bool,
}

/// An answer that waits for its turn.
struct Pending<Token> {
    asker: Asker<Token>,
    result: Result<Answer, Box<Error>>,
    /// What must be safe first.
    after: Ticket,
    /// What other homes must have done first.
    errand: Option<(Arc<Errand>, Part)>,
}

/// What came of running a command.
enum Step {
    Answered(Answer),
    /// It must run again when what it awaits has finished.
    Again(Command),
}

struct State {
    broker: Arc<Broker>,
    id: ClientId,
    attempt: Option<Arc<Attempt>>,
    principal: Option<Principal>,
    vhost: Option<Arc<Vhost>>,
    access: Access,
    /// Whether it counts among the connections of its user and vhost.
    is_connection: bool,
    /// The name of the session that it has, or waits for.
    claim: Option<Name>,
    attendance: Option<Box<Attendance>>,
    /// See [`Command::SpeakFor`].
    spoken_for: Option<QueueId>,
    /// Where it last asked for a reply, and the token for that.
    last_reply: Option<Box<(ReplyTo, Option<Name>)>>,
    /// Retained messages that must reach their queues before its last command is answered.
    replays: Seldom<VecDeque<Replaying>>,
    /// Of this turn.
    traffic: Seldom<Traffic>,
    owned_queues: Seldom<BTreeMap<Name, Arc<Queue>>>,
    lanes: FewMap<LaneId, Box<Lane>>,
    subscriptions: Slab<Subscription>,
    /// Consumers to resume when there is credit, the one that has waited longest first.
    stalled: Seldom<VecDeque<ConsumerKey>>,
    settlements: Settlements,
    transaction_bytes: usize,
    /// For the memory that unsettled deliveries and open transactions take.
    meter: Meter,

    courier: Courier,
    fetch_readings: Seldom<BTreeMap<QueueId, Arc<Reading>>>,
    /// Letters stay unread until this is safe.
    deliveries_after: Ticket,

    mailbox: Arc<Mailbox>,
    /// Collected from the mailbox, and not yet read.
    letters: Seldom<VecDeque<Letter>>,
    /// How many `Finished` letters must come before anything more is run or answered.
    awaited: usize,
    /// Whether the next command has already waited for dead letters.
    has_waited: bool,
    /// For the first delivery to time out, or earlier.
    alarm: Alarm,

    role: Role,
    /// Its dealings with other homes, in a cluster.
    travels: Option<Box<Travels>>,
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
        let state = State {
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
        };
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

    #[inline]
    fn conclude<P: Peer>(
        &mut self,
        asker: Asker<Token>,
        result: Result<Answer, Error>,
        (speaks_for_acks, part): (bool, Part),
    ) {
        let is_over = self.state.awaited == 0 && !self.state.courier.has_errand();
        match &result {
            Ok(answer) if asker.quiet && is_over && !is_bad_news(answer) => return,
            Ok(_) => {}
            Err(_) => self.state.lane(asker.lane).stopped = P::FAILURE_STOPS_LANE,
        }
        if speaks_for_acks && self.state.travels.is_some() {
            self.state.confirm_acks_abroad(false);
        }
        let journal = &mut self.state.courier.journal;
        let after = if speaks_for_acks {
            journal.flush();
            journal.latest()
        } else {
            journal.promised()
        };
        let errand = self.state.await_errand().map(|errand| (errand, part));
        self.owe(Pending { asker, result: result.map_err(Box::new), after, errand });
    }

    #[inline]
    fn owe(&mut self, pending: Pending<Token>) {
        self.state.count_unconfirmed(pending.asker.lane, &pending.result, 1);
        self.answers.push_back(pending);
    }

    fn give_answers<P: Peer<Token = Token>>(&mut self, peer: &mut P, waker: &Waker) {
        while self.state.awaited == 0
            && peer.is_open()
            && let Some(next) = self.answers.front()
        {
            let Poll::Ready(synced) = self.state.courier.journal.poll_safe(next.after, waker)
            else {
                return;
            };
            if next.errand.as_ref().is_some_and(|(errand, _)| errand.poll(waker).is_pending()) {
                return;
            }
            let Some(Pending { asker, mut result, errand, .. }) = self.answers.pop_front() else {
                return;
            };
            let Asker { lane, token, quiet } = asker;
            self.state.count_unconfirmed(lane, &result, -1);
            if let Some((errand, part)) = errand {
                result = self.state.amend(result, &errand, part);
            }
            let result = match (result, synced) {
                (Ok(Answer::Published(_)), Err(_)) => Ok(Answer::Published(Verdict::Refused)),
                (Ok(_), Err(error)) => Err(error.into()),
                (Ok(answer), Ok(())) if quiet && !is_bad_news(&answer) => continue,
                (result, _) => result.map_err(|error| *error),
            };
            if P::FAILURE_STOPS_LANE && result.is_err() {
                self.state.close_lane(lane);
                self.state.lane(lane).stopped = true;
            }
            peer.handle_event(Event::Answer { lane, token, result });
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

/// Whether an answer also says that the client's earlier acks are stored. It does, except where
/// that would put a sync into a loop that needs none.
#[inline]
fn speaks_for_acks(command: &Command) -> bool {
    !matches!(command, Command::Publish(_) | Command::Fetch { .. } | Command::Ping)
}

#[inline]
fn is_bad_news(answer: &Answer) -> bool {
    matches!(answer, Answer::Published(Verdict::Returned(_) | Verdict::Refused))
}

impl State {
    fn execute(&mut self, lane: LaneId, command: Command) -> Result<Step, Error> {
        self.authorise(&command)?;
        self.broker.limits().check_command(&command)?;
        let command = match self.courier.abroad {
            Some(_) => match self.forward(lane, command) {
                Some(command) => command,
                None => return Ok(Step::Answered(Answer::Done)),
            },
            None => command,
        };
        if self.awaits_dead_letters(&command) {
            return Ok(Step::Again(command));
        }
        let answer = match command {
            Command::LogIn(credentials) => return self.log_in(credentials),
            Command::Renew(credentials) => return self.renew(credentials),
            Command::Introduce(introduction) => {
                self.mailbox.profile.card.lock().introduction = *introduction;
                Answer::Done
            }
            Command::Enter { vhost, or_default } => self.enter(&vhost, or_default)?,
            Command::OpenSession(open) => return self.open_session(lane, open),
            Command::AmendSession { expiry_ms, keeps_will } => {
                self.amend_session(expiry_ms, keeps_will)?
            }
            Command::Subscribe(subscriptions) => return self.subscribe(subscriptions),
            Command::Unsubscribe(filters) => return self.unsubscribe(filters),
            Command::DeclareExchange(spec) => self.declare_exchange(*spec)?,
            Command::InspectExchange(name) => self.inspect_exchange(&name)?,
            Command::DeleteExchange { name, if_unused } => self.delete_exchange(name, if_unused)?,
            Command::DeclareQueue(declare) => self.declare_queue(lane, *declare)?,
            Command::InspectQueue(name) => self.inspect_queue(&name)?,
            Command::FindQueue(name) => self.find_queue(&name)?,
            Command::PurgeQueue(name) => self.purge_queue(&name)?,
            Command::DeleteQueue { name, if_unused, if_empty } => {
                self.delete_queue(&name, if_unused, if_empty)?
            }
            Command::Bind(bind) => self.bind(self.with_maker(*bind)?)?,
            Command::InspectSubscription(binding) => self.inspect_exchange(&binding.source)?,
            Command::Unbind(binding) => self.unbind(*binding)?,
            Command::Consume(consume) => self.consume(lane, *consume)?,
            Command::Cancel(label) => self.cancel(lane, &label),
            Command::Fetch { queue, needs_ack } => match self.fetch(lane, &queue, needs_ack)? {
                Some(answer) => answer,
                None => return Ok(Step::Again(Command::Fetch { queue, needs_ack })),
            },
            Command::SharePrefetch(limit) => {
                self.lane(lane).shared_prefetch.set_limit(limit);
                self.share_prefetch_abroad(lane, limit);
                Answer::Done
            }
            Command::Commit(transaction) => return self.commit(lane, transaction),
            Command::Rollback(transaction) => self.roll_back(lane, transaction),
            Command::OpenLane(mode) => self.open_lane(lane, mode)?,
            Command::CloseLane => self.close_lane(lane),
            Command::SpeakFor(queue) => {
                self.spoken_for = Some(self.any_queue(&queue)?.spec.id);
                Answer::Done
            }
            Command::Barrier | Command::Ping => Answer::Done,
            // These come here only when there is no vhost to run them in.
            Command::Publish(_)
            | Command::Settle(_)
            | Command::Handshake(_)
            | Command::Discard { .. } => {
                return Err(Error::NotLoggedIn);
            }
        };
        Ok(Step::Answered(answer))
    }

    fn vhost(&self) -> Result<Arc<Vhost>, Error> {
        self.vhost.clone().ok_or(Error::NotLoggedIn)
    }

    fn lane(&mut self, id: LaneId) -> &mut Lane {
        self.lanes.get_or_insert_with(id, Box::default)
    }

    #[inline]
    fn is_stopped<P: Peer>(&self, lane: LaneId) -> bool {
        P::FAILURE_STOPS_LANE && self.lanes.get(&lane).is_some_and(|lane| lane.stopped)
    }

    #[inline]
    fn count_unconfirmed(&self, lane: LaneId, result: &Result<Answer, Box<Error>>, change: i32) {
        if let Ok(Answer::Published(_)) = result {
            self.lanes.get(&lane).inspect(|lane| lane.show_unconfirmed(change));
        }
    }

    fn may_deliver(&mut self, waker: &Waker) -> bool {
        self.courier.journal.poll_safe(self.deliveries_after, waker).is_ready()
    }

    /// Now, so that the client's next command finds its dead letters where they go.
    #[inline]
    fn forward_departures(&mut self) {
        self.courier.forward_departures(&self.broker, Waker::noop());
    }

    fn end_turn(&mut self) {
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
