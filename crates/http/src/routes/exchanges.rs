use std::ops::Deref;

use serde::{Deserialize, Deserializer, Serialize};
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::routes;
use warren_core::{Command, DEFAULT_EXCHANGE, Destination, ExchangeView};

use super::permissions::May;
use crate::call::Call;
use crate::error::Reply;
use crate::input::{Json, Query, Scope, Segments};
use crate::lenient;
use crate::listing::{Listing, Row, Selection};
use crate::openapi::{Routes, also_at, showing};
use crate::rates::{MessageStats, Sampling};
use crate::reply::{Done, Listed, One, Stored};
use crate::spec::ExchangeFlags;

pub(super) fn routes() -> Routes {
    showing::<Exchange>()
        .routes(routes!(list))
        .routes(also_at("/exchanges/{vhost}", routes!(list)))
        .routes(routes!(show, put, delete))
}

/// In a path, where the default exchange is `amq.default`.
pub(super) struct ExchangeName(String);

impl Deref for ExchangeName {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}

impl<'de> Deserialize<'de> for ExchangeName {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let name = String::deserialize(deserializer)?;
        Ok(Self(if name == "amq.default" { DEFAULT_EXCHANGE.into() } else { name }))
    }
}

pub(super) type ExchangePath = Segments<(String, ExchangeName)>;

#[derive(Serialize, ToSchema)]
struct Exchange {
    name: String,
    vhost: String,
    #[serde(flatten)]
    flags: ExchangeFlags,
    #[serde(skip_serializing_if = "Option::is_none")]
    policy: Option<String>,
    /// This and the next are how many such messages it keeps.
    retained: u64,
    delayed: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    message_stats: Option<MessageStats>,
    /// Not in a list.
    #[serde(skip_serializing_if = "Option::is_none")]
    may: Option<May>,
}

impl Exchange {
    fn of(view: &ExchangeView, call: &Call, sampling: &Sampling) -> Self {
        Self {
            name: view.spec.name.to_string(),
            vhost: view.vhost.to_string(),
            flags: ExchangeFlags::of(&view.spec),
            policy: view.policy.as_deref().map(String::from),
            retained: view.retained,
            delayed: view.delayed,
            message_stats: call.api.rates.exchange_stats(view, sampling),
            may: None,
        }
    }
}

impl Row for ExchangeView {
    fn name(&self) -> &str {
        &self.spec.name
    }

    fn vhost(&self) -> &str {
        &self.vhost
    }
}

/// Lists exchanges.
#[utoipa::path(get, path = "/exchanges", params(Listing, Sampling))]
async fn list(
    call: Call,
    Segments(scope): Segments<Scope>,
    Query(listing): Query<Listing>,
    Query(sampling): Query<Sampling>,
) -> Reply<Listed<Exchange>> {
    call.api.take_census().await;
    call.work(move |call| {
        listing.of(&call.api.census.exchanges(call.operator.exchanges(scope.vhost())?), |it| {
            Exchange::of(it, call, &sampling)
        })
    })
    .await
}

/// Shows an exchange. The default one is `amq.default` in a path.
#[utoipa::path(get, path = "/exchanges/{vhost}/{exchange}", params(Selection, Sampling))]
async fn show(
    call: Call,
    Segments((vhost, name)): ExchangePath,
    Query(selection): Query<Selection>,
    Query(sampling): Query<Sampling>,
) -> Reply<One<Exchange>> {
    call.api.take_census().await;
    let view = call.api.census.exchange(call.operator.exchange(&vhost, &name)?);
    let may = Some(May::on(&Destination::Exchange(view.spec.name.clone()), &vhost, &call)?);
    Ok(selection.of(Exchange { may, ..Exchange::of(&view, &call, &sampling) }))
}

/// Declares an exchange.
#[utoipa::path(put, path = "/exchanges/{vhost}/{exchange}")]
async fn put(
    call: Call,
    Segments((vhost, name)): Segments<(String, String)>,
    Json(flags): Json<ExchangeFlags>,
) -> Reply<Stored> {
    let existed = call.operator.exchange(&vhost, &name).is_ok();
    call.run(&vhost, Command::DeclareExchange(Box::new(flags.spec(&name)?))).await?;
    Ok(Stored::unless(existed))
}

#[derive(Default, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(default, rename_all = "kebab-case")]
struct Condition {
    /// Refuses if it has bindings.
    #[serde(deserialize_with = "lenient::scalar")]
    if_unused: bool,
}

/// Deletes an exchange.
#[utoipa::path(delete, path = "/exchanges/{vhost}/{exchange}", params(Condition))]
async fn delete(
    call: Call,
    Segments((vhost, name)): ExchangePath,
    Query(Condition { if_unused }): Query<Condition>,
) -> Reply<Done> {
    let name = call.operator.exchange(&vhost, &name)?.spec.name;
    call.run(&vhost, Command::DeleteExchange { name, if_unused }).await.map(|_| Done)
}
