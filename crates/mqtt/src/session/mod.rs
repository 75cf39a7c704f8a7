//! One MQTT connection. What outlives it is a session of the core's, which numbers its packets too.

mod aliases;
mod connect;
mod deliver;
mod publish;
mod refuse;
mod subscribe;

#[cfg(test)]
mod tests;

use mqttbytes::v5::{DisconnectReasonCode as Code, PubCompReason, PubRelReason};
use mqttbytes::{PacketType, QoS};
use warren_core::{Answer, Command, Delivery, Error, Handshake, LaneId, Limits};
use warren_transport::{Cause, LOGIN_BYTES_MAX, Session};

use self::aliases::Aliases;
use self::subscribe::Subscribing;
use crate::codec::packet::{self, Acknowledgement, Framing, Packet, TOO_LARGE};
use crate::codec::primitive::VARIABLE_INTEGER_MAX;
use crate::codec::write::Response;
use crate::codec::{Version, Violation};

type Output = warren_transport::Output<Token>;
type Handled = Result<(), Violation>;

const LANE: LaneId = LaneId(0);

pub struct MqttSession {
    payload_bytes_max: usize,
    /// What a packet may hold besides.
    envelope_bytes_max: u32,
    version: Version,
    is_connected: bool,
    /// Whether its session was to outlive the connection.
    is_kept: bool,
    is_bridge: bool,
    /// Whether its acknowledgements may have reason strings.
    wants_reasons: bool,
    /// The client's own limit.
    packet_bytes_max: usize,
    /// Whether the packet that is arriving has shown a payload within the limit.
    is_payload_checked: bool,
    /// Once either end has asked for some.
    aliases: Option<Box<Aliases>>,
}

pub struct Token(Purpose);

enum Purpose {
    /// Nothing to say unless it fails.
    Step,
    Connected {
        assigned_id: Option<Box<str>>,
    },
    Published(QoS, u16),
    Subscribed(Box<Subscribing>),
    Unsubscribed(u16),
    Received(u16),
    Released(u16),
    Ping,
    Disconnected,
    Violated(Violation),
}

impl Session for MqttSession {
    type Token = Token;

    const PROTOCOL: &'static str = "MQTT";
    const FAILURE_STOPS_LANE: bool = false;
    // [MQTT-6.0.0-1]
    const TAKES_TEXT_MESSAGES: bool = false;

    fn new(limits: Limits) -> Self {
        Self {
            payload_bytes_max: limits.message_bytes_max,
            envelope_bytes_max: limits.envelope_bytes_max() as u32,
            version: Version::V3,
            is_connected: false,
            is_kept: false,
            is_bridge: false,
            wants_reasons: true,
            packet_bytes_max: VARIABLE_INTEGER_MAX,
            is_payload_checked: false,
            aliases: None,
        }
    }

    #[inline]
    fn handle_frame(&mut self, input: &[u8], out: &mut Output) -> usize {
        self.read_packet(input, out).unwrap_or_else(|violation| {
            out.wind_down(LANE, Token(Purpose::Violated(violation)));
            input.len()
        })
    }

    #[inline]
    fn handle_answer(
        &mut self,
        _: LaneId,
        Token(purpose): Token,
        result: Result<Answer, Error>,
        out: &mut Output,
    ) {
        match (purpose, result) {
            (Purpose::Published(qos, id), result) => self.acknowledge(qos, id, result, out),
            (_, Err(error)) => self.refuse_for(&error, out),
            (Purpose::Connected { assigned_id }, Ok(Answer::Session { is_resumed, received })) => {
                self.accept(assigned_id, is_resumed, &received, out);
            }
            (Purpose::Subscribed(subscribing), Ok(Answer::Each(results))) => {
                self.note_subscribed(*subscribing, &results, out);
            }
            (Purpose::Unsubscribed(id), Ok(Answer::Each(results))) => {
                self.note_unsubscribed(id, &results, out);
            }
            (Purpose::Received(id), Ok(Answer::Removed(0))) => {
                self.respond(Response::PubRel(id, PubRelReason::PacketIdentifierNotFound), out);
            }
            (Purpose::Received(id), Ok(_)) => {
                self.respond(Response::PubRel(id, PubRelReason::Success), out);
            }
            (Purpose::Released(id), Ok(Answer::Removed(0))) => {
                self.respond(Response::PubComp(id, PubCompReason::PacketIdentifierNotFound), out);
            }
            (Purpose::Released(id), Ok(_)) => {
                self.respond(Response::PubComp(id, PubCompReason::Success), out);
            }
            (Purpose::Ping, Ok(_)) => self.respond(Response::PingResp, out),
            (Purpose::Disconnected, Ok(_)) => out.close(),
            (Purpose::Violated(violation), Ok(_)) => self.refuse_violation(violation, out),
            (_, Ok(_)) => {}
        }
    }

