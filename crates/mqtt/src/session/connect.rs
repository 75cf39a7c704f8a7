//! From CONNECT to CONNACK.

use std::sync::Arc;
use std::time::Duration;

use mqttbytes::v5::{ConnAckProperties, ConnectReturnCode};
use warren_core::{Command, Credentials, DEFAULT_VHOST, GeneratedName};
use warren_transport::Heartbeat;

use super::publish::TOPIC_ALIAS_MAX;
use super::{Handled, LANE, MqttSession, Output, Purpose, Token};
use crate::codec::Version;
use crate::codec::packet::Connect;
use crate::codec::properties::Property;
use crate::codec::write::Response;

/// The id is part of the name of the session's queue, and so of each of its bindings.
const CLIENT_ID_BYTES_MAX: usize = 1024;

/// What the CONNACK must answer.
pub(super) struct Acceptance {
    is_id_assigned: bool,
    asked_to_be_kept: bool,
}

impl MqttSession {
    pub(super) fn connect(&mut self, connect: &Connect<'_>, out: &mut Output) -> Handled {
        let is_id_assigned = connect.client_id.is_empty();
        let mut acceptance = Acceptance { is_id_assigned, asked_to_be_kept: false };
        let bad_id = ConnectReturnCode::ClientIdentifierNotValid;
        let mut refusal = if connect.client_id.len() > CLIENT_ID_BYTES_MAX {
            Some((bad_id, "the client id is longer than 1024 bytes"))
        } else if is_id_assigned && !connect.clean_start && self.version == Version::V3 {
            Some((bad_id, "a kept session needs an id"))
        } else {
            None
        };
        for property in connect.properties.iter() {
            match property {
                Property::ReceiveMaximum(count) => self.receive_max = count,
                Property::MaximumPacketSize(bytes) => {
                    self.packet_bytes_max = self.packet_bytes_max.min(bytes as usize);
                }
                Property::SessionExpiry(seconds) => acceptance.asked_to_be_kept = seconds > 0,
                Property::AuthenticationMethod(_) => {
                    let code = ConnectReturnCode::BadAuthenticationMethod;
                    refusal = Some((code, "no authentication method is supported"));
                }
                _ => {}
            }
        }
        if let Some((code, text)) = refusal {
            self.refuse_connection(code, text, out);
            return Ok(());
        }

        let will = connect.will.as_ref().map(|will| self.message(will, out)).transpose()?;
        self.client_id = match connect.client_id {
            "" => GeneratedName::with_prefix("").name(),
            id => id.into(),
        };
        let (vhost, credentials) = login(connect);
        for command in [
            Command::LogIn(credentials),
            Command::Enter { vhost: vhost.into(), or_default: false },
            Command::Claim(self.client_id.clone()),
        ] {
            out.tell(LANE, command, Token(Purpose::Step));
        }
        let connected = Token(Purpose::Connected(Box::new(acceptance)));
        out.ask(LANE, Command::SetWill(will.map(Arc::new)), connected);
        out.pause();

        // One and a half times the keep-alive [MQTT-3.1.2-22].
        let silence = Duration::from_millis(u64::from(connect.keep_alive) * 1500);
        out.set_heartbeat(Heartbeat {
            send_after: None,
            expect_within: (!silence.is_zero()).then_some(silence),
        });
        Ok(())
    }

    pub(super) fn accept(&mut self, acceptance: &Acceptance, out: &mut Output) {
        let properties = ConnAckProperties {
            assigned_client_identifier: acceptance
                .is_id_assigned
                .then(|| self.client_id.to_string()),
            // A session ends with its connection.
            session_expiry_interval: acceptance.asked_to_be_kept.then_some(0),
            max_packet_size: u32::try_from(self.incoming_bytes_max()).ok(),
            topic_alias_max: Some(TOPIC_ALIAS_MAX),
            retain_available: Some(0),
            shared_subscription_available: Some(0),
            ..ConnAckProperties::new()
        };
        self.respond(Response::ConnAck(ConnectReturnCode::Success, Box::new(properties)), out);
        self.is_connected = true;
        out.resume();
    }
}

/// A user name may start with a vhost and a colon.
fn login<'a>(connect: &Connect<'a>) -> (&'a str, Option<Box<Credentials>>) {
    if connect.user.is_none() && connect.password.is_none() {
        return (DEFAULT_VHOST, None);
    }
    let name = connect.user.unwrap_or_default();
    let (vhost, user) = name.rsplit_once(':').unwrap_or((DEFAULT_VHOST, name));
    let password = connect.password.unwrap_or_default().to_vec();
    (vhost, Some(Box::new(Credentials { user: user.into(), password })))
}
