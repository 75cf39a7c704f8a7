//! The methods of channel 0.

use warren_core::{Limits, NAME_PARAMETER, Name, Table};
use warren_transport::{Complaint, Dialogue, Greeting};

use super::{AmqpCaller, CONNECTION, DEFINITIONS, MESSAGES};
use crate::codec::field::LongBytes;
use crate::codec::frame::{FRAME_MAX, FRAME_MIN, write_method};
use crate::codec::method::Method;
use crate::codec::table::FieldTable;
use crate::introduction::own_properties;

const CAPABILITIES: [&str; 6] = [
    "authentication_failure_close",
    "basic.nack",
    "connection.blocked",
    "consumer_cancel_notify",
    "exchange_exchange_bindings",
    "publisher_confirms",
];

impl AmqpCaller {
    pub(super) fn follow_connection(
        &mut self,
        method: Method<'_>,
        dialogue: &mut Dialogue,
    ) -> Result<(), Complaint> {
        let wire = &mut dialogue.wire;
        match method {
            Method::ConnectionStart { properties, .. } => {
                self.broker_name =
                    properties.get(NAME_PARAMETER).and_then(|it| it.as_str().map(Name::from));
                let (mechanism, response) = match &self.call.login {
                    Some((user, password)) => ("PLAIN", format!("\0{user}\0{password}")),
                    None => ("EXTERNAL", String::new()),
                };
                let name = Table::from_iter([("connection_name", self.call.name.as_str())]);
                let (properties, response) = (
                    FieldTable(&own_properties(&CAPABILITIES, name)),
                    LongBytes(response.as_bytes()),
                );
                let start_ok =
                    Method::ConnectionStartOk { properties, mechanism, response, locale: "en_US" };
                write_method(CONNECTION, &start_ok, wire);
            }
            Method::ConnectionSecure { .. } => {
                return Err(Complaint::of("the broker wants a challenge answered"));
            }
            Method::ConnectionTune { channel_max, frame_max, .. } => {
                let frame_max = if frame_max == 0 { FRAME_MAX } else { frame_max.max(FRAME_MIN) };
                // No less than is offered, or a message with large headers could not be delivered.
                self.frame_max = frame_max.min(Limits::FRAME_CEILING) as usize;
                let (frame_max, heartbeat) = (self.frame_max as u32, self.call.heartbeat_seconds);
                write_method(
                    CONNECTION,
                    &Method::ConnectionTuneOk { channel_max, frame_max, heartbeat },
                    wire,
                );
                let vhost = &self.call.vhost;
                write_method(
                    CONNECTION,
                    &Method::ConnectionOpen { vhost, reserved: "", insist: false },
                    wire,
                );
            }
            Method::ConnectionOpenOk { .. } => {
                write_method(DEFINITIONS, &Method::ChannelOpen { reserved: "" }, wire);
                write_method(MESSAGES, &Method::ChannelOpen { reserved: "" }, wire);
                write_method(MESSAGES, &Method::ConfirmSelect { no_wait: false }, wire);
            }
            Method::ConnectionBlocked { reason } => dialogue.blockage = Some(reason.into()),
            Method::ConnectionUnblocked {} => dialogue.blockage = None,
            Method::ConnectionClose { code, text, .. } => {
                write_method(CONNECTION, &Method::ConnectionCloseOk {}, wire);
                return Err(Complaint::of(format!("{code} {text}")));
            }
            Method::ConnectionCloseOk {} => dialogue.is_over = true,
            _ => {}
        }
        Ok(())
    }

    pub(super) fn greet(&self, dialogue: &mut Dialogue) {
        dialogue.greeting =
            Some(Greeting { name: self.broker_name.clone(), ..Greeting::default() });
    }
}
