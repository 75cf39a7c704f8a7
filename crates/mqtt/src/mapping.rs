//! Between MQTT's topics and properties and the neutral ones.

use std::borrow::Cow;
use std::sync::Arc;

use mqttbytes::QoS;
use warren_core::{
    Assurance, CORRELATION_HEADER, Encoding, Message, MessageProperties, Name, Properties, Publish,
    REPLY_TOPIC_HEADER, ReplyTo, Separator, Subject, TEXT_BODY_HEADER, TOPIC_EXCHANGE, Table,
    UnixMillis, Value, is_unprintable,
};

use crate::codec::primitive::FIELD_BYTES_MAX;
use crate::codec::properties::{self, Property};

pub(crate) static MQTT: Encoding = Encoding { name: "mqtt-5", decode, encode };

/// The topic for a subject. A key from another protocol may hold wildcards, which are forbidden in
/// a topic [MQTT-3.3.2-2].
#[inline(always)]
pub fn topic_of(subject: &Subject) -> Cow<'_, str> {
    if subject.separator == Separator::Slash {
        return subject.text.as_str().into();
    }
    let topic = subject.written_with(Separator::Slash);
    escape(topic, |character| matches!(character, '+' | '#') || is_unprintable(character))
}

/// A client may treat these characters as malformed (section 1.5.4), and libmosquitto does.
pub(crate) fn string_of(text: Cow<'_, str>) -> Cow<'_, str> {
    escape(text, is_unprintable)
}

#[inline]
pub(crate) fn qos_of(assurance: Assurance) -> QoS {
    match assurance {
        Assurance::AtMostOnce => QoS::AtMostOnce,
        Assurance::AtLeastOnce => QoS::AtLeastOnce,
        Assurance::ExactlyOnce => QoS::ExactlyOnce,
    }
}

#[inline]
pub(crate) fn assurance_of(qos: QoS) -> Assurance {
    Assurance::of(qos != QoS::AtMostOnce, qos == QoS::ExactlyOnce)
}

/// With an expiry that is less by the time for which it has waited [MQTT-3.3.2-6].
#[inline]
pub(crate) fn properties_at(message: &Message, now: UnixMillis) -> Cow<'_, [u8]> {
    let bytes = message.properties_in(&MQTT);
    let Some(left_ms) = message.ttl_left_ms(now) else { return bytes.into() };
    let mut rest =
        properties::Properties(bytes).without(|it| matches!(it, Property::MessageExpiry(_)));
    Property::MessageExpiry(left_ms.div_ceil(1000).try_into().unwrap_or(u32::MAX)).write(&mut rest);
    rest.into()
}

/// What a PUBLISH asks of the core. Its properties have none that is only for one hop.
#[inline(always)]
pub(crate) fn publication(
    topic: Name,
    (assurance, retain): (Assurance, bool),
    list: &[u8],
    body: Box<[u8]>,
    now: UnixMillis,
) -> Publish {
    let (mut ttl_ms, mut response_topic, mut correlation) = (None, None, None);
    for property in properties::Properties(list).iter() {
        match property {
            Property::MessageExpiry(seconds) => ttl_ms = Some(u64::from(seconds) * 1000),
            Property::ResponseTopic(topic) => response_topic = Some(topic),
            Property::CorrelationData(id) => correlation = Some(id),
            _ => {}
        }
    }
    let (exchange, subject) = (Name::new_static(TOPIC_EXCHANGE), Subject::slashed(topic));
    let message = Message {
        persistent: assurance != Assurance::AtMostOnce,
        exactly_once: assurance == Assurance::ExactlyOnce,
        retain,
        ttl_ms,
        ..Message::new(exchange, subject, MessageProperties::new(&MQTT, list), body, now)
    };
    let reply = response_topic.map(|it| Box::new(ReplyTo::topic(it).with_correlation(correlation)));
    Publish { reply, ..Publish::new(message) }
}

/// `None` if another protocol has published it.
pub fn published_assurance(message: &Message) -> Option<Assurance> {
    std::ptr::eq(message.properties.as_arrived().0, &MQTT).then(|| message.assurance())
}

/// What a client does that has been sent a message, and publishes it again with this topic, QoS and
/// retain flag.
pub fn republish(
    message: Arc<Message>,
    topic: Name,
    terms: (Assurance, bool),
    now: UnixMillis,
) -> Publish {
    let properties = properties_at(&message, now).into_owned();
    publication(topic, terms, &properties, Message::into_body(message), now)
}

