//! Reads paths, queries and bodies, and says in JSON what is wrong with them.
//!
//! utoipa knows `Json` by its name, and puts what it holds in the OpenAPI document.

use std::sync::Arc;
use std::time::Duration;

use axum::body::{Body, Bytes, HttpBody};
use axum::extract::{FromRequest, FromRequestParts, Request};
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::http::request::Parts;
use futures_util::StreamExt;
use multer::Multipart;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer};
use tokio::time::timeout;
use warren_core::decode_file;

use crate::Api;
use crate::call::in_turn;
use crate::error::{ApiError, Reply};

pub(crate) const BODY_TIME_MAX: Duration = Duration::from_secs(120);

/// The variable parts of the path, which is split first and then decoded once.
pub(crate) struct Segments<T>(pub(crate) T);

impl<S: Send + Sync, T: DeserializeOwned + Send> FromRequestParts<S> for Segments<T> {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Reply<Self> {
        let path = axum::extract::Path::from_request_parts(parts, state).await;
        path.map(|path| Self(path.0)).map_err(|it| ApiError::bad_request(it.body_text()))
    }
}

/// The segments of a list that is offered both whole and for one owner.
#[derive(Deserialize)]
pub(crate) struct Scope {
    vhost: Option<String>,
    user: Option<String>,
}

impl Scope {
    pub(crate) fn vhost(&self) -> Option<&str> {
        self.vhost.as_deref()
    }

    pub(crate) fn user(&self) -> Option<&str> {
        self.user.as_deref()
    }
}

pub(crate) struct Query<T>(pub(crate) T);

impl<S: Send + Sync, T: DeserializeOwned> FromRequestParts<S> for Query<T> {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Reply<Self> {
        let query = axum::extract::Query::try_from_uri(&parts.uri);
        query.map(|query| Self(query.0)).map_err(|it| ApiError::bad_request(it.body_text()))
    }
}

/// A body of JSON, whatever its content type says: `curl -d` calls it a form.
pub(crate) struct Json<T>(pub(crate) T);

impl<T: DeserializeOwned + Send + 'static> FromRequest<Arc<Api>> for Json<T> {
    type Rejection = ApiError;

    async fn from_request(request: Request, api: &Arc<Api>) -> Reply<Self> {
        let bytes_max = api.node.body_limits.usual_bytes_max;
        let body = read_body(request.into_body(), bytes_max, BODY_TIME_MAX).await?;
        let read = move || parse(if body.is_empty() { b"{}" } else { &body });
        in_turn(&api.clerks, read).await.map(Self)
    }
}

/// The part `file` of a form, or else the whole body.
pub(crate) async fn read_upload(request: Request, bytes_max: usize) -> Reply<Bytes> {
    let content_type = request.headers().get(CONTENT_TYPE).and_then(|it| it.to_str().ok());
    let boundary = content_type.and_then(|it| multer::parse_boundary(it).ok());
    let body = read_body(request.into_body(), bytes_max, BODY_TIME_MAX).await?;
    let Some(boundary) = boundary else { return Ok(body) };
    let mut form = Multipart::new(Body::from(body).into_data_stream(), boundary);
    while let Some(part) = form.next_field().await.map_err(ApiError::bad_request)? {
        if part.name() == Some("file") {
            return part.bytes().await.map_err(ApiError::bad_request);
        }
    }
    Err(ApiError::bad_request("the form has no part named 'file'"))
}

pub(crate) async fn read_body(body: Body, bytes_max: usize, time_max: Duration) -> Reply<Bytes> {
    let too_long = || {
        let reason = format!("the body is longer than the limit of {bytes_max} bytes");
        ApiError::new(StatusCode::PAYLOAD_TOO_LARGE, "payload_too_large", reason)
    };
    if body.size_hint().lower() > bytes_max as u64 {
        return Err(too_long());
    }
    // Copied as they come: kept as they are, tiny chunks would cost many times their size.
    let gather = async {
        let (mut chunks, mut whole) = (body.into_data_stream(), vec![]);
        while let Some(chunk) = chunks.next().await {
            let chunk = chunk.map_err(|cause| {
                ApiError::bad_request(format!("the body is cut short: {cause}"))
            })?;
            if whole.len() + chunk.len() > bytes_max {
                return Err(too_long());
            }
            whole.extend_from_slice(&chunk);
        }
        Ok(whole.into())
    };
    timeout(time_max, gather).await.unwrap_or_else(|_| {
        let reason = format!("the body took longer than {} s", time_max.as_secs());
        Err(ApiError::new(StatusCode::REQUEST_TIMEOUT, "request_timeout", reason))
    })
}

pub(crate) fn parse<T: DeserializeOwned>(bytes: &[u8]) -> Reply<T> {
    parse_text(&decode_file(bytes).map_err(ApiError::bad_request)?)
}

pub(crate) fn parse_text<'a, T: Deserialize<'a>>(text: &'a str) -> Reply<T> {
    let mut json = serde_json::Deserializer::from_str(text);
    let value = interpret(&mut json)?;
    json.end().map(|()| value).map_err(ApiError::bad_request)
}

/// An error names the field at fault.
pub(crate) fn interpret<'de, T: Deserialize<'de>>(json: impl Deserializer<'de>) -> Reply<T> {
    serde_path_to_error::deserialize(json).map_err(ApiError::bad_request)
}
