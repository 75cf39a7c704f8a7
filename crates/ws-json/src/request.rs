//! What a client sends.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::de::{self, MapAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;
use serde_json::{Map, Value as Json};
use warren_core::{Limits, Name, Outcome, Value};

use crate::mapping::JsonProperties;
use crate::response::{Failure, bad_request};

/// Of an id or an offset.
const SHORT_BYTES_MAX: usize = 1024;
/// More than any request has.
const FIELDS_MAX: usize = 64;

const TIMEOUT_MS_DEFAULT: u64 = 30_000;
const TIMEOUT_MS_MAX: u64 = 24 * 60 * 60 * 1000;

/// A request's or a subscription's id, as the JSON text of a string or a number.
pub(crate) type Id = Name;

#[derive(Debug, PartialEq)]
pub(crate) enum Request<'a> {
    Connect {
        login: Login,
        vhost: Option<Name>,
    },
    Renew {
        token: String,
    },
    /// A `reply` is one too.
    Publish(Box<Draft<'a>>),
    /// The op `request`.
    Call {
        draft: Box<Draft<'a>>,
        timeout: Duration,
    },
    Subscribe {
        address: Address,
        terms: Terms,
    },
    Unsubscribe {
        subscription: Id,
        forget: bool,
    },
    Settle {
        tag: u64,
        outcome: Outcome,
    },
    Ping,
}

#[derive(Debug, PartialEq)]
pub(crate) enum Login {
    Password {
        user: Name,
        password: String,
    },
    Token(String),
    /// None was given, which leaves only a certificate.
    Certificate,
}

/// A message as its publisher gave it.
#[derive(Debug, PartialEq)]
pub(crate) struct Draft<'a> {
    pub(crate) address: Address,
    pub(crate) body: Body<'a>,
    pub(crate) properties: JsonProperties,
    pub(crate) retain: bool,
}

/// How a subscription is served.
#[derive(Debug, PartialEq)]
pub(crate) struct Terms {
    pub(crate) ack: bool,
    pub(crate) prefetch: u32,
    /// Where it joins a stream.
    pub(crate) offset: Option<Value>,
    /// The name under which its queue outlives the connection.
    pub(crate) durable: Option<Name>,
    pub(crate) retained: bool,
}

#[derive(Debug, PartialEq)]
pub(crate) enum Address {
    Topic(Name),
    Exchange { exchange: Name, key: Name },
    Queue(Name),
}

#[derive(Debug, PartialEq)]
pub(crate) enum Body<'a> {
    /// As it was written.
    Json(&'a str),
    Text(String),
    Binary(Vec<u8>),
}

impl<'a> Body<'a> {
    pub(crate) fn into_bytes(self) -> Cow<'a, [u8]> {
        match self {
            Self::Json(text) => text.as_bytes().into(),
            Self::Text(text) => text.into_bytes().into(),
            Self::Binary(bytes) => bytes.into(),
        }
    }
}

/// The id is given apart from the request, since even a bad request is answered with its id.
pub(crate) fn parse<'a>(
    text: &'a [u8],
    limits: &Limits,
) -> (Option<Id>, Result<Request<'a>, Failure>) {
    let mut fields: Fields<'_> = match serde_json::from_slice(text) {
        Ok(fields) => fields,
        Err(error) => return (None, Err(bad_request(format!("not a JSON object: {error}")))),
    };
    match fields.take_id("id") {
        Ok(id) => (id, fields.into_request(limits)),
        Err(failure) => (None, Err(failure)),
    }
}

/// The fields of a request that have not been read yet.
struct Fields<'a>(BTreeMap<Name, &'a RawValue>);

impl<'a> Deserialize<'a> for Fields<'a> {
    fn deserialize<D: Deserializer<'a>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self(BTreeMap::new()))
    }
}

impl<'a> Visitor<'a> for Fields<'a> {
    type Value = Self;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("a map")
    }

    fn visit_map<M: MapAccess<'a>>(mut self, mut map: M) -> Result<Self, M::Error> {
        while let Some((name, raw)) = map.next_entry()? {
            self.0.insert(name, raw);
            if self.0.len() > FIELDS_MAX {
                return Err(de::Error::custom(format!("it has more than {FIELDS_MAX} fields")));
            }
        }
        Ok(self)
    }
}

