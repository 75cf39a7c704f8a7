//! The core as an adapter sees it: commands in, events out.
#![cfg(test)]

mod consuming;
mod lifecycle;
mod model;
mod pressure;
mod routing;
mod storage;
mod store;
mod support;
mod threads;
mod transactions;
