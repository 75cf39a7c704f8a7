use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::routes;

use super::exchanges::ExchangePath;
use crate::call::{Call, in_time};
use crate::error::Reply;
use crate::input::{Query, Segments};
use crate::openapi::{Routes, showing};
use crate::reply::One;
use crate::shown::{Deleted, Filter, Format, Shown, Span, not_one_address};

pub(super) fn routes() -> Routes {
    showing::<Vec<Branch>>().routes(routes!(list, delete)).routes(routes!(tree))
}

/// Shows an exchange's retained messages, in the order of their topics.
#[utoipa::path(get, path = "/exchanges/{vhost}/{exchange}/retained", params(Filter, Span, Format))]
async fn list(
    call: Call,
    Segments((vhost, exchange)): ExchangePath,
    Query(filter): Query<Filter>,
    Query(span): Query<Span>,
    Query(format): Query<Format>,
) -> Reply<One<Vec<Shown>>> {
    call.work(move |call| {
        let found = call.inspect(&vhost)?.retained(&exchange, filter.pattern()?, span.range()?)?;
        Ok(One::new(found.iter().map(|message| format.show(message)).collect()))
    })
    .await
}

/// Deletes the retained messages that match a filter, which must be given. No subscriber is told.
#[utoipa::path(delete, path = "/exchanges/{vhost}/{exchange}/retained", params(Filter))]
async fn delete(
    call: Call,
    Segments((vhost, exchange)): ExchangePath,
    Query(filter): Query<Filter>,
) -> Reply<One<Deleted>> {
    let pattern = filter.pattern()?.ok_or_else(not_one_address)?;
    let delete =
        move |call: &Call| Ok(call.inspect(&vhost)?.delete_retained(&exchange, pattern)?);
    let deleted = in_time(call.work(delete).await?).await?;
    call.log_change();
    Ok(One::new(Deleted { deleted }))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct Parent {
    /// The topic below which to look. Without it, the first levels are given.
    parent: Option<String>,
}

#[derive(Serialize, ToSchema)]
struct Branch {
    /// The last level of the topic.
    name: String,
    topic: String,
    has_children: bool,
    message: Option<Shown>,
}

/// Shows one level of the tree of topics that have retained messages.
#[utoipa::path(
    get,
    path = "/exchanges/{vhost}/{exchange}/retained/tree",
    params(Parent, Span, Format)
)]
async fn tree(
    call: Call,
    Segments((vhost, exchange)): ExchangePath,
    Query(Parent { parent }): Query<Parent>,
    Query(span): Query<Span>,
    Query(format): Query<Format>,
) -> Reply<One<Vec<Branch>>> {
    call.work(move |call| {
        let found =
            call.inspect(&vhost)?.retained_below(&exchange, parent.as_deref(), span.range()?)?;
        let show = |warren_core::Branch { name, message, has_children }| Branch {
            topic: parent.as_ref().map_or(name.to_string(), |parent| format!("{parent}/{name}")),
            name: name.into(),
            has_children,
            message: message.map(|message| format.show(&message)),
        };
        Ok(One::new(found.into_iter().map(show).collect()))
    })
    .await
}
