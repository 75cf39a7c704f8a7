//! What a content header asks of the core, from a client or from a link.

use std::sync::Arc;

use warren_core::{
    Annotations, BLIND_COPIES_HEADER, COPIES_HEADER, Limits, Message, MessageProperties, Name,
    Publish, RETAIN_HEADER, ReplyTo, Subject, TIME_MS_MAX, UnixMillis, Value,
};

use crate::codec::field::ShortBytes;
use crate::codec::frame::FrameError;
use crate::codec::properties::{BasicProperties, PERSISTENT};
use crate::codec::table::FieldTable;
use crate::exception::{Exception, PRECONDITION_FAILED, bad_frame};
use crate::mapping::{AMQP, parse_expiration};

/// Consuming from this name, and giving it as `reply_to`, stands for a private queue whose own name
/// starts with it.
pub(crate) const DIRECT_REPLY_TO: &str = "amq.rabbitmq.reply-to";

pub(crate) struct Header {
    properties: MessageProperties,
    persistent: bool,
    priority: u8,
    ttl_ms: Option<u64>,
    annotations: Option<Box<Annotations>>,
    claimed_user: Option<Box<str>>,
    retain: bool,
    reply: Option<Box<ReplyTo>>,
}

impl Header {
    #[inline(always)]
    pub(crate) fn read(
        bytes: &[u8],
        reply_queue: Option<&Name>,
        limits: Option<&Limits>,
    ) -> Result<Self, Box<Exception>> {
        let mut basic =
            BasicProperties::decode(bytes).ok_or_else(|| bad_frame(FrameError::BadHeader, 0))?;
        let (mut annotations, mut retain) = (None, false);
        let (mut copies, mut blind_copies) = (None, None);
        if let Some(headers) = basic.headers {
            limits.map(|limits| headers.check_depth(limits)).transpose()?;
            let [shown, blind, flag] =
                headers.pick([COPIES_HEADER, BLIND_COPIES_HEADER, RETAIN_HEADER]);
            (copies, blind_copies) =
                (keys(shown, COPIES_HEADER)?, keys(blind, BLIND_COPIES_HEADER)?);
            retain = flag.is_some_and(|value| value.is_true());
        }
        let wants_direct_reply = basic.reply_to == Some(ShortBytes(DIRECT_REPLY_TO.as_bytes()));
        if wants_direct_reply {
            let missing = || PRECONDITION_FAILED.because("fast reply consumer does not exist");
            basic.reply_to = Some(ShortBytes(reply_queue.ok_or_else(missing)?.as_bytes()));
        }
        let properties = match wants_direct_reply || blind_copies.is_some() {
            true => MessageProperties::new(&AMQP, &without_blind_copies(basic.clone())),
            false => MessageProperties::new(&AMQP, bytes),
        };
        if copies.is_some() || blind_copies.is_some() {
            let (copies, blind_copies) =
                (copies.unwrap_or_default(), blind_copies.unwrap_or_default());
            annotations =
                Some(Box::new(Annotations { copies, blind_copies, ..Annotations::default() }));
        }
        let correlation = basic.correlation_id.as_ref().map(|id| id.0);
        let reply_to = basic.reply_to.and_then(|name| str::from_utf8(name.0).ok());
        Ok(Self {
            properties,
            persistent: basic.delivery_mode == Some(PERSISTENT),
            priority: basic.priority.unwrap_or(0),
            ttl_ms: basic.expiration.map(time_to_live).transpose()?,
            annotations,
            claimed_user: basic.user_id.map(|user| String::from_utf8_lossy(user.0).into()),
            retain,
            reply: reply_to
                .filter(|queue| !queue.is_empty())
                .map(|queue| Box::new(ReplyTo::queue(queue).with_correlation(correlation))),
        })
    }

    #[inline(always)]
    pub(crate) fn publish(
        self,
        (exchange, subject): (Name, Subject),
        body: Box<[u8]>,
        now: UnixMillis,
    ) -> Publish {
        Publish {
            claimed_user: self.claimed_user,
            reply: self.reply,
            ..Publish::new(Message {
                exchange,
                subject,
                properties: self.properties,
                body,
                persistent: self.persistent,
                priority: self.priority,
                ttl_ms: self.ttl_ms,
                exactly_once: false,
                retain: self.retain,
                annotations: self.annotations,
                arrived: now,
            })
        }
    }
}

/// A message's properties, as an AMQP consumer gets them.
pub fn properties_of(message: &Message) -> BasicProperties<'_> {
    BasicProperties::decode(message.properties_in(&AMQP)).unwrap_or_default()
}

/// What a client does that has consumed a message and publishes it again, with its own properties
/// or with others.
pub fn republish(
    message: Arc<Message>,
    address: (Name, Subject),
    properties: Option<&[u8]>,
    now: UnixMillis,
) -> Publish {
    let properties = properties.unwrap_or_else(|| message.properties_in(&AMQP));
    let header = Header::read(properties, None, None)
        .or_else(|_| Header::read(&publishable(properties), None, None))
        .expect("all that is refused has been left out");
    header.publish(address, Message::into_body(message), now)
}

/// Leaves out what another protocol's client may say, and no publisher of AMQP.
fn publishable(properties: &[u8]) -> Vec<u8> {
    let mut basic = BasicProperties::decode(properties).unwrap_or_default();
    basic.reply_to.take_if(|it| it.0 == DIRECT_REPLY_TO.as_bytes());
    basic.expiration.take_if(|it| time_to_live(*it).is_err());
    let headers = basic.headers.map(|headers| {
        let names = [COPIES_HEADER, BLIND_COPIES_HEADER];
        let is_malformed = headers.pick(names).map(|value| keys(value, "").is_err());
        headers.without(|name| {
            names.iter().zip(is_malformed).any(|(it, is)| is && it.as_bytes() == name)
        })
    });
    BasicProperties { headers: headers.as_deref().map(FieldTable), ..basic }.encode()
}

fn without_blind_copies(basic: BasicProperties<'_>) -> Vec<u8> {
    let headers = basic.headers.map(|it| it.without(|name| name == BLIND_COPIES_HEADER.as_bytes()));
    BasicProperties { headers: headers.as_deref().map(FieldTable), ..basic }.encode()
}

fn time_to_live(expiration: ShortBytes<'_>) -> Result<u64, Box<Exception>> {
    parse_expiration(expiration).filter(|&ttl| ttl <= TIME_MS_MAX).ok_or_else(|| {
        let text = expiration.0.escape_ascii();
        PRECONDITION_FAILED.because(format!(
            "invalid expiration '{text}': expected milliseconds from 0 to {TIME_MS_MAX}"
        ))
    })
}

/// The routing keys in a header. As on RabbitMQ, an item that is not a string is passed over.
#[inline]
fn keys(header: Option<Value>, name: &str) -> Result<Option<Vec<Name>>, Box<Exception>> {
    match header {
        None => Ok(None),
        Some(Value::Array(items)) => {
            Ok(Some(items.iter().filter_map(Value::as_str).map(Name::from).collect()))
        }
        Some(_) => Err(PRECONDITION_FAILED
            .because(format!("invalid message: header '{name}' is not an array"))),
    }
}
