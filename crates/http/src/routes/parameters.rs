use serde::Deserialize;
use utoipa_axum::routes;
use warren_core::{Change, PolicyKind, RuleChange};

use super::vhosts;
use crate::call::Call;
use crate::error::{ApiError, Reply, found};
use crate::input::{Json, Query, Segments};
use crate::listing::{Listing, Selection};
use crate::openapi::{Routes, also_at};
use crate::reply::{Done, Listed, One, Stored};
use crate::spec::{Named, ParameterSpec, ParameterValue, Setting, VhostLimitsSpec};

pub(super) fn routes() -> Routes {
    Routes::new()
        .routes(routes!(list))
        .routes(also_at("/parameters/{component}", routes!(list)))
        .routes(also_at("/parameters/{component}/{vhost}", routes!(list)))
        .routes(routes!(show, put, delete))
        .routes(routes!(list_global))
        .routes(routes!(show_global, put_global, delete_global))
}

#[derive(Deserialize)]
struct Part {
    component: Option<String>,
    vhost: Option<String>,
}

#[derive(Deserialize)]
struct Address {
    component: String,
    vhost: String,
    parameter: String,
}

impl Address {
    fn find(&self, call: &Call) -> Reply<Named<ParameterSpec>> {
        ParameterSpec::find(&call.operator, &self.vhost, &self.component, &self.parameter)
    }
}

/// Lists parameters, among which are the limits of vhosts and operator policies.
#[utoipa::path(get, path = "/parameters", params(Listing))]
async fn list(
    call: Call,
    Segments(part): Segments<Part>,
    Query(listing): Query<Listing>,
) -> Reply<Listed<Named<ParameterSpec>>> {
    call.work(move |call| {
        let mut all = ParameterSpec::list(&call.operator, part.vhost.as_deref())?;
        all.retain(|it| part.component.as_ref().is_none_or(|one| it.spec.component == *one));
        listing.of(&all, Named::clone)
    })
    .await
}

/// Shows a parameter.
#[utoipa::path(get, path = "/parameters/{component}/{vhost}/{parameter}", params(Selection))]
async fn show(
    call: Call,
    Segments(address): Segments<Address>,
    Query(selection): Query<Selection>,
) -> Reply<One<Named<ParameterSpec>>> {
    Ok(selection.of(address.find(&call)?))
}

/// Adds or replaces a parameter.
#[utoipa::path(put, path = "/parameters/{component}/{vhost}/{parameter}")]
async fn put(
    call: Call,
    Segments(address): Segments<Address>,
    Json(body): Json<ParameterValue>,
) -> Reply<Stored> {
    let stored = Stored::unless(address.find(&call).is_ok());
    let Address { component, vhost, parameter: name } = address;
    let spec = ParameterSpec { component, value: body.value, author: None };
    let change = match spec.setting(&name)? {
        Setting::Limits(limits) => {
            return vhosts::amend(&call, &vhost, |it| limits.apply(it)).await.map(|_| stored);
        }
        Setting::OperatorPolicy(policy) => {
            call.prepare(move || policy.put(PolicyKind::Operator, &name)).await?
        }
        Setting::Link(parameter) => {
            call.operator.require_policymaker(&vhost).map_err(ApiError::of_change)?;
            let (author, broker) = (call.operator.author(), &call.api.broker);
            warren_federation::check(&parameter, &vhost, Some((&author, broker)))
                .map_err(ApiError::bad_request)?;
            RuleChange::PutParameter(parameter)
        }
        Setting::Unknown => {
            return Err(ApiError::bad_request(format!("unknown component '{}'", spec.component)));
        }
    };
    call.change(change.in_vhost(&vhost)).await.map(|_| stored)
}

/// Deletes a parameter.
#[utoipa::path(delete, path = "/parameters/{component}/{vhost}/{parameter}")]
async fn delete(call: Call, Segments(address): Segments<Address>) -> Reply<Done> {
    let Named { name, spec, .. } = address.find(&call)?;
    let change = match spec.setting(&name)? {
        Setting::Limits(_) => {
            let none = VhostLimitsSpec::default();
            return vhosts::amend(&call, &address.vhost, |settings| none.apply(settings)).await;
        }
        Setting::OperatorPolicy(_) => {
            RuleChange::RemovePolicy { kind: PolicyKind::Operator, name: name.into() }
        }
        Setting::Link(_) | Setting::Unknown => {
            RuleChange::RemoveParameter { component: spec.component.into(), name: name.into() }
        }
    };
    call.remove(change.in_vhost(&address.vhost)).await
}

/// Lists global parameters.
#[utoipa::path(get, path = "/global-parameters", params(Listing))]
async fn list_global(
    call: Call,
    Query(listing): Query<Listing>,
) -> Reply<Listed<Named<ParameterValue>>> {
    call.work(move |call| listing.of(&ParameterValue::globals(&call.operator)?, Named::clone)).await
}

/// Shows a global parameter.
#[utoipa::path(get, path = "/global-parameters/{parameter}", params(Selection))]
async fn show_global(
    call: Call,
    Segments(name): Segments<String>,
    Query(selection): Query<Selection>,
) -> Reply<One<Named<ParameterValue>>> {
    Ok(selection.of(found(ParameterValue::find_global(&call.operator, &name)?)?))
}

/// Adds or replaces a global parameter.
#[utoipa::path(put, path = "/global-parameters/{parameter}")]
async fn put_global(
    call: Call,
    Segments(name): Segments<String>,
    Json(body): Json<ParameterValue>,
) -> Reply<Stored> {
    let existed = ParameterValue::find_global(&call.operator, &name)?.is_some();
    call.change(body.put_global(&name)).await?;
    Ok(Stored::unless(existed))
}

/// Deletes a global parameter.
#[utoipa::path(delete, path = "/global-parameters/{parameter}")]
async fn delete_global(call: Call, Segments(name): Segments<String>) -> Reply<Done> {
    call.remove(Change::RemoveGlobalParameter(name.into())).await
}
