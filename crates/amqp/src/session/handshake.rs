//! The methods of channel 0: login, tuning, the vhost and closing.

use std::mem;
use std::time::Duration;

use warren_core::{Command, Credentials, Introduction, LaneId, Limits, Value};
use warren_transport::Heartbeat;

use super::reply::{Reply, Token};
use super::{AmqpSession, CONNECTION, Handled, Output};
use crate::codec::field::LongBytes;
use crate::codec::frame::{FRAME_MIN, PROTOCOL_HEADER, write_method};
use crate::codec::method::Method;
use crate::codec::table::FieldTable;
use crate::exception::{COMMAND_INVALID, Exception, NOT_ALLOWED, SYNTAX_ERROR};
use crate::introduction::own_properties;

/// What clients of version 0-9 send. They speak a subset of 0-9-1.
const OLDER_PROTOCOL_HEADER: &[u8; 8] = b"AMQP\x01\x01\0\x09";

const HEARTBEAT_SECONDS: u16 = 60;

const CAPABILITIES: [&str; 9] = [
    "authentication_failure_close",
    "basic.nack",
    "connection.blocked",
    "consumer_cancel_notify",
    "consumer_priorities",
    "direct_reply_to",
    "exchange_exchange_bindings",
    "per_consumer_qos",
    "publisher_confirms",
];

/// kombu, and so Celery, takes any broker that is not called RabbitMQ to read `basic.qos` as the
/// specification does. A worker raises the limit for each countdown task that it holds, and would
/// stall if that did not reach its running consumers.
const KOMBU_PRODUCT: &str = "py-amqp";

/// What the connection expects next.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Stage {
    ProtocolHeader,
    StartOk,
    TuneOk,
    VhostChoice,
    Open,
}

impl AmqpSession {
    pub(super) fn handle_protocol_header(&mut self, input: &[u8], out: &mut Output) -> usize {
        let header = &input[..input.len().min(PROTOCOL_HEADER.len())];
        if !PROTOCOL_HEADER.starts_with(header) && !OLDER_PROTOCOL_HEADER.starts_with(header) {
            // The specification's answer to any other protocol is the header of this one.
            out.wire.extend_from_slice(PROTOCOL_HEADER);
            out.fail(format!("not AMQP 0-9-1: it starts with \"{}\"", header.escape_ascii()));
            return header.len();
        }
        if header.len() < PROTOCOL_HEADER.len() {
            return 0;
        }
        let mechanisms =
            if out.is_certified() { "PLAIN AMQPLAIN EXTERNAL" } else { "PLAIN AMQPLAIN" };
        let start = Method::ConnectionStart {
            major: 0,
            minor: 9,
            properties: FieldTable(&own_properties(&CAPABILITIES, mem::take(&mut self.properties))),
            mechanisms: LongBytes(mechanisms.as_bytes()),
            locales: LongBytes(b"en_US"),
        };
        write_method(CONNECTION, &start, &mut out.wire);
        self.stage = Stage::StartOk;
        header.len()
    }

    pub(super) fn handle_connection_method(
        &mut self,
        method: Method<'_>,
        out: &mut Output,
    ) -> Handled {
        let (lane, cause) = (LaneId(CONNECTION), method.id());
        let (command, reply) = match (self.stage, method) {
            (Stage::StartOk, Method::ConnectionStartOk { properties, mechanism, response, .. }) => {
                self.takes_cancel_notices = has_capability(properties, "consumer_cancel_notify");
                self.takes_blocked_notices = has_capability(properties, "connection.blocked");
                self.shares_prefetch = properties.get("product") == Some(KOMBU_PRODUCT.into());
                self.properties = properties.decode();
                self.stage = Stage::TuneOk;
                let credentials = Box::new(read_credentials(mechanism, response.0)?);
                (Command::LogIn(credentials), Reply::LoggedIn)
            }
            (Stage::TuneOk, Method::ConnectionTuneOk { channel_max, frame_max, heartbeat }) => {
                return self.tune(channel_max, frame_max, heartbeat, out);
            }
            (Stage::VhostChoice, Method::ConnectionOpen { vhost, .. }) => {
                self.stage = Stage::Open;
                let open_ok = &Method::ConnectionOpenOk { reserved: "" };
                (Command::Enter { vhost: vhost.into(), or_default: false }, Reply::Resume(open_ok))
            }
            (Stage::Open, Method::ConnectionUpdateSecret { secret, .. }) => {
                let token = Credentials::Token(String::from_utf8_lossy(secret.0).into());
                (Command::Renew(Box::new(token)), Reply::Renewed)
            }
            (_, Method::ConnectionClose { .. }) => (Command::Barrier, Reply::ConnectionClosed),
            _ => return Err(COMMAND_INVALID.because("unexpected method on channel 0")),
        };
        out.ask(lane, command, Token { cause, reply });
        out.pause();
        Ok(())
    }

