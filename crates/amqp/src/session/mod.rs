//! One AMQP connection. Each of its channels is a lane of the core.

mod channel;
mod content;
mod declare;
mod handshake;
mod reply;

#[cfg(test)]
mod tests;

use foldhash::HashSet;
use warren_core::{
    Answer, Broker, Command, Delivery, Error, FewMap, LaneId, LaneMode, Limits, NAME_PARAMETER,
    Shortage, Table, Value,
};
use warren_transport::{Cause, LOGIN_BYTES_MAX, Session};

use self::channel::Channel;
use self::handshake::Stage;
use self::reply::{HeldConfirm, Reply, Token};
use crate::codec::field::LongBytes;
use crate::codec::field::ShortBytes;
use crate::codec::frame::{Frame, write_method};
use crate::codec::method::Method;
use crate::delivery::Remarks;
use crate::exception::{
    CHANNEL_ERROR, COMMAND_INVALID, CONNECTION_FORCED, Exception, FRAME_ERROR, NOT_ALLOWED,
    PRECONDITION_FAILED, RESOURCE_ERROR, UNEXPECTED_FRAME, bad_frame,
};

type Output = warren_transport::Output<Token>;
type Handled = Result<(), Box<Exception>>;

/// Channel 0 speaks for the whole connection.
const CONNECTION: u16 = 0;
/// Up to this size, a message is not worth a look at all the channels.
const SMALL_MESSAGE_BYTES: u64 = 16 << 10;

pub struct AmqpSession {
    limits: Limits,
    stage: Stage,
    frame_max: usize,
    channel_max: u16,
    /// The broker's until they are sent, and then the client's until the core is told of them.
    properties: Table,
    /// Whether the client understands a `basic.cancel` from the broker.
    takes_cancel_notices: bool,
    takes_blocked_notices: bool,
    /// Whether the client expects every prefetch limit to be the channel's.
    shares_prefetch: bool,
    channels: FewMap<u16, Box<Channel>>,
    /// Channels that the client closed earlier in the same read. Its threads may have raced, so
    /// frames that follow on them are not held against it.
    just_closed: HashSet<u16>,
    held_confirm: Option<HeldConfirm>,
}

impl Session for AmqpSession {
    type Token = Token;

    const PROTOCOL: &'static str = "AMQP";
    const FAILURE_STOPS_LANE: bool = true;

    fn new(limits: Limits) -> Self {
        Self {
            limits,
            stage: Stage::ProtocolHeader,
            frame_max: LOGIN_BYTES_MAX,
            channel_max: 0,
            properties: Table::default(),
            takes_cancel_notices: false,
            takes_blocked_notices: false,
            shares_prefetch: false,
            channels: FewMap::default(),
            just_closed: HashSet::default(),
            held_confirm: None,
        }
    }

    fn meet(&mut self, broker: &Broker) {
        self.properties.push(NAME_PARAMETER, Value::Text(broker.name()));
    }

    #[inline]
    fn handle_frame(&mut self, input: &[u8], out: &mut Output) -> usize {
        if self.stage == Stage::ProtocolHeader {
            return self.handle_protocol_header(input, out);
        }
        // Some clients count only the payload against frame-max, and RabbitMQ lets them.
        let (channel, handled, length) = match Frame::parse(input, self.frame_max) {
            Ok(None) => return 0,
            Ok(Some((channel, frame, length))) => {
                (channel, self.route(channel, frame, out), length)
            }
            Err(error) => (CONNECTION, Err(bad_frame(error, self.frame_max)), input.len()),
        };
        if let Err(exception) = handled {
            self.raise(channel, exception, out);
        }
        if length == input.len() {
            self.just_closed.clear();
        }
        length
    }

    #[inline]
    fn handle_answer(
        &mut self,
        lane: LaneId,
        token: Token,
        result: Result<Answer, Error>,
        out: &mut Output,
    ) {
        self.reply(lane.0, token, result, out);
    }

    #[inline]
    fn handle_delivery(&mut self, delivery: &Delivery<'_>, out: &mut Output) {
        let &Delivery { lane, consumer, tag, redelivered, message, stamp, marks, .. } = delivery;
        let remarks = Remarks { stamp, is_retained: marks.is_retained() };
        self.write_message(lane.0, message, remarks, out, |exchange, key, wire| {
            let key = ShortBytes::cut_from(key);
            let deliver = Method::BasicDeliver { consumer, tag, redelivered, exchange, key };
            write_method(lane.0, &deliver, wire);
        });
    }

    fn handle_cancelled(&mut self, lane: LaneId, consumer: &str, out: &mut Output) {
        if self.takes_cancel_notices {
            write_method(lane.0, &Method::BasicCancel { consumer, no_wait: true }, &mut out.wire);
        }
    }

    fn handle_timed_out(&mut self, LaneId(number): LaneId, timeout_ms: u64, out: &mut Output) {
        if self.channels.get(&number).is_some_and(|channel| channel.is_listening()) {
            let detail = format!(
                "delivery acknowledgement on channel {number} timed out. \
                 Timeout value used: {timeout_ms} ms"
            );
            self.raise(number, PRECONDITION_FAILED.because(detail), out);
        }
    }

    fn handle_blocked(&mut self, shortage: Option<Shortage>, out: &mut Output) {
        if self.takes_blocked_notices {
            let reason = shortage.map(|shortage| shortage.to_string());
            let notice = match &reason {
                Some(reason) => Method::ConnectionBlocked { reason },
                None => Method::ConnectionUnblocked {},
            };
            write_method(CONNECTION, &notice, &mut out.wire);
        }
    }

