//! What the broker sends.

use std::borrow::Cow;

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::{BufMut, BytesMut};
use serde::Serialize;
use serde_json::value::RawValue;
use warren_core::{Delivery, Error, ErrorKind, Message, Separator, Stamp};

use crate::mapping::{JSON, is_json};

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Code {
    BadRequest,
    Unauthorized,
    Forbidden,
    NotFound,
    Conflict,
    Rejected,
    TooLarge,
    Timeout,
}

#[derive(Debug, PartialEq)]
pub(crate) struct Failure {
    pub(crate) code: Code,
    pub(crate) message: String,
}

impl Failure {
    pub(crate) fn new(code: Code, message: impl Into<String>) -> Self {
        Self { code, message: message.into() }
    }
}

pub(crate) fn bad_request(message: impl Into<String>) -> Failure {
    Failure::new(Code::BadRequest, message)
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        let code = match (&error, error.kind()) {
            (Error::UnknownTag(_), _) | (_, ErrorKind::NotFound) => Code::NotFound,
            (_, ErrorKind::Unauthenticated) => Code::Unauthorized,
            (_, ErrorKind::Forbidden | ErrorKind::Locked) => Code::Forbidden,
            (_, ErrorKind::Conflict) => Code::Conflict,
            (_, ErrorKind::Invalid | ErrorKind::Unsupported) => Code::BadRequest,
            (_, ErrorKind::TooLarge) => Code::TooLarge,
            (_, ErrorKind::Internal) => Code::Rejected,
        };
        Self { code, message: error.to_string() }
    }
}

pub(crate) fn write_ok(id: &str, routed: Option<bool>, wire: &mut BytesMut) {
    let mut object = Object::new("ok", wire).raw("id", id.as_bytes());
    if let Some(routed) = routed {
        object = object.field("routed", &routed);
    }
    object.end();
}

pub(crate) fn write_error(id: Option<&str>, failure: &Failure, wire: &mut BytesMut) {
    let mut object = Object::new("error", wire);
    if let Some(id) = id {
        object = object.raw("id", id.as_bytes());
    }
    object.field("code", &failure.code).field("message", &failure.message).end();
}

pub(crate) fn write_cancelled(subscription: &str, wire: &mut BytesMut) {
    Object::new("cancelled", wire).raw("subscription", subscription.as_bytes()).end();
}

pub(crate) fn write_reply(id: &str, message: &Message, wire: &mut BytesMut) {
    Object::new("reply", wire).raw("id", id.as_bytes()).content(message).end();
}

pub(crate) fn write_message(delivery: &Delivery<'_>, wire: &mut BytesMut) {
    let message = delivery.message;
    let mut object = Object::new("message", wire)
        .raw("subscription", delivery.consumer.as_bytes())
        .field("topic", &message.subject.written_with(Separator::Slash))
        .field("exchange", &message.exchange)
        .field("key", &message.subject.written_with(Separator::Dot))
        .content(message)
        .field("redelivered", &delivery.redelivered);
    object = match delivery.stamp {
        Some(Stamp::DeliveryCount(count)) => object.field("delivery_count", &count),
        Some(Stamp::StreamOffset(offset)) => object.field("offset", &offset),
        None => object,
    };
    if delivery.marks.is_retained() {
        object = object.field("retain", &true);
    }
    if delivery.needs_ack {
        object = object.field("tag", &delivery.tag);
    }
    object.end();
}

enum Body<'a> {
    /// It is copied as it is, with any white space around it.
    Json,
    Text(&'static str, Cow<'a, str>),
}

fn body_of(message: &Message) -> Body<'_> {
    let Ok(text) = str::from_utf8(&message.body) else {
        return Body::Text("base64", BASE64_STANDARD.encode(&message.body).into());
    };
    let says_json = message.neutral_properties().content_type.as_deref().is_some_and(is_json);
    match says_json.then(|| serde_json::from_str::<&RawValue>(text)) {
        Some(Ok(_)) => Body::Json,
        _ => Body::Text("text", text.into()),
    }
}

/// Writes an object in which some values are JSON already, and are copied rather than parsed.
struct Object<'a>(&'a mut BytesMut);

impl<'a> Object<'a> {
    fn new(op: &str, wire: &'a mut BytesMut) -> Self {
        Self(wire).put(&[br#"{"op":""#, op.as_bytes(), b"\""])
    }

    fn raw(self, name: &str, json: &[u8]) -> Self {
        self.put(&[b",\"", name.as_bytes(), b"\":", json])
    }

    fn field(self, name: &str, value: &(impl Serialize + ?Sized)) -> Self {
        let this = self.raw(name, b"");
        serde_json::to_writer((&mut *this.0).writer(), value).expect("a buffer takes any value");
        this
    }

    /// Adds a message's body and properties.
    fn content(self, message: &Message) -> Self {
        let this = match body_of(message) {
            Body::Json => self.raw("json", &message.body),
            Body::Text(name, text) => self.field(name, &text),
        };
        this.merge(message.properties_in(&JSON))
    }

    /// Adds the fields of another object.
    fn merge(self, object: &[u8]) -> Self {
        match object {
            [b'{', fields @ .., b'}'] if !fields.is_empty() => self.put(&[b",", fields]),
            _ => self,
        }
    }

    fn end(self) {
        self.put(&[b"}"]);
    }

    fn put(self, parts: &[&[u8]]) -> Self {
        parts.iter().for_each(|part| self.0.put_slice(part));
        self
    }
}
