//! Accepts connections, and ends them all when the broker stops.

use std::convert::Infallible;
use std::error::Error;
use std::future::ready;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::Either;
use hyper::body::{Body, Incoming};
use hyper::server::conn::http1;
use hyper::{Request, Response};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use warren_core::{Arrival, Broker};

use crate::driver::{Connection, LINGER_TIME_MAX};
use crate::ending::Ending;
use crate::link::Stream;
use crate::listener::{Listener, Visitor};
use crate::socket::Socket;
use crate::time::keep_time;
use crate::{
    AllowedOrigin, LOGIN_BYTES_MAX, PublicFile, Session, WebSocketProtocol, web, websocket,
};

/// The pause after a failed accept. Out of descriptors, it would otherwise fail again at once.
const ACCEPT_RETRY_DELAY: Duration = Duration::from_millis(100);
const ACCEPT_WARNING_INTERVAL: Duration = Duration::from_secs(10);
const SHUTDOWN_TIME_MAX: Duration = Duration::from_secs(5);
/// How long a new client waits for its node to join the cluster, before it is turned away.
const EARLY_TIME_MAX: Duration = Duration::from_secs(8);
const HTTP: &str = "HTTP";

/// Connects listeners to a broker.
#[derive(Clone)]
pub struct Gateway {
    pub(crate) broker: Arc<Broker>,
    pub(crate) tasks: TaskTracker,
    pub(crate) stopping: CancellationToken,
    pub(crate) allowed_origins: Arc<[AllowedOrigin]>,
    login_timeout: Duration,
}

impl Gateway {
    /// Also starts the broker's timekeeper.
    pub fn start(
        broker: Arc<Broker>,
        login_timeout: Duration,
        allowed_origins: &[AllowedOrigin],
    ) -> Self {
        let (tasks, stopping) = (TaskTracker::new(), CancellationToken::new());
        tasks.spawn(stopping.clone().run_until_cancelled_owned(keep_time(Arc::clone(&broker))));
        Self { broker, login_timeout, tasks, stopping, allowed_origins: allowed_origins.into() }
    }

    pub fn serve_tcp<S: Session>(&self, listener: Listener) {
        self.accept(listener, S::PROTOCOL, |gateway, socket, visitor| {
            Connection::<S, _>::new(Stream(socket), Arc::clone(&gateway.broker), visitor).run()
        });
    }

    pub fn serve_websocket(
        &self,
        listener: Listener,
        protocols: &'static [WebSocketProtocol],
        files: &'static [PublicFile],
    ) {
        self.accept(listener, "WebSocket", move |gateway, socket, visitor| {
            let (upgrader, arrival) = (gateway.clone(), visitor.arrival.clone());
            let patience = visitor.login_deadline - Instant::now();
            let upgrade = tower::service_fn(move |request| {
                let response = websocket::respond(&upgrader, protocols, files, request, &visitor);
                ready(Ok(response))
            });
            gateway.clone().speak_http(socket, arrival, patience, upgrade)
        });
    }

    /// Each request has an [`Arrival`] among its extensions. One from a foreign page is refused.
    /// An upgrade at `/ws` is to one of `protocols`, and does not reach the service.
    pub fn serve_http<S, B>(
        &self,
        listener: Listener,
        service: S,
        protocols: &'static [WebSocketProtocol],
    ) where
        S: tower::Service<Request<Incoming>, Response = Response<B>, Error = Infallible>,
        S: Clone + Send + 'static,
        S::Future: Send,
        B: Body<Data: Send, Error: Into<Box<dyn Error + Send + Sync>>>,
        B: From<String> + Send + 'static,
    {
        self.accept(listener, HTTP, move |gateway, socket, Visitor { arrival, .. }| {
            let (host, service, connection) = (gateway.clone(), service.clone(), arrival.clone());
            let guarded = tower::service_fn(move |request| {
                let arrival = connection.clone();
                if !websocket::is_asked_for(&request) {
                    let allowed = Arc::clone(&host.allowed_origins);
                    return Either::Left(web::guarded(service.clone(), allowed, arrival, request));
                }
                // From now, since the connection may have served other requests for long.
                let visitor =
                    Visitor { arrival, login_deadline: Instant::now() + host.login_timeout };
                let response = websocket::respond(&host, protocols, &[], request, &visitor);
                Either::Right(ready(Ok(response.map(B::from))))
            });
            gateway.clone().speak_http(socket, arrival, gateway.login_timeout, guarded)
        });
    }

