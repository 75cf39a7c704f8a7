//! The JSON protocol, over a WebSocket to the HTTP listener.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fmt::Display;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::{BufMut, BytesMut};
use futures_util::FutureExt;
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;
use serde_json::{Value, json};
use tokio::time::timeout;
use warren_bench::client::{Address, Link, Protocol};
use warren_transport::Trust;

use super::{HANDSHAKE_TIME_MAX, Login, Remote};
use crate::failure::{Cause, Failure, Result};

/// Proxies close a WebSocket that is silent for a minute.
const PING_TIME: Duration = Duration::from_secs(25);
const LAST_WORDS_TIME_MAX: Duration = Duration::from_secs(1);

pub(crate) struct Socket {
    link: Link,
    input: BytesMut,
    output: BytesMut,
}

/// What the broker sends.
#[derive(Deserialize)]
pub(crate) struct Event<'a> {
    pub(crate) op: &'a str,
    #[serde(default)]
    pub(crate) id: Value,
    pub(crate) routed: Option<bool>,
    pub(crate) tag: Option<u64>,
    code: Option<&'a str>,
    message: Option<String>,
    text: Option<String>,
    base64: Option<&'a str>,
    #[serde(borrow, default, deserialize_with = "even_if_null")]
    json: Option<&'a RawValue>,
    #[serde(skip)]
    whole: &'a [u8],
}

fn even_if_null<'a, D: Deserializer<'a>>(field: D) -> Result<Option<&'a RawValue>, D::Error> {
    Deserialize::deserialize(field).map(Some)
}

impl Socket {
    /// Returns when it is logged in.
    pub(crate) async fn open(remote: &Remote) -> Result<Self> {
        let url = &remote.url;
        let tls = url.has_tls.then(|| Trust::load(&remote.authorities.clone().into(), None));
        let tls = tls.transpose().map_err(Failure::other)?;
        let address = Address {
            has_tls: url.has_tls,
            websocket_path: Some(format!("{}/ws", url.prefix)),
            ..Address::new(Protocol::Json, url.host.clone(), url.port)
        };
        let mut connect = match &remote.login {
            Login::Password { user, password } => json!({"user": user, "password": password}),
            Login::Token(token) => json!({"token": token}),
        };
        connect["vhost"] = remote.vhost().into();
        let opening = async {
            let link =
                Link::open(&address, tls.as_ref()).await.map_err(|it| remote.unreachable(it))?;
            let mut socket = Self { link, input: BytesMut::new(), output: BytesMut::new() };
            socket.ask("connect", connect).await.map(|()| socket)
        };
        timeout(HANDSHAKE_TIME_MAX, opening).await.map_err(|_| remote.unreachable("no answer"))?
    }

    /// Adds a request to the next flush.
    pub(crate) fn queue(&mut self, request: &Value) {
        serde_json::to_writer((&mut self.output).writer(), request)
            .expect("a buffer takes any value");
        self.output.put_u8(b'\n');
    }

    pub(crate) async fn flush(&mut self) -> Result {
        let Err(error) = self.link.write(&mut self.output).await else { return Ok(()) };
        // The broker may have said why it stopped reading.
        let last_words = async {
            loop {
                self.read().await.ok()?;
                if let Err(failure) = Event::parse(&self.input).ok()?.check() {
                    return Some(failure);
                }
            }
        };
        Err(timeout(LAST_WORDS_TIME_MAX, last_words).await.ok().flatten().unwrap_or(lost(error)))
    }

    /// Sends a request whose id is its `op`, and passes over all that comes before its answer.
    pub(crate) async fn ask(&mut self, op: &str, mut fields: Value) -> Result {
        (fields["op"], fields["id"]) = (op.into(), op.into());
        self.queue(&fields);
        self.flush().await?;
        while self.next().await?.check()?.id != op {}
        Ok(())
    }

    /// No event is lost if it is cancelled.
    pub(crate) async fn next(&mut self) -> Result<Event<'_>> {
        loop {
            if let Ok(read) = timeout(PING_TIME, self.read()).await {
                return read.and_then(|()| Event::parse(&self.input));
            }
            self.queue(&json!({"op": "ping", "id": "alive"}));
            self.flush().await?;
        }
    }

    /// One that has arrived already.
    pub(crate) fn next_at_hand(&mut self) -> Option<Result<Event<'_>>> {
        Some(self.read().now_or_never()?.and_then(|()| Event::parse(&self.input)))
    }

    /// Returns when the broker has handled every request.
    pub(crate) async fn close(mut self) -> Result {
        let closing = async {
            self.ask("ping", json!({})).await?;
            self.link.close().await.ok();
            Ok(())
        };
        timeout(HANDSHAKE_TIME_MAX, closing)
            .await
            .map_err(|_| lost("the broker does not answer"))?
    }

    async fn read(&mut self) -> Result {
        self.input.clear();
        self.link.read(&mut self.input).await.map_err(lost)
    }
}

fn lost(error: impl Display) -> Failure {
    Cause::Unreachable.saying(error)
}

impl<'a> Event<'a> {
    fn parse(whole: &'a [u8]) -> Result<Self> {
        Ok(Self { whole, ..serde_json::from_slice(whole)? })
    }

    /// Fails if it is an error.
    pub(crate) fn check(self) -> Result<Self> {
        let cause = match self.code {
            None => return Ok(self),
            Some("unauthorized" | "forbidden") => Cause::Denied,
            Some("not_found") => Cause::NotFound,
            Some(_) => Cause::Other,
        };
        Err(cause.saying(self.message.unwrap_or_default()))
    }

    pub(crate) fn body(&self) -> Result<Cow<'_, [u8]>> {
        match (self.json, self.base64) {
            (Some(json), _) => Ok(self.with_white_space(json).into()),
            (_, Some(text)) => BASE64_STANDARD.decode(text).map(Cow::from).map_err(Failure::other),
            _ => Ok(self.text.as_deref().unwrap_or_default().as_bytes().into()),
        }
    }

    /// The broker adds none of its own, so what is around a JSON body is the publisher's.
    fn with_white_space(&self, json: &RawValue) -> &[u8] {
        let start = json.get().as_ptr().addr() - self.whole.as_ptr().addr();
        let (before, after) = (&self.whole[..start], &self.whole[start + json.get().len()..]);
        &self.whole
            [before.trim_ascii_end().len()..self.whole.len() - after.trim_ascii_start().len()]
    }

    /// A message, without the fields that mean something only to this connection.
    pub(crate) fn to_json(&self) -> Result<String> {
        let mut fields: BTreeMap<&str, &RawValue> = serde_json::from_slice(self.whole)?;
        fields.retain(|&name, _| !matches!(name, "op" | "subscription" | "tag"));
        Ok(serde_json::to_string(&fields)?)
    }
}
