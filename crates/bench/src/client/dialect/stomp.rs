use bytes::{BufMut, BytesMut};
use warren_core::{Limits, QUEUE_KIND_ARGUMENT, TOPIC_EXCHANGE};
use warren_stomp::codec::{Decoded, Decoder, Frame, Version, write_body, write_header};

use super::{Dialect, Heard, Listener, Part, QUEUE_EXPIRY_MS};
use crate::client::Subscription;
use crate::{Error, Result};

const VERSION: Version = Version::V1_2;
const READY: &str = "ready";
const FAREWELL: &str = "farewell";

pub(super) struct Stomp {
    decoder: Decoder,
    /// Every SEND, up to its key.
    opening: String,
    /// Those of every SEND.
    headers: Vec<u8>,
    /// Those of the SUBSCRIBE, which the UNSUBSCRIBE repeats so that a durable queue goes too.
    subscription: Option<Vec<u8>>,
    is_acknowledged: bool,
}

impl Stomp {
    pub(super) fn start(part: &Part, out: &mut BytesMut) -> Self {
        let (address, publishing) = (&part.address, part.publishing.clone().unwrap_or_default());
        out.put_slice(b"CONNECT\naccept-version:1.2\n");
        for (name, value) in
            [("host", &address.vhost), ("login", &address.user), ("passcode", &address.password)]
        {
            write_header(Version::V1_0, name, value, out);
        }
        write_body(&[], out);

        let persistent = part.is_durable().then(|| ("persistent".into(), "true".into()));
        let mut headers = vec![];
        for (name, value) in publishing.headers.into_iter().chain(persistent) {
            write_header(VERSION, &name, &value, &mut headers);
        }
        Self {
            decoder: Decoder::default(),
            opening: match publishing.exchange {
                TOPIC_EXCHANGE => "SEND\ndestination:/topic/".into(),
                exchange => format!("SEND\ndestination:/exchange/{exchange}/"),
            },
            headers,
            subscription: part.subscription.as_ref().map(|it| subscription_lines(part, it)),
            is_acknowledged: part.is_acknowledged(),
        }
    }
}

fn subscription_lines(part: &Part, subscription: &Subscription) -> Vec<u8> {
    let mut lines = vec![];
    let mut add = |name, value: &str| write_header(VERSION, name, value, &mut lines);
    add("id", "0");
    if part.is_acknowledged() {
        add("ack", "client-individual");
        add("prefetch-count", &subscription.prefetch.to_string());
    }
    let Some(topics) = &subscription.topics else {
        add("destination", &format!("/amq/queue/{}", subscription.queue));
        return lines;
    };
    add("destination", &format!("/topic/{}", topics.filter));
    add("x-queue-name", &subscription.queue);
    if part.is_durable() || topics.queue_type.is_some() {
        add("durable", "true");
        add("auto-delete", "false");
        add("x-expires", &QUEUE_EXPIRY_MS.to_string());
    }
    topics.queue_type.iter().for_each(|kind| add(QUEUE_KIND_ARGUMENT, kind));
    lines
}

fn write_frame(command: &str, lines: &[u8], receipt: Option<&str>, out: &mut BytesMut) {
    [command.as_bytes(), b"\n", lines].into_iter().for_each(|part| out.put_slice(part));
    receipt.inspect(|receipt| write_header(VERSION, "receipt", receipt, out));
    write_body(&[], out);
}

impl Dialect for Stomp {
    fn receive(&mut self, input: &[u8], out: &mut BytesMut, hear: Listener<'_>) -> Result<usize> {
        let (limits, mut frame) =
            (Limits { message_bytes_max: usize::MAX, ..Limits::default() }, Frame::default());
        let decoded = self.decoder.decode(input, VERSION, &limits, &mut frame);
        let length = match decoded
            .map_err(|error| Error::of(format!("the answer is not STOMP: {error}")))?
        {
            Decoded::Incomplete => return Ok(0),
            Decoded::Heartbeat(length) => return Ok(length),
            Decoded::Frame(length) => length,
        };
        match (frame.command, &self.subscription) {
            (b"MESSAGE", _) => {
                hear(Heard::Message(frame.body));
                if let Some(id) = frame.raw("ack").filter(|_| self.is_acknowledged) {
                    [b"ACK\nid:", id, b"\n\n\0"].into_iter().for_each(|part| out.put_slice(part));
                }
            }
            (b"RECEIPT", _) => hear(match frame.raw("receipt-id").unwrap_or_default() {
                id if id == READY.as_bytes() => Heard::Ready,
                id if id == FAREWELL.as_bytes() => Heard::Farewell,
                _ => Heard::Confirmed(1),
            }),
            (b"CONNECTED", Some(lines)) => write_frame("SUBSCRIBE", lines, Some(READY), out),
            (b"CONNECTED", None) => hear(Heard::Ready),
            _ => {
                let parts =
                    [frame.raw("message").unwrap_or(frame.command), frame.body.trim_ascii()];
                return Err(Error::of(parts.map(String::from_utf8_lossy).join(": ")));
            }
        }
        Ok(length)
    }

    fn publish(&mut self, sequence: u32, key: &str, body: &[u8], out: &mut BytesMut) {
        [self.opening.as_bytes(), key.as_bytes(), b"\n", &self.headers]
            .into_iter()
            .for_each(|it| out.put_slice(it));
        if self.is_acknowledged {
            write_header(VERSION, "receipt", itoa::Buffer::new().format(sequence), out);
        }
        write_body(body, out);
    }

    fn take_leave(&mut self, out: &mut BytesMut) {
        self.subscription.iter().for_each(|lines| write_frame("UNSUBSCRIBE", lines, None, out));
        write_frame("DISCONNECT", &[], Some(FAREWELL), out);
    }
}
