use std::collections::BTreeMap;
use std::convert::Infallible;
use std::future::pending;
use std::time::Duration;

use axum::body::{Body, BodyDataStream};
use axum::http::header::{CACHE_CONTROL, CONTENT_TYPE};
use axum::response::{IntoResponse, Response};
use futures_util::{FutureExt, StreamExt, stream};
use serde::Serialize;
use tokio::sync::mpsc;
use tokio::task::spawn_blocking;
use tokio::time::{Instant, sleep, timeout};
use utoipa::openapi::{self, Content};
use utoipa::{IntoResponses, PartialSchema, ToSchema};
use utoipa_axum::routes;
use warren_core::{Error, Fortune, Name, Operator, Sample, Sighting, Watch};

use super::exchanges::ExchangePath;
use crate::call::Call;
use crate::error::Reply;
use crate::input::{Query, Segments};
use crate::openapi::{Routes, showing};
use crate::reply::Responses;
use crate::shown::{Filter, Format, Sender, Shown};

const JSON_LINES: &str = "application/x-ndjson";
/// Between two samples, so that even a fast viewer takes a bounded share of the processor.
const PAUSE: Duration = Duration::from_millis(100);
/// How soon a quiet tap learns that it must end.
const REVIEW_INTERVAL: Duration = Duration::from_millis(500);
/// A line now and then keeps a proxy from hanging up, and finds out that a viewer has gone.
const SILENCE_MAX: Duration = Duration::from_secs(5);
/// What waits for a viewer that does not read must stay small.
const PAYLOAD_BYTES_MAX: usize = 256 << 10;

pub(super) fn routes() -> Routes {
    showing::<Event>().routes(routes!(tap))
}

#[derive(Serialize, ToSchema)]
#[serde(tag = "event", rename_all = "lowercase")]
enum Event {
    /// The first line. All that is published from now on is seen or counted.
    Open,
    Message(Box<Sighted>),
    /// So many have passed unseen.
    Skipped {
        count: u64,
    },
    Alive,
    /// The last line.
    End {
        reason: String,
    },
}

#[derive(Serialize, ToSchema)]
struct Sighted {
    #[serde(flatten)]
    message: Shown,
    /// `routed`, `unroutable`, `refused`, `delayed`, `retained` or `duplicate`.
    outcome: &'static str,
    /// Up to 16 of those that it was routed to.
    queues: Vec<String>,
    queue_count: usize,
    sender: Option<Sender>,
}

impl Event {
    fn of(
        Sighting { message, fortune, journey }: &Sighting,
        format: Format,
        operator: &Operator,
    ) -> Self {
        let outcome = match fortune {
            Fortune::Routed => "routed",
            Fortune::Unroutable => "unroutable",
            Fortune::Refused => "refused",
            Fortune::Delayed => "delayed",
            Fortune::Retained => "retained",
            Fortune::Duplicate => "duplicate",
        };
        Self::Message(Box::new(Sighted {
            message: format.show(message),
            outcome,
            queues: journey.queues.iter().map(Name::to_string).collect(),
            queue_count: journey.queue_count,
            sender: Sender::of(journey.sender.as_ref(), operator),
        }))
    }
}

fn lines(events: impl IntoIterator<Item = Event>) -> Vec<u8> {
    let mut output = vec![];
    for event in events {
        serde_json::to_writer(&mut output, &event).expect("events are plain data");
        output.push(b'\n');
    }
    output
}

/// It takes a sample only when the connection has taken the last, which is what makes it sample.
struct Feed {
    call: Call,
    watch: Watch,
    format: Format,
}

impl Feed {
    /// A task of its own, so that the tap ends in time even if its viewer has stopped reading.
    async fn run(mut self, others: Others, viewer: mpsc::Sender<Vec<u8>>) {
        let call = self.call.clone();
        let shown = tokio::select! {
            shown = self.show(&viewer) => shown,
            never = others.keep_following(&call, &viewer) => match never {},
        };
        if let Err(error) = shown {
            drop(self);
            if !call.is_asked {
                viewer.send(lines([Event::End { reason: describe(&error) }])).await.ok();
            }
        }
    }

