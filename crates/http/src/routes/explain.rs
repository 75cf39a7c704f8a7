use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use utoipa_axum::routes;
use warren_core::{Crossing, Destination, ExchangeKind, Reception, Separator, Slip, Stop};

use super::exchanges::ExchangePath;
use crate::call::Call;
use crate::error::{ApiError, Reply};
use crate::input::{Json, Segments};
use crate::lenient;
use crate::mapping::BasicProperties;
use crate::openapi::{Routes, showing};
use crate::reply::One;
use crate::shown::subject;
use crate::spec::Link;

/// A message can reach a million queues, whose names say enough.
const STEPS_MAX: usize = 10_000;

pub(super) fn routes() -> Routes {
    showing::<Explanation>().routes(routes!(explain))
}

#[derive(Deserialize, ToSchema)]
struct Question {
    routing_key: Option<String>,
    /// An MQTT topic, in place of the routing key.
    topic: Option<String>,
    #[serde(default, deserialize_with = "lenient::object")]
    properties: BasicProperties,
    /// Also asks whether this user may publish there.
    user: Option<String>,
    /// Stands for `{client_id}` in that user's permissions.
    client_id: Option<String>,
}

#[derive(Serialize, ToSchema)]
struct Explanation {
    /// This and the next two are the address, or the one that it stands for.
    exchange: String,
    routing_key: String,
    topic: String,
    /// Those that would take the message.
    queues: Vec<String>,
    steps: Vec<Step>,
    /// The nearest first.
    near_misses: Vec<NearMiss>,
    #[serde(skip_serializing_if = "Option::is_none")]
    user: Option<Permit>,
}

#[derive(Serialize, ToSchema)]
#[serde(tag = "kind", rename_all = "lowercase")]
enum Step {
    Exchange {
        exchange: String,
        #[serde(rename = "type")]
        of_type: Option<&'static str>,
        /// `matched`, `unmatched`, `delayed`, `duplicate`, `reserved`, `internal` or `missing`.
        outcome: &'static str,
        text: String,
    },
    Binding {
        #[serde(flatten)]
        link: Link,
        /// `followed` or `forbidden`.
        outcome: &'static str,
        text: String,
    },
    Alternate {
        source: String,
        destination: String,
        text: String,
    },
    Queue {
        queue: String,
        consumers: u64,
        /// `accepted`, `displaces`, `fleeting`, `full` or `duplicate`.
        outcome: &'static str,
        text: String,
    },
}

#[derive(Serialize, ToSchema)]
struct NearMiss {
    /// Null if the binding leads to an exchange.
    queue: Option<String>,
    #[serde(flatten)]
    link: Link,
    /// A word for the first thing that the reason names.
    cause: &'static str,
    reason: String,
}

#[derive(Serialize, ToSchema)]
struct Permit {
    name: String,
    may_publish: bool,
    /// The error that its publish would get.
    reason: Option<String>,
}

impl Step {
    fn of(stop: &Stop) -> Self {
        match stop {
            Stop::Exchange { name, kind, crossing } => {
                let (outcome, deed) = describe_crossing(*crossing);
                let text = match name.as_str() {
                    "" if outcome == "unmatched" => "No queue has the key as its name.".into(),
                    "" => "The default exchange routes to the queue that the key names.".into(),
                    name => format!("Exchange '{name}' {deed}."),
                };
                let (exchange, of_type) = (name.to_string(), kind.map(ExchangeKind::name));
                Self::Exchange { exchange, of_type, outcome, text }
            }
            Stop::Binding { binding, is_followed } => {
                let to = match &binding.destination {
                    Destination::Queue(name) => format!("queue '{name}'"),
                    Destination::Exchange(name) => format!("exchange '{name}'"),
                };
                let (outcome, but) = match is_followed {
                    true => ("followed", ""),
                    false => ("forbidden", ", but its maker has no permission for this topic"),
                };
                let key = Some(binding.pattern.text()).filter(|key| !key.is_empty());
                let key = key.map(|key| format!(" '{key}'")).unwrap_or_default();
                let text = format!("The binding{key} to {to} matches{but}.");
                Self::Binding { link: Link::of(binding), outcome, text }
            }
            Stop::Alternate { from, to } => Self::Alternate {
                text: format!("It goes on to the alternate exchange '{to}'."),
                source: from.to_string(),
                destination: to.to_string(),
            },
            Stop::Queue { name, consumers, reception } => {
                let (outcome, deed) = match reception {
                    Reception::Accepted if *consumers == 0 => {
                        ("accepted", "takes it, and has no consumer")
                    }
                    Reception::Accepted => ("accepted", "takes it"),
                    Reception::Displaces => {
                        ("displaces", "is full, and gives up its oldest message")
                    }
                    Reception::Fleeting => {
                        ("fleeting", "gives it up at once, unless a consumer is ready for it")
                    }
                    Reception::Full => ("full", "is full, and refuses it"),
                    Reception::Duplicate => ("duplicate", "drops it as a duplicate"),
                };
                let text = format!("Queue '{name}' {deed}.");
                Self::Queue { queue: name.to_string(), consumers: *consumers, outcome, text }
            }
        }
    }
}

