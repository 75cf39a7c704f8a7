use std::cmp::Reverse;

use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::routes;
use warren_core::{Death, Mishap, MishapKind, Name, Separator};

use crate::call::Call;
use crate::error::Reply;
use crate::input::{Query, Scope, Segments};
use crate::listing::{Listing, Row};
use crate::openapi::{Routes, also_at, showing};
use crate::reply::Listed;
use crate::shown::{Format, Sender, Shown};

pub(super) fn routes() -> Routes {
    showing::<Undelivered>()
        .routes(routes!(list))
        .routes(also_at("/undelivered/{vhost}", routes!(list)))
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
enum Kind {
    Unroutable,
    Dropped,
    Refused,
}

impl Kind {
    fn of(mishap: Mishap) -> Self {
        match mishap.kind() {
            MishapKind::Unroutable => Self::Unroutable,
            MishapKind::Dropped => Self::Dropped,
            MishapKind::Refused => Self::Refused,
        }
    }
}

#[derive(Serialize, ToSchema)]
struct Undelivered {
    vhost: String,
    #[schema(inline)]
    kind: Kind,
    /// A word for the reason.
    cause: &'static str,
    reason: String,
    exchange: Option<String>,
    routing_key: Option<String>,
    topic: Option<String>,
    queue: Option<String>,
    count: u64,
    /// This and the next are milliseconds since 1970.
    first_at: u64,
    last_at: u64,
    /// One of the latest, with up to 1 KiB of its payload.
    message: Option<Shown>,
    sender: Option<Sender>,
}

#[rustfmt::skip]
fn describe(mishap: Mishap) -> (&'static str, &'static str) {
    match mishap {
        Mishap::NoRoute => ("no_route", "No binding led to a queue."),
        Mishap::Died(Death::Rejected) => ("rejected", "A consumer rejected it, and the queue has no dead-letter exchange."),
        Mishap::Died(Death::Expired) => ("expired", "It expired, and the queue has no dead-letter exchange."),
        Mishap::Died(Death::Overflowed) => ("maxlen", "The queue was past its length limit, and has no dead-letter exchange."),
        Mishap::Died(Death::DeliveryLimit) => ("delivery_limit", "It used up the delivery limit, and the queue has no dead-letter exchange."),
        Mishap::DeadLetterUnroutable => ("dead_letter_unroutable", "It died in the queue, and the dead-letter exchange is missing or had no binding for it."),
        Mishap::Loop => ("dead_letter_loop", "As a dead letter, it would have gone round through the queue for ever."),
        Mishap::NeverFits => ("too_large", "It is larger than all that the queue may hold."),
        Mishap::Duplicate => ("duplicate", "Its deduplication key had been seen before."),
        Mishap::Unreadable => ("forbidden", "The subscriber may not read its topic."),
        Mishap::Discarded => ("too_large_for_client", "It is larger than the subscriber's client said it could take, or its key makes no topic."),
        Mishap::Purged => ("purged", "The queue was purged."),
        Mishap::QueueEnded => ("queue_deleted", "What held it was deleted, expired, or ended with its client."),
        Mishap::Damaged => ("damaged", "It was damaged on disk."),
        Mishap::QueueFull => ("queue_full", "The queue was full."),
        Mishap::ShelfFull => ("retained_full", "There was no room to retain it."),
        Mishap::Failed => ("error", "The publish failed"),
    }
}

impl Undelivered {
    fn of(Entry { entry, .. }: &Entry, format: Format, call: &Call) -> Self {
        let ((cause, reason), example) = (describe(entry.mishap), entry.example.as_ref());
        let subject =
            |separator| example.map(|it| it.message.subject.written_with(separator).into());
        let error = example.and_then(|it| it.error.as_ref());
        Self {
            vhost: entry.vhost.to_string(),
            kind: Kind::of(entry.mishap),
            cause,
            reason: error.map_or(reason.into(), |error| format!("{reason}: {error}.")),
            exchange: entry.exchange().map(Name::to_string),
            routing_key: subject(Separator::Dot),
            topic: subject(Separator::Slash),
            queue: entry.queue().map(Name::to_string),
            count: entry.count,
            first_at: entry.first.0,
            last_at: entry.last.0,
            message: example.map(|it| format.show_excerpt(&it.message, it.body_bytes)),
            sender: Sender::of(example.and_then(|it| it.sender.as_ref()), &call.operator),
        }
    }
}

struct Entry {
    entry: warren_core::Undelivered,
    /// All that the filter is to find it by.
    names: String,
}

impl Entry {
    fn new(entry: warren_core::Undelivered) -> Self {
        let subject = entry.example.as_ref().map(|example| &example.message.subject);
        let keys = [Separator::Dot, Separator::Slash].map(|it| Some(subject?.written_with(it)));
        let places = [entry.exchange(), entry.queue()].into_iter().flatten().map(Name::as_str);
        let names = Vec::from_iter(places.chain(keys.iter().flatten().map(|it| &**it))).join("\n");
        Self { entry, names }
    }
}

impl Row for Entry {
    const IS_IN_ORDER: bool = true;

    fn time(&self) -> u64 {
        self.entry.last.0
    }

    fn name(&self) -> &str {
        &self.names
    }
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct OfKind {
    #[param(inline)]
    kind: Option<Kind>,
}

/// Lists what has lately reached nobody, the latest first. `name` filters by exchange, key and queue.
#[utoipa::path(get, path = "/undelivered", params(OfKind, Listing, Format))]
async fn list(
    call: Call,
    Segments(scope): Segments<Scope>,
    Query(OfKind { kind }): Query<OfKind>,
    Query(listing): Query<Listing>,
    Query(format): Query<Format>,
) -> Reply<Listed<Undelivered>> {
    let rows = move |call: &Call| {
        let mut all = call.operator.undelivered(scope.vhost())?;
        all.retain(|entry| kind.is_none_or(|kind| kind == Kind::of(entry.mishap)));
        all.sort_by_key(|entry| Reverse((entry.last, entry.first)));
        Ok(all.into_iter().map(Entry::new).collect())
    };
    listing.across_nodes(&call, rows, move |it, call| Undelivered::of(it, format, call)).await
}