    #[inline]
    fn handle_delivery(&mut self, delivery: &Delivery<'_>, out: &mut Output) {
        self.deliver(delivery, out);
    }

    fn handle_cancelled(&mut self, _: LaneId, _: &str, out: &mut Output) {
        self.disconnect(Code::AdministrativeAction, "a queue of the session was deleted", out);
    }

    fn handle_abandoned(&mut self, id: u16, out: &mut Output) {
        self.respond(Response::PubRel(id, PubRelReason::Success), out);
    }

    fn handle_closing(&mut self, cause: &Cause, out: &mut Output) {
        let code = match cause {
            Cause::ShuttingDown => Code::ServerShuttingDown,
            Cause::Isolated => Code::UseAnotherServer,
            Cause::TakenOver => Code::SessionTakenOver,
            Cause::LoginTimeout | Cause::Silent => Code::KeepAliveTimeout,
            Cause::Unacknowledged { .. } | Cause::Closed(_) | Cause::VhostDeleted => {
                Code::AdministrativeAction
            }
            Cause::UserDeleted => Code::NotAuthorized,
            Cause::TokenExpired => Code::MaximumConnectTime,
            Cause::TooLarge { .. } => Code::PacketTooLarge,
        };
        // A DISCONNECT may not come before the CONNACK [MQTT-3.14.0-1].
        if self.is_connected {
            self.write_disconnect(code, &cause.to_string(), out);
        }
    }
}

impl MqttSession {
    #[inline]
    fn read_packet(&mut self, input: &[u8], out: &mut Output) -> Result<usize, Violation> {
        let bytes_max = if self.is_connected { self.incoming_bytes_max() } else { LOGIN_BYTES_MAX };
        if !self.is_connected {
            if input.first().is_some_and(|first| first >> 4 != PacketType::Connect as u8) {
                return Err(Violation::protocol("the first packet is not CONNECT"));
            }
            // Known early, so that even a malformed CONNECT is refused in the client's version.
            self.version = packet::version_of(input).unwrap_or(Version::V3);
        }
        match packet::frame(input, bytes_max)? {
            Framing::Whole(kind, length) => {
                self.is_payload_checked = false;
                self.handle_packet(Packet::parse(kind, &input[..length], self.version)?, out)?;
                Ok(length)
            }
            Framing::Short(missing) => self.check_coming_payload(input, missing).map(|()| 0),
        }
    }

    #[inline]
    fn handle_packet(&mut self, packet: Packet<'_>, out: &mut Output) -> Handled {
        match packet {
            Packet::Connect(_) if self.is_connected => {
                return Err(Violation::protocol("a second CONNECT"));
            }
            Packet::Connect(connect) => self.connect(&connect, out)?,
            Packet::Publish(publish) => self.publish(&publish, out)?,
            Packet::PubAck(acknowledgement) => self.note_acknowledged(&acknowledgement, out),
            Packet::PubRec(acknowledgement) => self.note_received(&acknowledgement, out),
            Packet::PubRel(Acknowledgement { id, .. }) => {
                let release = Command::Handshake(Handshake::Released(id));
                out.ask(LANE, release, Token(Purpose::Released(id)));
            }
            Packet::PubComp(completion) => deliver::tell(Handshake::Completed(completion.id), out),
            Packet::Subscribe { id, properties, filters } => {
                self.subscribe(id, properties, &filters, out)?;
            }
            Packet::Unsubscribe { id, filters, .. } => self.unsubscribe(id, &filters, out)?,
            Packet::PingReq => out.ask(LANE, Command::Ping, Token(Purpose::Ping)),
            Packet::Disconnect(reason) => self.take_leave(&reason, out)?,
        }
        Ok(())
    }

    fn incoming_bytes_max(&self) -> usize {
        VARIABLE_INTEGER_MAX.min(self.payload_bytes_max + self.envelope_bytes_max as usize)
    }

    /// Refuses a payload that is over the limit as soon as the fields before it show its size.
    fn check_coming_payload(&mut self, start: &[u8], missing: usize) -> Handled {
        let max = self.payload_bytes_max;
        if start.len() + missing > max
            && !self.is_payload_checked
            && start[0] >> 4 == PacketType::Publish as u8
            && let Ok(Packet::Publish(publish)) =
                Packet::parse(PacketType::Publish, start, self.version)
        {
            if publish.payload.len() + missing > max {
                return Err(TOO_LARGE);
            }
            self.is_payload_checked = true;
        }
        Ok(())
    }

    #[inline]
    fn respond(&self, response: Response, out: &mut Output) {
        let start = out.wire.len();
        response.write(self.version, &mut out.wire);
        // It may not be sent [MQTT-3.1.2-24], and the client cannot go on without it.
        if out.wire.len() - start > self.packet_bytes_max {
            out.wire.truncate(start);
            out.fail("a response is larger than the client's maximum packet size");
        }
    }
}
