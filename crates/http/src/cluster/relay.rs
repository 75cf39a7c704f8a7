//! A request and its response, on a link between nodes.

use std::io;
use std::net::SocketAddr;

use axum::Router;
use axum::body::{Body, Bytes};
use axum::extract::{OriginalUri, Request};
use axum::http::request::Parts;
use axum::http::{HeaderMap, HeaderValue, Method};
use axum::response::Response;
use futures_util::future::join_all;
use futures_util::{StreamExt, TryStreamExt, stream};
use serde::{Deserialize, Serialize};
use tower::ServiceExt;
use warren_cluster::{Answerer, Answers, Cluster};
use warren_core::cluster::Home;
use warren_core::{Arrival, Locality};

use super::Detour;

const PASSED_HEADERS: [&str; 4] = ["authorization", "cache-control", "content-type", "x-reason"];

/// Among the extensions of a request that another node has sent.
#[derive(Clone)]
pub(crate) struct Asked;

/// A line of JSON, which the body follows.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Question {
    method: String,
    uri: String,
    headers: Headers,
    /// The caller's address, and whether it is local to the node that it has called.
    caller: Option<(SocketAddr, Locality)>,
}

/// The first piece of an answer.
#[derive(Serialize, Deserialize)]
struct Head {
    status: u16,
    headers: Headers,
    detour: Option<Home>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
struct Headers(Vec<(String, Vec<u8>)>);

impl Headers {
    fn of(all: &HeaderMap) -> Self {
        let passed = |&name: &&str| Some((name.into(), all.get(name)?.as_bytes().into()));
        Self(PASSED_HEADERS.iter().filter_map(passed).collect())
    }

    fn into_map(self) -> HeaderMap {
        let header = |(name, value): (String, Vec<u8>)| {
            name.parse().ok().zip(HeaderValue::from_bytes(&value).ok())
        };
        self.0.into_iter().filter_map(header).collect()
    }
}

impl Question {
    pub(crate) fn of(parts: &Parts) -> Self {
        Self {
            method: parts.method.to_string(),
            uri: parts.extensions.get().map_or(&parts.uri, |OriginalUri(whole)| whole).to_string(),
            headers: Headers::of(&parts.headers),
            caller: parts.extensions.get::<Arrival>().map(|it| (it.peer, it.locality)),
        }
    }

    /// One that the node asks for itself.
    pub(super) fn own(path: &str) -> Self {
        Self {
            method: Method::GET.to_string(),
            uri: path.into(),
            headers: Headers::default(),
            caller: None,
        }
    }

    pub(super) fn redirected(&self, method: Method, path: &str) -> Self {
        Self { method: method.to_string(), uri: path.into(), ..self.clone() }
    }

    /// The response's body comes as that node sends it.
    pub(crate) async fn ask(
        &self,
        cluster: &Cluster,
        name: &str,
        body: &[u8],
    ) -> io::Result<Response> {
        let question = [&serde_json::to_vec(self)?, &b"\n"[..], body].concat();
        let mut pieces = cluster.ask(name, question.into()).await?;
        let head = pieces.next().await.ok_or(io::ErrorKind::UnexpectedEof)??;
        let Head { status, headers, detour } = serde_json::from_slice(&head)?;
        let mut response = Response::new(Body::from_stream(pieces));
        *response.status_mut() = status.try_into().map_err(io::Error::other)?;
        *response.headers_mut() = headers.into_map();
        detour.map(|home| response.extensions_mut().insert(Detour::To(home)));
        Ok(response)
    }

    /// Leaves out the nodes that do not answer.
    pub(super) async fn ask_all(&self, cluster: &Cluster, body: &[u8]) -> Vec<Response> {
        let others = cluster.others();
        join_all(others.iter().map(|name| self.ask(cluster, name, body)))
            .await
            .into_iter()
            .flatten()
            .collect()
    }
}

struct Relay(Router);

pub(crate) fn answer_with(cluster: &Cluster, router: Router) {
    cluster.set_answerer(Box::new(Relay(router)));
}

fn read(question: &Bytes) -> io::Result<Request> {
    let end = question.iter().position(|&byte| byte == b'\n').ok_or(io::ErrorKind::InvalidData)?;
    let Question { method, uri, headers, caller } = serde_json::from_slice(&question[..end])?;
    let usual = Arrival::within_process("HTTP");
    let (peer, locality) = caller.unwrap_or((usual.peer, Locality::Remote));
    let request = Request::builder().method(&*method).uri(uri).extension(Asked);
    let request = request.extension(Arrival { peer, locality, ..usual });
    let mut request = request.body(question.slice(end + 1..).into()).map_err(io::Error::other)?;
    *request.headers_mut() = headers.into_map();
    Ok(request)
}

impl Answerer for Relay {
    fn answer(&self, question: Bytes) -> Answers {
        let router = self.0.clone();
        let respond = async move {
            let Ok(response) = router.oneshot(read(&question)?).await;
            let detour = match response.extensions().get() {
                Some(&Detour::To(home)) => Some(home),
                _ => None,
            };
            let head = Head {
                status: response.status().into(),
                headers: Headers::of(response.headers()),
                detour,
            };
            let head = stream::iter([Ok(serde_json::to_vec(&head)?.into())]);
            io::Result::Ok(
                head.chain(response.into_body().into_data_stream().map_err(io::Error::other)),
            )
        };
        Box::pin(stream::once(respond).try_flatten())
    }
}
