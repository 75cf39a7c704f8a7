//! A session with its output, as the core sees it.

use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Instant;

use bytes::{Buf, BytesMut};
use warren_core::{Event, Eviction, Limits, Peer, Request};

use crate::link::READ_BYTES;
use crate::session::{Session, close_for};
use crate::{Cause, Output};

/// How many bytes of replies a client may leave unread before the broker stops reading from it.
/// Deliveries do not count: they have their own limit, and a client must be able to finish
/// writing a large message while one is on its way to it.
const REPLY_BYTES_MAX: usize = 1024 * 1024;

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
