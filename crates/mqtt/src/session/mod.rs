//! One MQTT connection. Its subscriptions are bindings of one exclusive queue.

mod connect;
mod deliver;
mod publish;
mod subscribe;

#[cfg(test)]
mod tests;

use foldhash::{HashMap, HashSet};
use mqttbytes::v5::{
    ConnAckProperties, ConnectReturnCode, DisconnectReasonCode as Code, PubCompReason,
};
use mqttbytes::{PacketType, QoS};
use warren_core::{Answer, Command, Delivery, Error, ErrorKind, LaneId, Limits, Name};
use warren_transport::{Cause, LOGIN_BYTES_MAX, Session};

use self::connect::Acceptance;
use self::subscribe::Results;
use crate::codec::packet::{self, Framing, Packet, TOO_LARGE, UNKNOWN_VERSION};
use crate::codec::primitive::VARIABLE_INTEGER_MAX;
use crate::codec::write::Response;
use crate::codec::{Version, Violation};

type Output = warren_transport::Output<Token>;
type Handled = Result<(), Violation>;

const LANE: LaneId = LaneId(0);
/// What a packet may hold besides the largest payload: the longest topic, and properties.
const PACKET_OVERHEAD_MAX: usize = 128 * 1024;

pub struct MqttSession {
    limits: Limits,
    version: Version,
    is_connected: bool,
    client_id: Name,
    /// The client's own limits.
    receive_max: u16,
    packet_bytes_max: usize,

    /// Whether the packet that is arriving has shown a payload within the limit.
    is_payload_checked: bool,
    topic_aliases: HashMap<u16, Name>,
    /// The identifiers of QoS 2 messages that were taken, until the client releases them.
    unreleased: HashSet<u16>,

    has_queue: bool,
    results: Results,
    /// The core's delivery tag for each packet identifier that awaits its PUBACK.
    in_flight: HashMap<u16, u64>,
    last_packet_id: u16,
}

pub struct Token(Purpose);

enum Purpose {
    /// Nothing to say unless it fails.
    Step,
    Connected(Box<Acceptance>),
    Published(QoS, u16),
    Subscribed(subscribe::Part),
    Unsubscribed {
        completes: Option<u16>,
    },
    Released(u16, PubCompReason),
    Ping,
    Disconnected,
    Violated(Violation),
}

impl Session for MqttSession {
    type Token = Token;

    const PROTOCOL: &'static str = "MQTT";
    const FAILURE_STOPS_LANE: bool = false;

    fn new(limits: Limits) -> Self {
        Self {
            limits,
            version: Version::V3,
            is_connected: false,
            client_id: Name::default(),
            receive_max: u16::MAX,
            packet_bytes_max: VARIABLE_INTEGER_MAX,
            is_payload_checked: false,
            topic_aliases: HashMap::default(),
            unreleased: HashSet::default(),
            has_queue: false,
            results: Results::default(),
            in_flight: HashMap::default(),
            last_packet_id: 0,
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
            (Purpose::Subscribed(part), result) => self.note_subscribed(part, &result, out),
            (Purpose::Unsubscribed { completes }, result) => {
                self.note_unsubscribed(completes, &result, out)
            }
            (_, Err(error)) => self.refuse_for(&error, out),
            (Purpose::Step, Ok(_)) => {}
            (Purpose::Connected(acceptance), Ok(_)) => self.accept(&acceptance, out),
            (Purpose::Released(id, reason), Ok(_)) => {
                self.respond(Response::PubComp(id, reason), out)
            }
            (Purpose::Ping, Ok(_)) => self.respond(Response::PingResp, out),
            (Purpose::Disconnected, Ok(_)) => out.close(),
            (Purpose::Violated(violation), Ok(_)) => self.refuse_violation(violation, out),
        }
    }

    #[inline]
    fn handle_delivery(&mut self, delivery: &Delivery<'_>, out: &mut Output) {
        self.deliver(delivery, out);
    }

    fn handle_cancelled(&mut self, _: LaneId, _: &str, out: &mut Output) {
        self.disconnect(Code::AdministrativeAction, "the session's queue was deleted", out);
    }