    fn handle_closing(&mut self, cause: &Cause, out: &mut Output) {
        let code =
            if matches!(cause, Cause::TooLarge { .. }) { FRAME_ERROR } else { CONNECTION_FORCED };
        if self.stage != Stage::ProtocolHeader {
            reply::write_connection_close(&code.because(cause), out);
        }
    }

    fn write_heartbeat(&mut self, out: &mut Output) {
        Frame::Heartbeat.write(CONNECTION, &mut out.wire);
    }

    fn end_batch(&mut self, out: &mut Output) {
        self.release_confirm(out);
    }
}

impl AmqpSession {
    #[inline]
    fn route(&mut self, number: u16, frame: Frame<'_>, out: &mut Output) -> Handled {
        if self.just_closed.contains(&number) {
            match frame {
                Frame::Method(Method::ChannelOpen { .. }) => _ = self.just_closed.remove(&number),
                Frame::Method(Method::ChannelClose { .. }) => {
                    let close_ok = Reply::With(&Method::ChannelCloseOk {});
                    out.ask(LaneId(number), Command::Barrier, close_ok.into());
                    return Ok(());
                }
                _ => return Ok(()),
            }
        } else if number != CONNECTION
            && matches!(frame, Frame::Method(Method::ChannelClose { .. }))
        {
            self.just_closed.insert(number);
        }
        let Frame::Method(method) = frame else { return self.route_content(number, frame, out) };
        let id = method.id();
        let handled = match (number, method) {
            (CONNECTION, method) => self.handle_connection_method(method, out),
            (_, Method::ChannelOpen { .. }) => self.open_channel(number, out),
            (_, Method::ChannelCloseOk {}) => self.forget_channel(number),
            (_, method) => self.channel(number).and_then(|it| it.handle_method(method, out)),
        };
        handled.map_err(|exception| exception.caused_by(id))
    }

    #[inline]
    fn route_content(&mut self, number: u16, frame: Frame<'_>, out: &mut Output) -> Handled {
        match (number, frame) {
            (CONNECTION, Frame::Heartbeat) => Ok(()),
            (CONNECTION, _) => Err(UNEXPECTED_FRAME.because("content on channel 0")),
            (_, Frame::Header { body_bytes, properties }) => {
                let limits = self.limits;
                self.channel(number)?.handle_header(body_bytes, properties, &limits, out)?;
                let is_small =
                    body_bytes.saturating_add(properties.len() as u64) <= SMALL_MESSAGE_BYTES;
                if is_small { Ok(()) } else { self.check_unfinished() }
            }
            (_, Frame::Body(bytes)) => self.channel(number)?.handle_body(bytes, out),
            _ => Err(UNEXPECTED_FRAME.because("heartbeat on a channel other than 0")),
        }
    }

    /// Each channel could hold all but the last byte of a body, for as long as it likes.
    fn check_unfinished(&self) -> Handled {
        let largest = self.limits.message_bytes_max + self.limits.properties_bytes_max as usize;
        let max = (self.limits.memory_bytes_max / 4).max(4 * largest);
        if self.channels.iter().map(|(_, it)| it.arriving_bytes()).sum::<usize>() > max {
            let detail = format!("unfinished messages are larger than the limit of {max} bytes");
            return Err(RESOURCE_ERROR.because(detail));
        }
        Ok(())
    }

    #[inline]
    fn channel(&mut self, number: u16) -> Result<&mut Channel, Box<Exception>> {
        let channel = self.channels.get_mut(&number).map(Box::as_mut);
        channel.ok_or_else(|| CHANNEL_ERROR.because("expected 'channel.open'"))
    }

    fn open_channel(&mut self, number: u16, out: &mut Output) -> Handled {
        if self.stage != Stage::Open {
            return Err(COMMAND_INVALID.because("the connection is not open"));
        }
        if self.channels.contains_key(&number) {
            return Err(CHANNEL_ERROR.because("second 'channel.open' seen"));
        }
        // RabbitMQ limits how many there are, and not their numbers.
        if self.channels.len() >= self.channel_max.into() {
            let max = self.channel_max;
            return Err(NOT_ALLOWED.because(format!(
                "number of channels opened ({max}) has reached the negotiated channel_max ({max})"
            )));
        }
        self.channels.insert(number, Box::new(Channel::new(number, self.shares_prefetch)));
        let reply = Reply::With(&Method::ChannelOpenOk { reserved: LongBytes(b"") });
        out.ask(LaneId(number), Command::OpenLane(LaneMode::default()), reply.into());
        Ok(())
    }

    /// When both ends close a channel at once, the client's `close-ok` comes after it is gone.
    fn forget_channel(&mut self, number: u16) -> Handled {
        if self.channels.get(&number).is_some_and(|channel| !channel.is_close_sent()) {
            return Err(COMMAND_INVALID.because("unexpected 'channel.close-ok'"));
        }
        self.channels.remove(&number);
        Ok(())
    }

    /// Reports an exception, in its turn after the answers to what the client sent before.
    #[cold]
    fn raise(&mut self, number: u16, exception: Box<Exception>, out: &mut Output) {
        match self.channels.get_mut(&number) {
            Some(channel) if exception.is_soft() => {
                channel.stop_listening();
                out.ask(LaneId(number), Command::CloseLane, Reply::Raise(exception).into());
            }
            _ => out.wind_down(LaneId(CONNECTION), Reply::Raise(exception).into()),
        }
    }
}
