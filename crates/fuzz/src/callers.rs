//! Another broker's bytes, to the callers that links use.

use warren_amqp::{AmqpCall, AmqpCaller};
use warren_core::{
    Command, Message, MessageProperties, Name, Outcome, Publish, Settle, Subject, UnixMillis,
};
use warren_mqtt::{Dialect, MqttCall, MqttCaller};
use warren_transport::{Caller, Dialogue};

use crate::{ENCODINGS, pieces};

/// Returns how many messages were delivered.
pub fn callers(input: &[u8]) -> usize {
    let (login, name) = (Some(("user".into(), "password".into())), "link".to_owned());
    let amqp = AmqpCall { login, vhost: "/".into(), name, heartbeat_seconds: 10 };
    let mqtt = |dialect| MqttCall {
        dialect,
        client_id: "link".into(),
        login: None,
        is_clean: false,
        keep_alive: 10,
        receive_max: 100,
        publishes_exactly_once: true,
    };
    let over_mqtt = |dialect| listen(input, |dialogue| MqttCaller::start(mqtt(dialect), dialogue));
    listen(input, |dialogue| AmqpCaller::start(amqp, dialogue))
        + [Dialect::V5, Dialect::Bridge].map(over_mqtt).iter().sum::<usize>()
}

/// Sends each delivery back, so that confirms have something to be about.
fn listen<C: Caller>(input: &[u8], start: impl FnOnce(&mut Dialogue) -> C) -> usize {
    let (mut dialogue, now) = (Dialogue::default(), UnixMillis::default());
    let (mut caller, mut unread, mut count) = (start(&mut dialogue), vec![], 0);
    for piece in pieces(input) {
        unread.extend_from_slice(piece);
        while !unread.is_empty() {
            match caller.handle_frame(&unread, now, &mut dialogue) {
                Ok(0) => break,
                Ok(length) => drop(unread.drain(..length)),
                Err(_) => return count,
            }
            while let Some(delivered) = dialogue.take_delivery() {
                ENCODINGS.iter().for_each(|it| _ = delivered.message.properties_in(it));
                let ack =
                    delivered.tag.map(|tag| Command::Settle(Settle::one(tag, Outcome::Accept)));
                let (exchange, subject) = (Name::default(), Subject::dotted(""));
                let empty = MessageProperties::new(ENCODINGS[0], b"");
                let empty = Publish::new(Message::new(exchange, subject, empty, [].into(), now));
                let again = Command::Publish(Publish { message: delivered.message, ..empty });
                for command in ack.into_iter().chain([again]) {
                    caller.handle_command(command, now, &mut dialogue);
                }
                count += 1;
            }
        }
    }
    count
}
