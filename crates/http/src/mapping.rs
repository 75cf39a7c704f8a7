//! Between the properties of the API, which are AMQP's, and the neutral ones.

use serde::{Deserialize, Serialize};
use serde_json::Value as Json;
use utoipa::ToSchema;
use warren_core::{
    Annotations, BLIND_COPIES_HEADER, COPIES_HEADER, Encoding, Message, MessageProperties, Name,
    Properties, Publish, RETAIN_HEADER, ReplyTo, Subject, TIME_MS_MAX, UnixMillis, Value,
};

use crate::error::{ApiError, Reply};
use crate::lenient::{self, Object};

/// A JSON object with the properties that are set.
pub(crate) static HTTP: Encoding = Encoding { name: "http", decode, encode };

const TRANSIENT: u8 = 1;
const PERSISTENT: u8 = 2;

#[derive(Default, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub(crate) struct BasicProperties {
    #[serde(skip_serializing_if = "Option::is_none")]
    content_type: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    content_encoding: Option<String>,
    #[serde(skip_serializing_if = "Object::is_empty", deserialize_with = "lenient::object")]
    #[schema(value_type = Object)]
    pub(crate) headers: Object,
    /// 2 for a persistent message.
    #[serde(
        skip_serializing_if = "Option::is_none",
        deserialize_with = "lenient::optional_scalar"
    )]
    delivery_mode: Option<u8>,
    #[serde(
        skip_serializing_if = "Option::is_none",
        deserialize_with = "lenient::optional_scalar"
    )]
    priority: Option<u8>,
    #[serde(skip_serializing_if = "Option::is_none")]
    correlation_id: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    reply_to: Option<String>,
    /// Milliseconds.
    #[serde(skip_serializing_if = "Option::is_none")]
    expiration: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    message_id: Option<String>,
    #[serde(
        skip_serializing_if = "Option::is_none",
        deserialize_with = "lenient::optional_scalar"
    )]
    timestamp: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none", rename = "type")]
    kind: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    user_id: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    app_id: Option<String>,
}

impl BasicProperties {
    pub(crate) fn of(message: &Message) -> Self {
        let neutral = message.neutral_properties();
        let text = |name: &Option<Name>| name.as_deref().map(String::from);
        Self {
            content_type: text(&neutral.content_type),
            content_encoding: text(&neutral.content_encoding),
            headers: neutral.headers.to_json(),
            delivery_mode: neutral.persistent.map(|it| if it { PERSISTENT } else { TRANSIENT }),
            priority: neutral.priority,
            correlation_id: text(&neutral.correlation_id),
            reply_to: text(&neutral.reply_to),
            expiration: neutral.ttl_ms.map(|ttl| ttl.to_string()),
            message_id: text(&neutral.message_id),
            timestamp: neutral.timestamp.or(neutral.implied_timestamp),
            kind: text(&neutral.kind),
            user_id: text(&neutral.user_id),
            app_id: text(&neutral.app_id),
        }
    }

    pub(crate) fn publish(
        mut self,
        exchange: &str,
        subject: Subject,
        body: Vec<u8>,
        now: UnixMillis,
    ) -> Reply<Publish> {
        let (copies, blind_copies) = (self.keys(COPIES_HEADER)?, self.keys(BLIND_COPIES_HEADER)?);
        self.headers.shift_remove(BLIND_COPIES_HEADER);
        let retain =
            self.headers.get(RETAIN_HEADER).is_some_and(|it| Value::from(it.clone()).is_true());
        if retain {
            self.headers.shift_remove(RETAIN_HEADER);
        }
        let properties = MessageProperties::new(&HTTP, &self.encode());
        let message = Message {
            persistent: self.delivery_mode == Some(PERSISTENT),
            priority: self.priority.unwrap_or(0),
            ttl_ms: self.expiration.as_deref().map(time_to_live).transpose()?,
            retain,
            annotations: (!copies.is_empty() || !blind_copies.is_empty())
                .then(|| Box::new(Annotations { copies, blind_copies, ..Annotations::default() })),
            ..Message::new(exchange.into(), subject, properties, body.into(), now)
        };
        let correlation = self.correlation_id.as_deref().map(str::as_bytes);
        let reply_to = self.reply_to.filter(|queue| !queue.is_empty());
        Ok(Publish {
            claimed_user: self.user_id.map(Into::into),
            reply: reply_to.map(|it| Box::new(ReplyTo::queue(it).with_correlation(correlation))),
            ..Publish::new(message)
        })
    }

    /// The routing keys in a header. As on RabbitMQ, an item that is not a string is passed over.
    fn keys(&self, header: &str) -> Reply<Vec<Name>> {
        match self.headers.get(header) {
            None => Ok(vec![]),
            Some(Json::Array(keys)) => {
                Ok(keys.iter().filter_map(Json::as_str).map(Name::from).collect())
            }
            Some(_) => Err(ApiError::bad_request(format!("header '{header}' is not an array"))),
        }
    }

    fn encode(&self) -> Vec<u8> {
        serde_json::to_vec(self).expect("properties are plain data")
    }
}

fn time_to_live(expiration: &str) -> Reply<u64> {
    expiration.parse().ok().filter(|&ttl| ttl <= TIME_MS_MAX).ok_or_else(|| {
        ApiError::bad_request(format!(
            "invalid expiration '{expiration}': expected milliseconds from 0 to {TIME_MS_MAX}"
        ))
    })
}

fn decode(bytes: &[u8], _: &Message) -> Properties {
    let basic: BasicProperties = serde_json::from_slice(bytes).unwrap_or_default();
    let mut properties = Properties {
        content_type: basic.content_type.map(Name::from),
        content_encoding: basic.content_encoding.map(Name::from),
        headers: basic.headers.into_iter().collect(),
        persistent: basic.delivery_mode.map(|mode| mode == PERSISTENT),
        priority: basic.priority,
        correlation_id: None,
        reply_to: basic.reply_to.map(Name::from),
        ttl_ms: basic.expiration.and_then(|text| text.parse().ok()),
        message_id: basic.message_id.map(Name::from),
        timestamp: basic.timestamp,
        implied_timestamp: None,
        kind: basic.kind.map(Name::from),
        user_id: basic.user_id.map(Name::from),
        app_id: basic.app_id.map(Name::from),
    };
    basic.correlation_id.inspect(|id| properties.set_correlation(id.as_bytes()));
    properties
}

fn encode(message: &Message) -> Vec<u8> {
    BasicProperties::of(message).encode()
}
