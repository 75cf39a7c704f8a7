use crate::{Name, Table, Value, as_text};

/// Further routing keys. Consumers see the first header, and not the second.
pub const COPIES_HEADER: &str = "CC";
pub const BLIND_COPIES_HEADER: &str = "BCC";
/// Asks for a message to be retained.
pub const RETAIN_HEADER: &str = "x-retain";
/// Holds a correlation id that is binary, or too long for the property.
pub const CORRELATION_HEADER: &str = "x-correlation-id";
/// Holds the dotted key on the topic exchange to which a reply should be published.
pub const REPLY_TOPIC_HEADER: &str = "x-reply-to-topic";
/// Says, as 1, that the publisher calls the body text.
pub const TEXT_BODY_HEADER: &str = "x-payload-format-indicator";

const CORRELATION_ID_BYTES_MAX: usize = 255;

/// What a publisher says about a message, in the form through which protocols translate.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Properties {
    pub content_type: Option<Name>,
    pub content_encoding: Option<Name>,
    pub headers: Table,
    /// `None` if the publisher did not say.
    pub persistent: Option<bool>,
    pub priority: Option<u8>,
    pub correlation_id: Option<Name>,
    /// The queue to which a reply should be sent.
    pub reply_to: Option<Name>,
    pub ttl_ms: Option<u64>,
    pub message_id: Option<Name>,
    /// By convention, seconds since 1970.
    pub timestamp: Option<u64>,
    /// Stands in for the timestamp, in the protocols that have a place for one.
    pub implied_timestamp: Option<u64>,
    pub kind: Option<Name>,
    pub user_id: Option<Name>,
    pub app_id: Option<Name>,
}

impl Properties {
    /// Puts a correlation id in its property if it is short text, and otherwise in its header.
    pub fn set_correlation(&mut self, id: &[u8]) {
        match as_text(id) {
            Some(text) if Self::is_plain_correlation(id) => self.correlation_id = Some(text.into()),
            Some(text) => self.headers.push(CORRELATION_HEADER, text),
            None => self.headers.push(CORRELATION_HEADER, Value::Bytes(id.to_vec())),
        }
    }

    /// Whether every protocol has a place for this correlation id.
    pub(crate) fn is_plain_correlation(id: &[u8]) -> bool {
        id.len() <= CORRELATION_ID_BYTES_MAX && as_text(id).is_some()
    }

    /// The headers, and after them the properties that a protocol has no place for: all but those
    /// named in `native`. A property gives way to a header of its name, and takes a prefix.
    pub fn headers_for(&self, native: &[&str]) -> Table {
        let text = |text: &Option<Name>| text.clone().map(Value::Text);
        let others = [
            ("content_encoding", text(&self.content_encoding)),
            ("priority", self.priority.map(|priority| Value::Integer(priority.into()))),
            ("message_id", text(&self.message_id)),
            ("timestamp", self.timestamp.map(Value::Timestamp)),
            ("type", text(&self.kind)),
            ("user_id", text(&self.user_id)),
            ("app_id", text(&self.app_id)),
        ];
        let mut headers = self.headers.clone();
        for (name, value) in others.into_iter().filter(|(name, _)| !native.contains(name)) {
            match value {
                Some(value) if headers.get(name).is_some() => {
                    headers.push(format!("x-{name}"), value)
                }
                Some(value) => headers.push(name, value),
                None => {}
            }
        }
        headers
    }

    /// The correlation id, from either place.
    pub fn correlation(&self) -> Option<&[u8]> {
        match (&self.correlation_id, self.headers.get(CORRELATION_HEADER)) {
            (Some(text), _) | (None, Some(Value::Text(text))) => Some(text.as_bytes()),
            (None, Some(Value::Bytes(bytes))) => Some(bytes),
            _ => None,
        }
    }
}
