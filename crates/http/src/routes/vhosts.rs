use std::collections::BTreeMap;
use std::slice;

use foldhash::HashMap;
use serde::Serialize;
use utoipa::ToSchema;
use utoipa_axum::routes;
use warren_core::{Change, Error, Name, Permission, RuleChange, VhostSettings, VhostView};

use crate::call::Call;
use crate::error::{ApiError, Reply, found};
use crate::input::{Json, Query, Segments};
use crate::listing::{Listing, Row, Selection};
use crate::openapi::{Routes, showing};
use crate::rates::{Depth, Lengths, MessageStats, Sampling};
use crate::reply::{Done, Listed, One, Stored};
use crate::spec::VhostSpec;

pub(super) fn routes() -> Routes {
    showing::<Vhost>()
        .routes(routes!(list))
        .routes(routes!(show, put, delete))
        .routes(routes!(protect, unprotect))
}

#[derive(Serialize, ToSchema)]
struct Vhost {
    name: String,
    #[serde(flatten)]
    spec: VhostSpec,
    tracing: bool,
    /// By node.
    cluster_state: BTreeMap<String, &'static str>,
    recv_oct: u64,
    send_oct: u64,
    #[serde(flatten)]
    lengths: Lengths,
    message_stats: MessageStats,
}

type Depths = HashMap<Name, Depth>;

fn depths(call: &Call, vhost: Option<&str>) -> Reply<Depths> {
    let mut depths = Depths::default();
    for queue in call.operator.queues(vhost)? {
        *depths.entry(queue.vhost().clone()).or_default() += Depth::of(&queue.figures);
    }
    Ok(depths)
}

impl Vhost {
    fn of(view: &VhostView, depths: &Depths, call: &Call, sampling: &Sampling) -> Self {
        let (alone, rates) = (slice::from_ref(view), &call.api.rates);
        let depth = depths.get(&view.name).copied().unwrap_or_default();
        let others = call.api.node.cluster.iter().flat_map(|cluster| cluster.others());
        Self {
            name: view.name.to_string(),
            spec: VhostSpec::of(&view.settings),
            tracing: false,
            cluster_state: others
                .chain([call.api.node.name.clone()])
                .map(|it| (it, "running"))
                .collect(),
            recv_oct: view.traffic.read_bytes,
            send_oct: view.traffic.written_bytes,
            lengths: rates.lengths(alone, depth, sampling),
            message_stats: rates.stats(alone, sampling),
        }
    }
}

impl Row for VhostView {
    fn name(&self) -> &str {
        &self.name
    }
}

/// Lists vhosts.
#[utoipa::path(get, path = "/vhosts", params(Listing, Sampling))]
async fn list(
    call: Call,
    Query(listing): Query<Listing>,
    Query(sampling): Query<Sampling>,
) -> Reply<Listed<Vhost>> {
    call.api.take_census().await;
    call.work(move |call| {
        let depths = depths(call, None)?;
        listing.of(&call.api.census.vhosts(call.operator.vhosts(None)?), |it| {
            Vhost::of(it, &depths, call, &sampling)
        })
    })
    .await
}

/// Shows a vhost.
#[utoipa::path(get, path = "/vhosts/{vhost}", params(Selection, Sampling))]
async fn show(
    call: Call,
    Segments(name): Segments<String>,
    Query(selection): Query<Selection>,
    Query(sampling): Query<Sampling>,
) -> Reply<One<Vhost>> {
    call.api.take_census().await;
    call.work(move |call| {
        let view = found(call.api.census.vhosts(call.operator.vhosts(Some(&name))?).pop())?;
        Ok(selection.of(Vhost::of(&view, &depths(call, Some(&name))?, call, &sampling)))
    })
    .await
}

/// Adds a vhost, in which the caller may then do anything, or changes its metadata.
#[utoipa::path(put, path = "/vhosts/{vhost}")]
async fn put(
    call: Call,
    Segments(name): Segments<String>,
    Json(spec): Json<VhostSpec>,
) -> Reply<Stored> {
    let _amending = call.api.amending.lock().await;
    let existing = settings(&call, &name).ok();
    let mut settings = existing.clone().unwrap_or_default();
    spec.apply(&mut settings)?;
    let settings = RuleChange::PutSettings(settings).in_vhost(&name);
    let mut changes = vec![Change::AddVhost(name.as_str().into()), settings];
    // The user of a token is not stored, so it can be given nothing.
    if let Some(user) = call.operator.user().filter(|_| existing.is_none()).cloned()
        && call.operator.user_named(&user)?.is_some()
    {
        changes.push(RuleChange::Permit { user, permission: Permission::full() }.in_vhost(&name));
    }
    let stored = call.work(|call| Ok(call.operator.import(changes))).await?;
    stored.await.map_err(|error| error.cause)?;
    call.log_change();
    Ok(Stored::unless(existing.is_some()))
}

/// Deletes a vhost with all that is in it, and closes its connections.
#[utoipa::path(delete, path = "/vhosts/{vhost}")]
async fn delete(call: Call, Segments(name): Segments<String>) -> Reply<Done> {
    call.remove(Change::RemoveVhost(name.into())).await
}

/// Protects a vhost from deletion.
#[utoipa::path(post, path = "/vhosts/{vhost}/deletion/protection")]
async fn protect(call: Call, Segments(name): Segments<String>) -> Reply<Done> {
    amend(&call, &name, |settings| settings.is_protected_from_deletion = true).await
}

/// Lets a vhost be deleted.
#[utoipa::path(delete, path = "/vhosts/{vhost}/deletion/protection")]
async fn unprotect(call: Call, Segments(name): Segments<String>) -> Reply<Done> {
    amend(&call, &name, |settings| settings.is_protected_from_deletion = false).await
}

pub(super) async fn amend(
    call: &Call,
    vhost: &str,
    edit: impl FnOnce(&mut VhostSettings),
) -> Reply<Done> {
    let _amending = call.api.amending.lock().await;
    let mut settings = settings(call, vhost).map_err(ApiError::of_change)?;
    edit(&mut settings);
    call.change(RuleChange::PutSettings(settings).in_vhost(vhost)).await.map(|_| Done)
}

fn settings(call: &Call, vhost: &str) -> Result<VhostSettings, Error> {
    Ok(call.operator.vhosts(Some(vhost))?.pop().map(|it| it.settings).unwrap_or_default())
}
