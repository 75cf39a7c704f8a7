//! Why a call failed, with RabbitMQ's status and body.

use std::fmt::Display;

use axum::Extension;
use axum::http::{HeaderValue, StatusCode, header::WWW_AUTHENTICATE};
use axum::response::{IntoResponse, Response};
use serde::Serialize;
use utoipa::openapi::Ref;
use utoipa::{IntoResponses, ToSchema};
use warren_core::{Error, ErrorKind};

use crate::cluster::Detour;
use crate::reply::{One, Responses, described};

pub(crate) type Reply<T> = Result<T, ApiError>;

#[derive(Debug, Serialize, ToSchema, thiserror::Error)]
#[error("{reason}")]
pub struct ApiError {
    #[serde(skip)]
    status: StatusCode,
    /// The kind of failure.
    error: &'static str,
    reason: String,
    #[serde(skip)]
    asks_for_login: bool,
    #[serde(skip)]
    detour: Option<Detour>,
}

impl ApiError {
    pub(crate) fn new(status: StatusCode, error: &'static str, reason: impl Display) -> Self {
        Self { status, error, reason: reason.to_string(), asks_for_login: false, detour: None }
    }

    pub(crate) fn bad_request(reason: impl Display) -> Self {
        Self::new(StatusCode::BAD_REQUEST, "bad_request", reason)
    }

    pub(crate) fn not_found() -> Self {
        Self::new(StatusCode::NOT_FOUND, "Object Not Found", "Not Found")
    }

    /// For what may be on another node.
    pub(crate) fn not_here() -> Self {
        Self { detour: Some(Detour::AnyNode), ..Self::not_found() }
    }

    pub(crate) fn wrong_method() -> Self {
        Self::new(StatusCode::METHOD_NOT_ALLOWED, "method_not_allowed", "see the Allow header")
    }

    pub(crate) fn unavailable(reason: impl Display) -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, "service_unavailable", reason)
    }

    pub(crate) fn bad_login(reason: impl Display) -> Self {
        Self::new(StatusCode::UNAUTHORIZED, "not_authorized", reason)
    }

    /// Only this has a challenge, at which a browser would cover a page with its own dialog.
    pub(crate) fn no_login() -> Self {
        Self { asks_for_login: true, ..Self::bad_login("this call needs a login") }
    }

    /// Unlike a look, a change or a command says which of the things that it needs is missing.
    pub(crate) fn of_change(error: Error) -> Self {
        let missing = |reason| Self::new(StatusCode::NOT_FOUND, "not_found", reason);
        match error {
            Error::NoSuchVhost(_) => missing("vhost_not_found".into()),
            Error::NotFound(_) => missing(error.to_string()),
            _ => error.into(),
        }
    }

    pub(crate) fn named(self, error: &'static str) -> Self {
        Self { error, ..self }
    }

    pub(crate) fn is_not_found(&self) -> bool {
        self.status == StatusCode::NOT_FOUND
    }
}

impl From<Error> for ApiError {
    fn from(error: Error) -> Self {
        if let Error::Elsewhere(home) = error {
            return Self { detour: Some(Detour::To(home)), ..Self::unavailable(error) };
        }
        match error.kind() {
            _ if matches!(error, Error::Protected(_)) => {
                Self::new(StatusCode::PRECONDITION_FAILED, "precondition_failed", error)
            }
            ErrorKind::Unauthenticated => Self::bad_login(error),
            // RabbitMQ has both spellings.
            ErrorKind::Forbidden => Self::bad_login(error).named("not_authorised"),
            ErrorKind::NotFound => Self::not_found(),
            ErrorKind::Locked
            | ErrorKind::Conflict
            | ErrorKind::Invalid
            | ErrorKind::TooLarge
            | ErrorKind::Unsupported => Self::bad_request(error),
            ErrorKind::Internal => Self::unavailable(error),
        }
    }
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        let challenge = HeaderValue::from_static(r#"Basic realm="Warren", charset="UTF-8""#);
        let challenge = self.asks_for_login.then_some([(WWW_AUTHENTICATE, challenge)]);
        (self.status, challenge, self.detour.map(Extension), One::new(self)).into_response()
    }
}

impl IntoResponses for ApiError {
    fn responses() -> Responses {
        let schema = || Ref::from_schema_name(Self::name()).into();
        let mut responses = described("4XX", "The call is refused.", schema());
        responses.extend(described(
            "503",
            "Memory, storage or the cluster does not allow it now.",
            schema(),
        ));
        responses
    }
}

/// For what must exist.
pub(crate) fn found<T>(item: Option<T>) -> Reply<T> {
    item.ok_or_else(ApiError::not_found)
}
