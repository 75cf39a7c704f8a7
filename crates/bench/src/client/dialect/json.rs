//! Each request is a line, which the link sends as one message.

use std::borrow::Cow;

use bytes::{BufMut, BytesMut};
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::{Dialect, Heard, Listener, Part};
use crate::{Error, Result};

const SUBSCRIPTION: &str = "messages";
const READY: &str = "ready";
const FAREWELL: &str = "farewell";

pub(super) struct Json {
    /// The start of every publish, up to where its own fields follow.
    opening: String,
    is_acknowledged: bool,
    has_durable_queue: bool,
}

#[derive(Deserialize)]
struct Event<'a> {
    op: &'a str,
    #[serde(default)]
    id: Value,
    tag: Option<u64>,
    #[serde(borrow, default)]
    text: Cow<'a, str>,
    #[serde(default)]
    message: String,
}

fn write(request: &Value, out: &mut BytesMut) {
    out.put_slice(format!("{request}\n").as_bytes());
}

impl Json {
    pub(super) fn start(part: &Part, out: &mut BytesMut) -> Self {
        let (address, is_acknowledged) = (&part.address, part.is_acknowledged());
        write(&json!({"op": "connect", "user": address.user, "password": address.password}), out);
        // Only a durable subscription has a name by which others can share it.
        let durable = part.own_queue().filter(|(_, topics)| part.is_durable() || topics.is_shared);
        if let Some(subscription) = &part.subscription {
            let subscribe = json!({
                "op": "subscribe",
                "id": SUBSCRIPTION,
                "topic": subscription.topics.as_ref().map(|it| &it.filter),
                "queue": subscription.topics.is_none().then_some(&subscription.queue),
                "ack": is_acknowledged,
                "prefetch": is_acknowledged.then_some(subscription.prefetch),
                "durable": durable.map(|(queue, _)| queue),
            });
            write(&subscribe, out);
        }
        write(&json!({"op": "ping", "id": READY}), out);

        let mut opening = json!({"op": "publish", "persistent": part.is_durable()});
        let headers = part.publishing.clone().unwrap_or_default().headers;
        if !headers.is_empty() {
            opening["headers"] =
                Map::from_iter(headers.into_iter().map(|(name, it)| (name, it.into()))).into();
        }
        let mut opening = opening.to_string();
        opening.pop();
        Self { opening, is_acknowledged, has_durable_queue: durable.is_some() }
    }
}

impl Dialect for Json {
    /// The input is one whole message.
    fn receive(&mut self, input: &[u8], out: &mut BytesMut, hear: Listener<'_>) -> Result<usize> {
        let event: Event<'_> = serde_json::from_slice(input).map_err(Error::of)?;
        match (event.op, event.id.as_str()) {
            ("message", _) => {
                hear(Heard::Message(event.text.as_bytes()));
                event.tag.inspect(|tag| {
                    out.put_slice(format!("{{\"op\":\"ack\",\"tag\":{tag}}}\n").as_bytes())
                });
            }
            ("ok", None) => hear(Heard::Confirmed(1)),
            ("ok", Some(READY)) => hear(Heard::Ready),
            ("ok", Some(FAREWELL)) => hear(Heard::Farewell),
            ("cancelled", _) => hear(Heard::Cancelled),
            ("error", _) => return Err(Error::of(event.message)),
            _ => {}
        }
        Ok(input.len())
    }

    /// For speed, neither the topic nor the body may have a character that needs an escape.
    fn publish(&mut self, sequence: u32, topic: &str, body: &[u8], out: &mut BytesMut) {
        out.put_slice(self.opening.as_bytes());
        if self.is_acknowledged {
            out.put_slice(br#","id":"#);
            out.put_slice(itoa::Buffer::new().format(sequence).as_bytes());
        }
        [br#","topic":""#, topic.as_bytes(), br#"","text":""#, body, b"\"}\n"]
            .into_iter()
            .for_each(|it| out.put_slice(it));
    }

    fn take_leave(&mut self, out: &mut BytesMut) {
        if self.has_durable_queue {
            write(&json!({"op": "unsubscribe", "subscription": SUBSCRIPTION, "forget": true}), out);
        }
        write(&json!({"op": "ping", "id": FAREWELL}), out);
    }
}
