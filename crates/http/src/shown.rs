//! Messages as the API shows them, and the queries that choose some.

use std::ops::Range;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};
use warren_core::{Message, Operator, Pattern, Separator, Stamp, Subject};

use crate::error::{ApiError, Reply};
use crate::mapping::BasicProperties;

const USUAL_MESSAGES: u64 = 100;
pub(crate) const MESSAGES_MAX: u64 = 10_000;

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub(crate) enum PayloadEncoding {
    String,
    Base64,
}

#[derive(Clone, Copy, Default, PartialEq, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub(crate) enum WishedEncoding {
    #[default]
    Auto,
    Base64,
}

#[derive(Serialize, ToSchema)]
#[schema(as = Message)]
pub(crate) struct Shown {
    /// Before any cut.
    pub(crate) payload_bytes: usize,
    exchange: String,
    routing_key: String,
    /// The routing key as MQTT has it.
    topic: String,
    /// Milliseconds since 1970.
    arrived_at: u64,
    properties: BasicProperties,
    payload: String,
    payload_encoding: PayloadEncoding,
}

impl Shown {
    /// With `payload` for its body.
    pub(crate) fn new(message: &Message, payload: &[u8], encoding: WishedEncoding) -> Self {
        let (payload, payload_encoding) = match str::from_utf8(payload) {
            Ok(text) if encoding == WishedEncoding::Auto => (text.into(), PayloadEncoding::String),
            _ => (BASE64_STANDARD.encode(payload), PayloadEncoding::Base64),
        };
        Self {
            payload_bytes: message.body.len(),
            exchange: message.exchange.to_string(),
            routing_key: message.subject.written_with(Separator::Dot).into(),
            topic: message.subject.written_with(Separator::Slash).into(),
            arrived_at: message.arrived.0,
            properties: BasicProperties::of(message),
            payload,
            payload_encoding,
        }
    }

    pub(crate) fn queued(mut self, redelivered: bool, stamp: Option<Stamp>, behind: u64) -> Queued {
        if let Some((name, value)) = stamp.map(Stamp::header) {
            self.properties.headers.insert(name.into(), value.into());
        }
        Queued { message: self, redelivered, message_count: behind }
    }
}

#[derive(Serialize, ToSchema)]
pub(crate) struct Queued {
    #[serde(flatten)]
    message: Shown,
    redelivered: bool,
    /// How many are behind it in its queue.
    message_count: u64,
}

#[derive(Clone, Copy, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(crate) struct Format {
    /// Cuts each payload to at most this many bytes.
    truncate: Option<usize>,
    /// `auto`, the default, gives UTF-8 as it is.
    #[param(inline)]
    encoding: Option<WishedEncoding>,
}

impl Format {
    pub(crate) fn capped(self, bytes_max: usize) -> Self {
        Self { truncate: Some(self.truncate.map_or(bytes_max, |it| it.min(bytes_max))), ..self }
    }

    pub(crate) fn show(self, message: &Message) -> Shown {
        self.show_excerpt(message, message.body.len())
    }

    /// For a message whose body had `whole_bytes`, and may have been cut since.
    pub(crate) fn show_excerpt(self, message: &Message, whole_bytes: usize) -> Shown {
        let encoding = self.encoding.unwrap_or_default();
        let mut part =
            self.truncate.and_then(|end| message.body.get(..end)).unwrap_or(&message.body);
        // Text stays text if the cut falls within a character.
        if let Err(error) = str::from_utf8(part)
            && (error.error_len().is_none() && part.len() < whole_bytes)
            && encoding == WishedEncoding::Auto
        {
            part = &part[..error.valid_up_to()];
        }
        Shown { payload_bytes: whole_bytes, ..Shown::new(message, part, encoding) }
    }
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(crate) struct Span {
    /// How many to pass over.
    offset: Option<u64>,
    /// How many to give at most: 100 by default.
    #[param(maximum = 10_000)]
    limit: Option<u64>,
}

impl Span {
    pub(crate) fn range(&self) -> Reply<Range<u64>> {
        let (start, limit) = (self.offset.unwrap_or(0), self.limit.unwrap_or(USUAL_MESSAGES));
        if limit > MESSAGES_MAX {
            return Err(ApiError::bad_request(format!("limit: more than {MESSAGES_MAX}")));
        }
        Ok(start..start.saturating_add(limit))
    }
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(crate) struct Filter {
    /// A binding key, with the wildcards `*` and `#`.
    routing_key: Option<String>,
    /// In its place, an MQTT filter, with `+` and `#`.
    topic: Option<String>,
}

impl Filter {
    pub(crate) fn pattern(self) -> Reply<Option<Pattern>> {
        let invalid = || ApiError::bad_request("topic: not a valid MQTT filter");
        match (self.routing_key, self.topic) {
            (Some(_), Some(_)) => Err(not_one_address()),
            (_, Some(filter)) => Pattern::slashed(&filter).map(Some).ok_or_else(invalid),
            (key, None) => Ok(key.map(Pattern::dotted)),
        }
    }
}

pub(crate) fn subject(routing_key: Option<String>, topic: Option<String>) -> Reply<Subject> {
    match (routing_key, topic) {
        (Some(key), None) => Ok(Subject::dotted(key)),
        (None, Some(topic)) if Subject::is_valid_topic(&topic) => Ok(Subject::slashed(topic)),
        (None, Some(_)) => Err(ApiError::bad_request("topic: empty, or with a wildcard or NUL")),
        _ => Err(not_one_address()),
    }
}

pub(crate) fn not_one_address() -> ApiError {
    ApiError::bad_request("give either routing_key or topic")
}

/// The connection that a message came by.
#[derive(Serialize, ToSchema)]
pub(crate) struct Sender {
    protocol: &'static str,
    user: String,
    client_id: Option<String>,
    /// Its address and port.
    peer: String,
}

impl Sender {
    /// `None` also if the caller may not see that connection.
    pub(crate) fn of(sender: Option<&warren_core::Sender>, operator: &Operator) -> Option<Self> {
        sender.filter(|sender| operator.may_know(sender)).map(|sender| Self {
            protocol: sender.protocol,
            user: sender.user.to_string(),
            client_id: sender.client_id.as_deref().map(String::from),
            peer: sender.peer.to_string(),
        })
    }
}

#[derive(Serialize, ToSchema)]
pub(crate) struct Deleted {
    pub(crate) deleted: u64,
}
