//! Answering for a whole cluster from any of its nodes.
//!
//! Every node has the definitions. For what only other nodes know, it sends them requests of this
//! same API, with the caller's login, so that each checks the caller's rights for itself.

mod census;
mod relay;

use std::io::ErrorKind::ConnectionRefused;
use std::sync::Arc;
use std::time::Duration;

use axum::body::{Body, Bytes, HttpBody};
use axum::extract::{Request, State};
use axum::http::{Method, StatusCode};
use axum::middleware::Next;
use axum::response::Response;
use axum::routing::{MethodRouter, post};
use futures_util::future::join_all;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::time::{sleep, timeout};
use warren_core::cluster::Home;

pub(crate) use self::census::{Census, tally};
pub(crate) use self::relay::{Asked, Question, answer_with};
use crate::Api;
use crate::call::Call;
use crate::error::{ApiError, Reply};
use crate::input::{parse, read_body};
use crate::keep_alive::EARLY_BYTES_MAX;
use crate::reply::One;

/// How long a request waits for a data group to have a leader.
const LEADER_TIME_MAX: Duration = Duration::from_secs(10);
const RETRY_DELAY: Duration = Duration::from_millis(50);
/// Of what one node adds to an answer.
const PART_BYTES_MAX: usize = 512 << 20;
const PART_TIME_MAX: Duration = Duration::from_secs(30);

/// Among the extensions of a refusal: where the answer may be had instead.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Detour {
    To(Home),
    /// What it names is not on this node.
    AnyNode,
}

/// Passes a request on if its handler says so.
pub(crate) async fn follow_detours(
    State(api): State<Arc<Api>>,
    request: Request,
    next: Next,
) -> Reply<Response> {
    let is_short =
        request.body().size_hint().exact().is_some_and(|it| it <= EARLY_BYTES_MAX as u64);
    let may_pass = request.extensions().get::<Asked>().is_none() && is_short;
    let Some(cluster) = api.node.cluster.as_ref().filter(|_| may_pass) else {
        return Ok(next.run(request).await);
    };
    let (parts, body) = request.into_parts();
    let body = read_body(body, EARLY_BYTES_MAX, LEADER_TIME_MAX).await?;
    let here =
        async || next.clone().run(Request::from_parts(parts.clone(), body.clone().into())).await;
    let mut response = here().await;
    let question = Question::of(&parts);
    match response.extensions().get::<Detour>().copied() {
        None => {}
        Some(Detour::AnyNode) => {
            let answers = question.ask_all(cluster, &body).await;
            response = answers
                .into_iter()
                .find(|it| it.status() != StatusCode::NOT_FOUND)
                .unwrap_or(response);
        }
        Some(Detour::To(home)) => {
            // While a group changes its leader, the node that has been named may no longer have it.
            for _ in 0..LEADER_TIME_MAX.as_millis() / RETRY_DELAY.as_millis() {
                response = match cluster.node_of(home).filter(|name| name != cluster.name()) {
                    None => here().await,
                    Some(name) => match question.ask(cluster, &name, &body).await {
                        Ok(answer) => answer,
                        // No other may be done twice.
                        Err(error)
                            if parts.method.is_safe() || error.kind() == ConnectionRefused =>
                        {
                            response
                        }
                        Err(error) => {
                            return Err(ApiError::unavailable(format!(
                                "the node {name} has not answered: {error}"
                            )));
                        }
                    },
                };
                if response.extensions().get::<Detour>().is_none() {
                    break;
                }
                sleep(RETRY_DELAY).await;
            }
        }
    }
    Ok(response)
}

/// Something that each node has a part of the answer to.
pub(crate) trait Inquiry: Serialize + DeserializeOwned + Send + 'static {
    const PATH: &str;
    type Part: Serialize + DeserializeOwned + Send + 'static;

    /// If not, its answer may block, and waits for a worker.
    fn is_quick(&self) -> bool {
        false
    }

    fn answer(self, call: &Call) -> Reply<Self::Part>;

    /// For the router that only other nodes reach.
    fn handler() -> MethodRouter<Arc<Api>> {
        post(async |call: Call, request: Request| {
            let body = read_body(request.into_body(), PART_BYTES_MAX, PART_TIME_MAX).await?;
            call.own_part(parse::<Self>(&body)?).await.map(One::new)
        })
    }
}

impl Call {
    /// This node's part first, and then those of the others that are in reach.
    pub(crate) async fn inquire<I: Inquiry>(&self, inquiry: I) -> Reply<Vec<I::Part>> {
        let body = self.api.node.cluster.as_ref().map(|_| One::new(&inquiry).into_bytes());
        let own = self.own_part(inquiry).await?;
        let question = self.question.redirected(Method::POST, I::PATH);
        let others = self.api.gather(&question, &body.unwrap_or_default()).await;
        let others = others.iter().filter_map(|(_, part)| serde_json::from_slice(part).ok());
        Ok([own].into_iter().chain(others).collect())
    }

    async fn own_part<I: Inquiry>(&self, inquiry: I) -> Reply<I::Part> {
        if inquiry.is_quick() {
            inquiry.answer(self)
        } else {
            self.work(|call| inquiry.answer(call)).await
        }
    }

    /// Has the other nodes answer this same request, which has no body, unless one has sent it.
    pub(crate) async fn repeat_elsewhere(&self) -> Vec<Bytes> {
        let answers =
            if self.is_asked { vec![] } else { self.api.gather(&self.question, &[]).await };
        answers.into_iter().map(|(_, body)| body).collect()
    }
}

impl Api {
    /// The bodies of the successes, by node.
    async fn gather(&self, question: &Question, body: &[u8]) -> Vec<(String, Bytes)> {
        let Some(cluster) = &self.node.cluster else { return vec![] };
        let fetch = |name: String| async move {
            let response =
                timeout(PART_TIME_MAX, question.ask(cluster, &name, body)).await.ok()?.ok()?;
            let body: Body = response.status().is_success().then(|| response.into_body())?;
            Some((name, read_body(body, PART_BYTES_MAX, PART_TIME_MAX).await.ok()?))
        };
        join_all(cluster.others().into_iter().map(fetch)).await.into_iter().flatten().collect()
    }

    /// Where a queue works, or a client is connected.
    pub(crate) fn node_of(&self, home: Home) -> Option<String> {
        self.node
            .cluster
            .as_ref()
            .map_or_else(|| Some(self.node.name.clone()), |it| it.node_of(home))
    }

    /// Before queues are shown.
    pub(crate) async fn refresh_figures(&self) {
        if let Some(cluster) = &self.node.cluster {
            cluster.refresh_figures().await;
        }
    }
}