    /// Stops accepting, and closes every client in its own protocol. It does not wait for ever
    /// for a client that does not read.
    pub async fn shut_down(&self) {
        self.stopping.cancel();
        self.broker.shut_down();
        self.tasks.close();
        if timeout(SHUTDOWN_TIME_MAX, self.tasks.wait()).await.is_err() {
            tracing::warn!(connections = self.tasks.len(), "gave up waiting for clients to close");
        }
    }

    fn accept<F>(
        &self,
        listener: Listener,
        protocol: &'static str,
        serve: impl Fn(&Self, Socket, Visitor) -> F + Clone + Send + 'static,
    ) where
        F: Future<Output = ()> + Send + 'static,
    {
        let gateway = self.clone();
        self.spawn_until_stopping(async move {
            let mut quiet_until = Instant::now();
            loop {
                let (stream, arrival) = match listener.accept(protocol).await {
                    Ok(accepted) => accepted,
                    Err(error) => {
                        if quiet_until <= Instant::now() {
                            tracing::warn!(%error, protocol, "cannot accept a connection");
                            quiet_until = Instant::now() + ACCEPT_WARNING_INTERVAL;
                        }
                        sleep(ACCEPT_RETRY_DELAY).await;
                        continue;
                    }
                };
                let login_deadline = Instant::now() + gateway.login_timeout;
                let mut visitor = Visitor { arrival, login_deadline };
                let handshakes = listener.handshakes_for(visitor.arrival.peer.ip());
                // The API must say why a node does not serve.
                let is_early = protocol != HTTP && !gateway.broker.is_serving();
                if handshakes.is_none() && !is_early {
                    gateway.tasks.spawn(serve(&gateway, Socket::Plain(stream), visitor));
                    continue;
                }
                // A task of their own, so that the connection's does not keep room for them.
                let (host, serve) = (gateway.clone(), serve.clone());
                gateway.spawn_until_stopping(async move {
                    if is_early {
                        timeout(EARLY_TIME_MAX, host.broker.until_serving()).await.ok();
                        visitor.login_deadline = Instant::now() + host.login_timeout;
                    }
                    let socket = match handshakes {
                        Some(it) => it.run(stream, &mut visitor, &host.broker).await,
                        None => Some(Socket::Plain(stream)),
                    };
                    socket.map(|socket| host.tasks.spawn(serve(&host, socket, visitor)));
                });
            }
        });
    }

    fn spawn_until_stopping(&self, work: impl Future<Output = ()> + Send + 'static) {
        self.tasks.spawn(self.stopping.clone().run_until_cancelled_owned(work));
    }

    /// `patience` is the time allowed for the head of a request.
    async fn speak_http<S, B>(
        self,
        socket: Socket,
        arrival: Arrival,
        patience: Duration,
        service: S,
    ) where
        S: tower::Service<Request<Incoming>, Response = Response<B>, Error = Infallible> + Clone,
        B: Body<Error: Into<Box<dyn Error + Send + Sync>>> + 'static,
    {
        let connection = http1::Builder::new()
            .timer(TokioTimer::new())
            .header_read_timeout(patience)
            .max_buf_size(LOGIN_BYTES_MAX)
            .serve_connection(TokioIo::new(socket), TowerToHyperService::new(service))
            .with_upgrades();
        let mut connection = pin!(connection);
        let result = match self.stopping.run_until_cancelled(connection.as_mut()).await {
            Some(result) => result,
            None => {
                connection.as_mut().graceful_shutdown();
                timeout(LINGER_TIME_MAX, connection).await.unwrap_or(Ok(()))
            }
        };
        if let Err(error) = result {
            http_ending(&error).turn_away(&self.broker, &arrival);
        }
    }
}

fn http_ending(error: &hyper::Error) -> Ending {
    if error.is_parse_too_large() {
        Ending::Garbled(format!("a request's head is too large: {error}").into())
    } else if error.is_parse() {
        let hint = "perhaps TLS on a plain listener, or a proxy that proxy_protocol_from lacks";
        Ending::Garbled(format!("not HTTP/1.1 ({error}): {hint}").into())
    } else if error.is_timeout() {
        Ending::Idle
    } else {
        Ending::Disconnected
    }
}
