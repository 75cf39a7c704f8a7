use axum::extract::Request;
use axum::http::header::CONTENT_DISPOSITION;
use axum::response::{IntoResponse, Response};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, IntoResponses, ToSchema};
use utoipa_axum::routes;
use warren_core::Tag;

use crate::call::Call;
use crate::definitions::{self, Definitions};
use crate::error::Reply;
use crate::input::{Query, Scope, Segments, read_upload};
use crate::openapi::{Routes, also_at};
use crate::properties_key::escaped;
use crate::reply::{Done, One, Responses};

pub(super) fn routes() -> Routes {
    Routes::new()
        .routes(routes!(export, import))
        .routes(also_at("/definitions/{vhost}", routes!(export, import)))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct Download {
    /// Has a browser save the reply under this name.
    download: Option<String>,
}

/// Exports the definitions of the broker, or of one vhost.
#[utoipa::path(get, path = "/definitions", params(Download))]
async fn export(
    call: Call,
    Segments(scope): Segments<Scope>,
    Query(Download { download }): Query<Download>,
) -> Reply<Exported> {
    let export = move |call: &Call| Ok(One::new(Definitions::of(&call.operator, scope.vhost())?));
    Ok(Exported { definitions: call.work(export).await?, file: download })
}

struct Exported {
    definitions: One<Definitions>,
    file: Option<String>,
}

impl IntoResponse for Exported {
    fn into_response(self) -> Response {
        let disposition = |file: String| format!("attachment; filename={}", escaped(&file));
        let header = self.file.map(|file| [(CONTENT_DISPOSITION, disposition(file))]);
        (header, self.definitions).into_response()
    }
}

impl IntoResponses for Exported {
    fn responses() -> Responses {
        One::<Definitions>::responses()
    }
}

/// Imports definitions, from the body or from the part `file` of a form: all of them, or none.
#[utoipa::path(post, path = "/definitions", request_body = Definitions)]
async fn import(call: Call, Segments(scope): Segments<Scope>, request: Request) -> Reply<Imported> {
    // The core would ask only after the body has been read.
    call.operator.require(Tag::Administrator)?;
    let bytes = read_upload(request, call.api.node.body_limits.definitions_bytes_max).await?;
    let _amending = call.api.amending.lock().await;
    let import =
        async move |call: &Call| definitions::import(&call.operator, scope.vhost(), &bytes).await;
    let warnings = call.work_on(import).await?;
    call.log_change();
    Ok(Imported { warnings })
}

/// Without a warning it has no body, as on RabbitMQ.
#[derive(Serialize, ToSchema)]
struct Imported {
    warnings: Vec<String>,
}

impl IntoResponse for Imported {
    fn into_response(self) -> Response {
        if self.warnings.is_empty() { Done.into_response() } else { One::new(self).into_response() }
    }
}

impl IntoResponses for Imported {
    fn responses() -> Responses {
        One::<Self>::responses().into_iter().chain(Done::responses()).collect()
    }
}