    async fn show(&mut self, viewer: &mpsc::Sender<Vec<u8>>) -> Result<(), Error> {
        let (clock, mut last_sent) = (self.call.api.node.clock, Instant::now());
        loop {
            self.watch.review(clock())?;
            let room = match timeout(REVIEW_INTERVAL, viewer.reserve()).await {
                Ok(Ok(room)) => room,
                Ok(Err(_)) => return Ok(()),
                Err(_) => continue,
            };
            let mut output = match timeout(REVIEW_INTERVAL, self.watch.next(clock())).await {
                Ok(sample) => self.write(sample?).await,
                Err(_) => vec![],
            };
            if output.is_empty() && !self.call.is_asked && last_sent.elapsed() >= SILENCE_MAX {
                output = lines([Event::Alive]);
            }
            if !output.is_empty() {
                room.send(output);
                last_sent = Instant::now();
            }
            sleep(PAUSE).await;
        }
    }

    async fn write(&self, Sample { sightings, skipped }: Sample) -> Vec<u8> {
        let (operator, format) = (self.call.operator.clone(), self.format);
        let write = move || {
            let seen = sightings.iter().map(|it| Event::of(it, format, &operator));
            lines(seen.chain((skipped > 0).then_some(Event::Skipped { count: skipped })))
        };
        spawn_blocking(write).await.unwrap_or_default()
    }
}

/// The same tap on the other nodes, by their names. Each piece of their bodies is whole lines.
#[derive(Default)]
struct Others(BTreeMap<String, BodyDataStream>);

impl Others {
    async fn follow_new(&mut self, call: &Call) {
        let Some(cluster) = call.api.node.cluster.as_ref().filter(|_| !call.is_asked) else {
            return;
        };
        for name in cluster.others() {
            if !self.0.contains_key(&name)
                && let Ok(response) = call.question.ask(cluster, &name, &[]).await
                && response.status().is_success()
            {
                self.0.insert(name, response.into_body().into_data_stream());
            }
        }
    }

    async fn keep_following(mut self, call: &Call, viewer: &mpsc::Sender<Vec<u8>>) -> Infallible {
        if call.api.node.cluster.is_none() || call.is_asked {
            return pending().await;
        }
        let mut reviewed = Instant::now();
        loop {
            let mut ended = vec![];
            for (name, pieces) in &mut self.0 {
                match pieces.next().now_or_never() {
                    Some(Some(Ok(piece))) => drop(viewer.send(piece.into()).await),
                    Some(_) => ended.push(name.clone()),
                    None => {}
                }
            }
            self.0.retain(|name, _| !ended.contains(name));
            sleep(PAUSE / 2).await;
            if reviewed.elapsed() > REVIEW_INTERVAL {
                self.follow_new(call).await;
                reviewed = Instant::now();
            }
        }
    }
}

struct Tap(Feed, Others);

impl IntoResponse for Tap {
    fn into_response(self) -> Response {
        let ((viewer, mut outputs), Self(feed, others)) = (mpsc::channel(1), self);
        let open = (!feed.call.is_asked).then(|| lines([Event::Open]));
        tokio::spawn(feed.run(others, viewer));
        let rest = stream::poll_fn(move |cx| outputs.poll_recv(cx));
        let all = stream::iter(open).chain(rest).map(Ok::<_, Infallible>);
        // The last asks nginx to pass each line on at once.
        let headers = [(CONTENT_TYPE, JSON_LINES), (CACHE_CONTROL, "no-store")];
        (headers, [("x-accel-buffering", "no")], Body::from_stream(all)).into_response()
    }
}

fn describe(error: &Error) -> String {
    match error {
        Error::TokenRefused => "the token has expired".into(),
        Error::NotFound(exchange) => format!("{exchange} was deleted"),
        _ => error.to_string(),
    }
}

impl IntoResponses for Tap {
    fn responses() -> Responses {
        let response =
            openapi::Response::builder().description("An event on each line, without end.");
        [("200".into(), response.content(JSON_LINES, Content::new(Some(Event::schema()))).into())]
            .into()
    }
}

/// Shows the messages that pass an exchange, or a sample of them, and what becomes of each.
#[utoipa::path(get, path = "/exchanges/{vhost}/{exchange}/tap", params(Filter, Format))]
async fn tap(
    call: Call,
    Segments((vhost, exchange)): ExchangePath,
    Query(filter): Query<Filter>,
    Query(format): Query<Format>,
) -> Reply<Tap> {
    let watch = call.inspect(&vhost)?.watch(&exchange, filter.pattern()?)?;
    let mut others = Others::default();
    others.follow_new(&call).await;
    Ok(Tap(Feed { call, watch, format: format.capped(PAYLOAD_BYTES_MAX) }, others))
}
