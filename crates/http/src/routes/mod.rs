//! The calls, by what they are about. A handler's comment is its text in the OpenAPI document.

mod bindings;
mod browse;
mod channels;
mod connections;
mod consumers;
mod definitions;
mod delayed;
mod disconnects;
mod exchanges;
mod explain;
pub(crate) mod health;
mod limits;
mod map;
mod messages;
mod nodes;
mod overview;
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

use crate::openapi::Routes;

pub(crate) fn all() -> Routes {
    let groups = [
        bindings::routes(),
        browse::routes(),
        channels::routes(),
        connections::routes(),
        consumers::routes(),
        definitions::routes(),
        delayed::routes(),
        disconnects::routes(),
        exchanges::routes(),
        explain::routes(),
        health::routes(),
        limits::routes(),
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