    fn handle_closing(&mut self, cause: &Cause, out: &mut Output) {
        let code = match cause {
            Cause::ShuttingDown => Code::ServerShuttingDown,
            Cause::TakenOver => Code::SessionTakenOver,
            Cause::LoginTimeout | Cause::Silent => Code::KeepAliveTimeout,
            Cause::Unacknowledged { .. } => Code::AdministrativeAction,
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
            Packet::PubAck(acknowledgement) => self.settle(&acknowledgement, out),
            Packet::PubRel(release) => self.release(release.id, out),
            Packet::PubRec(_) | Packet::PubComp(_) => {
                return Err(Violation::protocol("nothing was sent at QoS 2"));
            }
            Packet::Subscribe { id, properties, filters } => {
                self.subscribe(id, properties, &filters, out)?;
            }
            Packet::Unsubscribe { id, filters, .. } => self.unsubscribe(id, &filters, out),
            Packet::PingReq => out.ask(LANE, Command::Ping, Token(Purpose::Ping)),
            Packet::Disconnect(reason) => {
                if reason.code.is_none_or(|code| code == Code::NormalDisconnection as u8) {
                    out.tell(LANE, Command::SetWill(None), Token(Purpose::Step));
                }
                out.wind_down(LANE, Token(Purpose::Disconnected));
            }
        }
        Ok(())
    }

    fn incoming_bytes_max(&self) -> usize {
        VARIABLE_INTEGER_MAX.min(self.limits.message_bytes_max + PACKET_OVERHEAD_MAX)
    }

    /// Refuses a payload that is over the limit as soon as the fields before it show its size.
    fn check_coming_payload(&mut self, start: &[u8], missing: usize) -> Handled {
        let max = self.limits.message_bytes_max;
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

    fn refuse_violation(&self, violation: Violation, out: &mut Output) {
        let Violation(code, text) = violation;
        if self.is_connected {
            return self.disconnect(code, text, out);
        }
        let code = match code {
            _ if violation == UNKNOWN_VERSION => ConnectReturnCode::UnsupportedProtocolVersion,
            Code::MalformedPacket => ConnectReturnCode::MalformedPacket,
            Code::PacketTooLarge => ConnectReturnCode::PacketTooLarge,
            Code::TopicNameInvalid => ConnectReturnCode::TopicNameInvalid,
            Code::RetainNotSupported => ConnectReturnCode::RetainNotSupported,
            _ => ConnectReturnCode::ProtocolError,
        };
        self.refuse_connection(code, text, out);
    }

    fn refuse_for(&self, error: &Error, out: &mut Output) {
        let (before, after) = match (error, error.kind()) {
            (Error::LoginRefused(_) | Error::NoSuchVhost(_), _) => {
                (ConnectReturnCode::BadUserNamePassword, Code::NotAuthorized)
            }
            (_, ErrorKind::Unauthenticated | ErrorKind::Forbidden) => {
                (ConnectReturnCode::NotAuthorized, Code::NotAuthorized)
            }
            (Error::TooLong { .. }, _) => {
                (ConnectReturnCode::TopicNameInvalid, Code::TopicNameInvalid)
            }
            (_, ErrorKind::TooLarge) => (ConnectReturnCode::PacketTooLarge, Code::PacketTooLarge),
            _ => (ConnectReturnCode::ServerUnavailable, Code::ImplementationSpecificError),
        };
        if self.is_connected {
            self.disconnect(after, &error.to_string(), out);
        } else {
            self.refuse_connection(before, &error.to_string(), out);
        }
    }

    fn refuse_connection(&self, code: ConnectReturnCode, text: &str, out: &mut Output) {
        let properties =
            ConnAckProperties { reason_string: self.reason(text), ..ConnAckProperties::new() };
        self.respond(Response::ConnAck(code, Box::new(properties)), out);
        out.fail(text);
    }

    fn disconnect(&self, code: Code, text: &str, out: &mut Output) {
        self.write_disconnect(code, text, out);
        out.fail(text);
    }

    fn write_disconnect(&self, code: Code, text: &str, out: &mut Output) {
        self.respond(Response::Disconnect(code, self.reason(text)), out);
    }

    /// A reason string, unless it would take its packet over the client's limit [MQTT-3.14.2-3].
    fn reason(&self, text: &str) -> Option<String> {
        const BYTES_MAX: usize = 512;
        const REST_OF_PACKET: usize = 16;
        let text = &text[..text.floor_char_boundary(BYTES_MAX)];
        (text.len() + REST_OF_PACKET <= self.packet_bytes_max).then(|| text.into())
    }
}
