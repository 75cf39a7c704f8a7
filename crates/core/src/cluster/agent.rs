//! A client at a site, which runs commands there for a client elsewhere.

use std::collections::VecDeque;
use std::sync::Arc;
use std::task::{Wake, Waker};

use parking_lot::Mutex;

use super::{Base, Chore, Handed, Happening, Home, Mandate};
use crate::{Broker, Client, ClientId, Command, Error, Event, Eviction, Peer, Request, Settle};

/// It gets more deliveries while fewer bytes of them than this are on their way to its client.
const WINDOW_BYTES: u64 = 512 << 10;

/// The home of a client, or of the agent that acts for one, and its id.
pub(super) type Key = (Home, ClientId);

pub(super) struct Agent {
    /// The error is why it could not be engaged.
    client: Result<Client<bool>, Error>,
    desk: Desk,
    waker: Waker,
    flushed_bytes: u64,
    is_dismissed: bool,
}

/// A request's token says whether it was asked.
#[derive(Default)]
struct Desk {
    requests: VecDeque<Request<bool>>,
    happenings: Vec<Happening>,
    delivered_bytes: u64,
    is_replaced: bool,
}

/// The agents that have something to do, and the site's task.
#[derive(Default)]
pub(super) struct Bell(pub(super) Mutex<(Vec<Key>, Option<Waker>)>);

struct Pull(Arc<Bell>, Key);

impl Wake for Pull {
    fn wake(self: Arc<Self>) {
        let mut bell = self.0.0.lock();
        bell.0.push(self.1);
        let site = bell.1.take();
        drop(bell);
        site.into_iter().for_each(Waker::wake);
    }
}

impl Agent {
    pub(super) fn new(
        (broker, base): (&Arc<Broker>, &Arc<Base>),
        mandate: &Mandate,
        key: Key,
        bell: &Arc<Bell>,
    ) -> Self {
        let client = Client::acting(Arc::clone(broker), base, key.1, mandate);
        let waker = Arc::new(Pull(Arc::clone(bell), key)).into();
        Self { client, desk: Desk::default(), waker, flushed_bytes: 0, is_dismissed: false }
    }

    pub(super) fn take(&mut self, chore: Chore) {
        let request = |lane, command, token: bool| Request { lane, command, token, quiet: !token };
        let requests = &mut self.desk.requests;
        match chore {
            Chore::Engage(mandate) => {
                self.client.iter_mut().for_each(|it| it.renew_passport(&mandate))
            }
            Chore::Ask(lane, command) => requests.push_back(request(lane, command, true)),
            Chore::Tell(lane, command) => requests.push_back(request(lane, command, false)),
            Chore::Settle(lane, settled) => {
                requests.extend(settled.into_iter().map(|(tag, outcome)| {
                    request(lane, Command::Settle(Settle::one(tag, outcome)), false)
                }))
            }
            Chore::Reserve(numbers) => {
                self.client.iter_mut().for_each(|it| it.reserve_numbers(&numbers))
            }
            Chore::Flushed(bytes) => self.flushed_bytes = bytes,
            Chore::Dismiss => self.is_dismissed = true,
        }
    }

    /// Has one turn, and returns what its client is to hear.
    pub(super) fn advance(&mut self) -> Vec<Happening> {
        let desk = &mut self.desk;
        match &mut self.client {
            Ok(client) => {
                client.advance(desk, &self.waker);
                if desk.delivered_bytes - self.flushed_bytes < WINDOW_BYTES && !self.is_dismissed {
                    client.note_flushed();
                }
                if !client.park(desk, &self.waker) {
                    self.waker.wake_by_ref();
                }
            }
            Err(error) => {
                let asked = desk.requests.drain(..).filter(|request| request.token);
                desk.happenings.extend(asked.map(|_| Happening::Answer(Err(error.clone()))));
            }
        }
        std::mem::take(&mut desk.happenings)
    }

    /// Whether it is to end now as a client would, since all that it was given is done.
    pub(super) fn is_done(&self) -> bool {
        let is_stuck = self.client.as_ref().is_ok_and(Client::is_blocked);
        self.is_dismissed && (self.desk.requests.is_empty() || is_stuck)
    }

    /// Another agent has come for its session.
    pub(super) fn is_replaced(&self) -> bool {
        self.desk.is_replaced
    }

    /// Ends it without a word from its client, who may well be back.
    pub(super) fn suspend(self) {
        self.client.into_iter().for_each(Client::suspend);
    }

    /// Returns what its end has set going.
    pub(super) fn end(self) -> Option<Arc<super::Errand>> {
        self.client.ok()?.end()
    }
}

impl Peer for Desk {
    type Token = bool;

    const FAILURE_STOPS_LANE: bool = false;

    fn requests(&mut self) -> &mut VecDeque<Request<bool>> {
        &mut self.requests
    }

    fn handle_event(&mut self, event: Event<'_, bool>) {
        self.happenings.push(match event {
            Event::Answer { token: true, result, .. } => Happening::Answer(result),
            Event::Delivery(it) => {
                self.delivered_bytes += it.message.size() as u64;
                Happening::Delivery(Handed {
                    lane: it.lane,
                    consumer: it.consumer.into(),
                    tag: it.tag,
                    needs_ack: it.needs_ack,
                    redelivered: it.redelivered,
                    message: Arc::clone(it.message),
                    marks: it.marks.clone(),
                    stamp: it.stamp,
                })
            }
            Event::Cancelled { lane, consumer } => Happening::Cancelled(lane, consumer.into()),
            Event::Abandoned { number, .. } => Happening::Abandoned(number),
            Event::Evicted(Eviction::TakenOver) => return self.is_replaced = true,
            // Its client sees to these itself.
            Event::Answer { .. }
            | Event::TimedOut { .. }
            | Event::Blocked(_)
            | Event::Evicted(_) => return,
        });
    }

    fn reserve(&mut self, _: usize) {}

    fn is_open(&self) -> bool {
        !self.is_replaced
    }

    fn has_room(&self) -> bool {
        true
    }
}
