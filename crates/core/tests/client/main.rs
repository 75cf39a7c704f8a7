//! The core as an adapter sees it: commands in, events out.
#![cfg(test)]

mod access;
mod addresses;
mod arguments;
mod consuming;
mod convoys;
mod dead_letters;
mod deduplication;
mod delays;
mod exactly_once;
mod exchanges;
mod histories;
mod inspecting;
mod lifecycle;
mod logins;
mod model;
mod operators;
mod policies;
mod pressure;
mod queue_rules;
mod retained;
mod routing;
mod sessions;
mod storage;
mod store;
mod streams;
mod support;
mod threads;
mod transactions;
mod world;