fn describe_crossing(crossing: Crossing) -> (&'static str, String) {
    match crossing {
        Crossing::Matched => ("matched", "has a binding for it".into()),
        Crossing::Unmatched { bindings: 0 } => ("unmatched", "has no bindings".into()),
        Crossing::Unmatched { bindings } => {
            ("unmatched", format!("has no binding that matches, out of {bindings}"))
        }
        Crossing::Delayed { millis } => ("delayed", format!("keeps it for {millis} ms first")),
        Crossing::Duplicate => ("duplicate", "drops it as a duplicate".into()),
        Crossing::Reserved => ("reserved", "takes $SYS topics only from the broker".into()),
        Crossing::Internal => ("internal", "is internal, so no client can publish to it".into()),
        Crossing::Missing => ("missing", "does not exist".into()),
    }
}

impl NearMiss {
    fn of(warren_core::NearMiss { binding, slip, reason }: warren_core::NearMiss) -> Self {
        let cause = match slip {
            Slip::Separator | Slip::Punctuation => "separator",
            Slip::Case => "case",
            Slip::Whitespace => "whitespace",
            Slip::Wildcard => "wildcard",
            Slip::OneWord => "one_word",
            Slip::Spelling => "spelling",
            Slip::Length | Slip::Prefix => "length",
            Slip::HeaderType => "header_type",
            Slip::HeaderName => "header_name",
            Slip::HeaderValue => "header_value",
            Slip::HeaderMissing => "header_missing",
        };
        let queue = match &binding.destination {
            Destination::Queue(name) => Some(name.to_string()),
            Destination::Exchange(_) => None,
        };
        Self { queue, link: Link::of(&binding), cause, reason }
    }
}

impl Explanation {
    fn of(explained: warren_core::Explanation, user: Option<Permit>) -> Self {
        let warren_core::Explanation { exchange, subject, stops, near_misses } = explained;
        let queues = stops.iter().filter_map(|stop| match stop {
            Stop::Queue { reception: Reception::Full | Reception::Duplicate, .. } => None,
            Stop::Queue { name, .. } => Some(name.to_string()),
            _ => None,
        });
        Self {
            exchange: exchange.into(),
            routing_key: subject.written_with(Separator::Dot).into(),
            topic: subject.written_with(Separator::Slash).into(),
            queues: queues.collect(),
            steps: stops.iter().take(STEPS_MAX).map(Step::of).collect(),
            near_misses: near_misses.into_iter().map(NearMiss::of).collect(),
            user,
        }
    }
}

/// Says where a message would go, and which bindings almost match. It publishes nothing.
#[utoipa::path(post, path = "/exchanges/{vhost}/{exchange}/explain")]
async fn explain(
    call: Call,
    Segments((vhost, exchange)): ExchangePath,
    Json(question): Json<Question>,
) -> Reply<One<Explanation>> {
    call.api.refresh_figures().await;
    call.work(move |call| {
        let Question { routing_key, topic, properties, user, client_id } = question;
        let (inspector, now) = (call.inspect(&vhost)?, (call.api.node.clock)());
        let publish = properties.publish(&exchange, subject(routing_key, topic)?, vec![], now)?;
        let explained = inspector.explain(publish.message.clone()).map_err(ApiError::of_change)?;
        let permit = |name: String| {
            let refusal = inspector.refusal_for((&name, client_id.as_deref()), publish)?;
            let reason = refusal.map(|error| error.to_string());
            Reply::Ok(Permit { name, may_publish: reason.is_none(), reason })
        };
        Ok(One::new(Explanation::of(explained, user.map(permit).transpose()?)))
    })
    .await
}
