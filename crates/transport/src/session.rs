//! The contract between the driver and an adapter.

use warren_core::{Answer, Broker, Delivery, Error, LaneId, Limits, Shortage};

use crate::{Cause, Output};

/// The largest frame, packet or WebSocket message that a client may send before it has logged in.
pub const LOGIN_BYTES_MAX: usize = 64 * 1024;

/// One client's protocol state. It owns no socket and reads no clock: bytes and events come in,
/// and bytes and commands go to the [`Output`].
pub trait Session: Sized + Send + 'static {
    /// What the session attaches to a command, to know what to say when it is answered.
    type Token: Send + 'static;

    const PROTOCOL: &'static str;
    /// See [`warren_core::Peer::FAILURE_STOPS_LANE`].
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

    /// See [`warren_core::Event::Cancelled`].
    fn handle_cancelled(&mut self, lane: LaneId, consumer: &str, out: &mut Output<Self::Token>);

    /// See [`warren_core::Event::Abandoned`], which only a protocol with sessions gets.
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

pub(crate) fn close_for<S: Session>(session: &mut S, cause: Cause, out: &mut Output<S::Token>) {
    session.end_batch(out);
    session.handle_closing(&cause, out);
    out.end(cause.into());
}
