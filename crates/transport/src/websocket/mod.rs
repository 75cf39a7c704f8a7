//! The upgrade to WebSocket, and the choice of the protocol that is spoken over it.

mod file;
mod guard;
mod link;

use std::pin::Pin;
use std::sync::Arc;

use hyper::body::Incoming;
use hyper::header::{CONNECTION, CONTENT_TYPE, HeaderValue, SEC_WEBSOCKET_PROTOCOL, UPGRADE};
use hyper::upgrade::OnUpgrade;
use hyper::{Request, Response, StatusCode};
use hyper_util::rt::TokioIo;
use tokio::time::{Instant, timeout, timeout_at};
use tokio_tungstenite::tungstenite::handshake::server::create_response_with_body;
use warren_core::{Broker, Limits};

pub use self::file::PublicFile;
use self::link::WebSocket;
use crate::driver::{Connection, LINGER_TIME_MAX};
use crate::ending::Ending;
use crate::link::Link;
use crate::listener::Visitor;
use crate::socket::Socket;
use crate::{Cause, Gateway, Session, web};

const USUAL_PATH: &str = "/ws";
const PATHS: [&str; 2] = [USUAL_PATH, "/mqtt"];

type Running = Pin<Box<dyn Future<Output = ()> + Send>>;

/// A protocol that a WebSocket listener offers.
pub struct WebSocketProtocol {
    subprotocols: &'static [&'static str],
    first_bytes: &'static [u8],
    run: fn(WebSocket, Arc<Broker>, Visitor) -> Running,
    bytes_max: fn(&Limits) -> usize,
    close_is_goodbye: bool,
}

impl WebSocketProtocol {
    /// It is chosen by one of its `subprotocols` or, if the client offers none, when the client's
    /// first byte other than white space is among `first_bytes`.
    pub const fn of<S: Session>(
        subprotocols: &'static [&'static str],
        first_bytes: &'static [u8],
    ) -> Self {
        Self {
            subprotocols,
            first_bytes,
            run: |mut link, broker, visitor| {
                link.takes_text = S::TAKES_TEXT_MESSAGES;
                Box::pin(Connection::<S, _>::new(link, broker, visitor).run())
            },
            bytes_max: S::websocket_bytes_max,
            close_is_goodbye: false,
        }
    }

    /// For a protocol that has no goodbye but the WebSocket's close frame.
    pub const fn without_goodbye(self) -> Self {
        Self { close_is_goodbye: true, ..self }
    }
}

/// On a listener that serves other things too.
pub(crate) fn is_asked_for(request: &Request<Incoming>) -> bool {
    request.uri().path() == USUAL_PATH && request.headers().contains_key(UPGRADE)
}

pub(crate) fn respond(
    gateway: &Gateway,
    protocols: &'static [WebSocketProtocol],
    files: &[PublicFile],
    request: Request<Incoming>,
    visitor: &Visitor,
) -> Response<String> {
    if let Some(file) = files.iter().find(|file| file.path == request.uri().path()) {
        return file.respond(request.method());
    }
    upgrade(gateway, protocols, request, visitor.clone()).unwrap_or_else(|(status, text)| {
        Ending::Failed(text.as_str().into()).turn_away(&gateway.broker, &visitor.arrival);
        refusal(status, &text)
    })
}

