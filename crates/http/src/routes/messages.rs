use std::fmt::Display;

use axum::extract::Request;
use base64::prelude::{BASE64_STANDARD, Engine};
use serde::{Deserialize, Serialize};
use serde_json::Deserializer;
use serde_json::value::RawValue;
use utoipa::ToSchema;
use utoipa_axum::routes;
use warren_core::{
    Answer, Command, Fetched, Limits, Outcome, Publish, Selection, Settle, UnixMillis, Verdict,
};

use super::exchanges::ExchangePath;
use crate::call::Call;
use crate::error::{ApiError, Reply};
use crate::input::{BODY_TIME_MAX, Json, Segments, parse, read_body};
use crate::lenient;
use crate::mapping::BasicProperties;
use crate::openapi::Routes;
use crate::reply::One;
use crate::shown::{MESSAGES_MAX, PayloadEncoding, Queued, Shown, WishedEncoding, subject};

/// A get ends with the message that reaches this.
const GET_BYTES_MAX: usize = 64 << 20;

pub(super) fn routes() -> Routes {
    Routes::new().routes(routes!(publish)).routes(routes!(get))
}

#[derive(Deserialize, ToSchema)]
struct Publication {
    routing_key: Option<String>,
    /// An MQTT topic, in place of the routing key.
    topic: Option<String>,
    /// Left as text until its length is known, since a tree takes many times as much.
    #[schema(value_type = Option<BasicProperties>)]
    properties: Option<Box<RawValue>>,
    payload: String,
    payload_encoding: PayloadEncoding,
}

impl Publication {
    fn into_publish(self, exchange: &str, limits: &Limits, now: UnixMillis) -> Reply<Publish> {
        let text = self.properties.as_deref().map_or("null", RawValue::get);
        let invalid =
            |problem: &dyn Display| ApiError::bad_request(format!("properties: {problem}"));
        // It may be indented, or escaped. The core checks the size that is stored.
        let max = 4 * limits.properties_bytes_max as usize;
        if text.len() > max {
            return Err(invalid(&format_args!("longer than the limit of {max} bytes")));
        }
        let properties: BasicProperties =
            lenient::object(&mut Deserializer::from_str(text)).map_err(|error| invalid(&error))?;
        let body = match self.payload_encoding {
            PayloadEncoding::String => self.payload.into_bytes(),
            PayloadEncoding::Base64 => from_base64(self.payload)?,
        };
        let subject = subject(self.routing_key, self.topic)?;
        let publish = properties.publish(exchange, subject, body, now)?;
        let depth = publish.message.neutral_properties().headers.depth();
        limits.check_depth(depth).map(|()| publish).map_err(|error| invalid(&error))
    }
}

#[derive(Serialize, ToSchema)]
struct Published {
    /// Whether it reached a queue.
    routed: bool,
}

/// Publishes a message, and answers when a publisher's confirm would come.
#[utoipa::path(post, path = "/exchanges/{vhost}/{exchange}/publish", request_body = Publication)]
async fn publish(
    call: Call,
    Segments((vhost, exchange)): ExchangePath,
    request: Request,
) -> Reply<One<Published>> {
    let mut commands = call.enter(&vhost)?;
    // Room for base64, or for some escapes.
    let limits = *call.api.broker.limits();
    let bytes_max = 2 * limits.message_bytes_max + call.api.node.body_limits.usual_bytes_max;
    let body = read_body(request.into_body(), bytes_max, BODY_TIME_MAX).await?;
    let now = (call.api.node.clock)();
    let read = move || parse::<Publication>(&body)?.into_publish(&exchange, &limits, now);
    let publish = call.prepare(read).await?;
    match commands.run(Command::Publish(publish)).await? {
        Answer::Published(Verdict::Refused) => {
            Err(ApiError::bad_request("the message was refused; see the limits of its queues"))
        }
        answer => {
            Ok(One::new(Published { routed: matches!(answer, Answer::Published(Verdict::Routed)) }))
        }
    }
}

/// The `base64` command breaks its output into lines.
fn from_base64(mut text: String) -> Reply<Vec<u8>> {
    text.retain(|character| !character.is_ascii_whitespace());
    let invalid = |error| ApiError::bad_request(format!("payload is not base64: {error}"));
    BASE64_STANDARD.decode(text).map_err(invalid)
}

#[derive(Deserialize, ToSchema)]
struct Wish {
    #[serde(deserialize_with = "lenient::scalar")]
    count: usize,
    #[schema(inline)]
    ackmode: AckMode,
    #[schema(inline)]
    encoding: WishedEncoding,
    /// Cuts each payload to this many bytes.
    #[serde(default, deserialize_with = "lenient::optional_scalar")]
    truncate: Option<usize>,
}

#[derive(Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
enum AckMode {
    AckRequeueTrue,
    AckRequeueFalse,
    RejectRequeueTrue,
    RejectRequeueFalse,
}

impl Wish {
    fn show(&self, Fetched { message, redelivered, stamp, remaining, .. }: &Fetched) -> Queued {
        let part = self.truncate.and_then(|end| message.body.get(..end)).unwrap_or(&message.body);
        Shown::new(message, part, self.encoding).queued(*redelivered, *stamp, *remaining as u64)
    }
}

/// Takes messages from a queue, and then settles them all as `ackmode` says.
#[utoipa::path(post, path = "/queues/{vhost}/{queue}/get")]
async fn get(
    call: Call,
    Segments((vhost, queue)): Segments<(String, String)>,
    Json(wish): Json<Wish>,
) -> Reply<One<Vec<Queued>>> {
    let (mut commands, mut taken, mut bytes) = (call.enter(&vhost)?, vec![], 0);
    commands.run(Command::FindQueue(queue.as_str().into())).await?;
    while taken.len() < wish.count.min(MESSAGES_MAX as usize) && bytes < GET_BYTES_MAX {
        let fetch = Command::Fetch { queue: queue.as_str().into(), needs_ack: true };
        let Answer::Fetched(Some(fetched)) = commands.run(fetch).await? else { break };
        bytes += fetched.message.footprint();
        taken.push(fetched);
    }
    let outcome = match wish.ackmode {
        AckMode::AckRequeueFalse => Outcome::Accept,
        AckMode::AckRequeueTrue => Outcome::Release,
        AckMode::RejectRequeueTrue => Outcome::Requeue,
        AckMode::RejectRequeueFalse => Outcome::Reject,
    };
    // First, so that the messages go back if the caller hangs up while this waits for its turn.
    let show = move |_: &Call| Ok(One::new(taken.iter().map(|it| wish.show(it)).collect()));
    let messages = call.work(show).await?;
    let settle = Settle { deliveries: Selection::All, outcome, transaction: None };
    commands.run(Command::Settle(settle)).await.map(|_| messages)
}
