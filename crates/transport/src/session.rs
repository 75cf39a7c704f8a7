//! The contract between the driver and an adapter.

use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Instant;

use bytes::{Buf, BytesMut};
use warren_core::{
    Answer, Broker, Delivery, Error, Event, Eviction, LaneId, Limits, Peer, Request, Shortage,
};

use crate::link::READ_BYTES;
use crate::{Cause, Output};

/// The largest frame, packet or WebSocket message that a client may send before it has logged in.
pub const LOGIN_BYTES_MAX: usize = 64 * 1024;

/// How many bytes of replies a client may leave unread before the broker stops reading from it.
/// Deliveries do not count: they have their own limit, and a client must be able to finish
/// writing a large message while one is on its way to it.
const REPLY_BYTES_MAX: usize = 1024 * 1024;

/// One client's protocol state. It owns no socket and reads no clock: bytes and events come in,
/// and bytes and commands go to the [`Output`].
pub trait Session: Sized + Send + 'static {
    /// What the session attaches to a command, to know what to say when it is answered.
    type Token: Send + 'static;

    const PROTOCOL: &'static str;
    /// See [`Peer::FAILURE_STOPS_LANE`].
    const FAILURE_STOPS_LANE: bool;
    /// Whether its bytes may come in WebSocket text messages.
    const TAKES_TEXT_MESSAGES: bool = true;

    fn new(limits: Limits) -> Self;

    /// Comes first, for a protocol in which the broker says who it is before a login.
    fn meet(&mut self, _broker: &Broker) {}

    /// The largest WebSocket message that may carry a message within the limits.
    fn websocket_bytes_max(limits: &Limits) -> usize {
        let framing = limits.message_bytes_max / 256;
        limits.message_bytes_max + framing + limits.envelope_bytes_max()
    }

    /// Handles the frame at the start of `input` and returns its length, or 0 if it is not all
    /// there. In that case the next call gets the same bytes, and more.
    ///
    /// Over WebSocket the input ends where a message did.
    fn handle_frame(&mut self, input: &[u8], out: &mut Output<Self::Token>) -> usize;

    fn handle_answer(
        &mut self,
        lane: LaneId,
        token: Self::Token,
        result: Result<Answer, Error>,
        out: &mut Output<Self::Token>,
    );

    fn handle_delivery(&mut self, delivery: &Delivery<'_>, out: &mut Output<Self::Token>);

    /// A consumer's queue was deleted.
    fn handle_cancelled(&mut self, lane: LaneId, consumer: &str, out: &mut Output<Self::Token>);

    /// See [`Event::Abandoned`], which only a protocol with sessions gets.
    fn handle_abandoned(&mut self, _number: u16, _out: &mut Output<Self::Token>) {}

    /// A delivery has gone unsettled for too long. A protocol that can go on overrides this.
    fn handle_timed_out(&mut self, _: LaneId, timeout_ms: u64, out: &mut Output<Self::Token>) {
        close_for(self, Cause::Unacknowledged { timeout_ms }, out);
    }

    /// The client's publishes wait for this shortage to end, or with `None`, wait no longer.
    fn handle_blocked(&mut self, _shortage: Option<Shortage>, _out: &mut Output<Self::Token>) {}

    /// The time that was given to [`Output::set_alarm`] has come.
    fn handle_alarm(&mut self, _out: &mut Output<Self::Token>) {}

    /// The broker is about to close the connection; the session says so in its protocol.
    fn handle_closing(&mut self, cause: &Cause, out: &mut Output<Self::Token>);

    /// Nothing has been written for the time that the session's [`Heartbeat`](crate::Heartbeat)
    /// allows.
    fn write_heartbeat(&mut self, _out: &mut Output<Self::Token>) {}

    /// No more events are coming for now, so whatever was held back to be merged must be written.
    fn end_batch(&mut self, _out: &mut Output<Self::Token>) {}
}

