//! Between MQTT's topics and properties and the neutral ones.

use std::borrow::Cow;

use warren_core::{
    CORRELATION_HEADER, Encoding, Message, Properties, REPLY_TOPIC_HEADER, Separator, Subject,
    is_unprintable,
};

use crate::codec::primitive::FIELD_BYTES_MAX;
use crate::codec::properties::{self, Property};

pub(crate) static MQTT: Encoding = Encoding { name: "mqtt-5", decode, encode };

/// The topic for a subject. A key from another protocol may hold wildcards, which are forbidden in
/// a topic [MQTT-3.3.2-2].
#[inline]
pub(crate) fn topic_of(subject: &Subject) -> Cow<'_, str> {
    let topic = subject.written_with(Separator::Slash);
    if subject.separator == Separator::Slash {
        return topic;
    }
    escape(topic, |character| matches!(character, '+' | '#') || is_unprintable(character))
}

/// A client may treat these characters as malformed (section 1.5.4), and libmosquitto does.
fn string_of(text: Cow<'_, str>) -> Cow<'_, str> {
    escape(text, is_unprintable)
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
            Property::ContentType(text) => neutral.content_type = Some(text.into()),
            Property::CorrelationData(bytes) => neutral.set_correlation(bytes),
            Property::ResponseTopic(topic) => {
                let topic = Subject::slashed(topic);
                neutral.headers.push(REPLY_TOPIC_HEADER, &*topic.written_with(Separator::Dot));
            }
            Property::MessageExpiry(seconds) => {
                neutral.ttl_ms = Some(u64::from(seconds) * 1000);
                neutral.timestamp = Some(message.arrived.0 / 1000);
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

/// A value that is longer than an MQTT string is left out.
fn encode(message: &Message) -> Vec<u8> {
    let neutral = message.neutral_properties();
    let fits = |bytes: &[u8]| bytes.len() <= FIELD_BYTES_MAX;
    let mut out = vec![];
    if let Some(text) = neutral.content_type.as_ref().map(|it| string_of(it.into()))
        && fits(text.as_bytes())
    {
        Property::ContentType(&text).write(&mut out);
    }
    if let Some(bytes) = neutral.correlation().filter(|bytes| fits(bytes)) {
        Property::CorrelationData(bytes).write(&mut out);
    }
    for (name, value) in neutral.headers.distinct() {
        let (name, text) = (string_of(name.into()), string_of(value.to_text()));
        if !fits(name.as_bytes()) || !fits(text.as_bytes()) {
            continue;
        }
        match &*name {
            REPLY_TOPIC_HEADER if Subject::is_valid_topic(&text) => {
                Property::ResponseTopic(&topic_of(&Subject::dotted(text))).write(&mut out);
            }
            CORRELATION_HEADER
                if neutral.correlation_id.is_none() && neutral.correlation().is_some() => {}
            _ => Property::User((&name, &text)).write(&mut out),
        }
    }
    out
}