/// Answers the handshake and, if it is in order, starts the connection's task.
fn upgrade(
    gateway: &Gateway,
    protocols: &'static [WebSocketProtocol],
    mut request: Request<Incoming>,
    mut visitor: Visitor,
) -> Result<Response<String>, (StatusCode, String)> {
    if !PATHS.contains(&request.uri().path()) {
        return Err((StatusCode::NOT_FOUND, format!("WebSocket is at {}.", PATHS.join(" and "))));
    }
    let mut response = create_response_with_body(&request, String::new)
        .map_err(|error| (StatusCode::BAD_REQUEST, error.to_string()))?;
    let locality = &mut visitor.arrival.locality;
    *locality = web::locate(&gateway.allowed_origins, request.headers(), *locality)
        .map_err(|foreign| (StatusCode::FORBIDDEN, foreign.to_string()))?;

    let known =
        || protocols.iter().flat_map(|it| it.subprotocols.iter().map(move |&name| (name, it)));
    let offered: Vec<_> = (request.headers().get_all(SEC_WEBSOCKET_PROTOCOL).iter())
        .flat_map(|header| header.as_bytes().split(|&byte| byte == b','))
        .map(<[u8]>::trim_ascii)
        .filter(|name| !name.is_empty())
        .collect();
    let chosen = offered.iter().find_map(|&name| known().find(|(it, _)| it.as_bytes() == name));
    if let Some((name, _)) = chosen {
        response.headers_mut().insert(SEC_WEBSOCKET_PROTOCOL, HeaderValue::from_static(name));
    } else if !offered.is_empty() {
        let names: Vec<_> = known().map(|(name, _)| name).collect();
        let text = format!("Offer one of these subprotocols, or none: {}.", names.join(", "));
        return Err((StatusCode::BAD_REQUEST, text));
    }

    let (upgraded, chosen) = (hyper::upgrade::on(&mut request), chosen.map(|(_, it)| it));
    let opening = Box::pin(open(gateway.clone(), upgraded, protocols, chosen, visitor));
    gateway.tasks.spawn(async move {
        if let Some(running) = opening.await {
            running.await;
        }
    });
    Ok(response)
}

async fn open(
    gateway: Gateway,
    upgraded: OnUpgrade,
    protocols: &'static [WebSocketProtocol],
    chosen: Option<&'static WebSocketProtocol>,
    visitor: Visitor,
) -> Option<Running> {
    // Taking the socket back frees the buffers of the HTTP connection.
    let parts = upgraded.await.ok()?.downcast::<TokioIo<Socket>>().ok()?;
    let bytes_max = protocols.iter().map(|it| (it.bytes_max)(gateway.broker.limits())).max()?;
    let mut link = WebSocket::new(parts.io.into_inner(), &parts.read_buf, bytes_max).await;
    let protocol = match chosen {
        Some(protocol) => Ok(protocol),
        None => recognise(&gateway, &mut link, protocols, visitor.login_deadline).await,
    };
    match protocol {
        Ok(protocol) => {
            link.close_is_goodbye = protocol.close_is_goodbye;
            Some((protocol.run)(link, gateway.broker, visitor))
        }
        Err(ending) => {
            ending.turn_away(&gateway.broker, &visitor.arrival);
            timeout(LINGER_TIME_MAX, link.close(&ending)).await.ok();
            None
        }
    }
}

async fn recognise(
    gateway: &Gateway,
    link: &mut WebSocket,
    protocols: &'static [WebSocketProtocol],
    deadline: Instant,
) -> Result<&'static WebSocketProtocol, Ending> {
    let in_time = timeout_at(deadline, link.peek());
    let peeked = gateway.stopping.run_until_cancelled(in_time).await;
    let first = peeked.ok_or(Cause::ShuttingDown)?.map_err(|_| Cause::LoginTimeout)??;
    let unknown = || Ending::Garbled(format!("no protocol starts with byte {first:#04x}").into());
    protocols.iter().find(|it| it.first_bytes.contains(&first)).ok_or_else(unknown)
}

fn refusal(status: StatusCode, text: &str) -> Response<String> {
    let mut response = last_response("text/plain; charset=utf-8", format!("{text}\n"));
    *response.status_mut() = status;
    response
}

/// The login deadline runs from the accept, so a connection must not be kept for a later upgrade.
fn last_response(content_type: &'static str, body: String) -> Response<String> {
    let mut response = Response::new(body);
    let headers = response.headers_mut();
    headers.insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    headers.insert(CONNECTION, HeaderValue::from_static("close"));
    response
}
