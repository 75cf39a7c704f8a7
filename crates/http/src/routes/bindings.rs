use std::sync::Arc;

use regex::Regex;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::routes;
use warren_core::{Bind, BindingView, Command, DEFAULT_EXCHANGE, Destination, Name, QueueView};

use super::exchanges::{ExchangeName, ExchangePath};
use crate::call::Call;
use crate::error::{Reply, found};
use crate::input::{Json, Query, Scope, Segments};
use crate::listing::{Listing, Row, Selection, sorted};
use crate::openapi::{Routes, also_at, showing};
use crate::properties_key::{escaped, is_same_key, properties_key};
use crate::reply::{Done, Listed, Located, One};
use crate::spec::{BindingSpec, DestinationType, Routing};

pub(super) fn routes() -> Routes {
    showing::<Binding>()
        .routes(routes!(list))
        .routes(also_at("/bindings/{vhost}", routes!(list)))
        .routes(routes!(list_from_exchange))
        .routes(routes!(list_to_exchange))
        .routes(routes!(list_to_queue))
        .routes(routes!(list_between, add))
        .routes(routes!(show, delete))
}

#[derive(Serialize, ToSchema)]
struct Binding {
    #[serde(flatten)]
    spec: BindingSpec,
    /// Names it among those between the same source and destination.
    properties_key: String,
}

impl Binding {
    fn of(BindingView { vhost, binding }: &BindingView) -> Self {
        Self { spec: BindingSpec::of(Some(vhost), binding), properties_key: key_of(binding) }
    }
}

fn key_of(binding: &warren_core::Binding) -> String {
    properties_key(&binding.pattern.as_key(), binding.arguments())
}

impl Row for BindingView {
    fn name(&self) -> &str {
        &self.binding.source
    }

    fn vhost(&self) -> &str {
        &self.vhost
    }

    fn mentions(&self, sought: &Regex) -> bool {
        let (pattern, (_, destination)) =
            (&self.binding.pattern, DestinationType::of(&self.binding.destination));
        [destination, pattern.text(), &pattern.as_key()].iter().any(|it| sought.is_match(it))
    }
}

/// The core keeps none for the default exchange, but RabbitMQ lists one for every queue.
fn implied(queue: &QueueView) -> BindingView {
    let binding = Arc::new(warren_core::Binding::implied(&queue.spec().name));
    BindingView { vhost: queue.vhost().clone(), binding }
}

fn of_default_exchange(call: &Call, vhost: Option<&str>) -> Reply<Vec<BindingView>> {
    Ok(sorted(call.operator.queues(vhost)?).iter().map(implied).collect())
}

fn to(call: &Call, vhost: &str, destination: Destination) -> Reply<Vec<BindingView>> {
    let mut all = call.operator.bindings_to(vhost, destination.clone())?;
    if let Destination::Queue(name) = destination {
        all.extend(call.operator.queue(vhost, &name).iter().map(implied));
    }
    Ok(all)
}

async fn listed(
    call: Call,
    listing: Listing,
    gather: impl FnOnce(&Call) -> Reply<Vec<BindingView>> + Send + 'static,
) -> Reply<Listed<Binding>> {
    call.work(move |call| listing.of(&gather(call)?, Binding::of)).await
}

/// Lists bindings. `name` filters by their source.
#[utoipa::path(get, path = "/bindings", params(Listing))]
async fn list(
    call: Call,
    Segments(scope): Segments<Scope>,
    Query(listing): Query<Listing>,
) -> Reply<Listed<Binding>> {
    listed(call, listing, move |call| {
        let mut all = of_default_exchange(call, scope.vhost())?;
        all.extend(call.operator.bindings(scope.vhost())?);
        Ok(all)
    })
    .await
}

/// Lists the bindings from an exchange.
#[utoipa::path(get, path = "/exchanges/{vhost}/{exchange}/bindings/source", params(Listing))]
async fn list_from_exchange(
    call: Call,
    Segments((vhost, name)): ExchangePath,
    Query(listing): Query<Listing>,
) -> Reply<Listed<Binding>> {
    listed(call, listing, move |call| {
        if *name == *DEFAULT_EXCHANGE {
            return of_default_exchange(call, Some(&vhost));
        }
        let all = call.operator.bindings(Some(&vhost))?;
        Ok(all.into_iter().filter(|it| it.binding.source == *name).collect())
    })
    .await
}

