//! The calls, by what they are about. A handler's comment is its text in the OpenAPI document.

mod bindings;
mod browse;
mod channels;
pub(crate) mod cluster;
mod connections;
mod consumers;
mod definitions;
mod delayed;
mod disconnects;
mod exchanges;
mod explain;
pub(crate) mod health;
mod limits;
pub(crate) mod links;
mod map;
mod messages;
mod nodes;
mod overview;
mod own;
mod parameters;
mod permissions;
mod policies;
mod queues;
mod retained;
mod sessions;
mod tap;
mod undelivered;
mod users;
mod vhosts;

use std::sync::Arc;

use axum::Router;

use crate::Api;
use crate::cluster::Inquiry;
use crate::openapi::Routes;

/// What only other nodes ask.
pub(crate) fn parts() -> Router<Arc<Api>> {
    fn part<I: Inquiry>(router: Router<Arc<Api>>) -> Router<Arc<Api>> {
        router.route(I::PATH, I::handler())
    }
    let all = [
        part::<channels::ItsConsumers>,
        part::<map::Uses>,
        part::<map::Clients>,
        part::<own::OfNode>,
    ];
    all.into_iter().fold(Router::new(), |router, add| add(router))
}

pub(crate) fn all() -> Routes {
    let groups = [
        bindings::routes(),
        browse::routes(),
        channels::routes(),
        cluster::routes(),
        connections::routes(),
        consumers::routes(),
        definitions::routes(),
        delayed::routes(),
        disconnects::routes(),
        exchanges::routes(),
        explain::routes(),
        health::routes(),
        limits::routes(),
        links::routes(),
        map::routes(),
        messages::routes(),
        nodes::routes(),
        overview::routes(),
        parameters::routes(),
        permissions::routes(),
        policies::routes(),
        queues::routes(),
        retained::routes(),
        sessions::routes(),
        tap::routes(),
        undelivered::routes(),
        users::routes(),
        vhosts::routes(),
    ];
    groups.into_iter().fold(Routes::new(), Routes::merge)
}