/// Writes the chosen characters as in a URL.
fn escape(text: Cow<'_, str>, is_chosen: impl Fn(char) -> bool) -> Cow<'_, str> {
    if !text.contains(&is_chosen) {
        return text;
    }
    let mut escaped = String::new();
    for character in text.chars() {
        if is_chosen(character) {
            escaped.extend(character.to_string().bytes().map(|byte| format!("%{byte:02X}")));
        } else {
            escaped.push(character);
        }
    }
    escaped.into()
}

fn decode(bytes: &[u8], message: &Message) -> Properties {
    let list = properties::Properties(bytes);
    let mut neutral = Properties { persistent: Some(message.persistent), ..Properties::default() };
    for property in list.iter() {
        match property {
            Property::PayloadIsText(1) => neutral.headers.push(TEXT_BODY_HEADER, Value::Integer(1)),
            Property::ContentType(text) => neutral.content_type = Some(text.into()),
            Property::CorrelationData(bytes) => neutral.set_correlation(bytes),
            Property::ResponseTopic(topic) => {
                let topic = Subject::slashed(topic);
                neutral.headers.push(REPLY_TOPIC_HEADER, &*topic.written_with(Separator::Dot));
            }
            Property::MessageExpiry(seconds) => {
                neutral.ttl_ms = Some(u64::from(seconds) * 1000);
                neutral.implied_timestamp = Some(message.arrived.0 / 1000);
            }
            _ => {}
        }
    }
    // Last, so that none of these can take the place of a header above.
    for property in list.iter() {
        if let Property::User((name, value)) = property {
            neutral.headers.push(name, value);
        }
    }
    neutral
}

/// Message Expiry Interval is left to each delivery. A value that is too long is left out.
fn encode(message: &Message) -> Vec<u8> {
    match (message.properties.as_arrived(), message.added_headers()) {
        ((encoding, bytes), Some(added)) if *encoding == MQTT => amend(bytes, added),
        _ => translate(message),
    }
}

/// Changes only what the broker has, so that the rest keeps its order and its repeats.
fn amend(bytes: &[u8], added: &Table) -> Vec<u8> {
    let list = properties::Properties(bytes);
    let mut out = list.without(|property| match property {
        Property::User((name, _)) => added.get(name).is_some(),
        other => matches!(other, Property::MessageExpiry(_)),
    });
    let has_correlation = list.iter().any(|it| matches!(it, Property::CorrelationData(_)));
    for (name, value) in added.iter() {
        match (name.as_str(), value) {
            (CORRELATION_HEADER, _) if has_correlation => {}
            (CORRELATION_HEADER, Value::Bytes(id)) => Property::CorrelationData(id).write(&mut out),
            _ => write_user_property(name, value, &mut out),
        }
    }
    out
}

fn translate(message: &Message) -> Vec<u8> {
    let (neutral, mut out) = (message.neutral_properties(), vec![]);
    let mut headers = neutral.headers_for(&[]);
    if headers.get(TEXT_BODY_HEADER).is_some_and(|flag| flag.to_text() == "1")
        && str::from_utf8(&message.body).is_ok()
    {
        headers.remove(TEXT_BODY_HEADER);
        Property::PayloadIsText(1).write(&mut out);
    }
    if let Some(text) = neutral.content_type.as_deref().map(|it| string_of(it.into()))
        && fits(text.as_bytes())
    {
        Property::ContentType(&text).write(&mut out);
    }
    if let Some(bytes) = neutral.correlation().filter(|bytes| fits(bytes)) {
        if neutral.correlation_id.is_none() {
            headers.remove(CORRELATION_HEADER);
        }
        Property::CorrelationData(bytes).write(&mut out);
    }

    let asked = headers.get(REPLY_TOPIC_HEADER).map(|key| string_of(key.to_text()));
    let asked = asked.filter(|key| Subject::is_valid_topic(key)).map(Subject::dotted);
    let topic = match asked {
        Some(key) => {
            headers.remove(REPLY_TOPIC_HEADER);
            neutral.reply_to.iter().for_each(|queue| headers.push("reply_to", queue.as_str()));
            Some(topic_of(&key).into_owned())
        }
        None => message.reply_topic(),
    };
    if let Some(topic) = topic.filter(|topic| fits(topic.as_bytes())) {
        Property::ResponseTopic(&topic).write(&mut out);
    }
    headers.distinct().for_each(|(name, value)| write_user_property(name, value, &mut out));
    out
}

fn write_user_property(name: &str, value: &Value, out: &mut Vec<u8>) {
    let (name, text) = (string_of(name.into()), string_of(value.to_text()));
    if fits(name.as_bytes()) && fits(text.as_bytes()) {
        Property::User((&name, &text)).write(out);
    }
}

fn fits(bytes: &[u8]) -> bool {
    bytes.len() <= FIELD_BYTES_MAX
}