/// Lists the bindings to an exchange.
#[utoipa::path(get, path = "/exchanges/{vhost}/{exchange}/bindings/destination", params(Listing))]
async fn list_to_exchange(
    call: Call,
    Segments((vhost, name)): ExchangePath,
    Query(listing): Query<Listing>,
) -> Reply<Listed<Binding>> {
    listed(call, listing, move |call| to(call, &vhost, Destination::Exchange(Name::new(&*name))))
        .await
}

/// Lists the bindings to a queue.
#[utoipa::path(get, path = "/queues/{vhost}/{queue}/bindings", params(Listing))]
async fn list_to_queue(
    call: Call,
    Segments((vhost, name)): Segments<(String, String)>,
    Query(listing): Query<Listing>,
) -> Reply<Listed<Binding>> {
    listed(call, listing, move |call| to(call, &vhost, Destination::Queue(name.into()))).await
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Path)]
struct Ends {
    vhost: String,
    #[param(value_type = String)]
    source: ExchangeName,
    /// `q` for a queue, `e` for an exchange.
    #[param(value_type = String, pattern = "^[qe]$")]
    kind: DestinationType,
    destination: String,
}

#[derive(Deserialize)]
struct Key {
    properties_key: String,
}

impl Ends {
    fn bindings(&self, call: &Call) -> Reply<Vec<BindingView>> {
        let all = to(call, &self.vhost, self.kind.named(&self.destination))?;
        Ok(all.into_iter().filter(|it| it.binding.source == *self.source).collect())
    }

    async fn binding(self, call: &Call, key: Key) -> Reply<BindingView> {
        let is_it = move |it: &BindingView| is_same_key(&key.properties_key, &key_of(&it.binding));
        call.work(move |call| found(self.bindings(call)?.into_iter().find(is_it))).await
    }
}

/// Lists the bindings between an exchange and a queue or another exchange.
#[utoipa::path(
    get,
    path = "/bindings/{vhost}/e/{source}/{kind}/{destination}",
    params(Ends, Listing)
)]
async fn list_between(
    call: Call,
    Segments(ends): Segments<Ends>,
    Query(listing): Query<Listing>,
) -> Reply<Listed<Binding>> {
    listed(call, listing, move |call| ends.bindings(call)).await
}

/// Adds a binding.
#[utoipa::path(post, path = "/bindings/{vhost}/e/{source}/{kind}/{destination}", params(Ends))]
async fn add(
    call: Call,
    Segments(ends): Segments<Ends>,
    Json(routing): Json<Routing>,
) -> Reply<Located> {
    let binding = routing.binding(&ends.source, ends.kind.named(&ends.destination));
    let address = format!("{}/{}", escaped(&ends.destination), escaped(&key_of(&binding)));
    call.run(&ends.vhost, Command::Bind(Box::new(Bind::new(binding)))).await?;
    // As RabbitMQ writes it, for tools that take the key from here.
    Ok(Located(address.replace("%7E", "~")))
}

/// Shows a binding.
#[utoipa::path(
    get,
    path = "/bindings/{vhost}/e/{source}/{kind}/{destination}/{properties_key}",
    params(Ends, Selection)
)]
async fn show(
    call: Call,
    Segments(ends): Segments<Ends>,
    Segments(key): Segments<Key>,
    Query(selection): Query<Selection>,
) -> Reply<One<Binding>> {
    Ok(selection.of(Binding::of(&ends.binding(&call, key).await?)))
}

/// Deletes a binding.
#[utoipa::path(
    delete,
    path = "/bindings/{vhost}/e/{source}/{kind}/{destination}/{properties_key}",
    params(Ends)
)]
async fn delete(
    call: Call,
    Segments(ends): Segments<Ends>,
    Segments(key): Segments<Key>,
) -> Reply<Done> {
    let BindingView { vhost, binding } = ends.binding(&call, key).await?;
    call.run(&vhost, Command::Unbind(Box::new(Arc::unwrap_or_clone(binding)))).await.map(|_| Done)
}
