//! Keeps a refusal from costing the client its next request.
//!
//! When a reply comes before the body has been read, hyper closes the connection without saying so,
//! and a client that sends its next request there loses it.

use std::time::Duration;

use axum::body::{Body, HttpBody};
use axum::extract::Request;
use axum::http::HeaderValue;
use axum::http::header::CONNECTION;
use axum::middleware::Next;
use axum::response::Response;

use crate::error::Reply;
use crate::input::read_body;

/// Anybody can send this much, since it is read before the login is checked.
pub(crate) const EARLY_BYTES_MAX: usize = 64 << 10;
const EARLY_TIME_MAX: Duration = Duration::from_secs(10);

/// Reads a short body first. A refusal of any other says that the connection ends.
pub(crate) async fn guard(request: Request, next: Next) -> Reply<Response> {
    let length = request.body().size_hint().exact();
    if length.is_some_and(|bytes| bytes <= EARLY_BYTES_MAX as u64) {
        let (parts, body) = request.into_parts();
        let body = read_body(body, EARLY_BYTES_MAX, EARLY_TIME_MAX).await?;
        return Ok(next.run(Request::from_parts(parts, Body::from(body))).await);
    }
    let mut response = next.run(request).await;
    if !response.status().is_success() {
        response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
    }
    Ok(response)
}
