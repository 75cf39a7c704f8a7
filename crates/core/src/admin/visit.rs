//! An operator's stay in a vhost, as a client without a connection.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::sync::Arc;
use std::task::Poll;

use crate::access::Principal;
use crate::{
    Answer, Arrival, Broker, Client, Command, Error, Event, Eviction, LaneId, Peer, Request,
};

/// Dropping it requeues what it has fetched and not settled.
pub struct Visit {
    client: Client<()>,
    errand: Errand,
}

#[derive(Default)]
struct Errand {
    requests: VecDeque<Request<()>>,
    result: Option<Result<Answer, Error>>,
    eviction: Option<Error>,
}

impl Visit {
    pub(super) fn new(
        broker: Arc<Broker>,
        arrival: Arrival,
        principal: Principal,
        vhost: &str,
    ) -> Result<Self, Error> {
        Ok(Self {
            client: Client::visiting(broker, arrival, principal, vhost)?,
            errand: Errand::default(),
        })
    }

    /// Ends when a connection would get its answer. So a publish waits while memory or disk is
    /// short. A visit whose command is abandoned must be dropped.
    pub async fn run(&mut self, command: Command) -> Result<Answer, Error> {
        let Self { client, errand } = self;
        errand.requests.push_back(Request { lane: LaneId(0), command, token: (), quiet: false });
        poll_fn(|cx| {
            client.advance(errand, cx.waker());
            match errand.result.take().or(errand.eviction.clone().map(Err)) {
                Some(result) => return Poll::Ready(result),
                None if !client.park(errand, cx.waker()) => cx.waker().wake_by_ref(),
                None => {}
            }
            Poll::Pending
        })
        .await
    }
}

impl Peer for Errand {
    type Token = ();

    const FAILURE_STOPS_LANE: bool = false;

    fn requests(&mut self) -> &mut VecDeque<Request<()>> {
        &mut self.requests
    }

    fn handle_event(&mut self, event: Event<'_, ()>) {
        match event {
            Event::Answer { result, .. } => self.result = Some(result),
            Event::Evicted(Eviction::Isolated) => self.eviction = Some(Error::NotServing),
            Event::Evicted(_) => self.eviction = Some(Error::Evicted),
            _ => {}
        }
    }

    fn reserve(&mut self, _: usize) {}

    fn is_open(&self) -> bool {
        self.eviction.is_none()
    }

    fn has_room(&self) -> bool {
        true
    }
}
