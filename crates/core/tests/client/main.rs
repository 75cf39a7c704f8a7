//! The core as an adapter sees it: commands in, events out.
#![cfg(test)]

mod consuming;
mod lifecycle;
mod model;
mod routing;
mod storage;
mod support;
mod threads;
mod transactions;