/// A session with its output, as the core sees it.
pub(crate) struct Adapter<S: Session> {
    pub(crate) session: S,
    pub(crate) out: Output<S::Token>,
    /// How much of the unwritten output is deliveries.
    pub(crate) delivery_bytes: usize,
    /// From the last read. The next is likely to bring as many.
    last_request_count: usize,
    /// For the driver to take, and to act on when it has read what the client has sent.
    pub(crate) eviction: Option<Box<Eviction>>,
}

impl<S: Session> Adapter<S> {
    pub(crate) fn new(limits: Limits, out: Output<S::Token>) -> Self {
        Self {
            session: S::new(limits),
            out,
            delivery_bytes: 0,
            last_request_count: 0,
            eviction: None,
        }
    }

    /// Takes whole frames off `input`, about one read's worth at most. Returns true if it stopped
    /// before the session had seen all of it.
    pub(crate) fn handle_bytes(&mut self, input: &mut BytesMut) -> bool {
        let (mut rest, before) = (&input[..], self.out.requests.len());
        self.out.requests.reserve(self.last_request_count.min(input.len()));
        let is_cut_short = loop {
            if !self.out.takes_input() || input.len() - rest.len() > READ_BYTES {
                break true;
            }
            let length = self.session.handle_frame(rest, &mut self.out);
            rest = &rest[length..];
            if length == 0 || rest.is_empty() {
                break false;
            }
        };
        input.advance(input.len() - rest.len());
        self.last_request_count = self.out.requests.len() - before;
        is_cut_short
    }

    /// Moves the session's clock on, and rings its alarm if that is due.
    pub(crate) fn set_instant(&mut self, now: Instant) {
        self.out.instant = now;
        if self.out.alarm.take_if(|time| *time <= now).is_some() && self.is_open() {
            self.session.handle_alarm(&mut self.out);
        }
    }

    pub(crate) fn close_for(&mut self, cause: Cause) {
        close_for(&mut self.session, cause, &mut self.out);
    }
}

fn close_for<S: Session>(session: &mut S, cause: Cause, out: &mut Output<S::Token>) {
    session.end_batch(out);
    session.handle_closing(&cause, out);
    out.end(cause.into());
}

impl<S: Session> Peer for Adapter<S> {
    type Token = S::Token;

    const FAILURE_STOPS_LANE: bool = S::FAILURE_STOPS_LANE;

    fn requests(&mut self) -> &mut VecDeque<Request<S::Token>> {
        &mut self.out.requests
    }

    #[inline(always)]
    fn handle_event(&mut self, event: Event<'_, S::Token>) {
        let (session, out) = (&mut self.session, &mut self.out);
        match event {
            Event::Answer { lane, token, result } => {
                session.handle_answer(lane, token, result, out)
            }
            Event::Delivery(delivery) => {
                let before = out.wire.len();
                // Caught here, since unwinding through the core would drop the message.
                match catch_unwind(AssertUnwindSafe(|| session.handle_delivery(&delivery, out))) {
                    Ok(()) => self.delivery_bytes += out.wire.len() - before,
                    Err(_) => out.abandon(),
                }
            }
            Event::Cancelled { lane, consumer } => session.handle_cancelled(lane, consumer, out),
            Event::TimedOut { lane, timeout_ms } => session.handle_timed_out(lane, timeout_ms, out),
            Event::Abandoned { number, .. } => session.handle_abandoned(number, out),
            Event::Blocked(shortage) => session.handle_blocked(shortage, out),
            Event::Evicted(eviction) => self.eviction = Some(Box::new(eviction)),
        }
    }

    fn reserve(&mut self, bytes: usize) {
        self.out.wire.reserve(bytes);
    }

    fn is_open(&self) -> bool {
        self.out.ending.is_none()
    }

    fn has_room(&self) -> bool {
        self.out.wire.len() < self.delivery_bytes + REPLY_BYTES_MAX
    }
}
