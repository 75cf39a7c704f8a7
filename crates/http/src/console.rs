//! Serves the web console, whose files are part of the binary.

use axum::Router;
use axum::extract::Path;
use axum::http::header::{
    CACHE_CONTROL, CONTENT_SECURITY_POLICY, CONTENT_TYPE, ETAG, IF_NONE_MATCH, REFERRER_POLICY,
    X_CONTENT_TYPE_OPTIONS,
};
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use rust_embed::Embed;

use crate::error::{Reply, found};

/// Even markup that found its way into a page could run nothing and send nothing.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
    require-trusted-types-for 'script'; trusted-types 'none'";

#[derive(Embed)]
#[folder = "console"]
struct Files;

pub(crate) fn routes<S: Clone + Send + Sync + 'static>() -> Router<S> {
    let page = async |asked: HeaderMap| serve("index.html", &asked);
    let file = async |Path(name): Path<String>, asked: HeaderMap| serve(&name, &asked);
    Router::new().route("/", get(page)).route("/console/{*name}", get(file))
}

fn serve(name: &str, asked: &HeaderMap) -> Reply<Response> {
    let file = found(Files::get(name))?;
    let version = format!("\"{}\"", BASE64_URL_SAFE_NO_PAD.encode(file.metadata.sha256_hash()));
    let headers = [
        (CONTENT_TYPE, media_type(name)),
        (CONTENT_SECURITY_POLICY, POLICY),
        (X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (REFERRER_POLICY, "same-origin"),
        // The browser asks each time, so that an upgrade never mixes old modules with new ones.
        (CACHE_CONTROL, "no-cache"),
        (ETAG, &version),
    ];
    Ok(match asked.get(IF_NONE_MATCH).is_some_and(|known| *known == version) {
        true => (StatusCode::NOT_MODIFIED, headers).into_response(),
        false => (headers, file.data.clone()).into_response(),
    })
}

fn media_type(name: &str) -> &'static str {
    match name.rsplit('.').next() {
        Some("html") => "text/html; charset=utf-8",
        Some("css") => "text/css; charset=utf-8",
        Some("js") => "text/javascript; charset=utf-8",
        Some("svg") => "image/svg+xml",
        _ => "application/octet-stream",
    }
}