impl<'a> Fields<'a> {
    fn into_request(mut self, limits: &Limits) -> Result<Request<'a>, Failure> {
        let op: Name = self.require("op")?;
        let request = match op.as_str() {
            "connect" => Request::Connect { login: self.take_login()?, vhost: self.take("vhost")? },
            "renew" => Request::Renew {
                token: self.take_secret("token")?.ok_or_else(|| missing("token"))?,
            },
            "publish" => {
                let address = self.take_address()?;
                Request::Publish(self.take_draft(address, limits)?)
            }
            "request" => {
                let address = self.take_address()?;
                Request::Call {
                    draft: self.take_draft(address, limits)?,
                    timeout: self.take_timeout()?,
                }
            }
            "reply" => {
                let address = Address::Queue(self.require("to")?);
                Request::Publish(self.take_draft(address, limits)?)
            }
            "subscribe" => Request::Subscribe {
                address: self.take_address()?,
                terms: Terms {
                    ack: self.take("ack")?.unwrap_or(false),
                    prefetch: self.take("prefetch")?.unwrap_or(0),
                    offset: self.take_short("offset")?.map(stream_start),
                    durable: self.take("durable")?,
                    retained: self.take("retained")?.unwrap_or(false),
                },
            },
            "unsubscribe" => {
                let subscription = self.take_id("subscription")?;
                Request::Unsubscribe {
                    subscription: subscription.ok_or_else(|| missing("subscription"))?,
                    forget: self.take("forget")?.unwrap_or(false),
                }
            }
            "ack" => Request::Settle { tag: self.require("tag")?, outcome: Outcome::Accept },
            "nack" => Request::Settle {
                tag: self.require("tag")?,
                outcome: Outcome::Requeue.if_requeued(self.take("requeue")?.unwrap_or(true)),
            },
            "ping" => Request::Ping,
            _ => return Err(bad_request(format!("unknown op '{op}'"))),
        };
        match self.0.keys().next() {
            Some(name) => Err(bad_request(format!("unknown field '{name}' in '{op}'"))),
            None => Ok(request),
        }
    }

    /// A field that is `null` counts as left out.
    fn take<T: Deserialize<'a>>(&mut self, name: &str) -> Result<Option<T>, Failure> {
        let Some(raw) = self.0.remove(name) else { return Ok(None) };
        serde_json::from_str(raw.get()).map_err(|error| {
            // The position is within the value, and would only mislead.
            let position = format!(" at line {} column {}", error.line(), error.column());
            bad_request(format!(
                "field '{name}': {}",
                error.to_string().trim_end_matches(&position)
            ))
        })
    }

    fn require<T: Deserialize<'a>>(&mut self, name: &str) -> Result<T, Failure> {
        self.take(name)?.ok_or_else(|| missing(name))
    }

    /// Any JSON, which as a tree takes many times the room of its text.
    fn take_short(&mut self, name: &str) -> Result<Option<Json>, Failure> {
        if self.0.get(name).is_some_and(|raw| raw.get().len() > SHORT_BYTES_MAX) {
            return Err(bad_request(format!(
                "field '{name}' is longer than {SHORT_BYTES_MAX} bytes"
            )));
        }
        self.take(name)
    }

    fn take_id(&mut self, name: &str) -> Result<Option<Id>, Failure> {
        let Some(raw) = self.0.get(name).map(|raw| raw.get()) else { return Ok(None) };
        if raw.starts_with(['[', '{', 't', 'f']) {
            return Err(bad_request(format!("field '{name}' must be a string or a number")));
        }
        // A string is written anew, so that its escapes make no other id. A number is kept as it
        // is, so that it comes back with all its digits.
        let id = self.take_short(name)?;
        Ok(id.map(|id| if id.is_string() { id.to_string().into() } else { raw.into() }))
    }

    /// The usual error would quote a secret that came as a number.
    fn take_secret(&mut self, name: &str) -> Result<Option<String>, Failure> {
        self.take(name).map_err(|_| bad_request(format!("field '{name}' must be a string")))
    }

    fn take_login(&mut self) -> Result<Login, Failure> {
        match (self.take("user")?, self.take_secret("password")?, self.take_secret("token")?) {
            (Some(user), Some(password), None) => Ok(Login::Password { user, password }),
            (None, None, Some(token)) => Ok(Login::Token(token)),
            (None, None, None) => Ok(Login::Certificate),
            _ => Err(no_login()),
        }
    }

    fn take_timeout(&mut self) -> Result<Duration, Failure> {
        match self.take("timeout_ms")?.unwrap_or(TIMEOUT_MS_DEFAULT) {
            millis @ 1..=TIMEOUT_MS_MAX => Ok(Duration::from_millis(millis)),
            _ => Err(bad_request(format!("field 'timeout_ms' must be from 1 to {TIMEOUT_MS_MAX}"))),
        }
    }

    fn take_draft(&mut self, address: Address, limits: &Limits) -> Result<Box<Draft<'a>>, Failure> {
        Ok(Box::new(Draft {
            address,
            body: self.take_body()?,
            properties: self.take_properties(limits)?,
            retain: self.take("retain")?.unwrap_or(false),
        }))
    }

    fn take_address(&mut self) -> Result<Address, Failure> {
        match (self.take("topic")?, self.take("exchange")?, self.take("key")?, self.take("queue")?)
        {
            (Some(topic), None, None, None) => Ok(Address::Topic(topic)),
            (None, Some(exchange), key, None) => {
                Ok(Address::Exchange { exchange, key: key.unwrap_or_default() })
            }
            (None, None, None, Some(queue)) => Ok(Address::Queue(queue)),
            _ => Err(bad_request("give one address: 'topic', 'exchange' with 'key', or 'queue'")),
        }
    }

    fn take_body(&mut self) -> Result<Body<'a>, Failure> {
        match (self.0.remove("json"), self.take("text")?, self.take::<String>("base64")?) {
            (Some(json), None, None) => Ok(Body::Json(json.get())),
            (None, Some(text), None) => Ok(Body::Text(text)),
            (None, None, Some(base64)) => match BASE64_STANDARD.decode(base64) {
                Ok(bytes) => Ok(Body::Binary(bytes)),
                Err(error) => Err(bad_request(format!("field 'base64': {error}"))),
            },
            _ => Err(bad_request("give one body: 'json', 'text' or 'base64'")),
        }
    }

    fn take_properties(&mut self, limits: &Limits) -> Result<JsonProperties, Failure> {
        // While they are text, since a tree takes many times as much.
        limits.check_properties_size(self.0.get("headers").map_or(0, |raw| raw.get().len()))?;
        let headers: Option<Map<String, Json>> = self.take("headers")?;
        limits
            .check_depth(1 + headers.iter().flat_map(Map::values).map(depth).max().unwrap_or(0))?;
        Ok(JsonProperties {
            headers,
            content_type: self.take("content_type")?,
            correlation_id: self.take("correlation_id")?,
            message_id: self.take("message_id")?,
            reply_to: self.take("reply_to")?,
            priority: self.take("priority")?,
            ttl_ms: self.take("ttl_ms")?,
            persistent: self.take("persistent")?,
        })
    }
}

/// JSON has no type for a time, so that is an object. The core refuses what is no start.
fn stream_start(offset: Json) -> Value {
    match offset.get("timestamp").and_then(Json::as_u64) {
        Some(seconds) => Value::Timestamp(seconds),
        None => offset.into(),
    }
}

fn depth(json: &Json) -> usize {
    match json {
        Json::Array(items) => 1 + items.iter().map(depth).max().unwrap_or(0),
        Json::Object(fields) => 1 + fields.values().map(depth).max().unwrap_or(0),
        _ => 0,
    }
}

pub(crate) fn no_login() -> Failure {
    bad_request("give one login: 'user' with 'password', or 'token'")
}

pub(crate) fn missing(name: &str) -> Failure {
    bad_request(format!("missing field '{name}'"))
}
