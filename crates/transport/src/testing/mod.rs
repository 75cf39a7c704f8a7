//! For the adapters' tests: a session on a real core with no socket, and the captured fixtures.

mod brokers;
mod fixture;
mod harness;

pub use brokers::{broker, broker_that_cannot_store};
pub use fixture::Fixture;
pub use harness::Harness;
