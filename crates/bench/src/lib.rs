//! `warren bench`: puts load on any broker, in any of Warren's protocols, and checks each message.

mod cast;
pub mod client;
mod consumer;
mod course;
mod options;
mod publisher;
mod report;
mod run;
mod stamp;
mod tally;

#[cfg(test)]
mod allocations;

pub use crate::options::Options;
pub use crate::report::Report;
pub use crate::run::run;

/// Why a client failed, or a run could not be made.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Error(String);

type Result<T, E = Error> = std::result::Result<T, E>;

impl Error {
    fn of(cause: impl ToString) -> Self {
        Self(cause.to_string())
    }
}
