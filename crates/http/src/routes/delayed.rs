use serde::Serialize;
use utoipa::ToSchema;
use utoipa_axum::routes;

use super::exchanges::{ExchangeName, ExchangePath};
use crate::call::{Call, in_time};
use crate::error::Reply;
use crate::input::{Query, Segments};
use crate::openapi::Routes;
use crate::reply::{Done, One};
use crate::shown::{Deleted, Format, Shown, Span};

pub(super) fn routes() -> Routes {
    Routes::new().routes(routes!(list, cancel_all)).routes(routes!(cancel))
}

#[derive(Serialize, ToSchema)]
struct Delayed {
    id: String,
    /// Milliseconds since 1970.
    due_at: u64,
    #[serde(flatten)]
    message: Shown,
}

/// Shows the messages that an exchange is delaying, the soonest first.
#[utoipa::path(get, path = "/exchanges/{vhost}/{exchange}/delayed", params(Span, Format))]
async fn list(
    call: Call,
    Segments((vhost, exchange)): ExchangePath,
    Query(span): Query<Span>,
    Query(format): Query<Format>,
) -> Reply<One<Vec<Delayed>>> {
    let show = move |warren_core::Delayed { id, message }| Delayed {
        id: id.to_string(),
        due_at: id.due.0,
        message: format.show(&message),
    };
    let read = async move |call: &Call| {
        let found = in_time(call.inspect(&vhost)?.delayed(&exchange, span.range()?)).await?;
        Ok(One::new(found.into_iter().map(show).collect()))
    };
    call.work_on(read).await
}

/// Cancels all the messages that an exchange is delaying.
#[utoipa::path(delete, path = "/exchanges/{vhost}/{exchange}/delayed")]
async fn cancel_all(call: Call, Segments((vhost, exchange)): ExchangePath) -> Reply<One<Deleted>> {
    let deleted = call.inspect(&vhost)?.cancel_all_delayed(&exchange).await?;
    call.log_change();
    Ok(One::new(Deleted { deleted }))
}

/// Cancels a delayed message.
#[utoipa::path(delete, path = "/exchanges/{vhost}/{exchange}/delayed/{id}")]
async fn cancel(
    call: Call,
    Segments((vhost, exchange, id)): Segments<(String, ExchangeName, String)>,
) -> Reply<Done> {
    in_time(call.inspect(&vhost)?.cancel_delayed(&exchange, id.parse()?)).await?;
    call.log_change();
    Ok(Done)
}
