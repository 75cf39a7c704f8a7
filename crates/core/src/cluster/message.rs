//! A message as nodes send and store it, so its fields keep their places.

use std::borrow::Cow;

use parking_lot::RwLock;
use serde::de::Error as _;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_bytes::Bytes;

use crate::{
    Annotations, Encoding, Message, MessageProperties, Name, Separator, Subject, UnixMillis,
};

/// Encodings are statics, and so is their list, since `Deserialize` can be given nothing.
static ENCODINGS: RwLock<Vec<&'static Encoding>> = RwLock::new(vec![]);

pub(super) fn learn_encodings(encodings: &[&'static Encoding]) {
    let mut known = ENCODINGS.write();
    known.retain(|it| !encodings.contains(it));
    known.extend(encodings);
}

pub(super) fn encodings() -> Vec<&'static Encoding> {
    ENCODINGS.read().clone()
}

#[derive(Serialize, Deserialize)]
struct Row<'a>(
    #[serde(borrow)] (&'a str, &'a str, bool),
    #[serde(borrow)] (&'a str, &'a Bytes),
    #[serde(borrow)] &'a Bytes,
    (UnixMillis, bool, u8, Option<u64>, bool, bool),
    Option<(Cow<'a, Annotations>, Option<Name>, Option<u64>)>,
);

impl Serialize for Message {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let (encoding, properties) = self.properties.as_arrived();
        let annotations = self.annotations.as_deref();
        Row(
            (&self.exchange, &self.subject.text, self.subject.separator == Separator::Slash),
            (encoding.name, Bytes::new(properties)),
            Bytes::new(&self.body),
            (
                self.arrived,
                self.persistent,
                self.priority,
                self.ttl_ms,
                self.exactly_once,
                self.retain,
            ),
            annotations.map(|it| (Cow::Borrowed(it), it.reply_token.clone(), it.delay_ms)),
        )
        .serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Message {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let Row((exchange, subject, is_slashed), (name, properties), body, flags, annotations) =
            Row::deserialize(deserializer)?;
        let encoding = ENCODINGS.read().iter().copied().find(|it| it.name == name);
        let encoding = encoding.ok_or_else(|| D::Error::custom(format!("no encoding '{name}'")))?;
        let (arrived, persistent, priority, ttl_ms, exactly_once, retain) = flags;
        Ok(Self {
            exchange: exchange.into(),
            subject: if is_slashed { Subject::slashed(subject) } else { Subject::dotted(subject) },
            properties: MessageProperties::new(encoding, properties),
            body: body[..].into(),
            arrived,
            persistent,
            priority,
            ttl_ms,
            exactly_once,
            retain,
            annotations: annotations.map(|(stored, reply_token, delay_ms)| {
                Box::new(Annotations { reply_token, delay_ms, ..stored.into_owned() })
            }),
        })
    }
}
