//! The broker's HTTP interface.

use std::sync::Arc;

use axum::extract::State;
use axum::http::StatusCode;
use axum::routing::get;
use axum::{Json, Router};
use serde_json::{Value, json};
use warren_core::Broker;

type Reply = (StatusCode, Json<Value>);

pub fn router(broker: Arc<Broker>) -> Router {
    Router::new().route("/health", get(health)).fallback(not_found).with_state(broker)
}

/// Needs no login, since load balancers and probes have none.
async fn health(State(broker): State<Arc<Broker>>) -> Reply {
    if broker.is_shutting_down() {
        let failed = json!({"status": "failed", "reason": "the broker is shutting down"});
        return (StatusCode::SERVICE_UNAVAILABLE, Json(failed));
    }
    (StatusCode::OK, Json(json!({"status": "ok"})))
}

async fn not_found() -> Reply {
    (StatusCode::NOT_FOUND, Json(json!({"error": "Object Not Found", "reason": "Not Found"})))
}

#[cfg(test)]
mod tests {
    use axum::body::Body;
    use axum::http::Request;
    use tower::ServiceExt;
    use warren_core::Limits;

    use super::*;

    #[tokio::test]
    async fn the_broker_is_healthy_until_it_shuts_down() {
        let broker = Broker::in_memory(Limits::default());
        let status = async |path| {
            let request = Request::get(path).body(Body::empty()).unwrap();
            router(Arc::clone(&broker)).oneshot(request).await.unwrap().status()
        };
        assert_eq!(status("/health").await, StatusCode::OK);
        assert_eq!(status("/other").await, StatusCode::NOT_FOUND);
        broker.shut_down();
        assert_eq!(status("/health").await, StatusCode::SERVICE_UNAVAILABLE);
    }
}
