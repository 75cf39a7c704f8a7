//! One request by somebody who has logged in.

use std::sync::Arc;
use std::time::Duration;

use axum::extract::FromRequestParts;
use axum::http::header::AUTHORIZATION;
use axum::http::request::Parts;
use axum::http::{HeaderValue, Method, Uri};
use base64::prelude::{BASE64_STANDARD, Engine};
use tokio::runtime::Handle;
use tokio::sync::Semaphore;
use tokio::task::spawn_blocking;
use tokio::time::timeout;
use warren_core::{
    Answer, Arrival, Change, Command, Credentials, Error, Inspector, Name, Operator, Visit,
};

use crate::Api;
use crate::cluster::{Asked, Question};
use crate::error::{ApiError, Reply, found};
use crate::reply::Done;

/// A publish waits while memory or disk is short.
const COMMAND_TIME_MAX: Duration = Duration::from_secs(30);
/// How long a call waits for its node to join the cluster.
const EARLY_TIME_MAX: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub(crate) struct Call {
    pub(crate) api: Arc<Api>,
    pub(crate) operator: Operator,
    /// Whether another node has sent it, which then wants only what this one has.
    pub(crate) is_asked: bool,
    /// The request, for other nodes.
    pub(crate) question: Arc<Question>,
    method: Method,
    uri: Uri,
}

impl FromRequestParts<Arc<Api>> for Call {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, api: &Arc<Api>) -> Reply<Self> {
        let header = parts.headers.get(AUTHORIZATION).ok_or_else(ApiError::no_login)?;
        let credentials = credentials(header).ok_or_else(|| {
            ApiError::bad_login("the Authorization header is neither valid Basic nor Bearer")
        })?;
        let arrival: Arrival =
            parts.extensions.get().cloned().expect("the listener gives each one");
        let mut is_early = false;
        if let Some(cluster) = api.node.cluster.as_ref().filter(|cluster| !cluster.is_open()) {
            is_early = timeout(EARLY_TIME_MAX, cluster.until_open()).await.is_err();
        }
        let (broker, now) = (Arc::clone(&api.broker), (api.node.clock)());
        let address = arrival.peer;
        let operator = Operator::log_in(broker, arrival, &credentials, now).await;
        if is_early && operator.is_err() {
            return Err(ApiError::unavailable(
                "this node has not joined its cluster, and may not know all users; see /ready",
            ));
        }
        let operator = operator.inspect_err(|error| {
            tracing::info!(%address, reason = ?error.to_string(), "login to the API refused");
        })?;
        let (method, uri) = (parts.method.clone(), parts.uri.clone());
        let (is_asked, question) =
            (parts.extensions.get::<Asked>().is_some(), Question::of(parts).into());
        Ok(Self { api: Arc::clone(api), operator, is_asked, question, method, uri })
    }
}

fn credentials(header: &HeaderValue) -> Option<Credentials> {
    let (scheme, value) = header.to_str().ok()?.split_once(' ')?;
    match scheme.to_ascii_lowercase().as_str() {
        "bearer" => Some(Credentials::Token(value.trim().into())),
        "basic" => {
            let both = BASE64_STANDARD.decode(value.trim()).ok()?;
            let mut parts = both.splitn(2, |&byte| byte == b':');
            let user = str::from_utf8(parts.next()?).ok()?.into();
            Some(Credentials::Password { user, password: parts.next()?.into() })
        }
        _ => None,
    }
}

/// Runs a job on a thread that may block, once it has one of the `turns`.
pub(crate) async fn in_turn<T: Send + 'static>(
    turns: &Arc<Semaphore>,
    job: impl FnOnce() -> Reply<T> + Send + 'static,
) -> Reply<T> {
    let turn = Arc::clone(turns).acquire_owned().await;
    // The job has the turn, since it goes on if the caller hangs up.
    spawn_blocking(move || (job(), drop(turn)).0).await.map_err(ApiError::unavailable)?
}

impl Call {
    /// Runs what takes as long as there are queues or connections, away from the threads that serve
    /// clients.
    pub(crate) async fn work<T: Send + 'static>(
        &self,
        job: impl FnOnce(&Self) -> Reply<T> + Send + 'static,
    ) -> Reply<T> {
        let call = self.clone();
        in_turn(&self.api.workers, move || job(&call)).await
    }

    /// The same for a job that also waits for the store.
    pub(crate) async fn work_on<T: Send + 'static>(
        &self,
        job: impl AsyncFnOnce(&Self) -> Reply<T> + Send + 'static,
    ) -> Reply<T> {
        self.work(|call| Handle::current().block_on(job(call))).await
    }

    /// The same for what takes as long as a body is large, or compiles regular expressions.
    pub(crate) async fn prepare<T: Send + 'static>(
        &self,
        job: impl FnOnce() -> Reply<T> + Send + 'static,
    ) -> Reply<T> {
        in_turn(&self.api.clerks, job).await
    }

    /// Says, once it is stored, whether anything changed.
    pub(crate) async fn change(&self, change: Change) -> Reply<bool> {
        let operator = self.operator.clone();
        let stored = self.prepare(move || Ok(operator.change(change))).await?;
        let is_changed = stored.await.map_err(ApiError::of_change)?;
        if is_changed {
            self.log_change();
        }
        Ok(is_changed)
    }

    /// For a change that takes away what must exist.
    pub(crate) async fn remove(&self, change: Change) -> Reply<Done> {
        found(self.change(change).await?.then_some(Done))
    }

    pub(crate) fn log_change(&self) {
        let (user, path) =
            (self.operator.user().map(Name::as_str), format!("/api{}", self.uri.path()));
        tracing::info!(user, method = %self.method, path, "changed by the API");
    }

    pub(crate) fn inspect(&self, vhost: &str) -> Reply<Inspector> {
        Ok(self.operator.inspect(vhost)?)
    }

    pub(crate) fn enter(&self, vhost: &str) -> Reply<Commands> {
        self.operator.enter(vhost).map(Commands).map_err(ApiError::of_change)
    }

    pub(crate) async fn run(&self, vhost: &str, command: Command) -> Reply<Answer> {
        self.enter(vhost)?.run(command).await
    }
}

/// Runs commands in a vhost, with the caller's permissions.
pub(crate) struct Commands(Visit);

impl Commands {
    pub(crate) async fn run(&mut self, command: Command) -> Reply<Answer> {
        in_time(self.0.run(command)).await
    }
}

/// For what may wait for memory or disk.
pub(crate) async fn in_time<T>(work: impl Future<Output = Result<T, Error>>) -> Reply<T> {
    let result = timeout(COMMAND_TIME_MAX, work).await.map_err(|_| {
        let seconds = COMMAND_TIME_MAX.as_secs();
        ApiError::unavailable(format!("not done within {seconds} s; see the broker's alarms"))
    })?;
    result.map_err(ApiError::of_change)
}
