use bytes::BytesMut;
use mqttbytes::{PacketType, QoS, v4, v5};
use warren_mqtt::codec::packet::{self, Acknowledgement, Framing, Packet, Publish};
use warren_mqtt::codec::properties::{Properties, Property};
use warren_mqtt::codec::{FIRST_FAILURE_CODE, Version, Violation};

use super::{Dialect, Heard, Listener, Part, QUEUE_EXPIRY_MS};
use crate::{Error, Result};

/// It sends no ping, and some brokers refuse a client that never means to.
const KEEP_ALIVE: u16 = u16::MAX;
const WRITES: &str = "the packet is short";

pub(super) struct Mqtt {
    version: Version,
    qos: QoS,
    is_retained: bool,
    properties: Vec<u8>,
    filter: Option<String>,
    receive_max: u16,
}

impl Mqtt {
    pub(super) fn start(part: &Part, out: &mut BytesMut) -> Result<Self> {
        let (address, id) = (&part.address, &part.name);
        let publishing = part.publishing.clone().unwrap_or_default();
        let qos = if part.is_acknowledged() { QoS::AtLeastOnce } else { QoS::AtMostOnce };
        let user = match address.vhost.as_str() {
            "/" => address.user.clone(),
            vhost => format!("{vhost}:{}", address.user),
        };
        let is_kept = part.subscription.is_some() && part.is_durable();
        let (keep_alive, clean_session, password) =
            (KEEP_ALIVE, !is_kept, address.password.clone());
        let written = if part.is_mqtt5 {
            let properties = Some(v5::ConnectProperties {
                session_expiry_interval: is_kept.then_some(QUEUE_EXPIRY_MS / 1000),
                // As in 3.1.1. Some brokers drop what a lower one holds back.
                receive_maximum: None,
                max_packet_size: None,
                topic_alias_max: None,
                request_response_info: None,
                request_problem_info: None,
                user_properties: vec![],
                authentication_method: None,
                authentication_data: None,
            });
            let login = Some(v5::Login::new(user, password));
            let last_will =
                publishing.will.map(|(topic, body)| v5::LastWill::new(topic, body, qos, false));
            v5::Connect {
                keep_alive,
                clean_session,
                login,
                last_will,
                properties,
                ..v5::Connect::new(id)
            }
            .write(out)
        } else {
            let login = Some(v4::Login::new(user, password));
            let last_will =
                publishing.will.map(|(topic, body)| v4::LastWill::new(topic, body, qos, false));
            v4::Connect { keep_alive, clean_session, login, last_will, ..v4::Connect::new(id) }
                .write(out)
        };
        written.map_err(|error| Error::of(format!("cannot write a CONNECT: {error:?}")))?;

        let mut properties = vec![];
        for (name, value) in publishing.headers {
            Property::User((&name, &value)).write(&mut properties);
        }
        let filter = part.own_queue().map(|(queue, topics)| match topics.is_shared {
            true => format!("$share/{queue}/{}", topics.filter),
            false => topics.filter.clone(),
        });
        Ok(Self {
            version: if part.is_mqtt5 { Version::V5 } else { Version::V3 },
            qos,
            is_retained: publishing.is_retained,
            properties,
            filter,
            receive_max: u16::MAX,
        })
    }

    fn note_connected(&mut self, packet: &[u8]) -> Result<()> {
        let refused =
            |code: &dyn std::fmt::Debug| Err(Error::of(format!("the login was refused: {code:?}")));
        let (mut packet, max) = (BytesMut::from(packet), packet.len());
        if self.version == Version::V5 {
            let Ok(v5::Packet::ConnAck(answer)) = v5::read(&mut packet, max) else {
                return refused(&packet);
            };
            self.receive_max = answer.properties.and_then(|it| it.receive_max).unwrap_or(u16::MAX);
            if answer.code == v5::ConnectReturnCode::Success {
                Ok(())
            } else {
                refused(&answer.code)
            }
        } else {
            let Ok(v4::Packet::ConnAck(answer)) = v4::read(&mut packet, max) else {
                return refused(&packet);
            };
            if answer.code == v4::ConnectReturnCode::Success {
                Ok(())
            } else {
                refused(&answer.code)
            }
        }
    }
}

impl Dialect for Mqtt {
    fn receive(&mut self, input: &[u8], out: &mut BytesMut, hear: Listener<'_>) -> Result<usize> {
        let malformed = |Violation(_, text)| Error::of(format!("the answer is not MQTT: {text}"));
        let Framing::Whole(kind, length) = packet::frame(input, usize::MAX).map_err(malformed)?
        else {
            return Ok(0);
        };
        let bytes = &input[..length];
        match kind {
            PacketType::ConnAck => {
                self.note_connected(bytes)?;
                match (&self.filter, self.version) {
                    (Some(filter), Version::V5) => {
                        let subscribe =
                            v5::Subscribe { pkid: 1, ..v5::Subscribe::new(filter, self.qos) };
                        subscribe.write(out).expect(WRITES);
                    }
                    (Some(filter), _) => {
                        let subscribe =
                            v4::Subscribe { pkid: 1, ..v4::Subscribe::new(filter, self.qos) };
                        subscribe.write(out).expect(WRITES);
                    }
                    (None, _) => hear(Heard::Ready),
                }
            }
            PacketType::SubAck => match bytes[length - 1] {
                code if code == self.qos as u8 => hear(Heard::Ready),
                code => {
                    return Err(Error::of(format!("the subscription got the code {code:#04x}")));
                }
            },
            // All before the ping has been read, so nothing is cut off.
            PacketType::PingResp => {
                v4::Disconnect.write(out).expect(WRITES);
                hear(Heard::Farewell);
            }
            _ => match Packet::parse(kind, bytes, self.version).map_err(malformed)? {
                Packet::Publish(publish) => {
                    hear(Heard::Message(publish.payload));
                    if publish.qos != QoS::AtMostOnce {
                        v4::PubAck::new(publish.id).write(out).expect(WRITES);
                    }
                }
                Packet::PubAck(Acknowledgement { reason, .. }) => match reason.code.unwrap_or(0) {
                    ..FIRST_FAILURE_CODE => hear(Heard::Confirmed(1)),
                    code => return Err(Error::of(format!("a message got the code {code:#04x}"))),
                },
                Packet::Disconnect(reason) => {
                    let code = reason.code.unwrap_or(0);
                    return Err(Error::of(format!("disconnected with the code {code:#04x}")));
                }
                other => return Err(Error::of(format!("the broker sent {other:?}"))),
            },
        }
        Ok(length)
    }

    fn publish(&mut self, sequence: u32, topic: &str, payload: &[u8], out: &mut BytesMut) {
        let (retain, properties) = (self.is_retained, Properties(&self.properties));
        let (id, qos) = ((sequence % u32::from(u16::MAX)) as u16 + 1, self.qos);
        Publish { duplicate: false, qos, retain, topic, id, properties, payload }
            .write(self.version, out);
    }

    fn take_leave(&mut self, out: &mut BytesMut) {
        v4::PingReq.write(out).expect(WRITES);
    }

    fn in_flight_max(&self) -> u16 {
        self.receive_max.max(1)
    }
}