    pub(super) fn offer_terms(&self) -> Method<'static> {
        Method::ConnectionTune {
            channel_max: self.limits.lanes_max,
            frame_max: self.limits.frame_bytes_max,
            heartbeat: HEARTBEAT_SECONDS,
        }
    }

    /// A limit of zero leaves the choice to the broker.
    fn tune(
        &mut self,
        channel_max: u16,
        frame_max: u32,
        heartbeat: u16,
        out: &mut Output,
    ) -> Handled {
        let Limits { frame_bytes_max, lanes_max, .. } = self.limits;
        let frame_max = if frame_max == 0 { frame_bytes_max } else { frame_max };
        if !(FRAME_MIN..=frame_bytes_max).contains(&frame_max) {
            let detail =
                format!("frame_max {frame_max} is not from {FRAME_MIN} to {frame_bytes_max}");
            return Err(NOT_ALLOWED.because(detail));
        }
        if channel_max > lanes_max {
            let detail = format!("channel_max {channel_max} is higher than {lanes_max}");
            return Err(NOT_ALLOWED.because(detail));
        }
        self.frame_max = frame_max as usize;
        self.channel_max = if channel_max == 0 { lanes_max } else { channel_max };
        self.stage = Stage::VhostChoice;
        let introduction = Box::new(Introduction {
            version: "0-9-1",
            client_id: None,
            properties: mem::take(&mut self.properties),
            heartbeat_seconds: heartbeat.into(),
            frame_bytes_max: frame_max,
            lanes_max: self.channel_max,
        });
        out.tell(LaneId(CONNECTION), Command::Introduce(introduction), Reply::Nothing.into());
        let interval = (heartbeat > 0).then(|| Duration::from_secs(heartbeat.into()));
        out.set_heartbeat(Heartbeat::every(interval, interval));
        Ok(())
    }
}

fn has_capability(properties: FieldTable<'_>, name: &str) -> bool {
    matches!(
        properties.get("capabilities"),
        Some(Value::Table(capabilities)) if capabilities.get(name) == Some(&Value::Bool(true))
    )
}

fn read_credentials(mechanism: &str, response: &[u8]) -> Result<Credentials, Box<Exception>> {
    let credentials = match mechanism {
        // Whatever identity the response asks for, the certificate decides.
        "EXTERNAL" => return Ok(Credentials::Certificate),
        // The identity to act as, the user and the password (RFC 4616).
        "PLAIN" => match response.splitn(3, |&byte| byte == 0).collect::<Vec<_>>()[..] {
            [_, user, password] => Some((String::from_utf8_lossy(user).into(), password.to_vec())),
            _ => None,
        },
        "AMQPLAIN" => {
            FieldTable::from_entries(response).map(FieldTable::decode).and_then(|table| {
                let (user, password) =
                    (table.get("LOGIN")?.to_text(), table.get("PASSWORD")?.to_text());
                Some((user.into(), password.as_bytes().to_vec()))
            })
        }
        _ => {
            let detail = format!("unknown authentication mechanism '{mechanism}'");
            return Err(COMMAND_INVALID.because(detail));
        }
    };
    let malformed = || SYNTAX_ERROR.because(format!("malformed {mechanism} response"));
    credentials
        .map(|(user, password)| Credentials::Password { user, password })
        .ok_or_else(malformed)
}
