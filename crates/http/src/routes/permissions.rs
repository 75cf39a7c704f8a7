use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use utoipa_axum::routes;
use warren_core::{Action, Change, Destination, RuleChange};

use crate::call::Call;
use crate::error::{ApiError, Reply, found};
use crate::input::{Json, Query, Scope, Segments};
use crate::listing::{Listing, Selection};
use crate::openapi::{Routes, also_at};
use crate::reply::{Done, Listed, One, Stored};
use crate::spec::{Grant, PermissionSpec, TopicPermissionSpec};

pub(super) fn routes() -> Routes {
    let of_exchange = "/topic-permissions/{vhost}/{user}/{exchange}";
    Routes::new()
        .routes(routes!(list))
        .routes(also_at("/vhosts/{vhost}/permissions", routes!(list)))
        .routes(also_at("/users/{user}/permissions", routes!(list)))
        .routes(routes!(show, put, delete))
        .routes(routes!(list_topics))
        .routes(also_at("/vhosts/{vhost}/topic-permissions", routes!(list_topics)))
        .routes(also_at("/users/{user}/topic-permissions", routes!(list_topics)))
        .routes(routes!(show_topics, put_topics, delete_topics))
        .routes(also_at(of_exchange, routes!(show_topics, delete_topics)))
}

/// What the caller may do with a queue or an exchange.
#[derive(Serialize, ToSchema)]
pub(super) struct May {
    configure: bool,
    write: bool,
    read: bool,
}

impl May {
    pub(super) fn on(on: &Destination, vhost: &str, call: &Call) -> Reply<Self> {
        let inspector = call.inspect(vhost)?;
        let [configure, write, read] = [Action::Configure, Action::Write, Action::Read]
            .map(|action| inspector.may(action, on));
        Ok(Self { configure, write, read })
    }
}

/// Lists permissions.
#[utoipa::path(get, path = "/permissions", params(Listing))]
async fn list(
    call: Call,
    Segments(scope): Segments<Scope>,
    Query(listing): Query<Listing>,
) -> Reply<Listed<Grant<PermissionSpec>>> {
    call.work(move |call| {
        let all = call.operator.permissions(scope.vhost(), known_user(call, &scope)?)?;
        listing.of(&Vec::from_iter(all.into_iter().map(Grant::from)), Grant::clone)
    })
    .await
}

/// Shows what a user may do in a vhost.
#[utoipa::path(get, path = "/permissions/{vhost}/{user}", params(Selection))]
async fn show(
    call: Call,
    Segments(scope): Segments<Scope>,
    Query(selection): Query<Selection>,
) -> Reply<One<Grant<PermissionSpec>>> {
    Ok(selection.of(found(call.operator.permissions(scope.vhost(), scope.user())?.pop())?.into()))
}

/// Lets a user into a vhost, or changes what it may do there.
#[utoipa::path(put, path = "/permissions/{vhost}/{user}")]
async fn put(
    call: Call,
    Segments((vhost, user)): Segments<(String, String)>,
    Json(spec): Json<PermissionSpec>,
) -> Reply<Stored> {
    let existed =
        call.operator.permissions(Some(&vhost), Some(&user)).is_ok_and(|it| !it.is_empty());
    let change = call.prepare(move || Ok(spec.grant(&user)?.in_vhost(&vhost))).await?;
    grant(&call, change, existed).await
}

/// Shuts a user out of a vhost.
#[utoipa::path(delete, path = "/permissions/{vhost}/{user}")]
async fn delete(call: Call, Segments((vhost, user)): Segments<(String, String)>) -> Reply<Done> {
    call.remove(RuleChange::Forbid { user: user.into() }.in_vhost(&vhost)).await
}

/// Lists topic permissions.
#[utoipa::path(get, path = "/topic-permissions", params(Listing))]
async fn list_topics(
    call: Call,
    Segments(scope): Segments<Scope>,
    Query(listing): Query<Listing>,
) -> Reply<Listed<Grant<TopicPermissionSpec>>> {
    call.work(move |call| {
        let all = call.operator.topic_permissions(scope.vhost(), known_user(call, &scope)?)?;
        listing.of(&Vec::from_iter(all.into_iter().map(Grant::from)), Grant::clone)
    })
    .await
}

#[derive(Deserialize)]
struct Topics {
    vhost: String,
    user: String,
    exchange: Option<String>,
}

impl Topics {
    fn grants(&self, call: &Call) -> Reply<Vec<Grant<TopicPermissionSpec>>> {
        let mut all = call.operator.topic_permissions(Some(&self.vhost), Some(&self.user))?;
        all.retain(|it| self.exchange.as_ref().is_none_or(|one| it.permission.exchange == one));
        found((!all.is_empty()).then(|| all.into_iter().map(Grant::from).collect()))
    }
}

/// Lists a user's topic permissions in a vhost. With none, the status is 404.
#[utoipa::path(get, path = "/topic-permissions/{vhost}/{user}", params(Listing))]
async fn show_topics(
    call: Call,
    Segments(topics): Segments<Topics>,
    Query(listing): Query<Listing>,
) -> Reply<Listed<Grant<TopicPermissionSpec>>> {
    call.work(move |call| listing.of(&topics.grants(call)?, Grant::clone)).await
}

/// Narrows what a user may do on one topic exchange.
#[utoipa::path(put, path = "/topic-permissions/{vhost}/{user}")]
async fn put_topics(
    call: Call,
    Segments(topics): Segments<Topics>,
    Json(spec): Json<TopicPermissionSpec>,
) -> Reply<Stored> {
    let topics = Topics { exchange: Some(spec.exchange.clone()), ..topics };
    let existed = topics.grants(&call).is_ok();
    let change =
        call.prepare(move || Ok(spec.grant(&topics.user)?.in_vhost(&topics.vhost))).await?;
    grant(&call, change, existed).await
}

/// Lifts a user's topic permissions in a vhost.
#[utoipa::path(delete, path = "/topic-permissions/{vhost}/{user}")]
async fn delete_topics(call: Call, Segments(topics): Segments<Topics>) -> Reply<Done> {
    let (user, exchange) = (topics.user.into(), topics.exchange.map(Into::into));
    call.remove(RuleChange::FreeTopics { user, exchange }.in_vhost(&topics.vhost)).await
}

fn known_user<'a>(call: &Call, scope: &'a Scope) -> Reply<Option<&'a str>> {
    scope.user().map(|user| found(call.operator.user_named(user)?).map(|_| user)).transpose()
}

async fn grant(call: &Call, change: Change, existed: bool) -> Reply<Stored> {
    match call.change(change).await {
        Ok(_) => Ok(Stored::unless(existed)),
        Err(error) if error.is_not_found() => Err(ApiError::bad_request("vhost_or_user_not_found")),
        Err(error) => Err(error),
    }
}
