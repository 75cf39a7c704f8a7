//! RabbitMQ's management API, a health check, metrics, and the web console.
//!
//! It holds no rule of access: each call logs in as an [`Operator`](warren_core::Operator), whom
//! the core lets see and change what its tags and permissions allow.

mod call;
mod cluster;
mod columns;
mod console;
mod definitions;
mod error;
mod input;
mod keep_alive;
mod lenient;
mod listing;
mod mapping;
mod metrics;
mod node;
mod openapi;
mod properties_key;
mod rates;
mod reply;
mod routes;
mod shown;
mod spec;

use std::sync::{Arc, LazyLock};

use axum::extract::Request;
use axum::routing::get;
use axum::{Router, middleware};
use tokio::sync::{Mutex, Semaphore};
use tower::{ServiceExt, service_fn};
use tower_http::normalize_path::NormalizePath;
use warren_core::{Broker, Encoding};

use crate::cluster::Census;
pub use crate::definitions::import_definitions;
pub use crate::error::ApiError;
pub use crate::node::{BodyLimits, Listener, Node, Resources};
use crate::rates::Rates;

pub static ENCODINGS: [&Encoding; 1] = [&mapping::HTTP];

/// The release whose API this one follows. Tools choose their calls by it.
const RABBITMQ_VERSION: &str = "4.2.5";
const PRODUCT: &str = "Warren";
const VERSION: &str = env!("CARGO_PKG_VERSION");

/// Those that clients connect with.
const PROTOCOLS: [&str; 4] = ["AMQP", "MQTT", "STOMP", "JSON"];
/// Followed by a client id, it names an MQTT session and its queue.
const MQTT_QUEUE_PREFIX: &str = "mqtt-subscription-";

/// How many lists, and how many changes, may keep a thread busy at one time. The others wait.
const WORKERS_MAX: usize = 2;

struct Api {
    broker: Arc<Broker>,
    node: Node,
    rates: Rates,
    census: Census,
    workers: Arc<Semaphore>,
    /// For bodies and changes, so that lists cannot keep an administrator from acting.
    clerks: Arc<Semaphore>,
    /// For the metrics that need no login, which must not keep those who have one waiting.
    scrapers: Arc<Semaphore>,
    /// Held while a user or a vhost is read, amended and put back, so that no change is lost.
    amending: Mutex<()>,
}

/// Also starts the task that samples rates, so a broker should have only one. Every request must
/// have an [`Arrival`](warren_core::Arrival) among its extensions.
pub fn router(broker: Arc<Broker>, node: Node) -> Router {
    let (rates, census, amending) = Default::default();
    let [workers, clerks, scrapers] =
        [WORKERS_MAX, WORKERS_MAX, 1].map(|turns| Arc::new(Semaphore::new(turns)));
    let api = Arc::new(Api { broker, node, rates, census, workers, clerks, scrapers, amending });
    tokio::spawn(rates::keep_up(Arc::clone(&api)));
    let health = Router::new().route("/health", get(routes::health::probe));
    let health = health.route("/ready", get(routes::health::readiness));
    let health = serve_with(health, Arc::clone(&api));
    let for_nodes = api.node.cluster.clone().map(|cluster| {
        let parts = routes::parts().route(Census::PATH, get(cluster::tally));
        (cluster, parts.with_state(Arc::clone(&api)))
    });
    // Made at the first call: the routes and their document take megabytes.
    let rest = Arc::new(LazyLock::new(move || {
        let router = openapi::with_document(routes::all())
            .merge(console::routes())
            .route("/metrics", get(metrics::totals))
            .route("/metrics/per-object", get(metrics::per_object))
            .fallback(async || ApiError::not_found())
            .layer(middleware::from_fn_with_state(Arc::clone(&api), cluster::follow_detours));
        serve_with(router, api)
    }));
    let rest = service_fn(move |request: Request| Router::clone(&rest).oneshot(request));
    let router = health.fallback_service(rest);
    let router = Router::new().fallback_service(NormalizePath::trim_trailing_slash(router));
    if let Some((cluster, parts)) = for_nodes {
        cluster::answer_with(&cluster, parts.fallback_service(router.clone()));
    }
    router
}

fn serve_with(routes: Router<Arc<Api>>, api: Arc<Api>) -> Router {
    routes
        .method_not_allowed_fallback(async || ApiError::wrong_method())
        .layer(middleware::from_fn(keep_alive::guard))
        .with_state(api)
}
