use std::fmt::Display;

use warren_core::{Error, ErrorKind};

/// The contents of an ERROR frame, after which the connection is closed.
#[derive(Debug, PartialEq)]
pub(crate) struct Refusal {
    /// The `message` header.
    pub(crate) summary: &'static str,
    /// The body.
    pub(crate) detail: String,
}

pub(crate) type Result<T> = std::result::Result<T, Box<Refusal>>;

#[cold]
pub(crate) fn refusal(summary: &'static str, detail: impl Display) -> Box<Refusal> {
    Box::new(Refusal { summary, detail: detail.to_string() })
}

impl From<Error> for Box<Refusal> {
    /// Clients match on RabbitMQ's words for these, which come from AMQP's reply codes.
    fn from(error: Error) -> Self {
        let summary = match (&error, error.kind()) {
            (Error::NoSuchVhost(vhost), _) => {
                return refusal("Bad CONNECT", format!("Virtual host '{vhost}' access denied"));
            }
            (Error::LoginRefused(user), _) => {
                return refusal("Bad CONNECT", format!("Access refused for user '{user}'"));
            }
            (_, ErrorKind::Unauthenticated) => return refusal("Bad CONNECT", error),
            (_, ErrorKind::Forbidden) => "access_refused",
            (_, ErrorKind::NotFound) => "not_found",
            (_, ErrorKind::Locked) => "resource_locked",
            (_, ErrorKind::Conflict | ErrorKind::Invalid | ErrorKind::TooLarge) => {
                "precondition_failed"
            }
            (_, ErrorKind::Unsupported) => "not_implemented",
            (_, ErrorKind::Internal) => "internal_error",
        };
        refusal(summary, format!("{} - {error}", summary.to_ascii_uppercase()))
    }
}
