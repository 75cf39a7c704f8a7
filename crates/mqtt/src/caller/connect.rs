//! From CONNECT to CONNACK.

use bytes::BytesMut;
use mqttbytes::{QoS, v4, v5};
use warren_transport::{Complaint, Dialogue, Greeting};

use super::MqttCaller;
use super::publish::Outbox;
use crate::codec::Version;

/// In the protocol's level, as Mosquitto has introduced.
const BRIDGE_BIT: u8 = 0x80;
const PROTOCOL_NAME: &[u8] = b"MQTT";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Dialect {
    V5,
    /// 3.1.1, with a request for no echo, and for the retain flag as published.
    Bridge,
    V3,
}

/// Whom to call as. No text in it is longer than a string of the protocol.
#[derive(Clone, Debug)]
pub struct MqttCall {
    pub dialect: Dialect,
    pub client_id: String,
    /// A user and its password.
    pub login: Option<(String, String)>,
    /// Asks for a session that starts and ends with the connection.
    pub is_clean: bool,
    /// 0 for none.
    pub keep_alive: u16,
    /// How many deliveries may be unsettled. Only version 5 can say so.
    pub receive_max: u16,
    /// Whether this session may have published at QoS 2, or is going to.
    pub publishes_exactly_once: bool,
}

impl MqttCaller {
    pub fn start(call: MqttCall, dialogue: &mut Dialogue) -> Self {
        let MqttCall { dialect, client_id, login, is_clean: clean_session, keep_alive, .. } = call;
        let mut packet = BytesMut::new();
        if dialect == Dialect::V5 {
            let properties = Some(v5::ConnectProperties {
                session_expiry_interval: (!clean_session).then_some(u32::MAX),
                receive_maximum: Some(call.receive_max),
                max_packet_size: None,
                topic_alias_max: None,
                request_response_info: None,
                request_problem_info: None,
                user_properties: vec![],
                authentication_method: None,
                authentication_data: None,
            });
            let login = login.map(|(user, password)| v5::Login::new(user, password));
            v5::Connect {
                keep_alive,
                clean_session,
                login,
                properties,
                ..v5::Connect::new(client_id)
            }
            .write(&mut packet)
        } else {
            let login = login.map(|(user, password)| v4::Login::new(user, password));
            v4::Connect { keep_alive, clean_session, login, ..v4::Connect::new(client_id) }
                .write(&mut packet)
        }
        .expect("three strings are far shorter than a packet may be");
        if dialect == Dialect::Bridge
            && let Some(name) =
                packet.windows(PROTOCOL_NAME.len()).position(|it| it == PROTOCOL_NAME)
        {
            packet[name + PROTOCOL_NAME.len()] |= BRIDGE_BIT;
        }
        dialogue.wire.extend_from_slice(&packet);
        let version = if dialect == Dialect::V5 { Version::V5 } else { Version::V3 };
        let outbox = Outbox::new(version, call.publishes_exactly_once);
        let (requests, last_tag, unsettled, pings_unanswered, is_leaving) = Default::default();
        Self {
            dialect,
            keep_alive,
            outbox,
            requests,
            last_tag,
            unsettled,
            pings_unanswered,
            is_leaving,
        }
    }

    pub(super) fn note_connected(
        &mut self,
        packet: &[u8],
        dialogue: &mut Dialogue,
    ) -> Result<(), Complaint> {
        let refused = |why: String| Complaint::of(format!("the login was refused: {why}"));
        let malformed = || Complaint::of("the broker's CONNACK is malformed");
        // A broker that lacks version 5 answers in its own.
        let is_resumed = if let [_, 2, _, _] = packet {
            let Ok(v4::Packet::ConnAck(answer)) = v4::read(&mut packet.into(), packet.len()) else {
                let is_of_version =
                    packet[3] == v5::ConnectReturnCode::UnsupportedProtocolVersion as u8;
                return Err(if is_of_version {
                    Complaint::WrongVersion
                } else {
                    refused(format!("{:#04x}", packet[3]))
                });
            };
            match answer.code {
                v4::ConnectReturnCode::Success => answer.session_present,
                v4::ConnectReturnCode::RefusedProtocolVersion => {
                    return Err(Complaint::WrongVersion);
                }
                code => return Err(refused(format!("{code:?}"))),
            }
        } else {
            let Ok(v5::Packet::ConnAck(answer)) = v5::read(&mut packet.into(), packet.len()) else {
                return Err(malformed());
            };
            let terms = answer.properties.unwrap_or_else(v5::ConnAckProperties::new);
            match (answer.code, &terms.reason_string) {
                (v5::ConnectReturnCode::Success, _) => {}
                (v5::ConnectReturnCode::UnsupportedProtocolVersion, _) => {
                    return Err(Complaint::WrongVersion);
                }
                (code, Some(text)) => return Err(refused(format!("{code:?} ({text})"))),
                (code, None) => return Err(refused(format!("{code:?}"))),
            }
            self.keep_alive = terms.server_keep_alive.unwrap_or(self.keep_alive);
            let limits = &mut self.outbox.limits;
            limits.qos = terms
                .max_qos
                .map_or(Ok(QoS::ExactlyOnce), mqttbytes::qos)
                .map_err(|_| malformed())?;
            limits.may_retain = terms.retain_available != Some(0);
            terms.receive_max.inspect(|&count| limits.in_flight = count.max(1).into());
            terms
                .max_packet_size
                .inspect(|&bytes| limits.packet_bytes = limits.packet_bytes.min(bytes as usize));
            answer.session_present
        };
        if is_resumed {
            self.outbox.release_forgotten(&mut dialogue.wire);
        }
        dialogue.greeting =
            Some(Greeting { name: None, echoes: self.dialect == Dialect::V3, is_resumed });
        Ok(())
    }
}
