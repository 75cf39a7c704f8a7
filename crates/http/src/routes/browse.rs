use serde::{Deserialize, Serialize};
use tokio::task::yield_now;
use utoipa::ToSchema;
use utoipa_axum::routes;
use warren_core::{Browsed, Hindrance};

use crate::call::{Call, in_time};
use crate::error::Reply;
use crate::input::{Json, Query, Segments};
use crate::lenient;
use crate::openapi::{Routes, showing};
use crate::reply::One;
use crate::shown::{Format, Queued, Span};

pub(super) fn routes() -> Routes {
    showing::<Redriven>().routes(routes!(browse)).routes(routes!(redrive))
}

/// Shows messages in the order in which they will be delivered, and changes nothing.
#[utoipa::path(get, path = "/queues/{vhost}/{queue}/messages", params(Span, Format))]
async fn browse(
    call: Call,
    Segments((vhost, queue)): Segments<(String, String)>,
    Query(span): Query<Span>,
    Query(format): Query<Format>,
) -> Reply<One<Vec<Queued>>> {
    let range = span.range()?;
    let show = move |Browsed { message, redelivered, stamp, remaining }| {
        format.show(&message).queued(redelivered, stamp, remaining)
    };
    let read = async move |call: &Call| {
        let found = in_time(call.inspect(&vhost)?.browse(&queue, range)).await?;
        Ok(One::new(found.into_iter().map(show).collect()))
    };
    call.work_on(read).await
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct RedriveWish {
    /// The most to return. By default, all.
    #[serde(default, deserialize_with = "lenient::optional_scalar")]
    count: Option<u64>,
}

#[derive(Serialize, ToSchema)]
struct Redriven {
    redriven: u64,
    /// What the queue has ready now.
    remaining: u64,
    skipped: Vec<Skipped>,
}

#[derive(Serialize, ToSchema)]
struct Skipped {
    /// The one that they died in.
    queue: Option<String>,
    /// `not_dead`, `no_queue`, `forbidden` or `full`.
    cause: &'static str,
    count: u64,
    reason: &'static str,
}

impl Skipped {
    fn of((hindrance, count): (Hindrance, u64)) -> Self {
        let (queue, cause, reason) = match hindrance {
            Hindrance::NotDead => (None, "not_dead", "This broker has not dead-lettered them."),
            Hindrance::NoQueue(it) => (Some(it), "no_queue", "Their queue no longer exists."),
            Hindrance::Forbidden(it) => {
                (Some(it), "forbidden", "You may not write to their queue.")
            }
            Hindrance::Full(it) => (Some(it), "full", "Their queue is full."),
        };
        Self { queue: queue.map(String::from), cause, count, reason }
    }
}

/// Returns dead letters to the queues that they died in, and answers when that is stored.
#[utoipa::path(post, path = "/queues/{vhost}/{queue}/redrive")]
async fn redrive(
    call: Call,
    Segments((vhost, queue)): Segments<(String, String)>,
    Json(wish): Json<RedriveWish>,
) -> Reply<One<Redriven>> {
    call.api.refresh_figures().await;
    let mut redrive = call.inspect(&vhost)?.redrive(&queue, wish.count)?;
    call.log_change();
    while in_time(redrive.step()).await? {
        yield_now().await;
    }
    let warren_core::Redriven { count, skipped, remaining } = redrive.finish();
    let skipped = skipped.into_iter().map(Skipped::of).collect();
    Ok(One::new(Redriven { redriven: count, remaining, skipped }))
}
