//! Wires the core, the adapters and the listeners together.

use std::cell::LazyCell;
use std::io;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use tokio::runtime;
use warren_amqp::AmqpSession;
use warren_core::{Broker, Error, Name};
use warren_federation::Links;
use warren_mqtt::MqttSession;
use warren_stomp::StompSession;
use warren_transport::{Certificates, Gateway, Listener, PemError, PublicFile, WebSocketProtocol};
use warren_ws_json::JsonSession;

use crate::footing::{FolderError, Footing};
use crate::peers::PeersError;
use crate::secret::SecretError;
use crate::settings::{Protocol, Settings};
use crate::tokens::TokenKeysError;
use crate::{api, seed, tokens};

const LEFT_OVER_TIME_MAX: Duration = Duration::from_secs(1);

const JSON: WebSocketProtocol =
    WebSocketProtocol::of::<JsonSession>(&["warren.json.v1"], b"{").without_goodbye();

static WEBSOCKET_PROTOCOLS: [WebSocketProtocol; 4] = [
    WebSocketProtocol::of::<MqttSession>(&["mqtt", "mqttv3.1"], b"\x10"),
    WebSocketProtocol::of::<StompSession>(&["v12.stomp", "v11.stomp", "v10.stomp", "stomp"], b"CS"),
    WebSocketProtocol::of::<AmqpSession>(&["amqp"], b"A"),
    JSON,
];

/// So that the command line needs only one address.
static HTTP_WEBSOCKET_PROTOCOLS: [WebSocketProtocol; 1] = [JSON];

static WEBSOCKET_FILES: [PublicFile; 1] = [warren_ws_json::BROWSER_MODULE];

#[derive(Debug, thiserror::Error)]
pub(crate) enum StartError {
    #[error(transparent)]
    DataFolder(#[from] FolderError),
    #[error("cannot listen for {protocol} on {address}: {cause}")]
    Listen { protocol: Protocol, address: SocketAddr, cause: io::Error },
    #[error(transparent)]
    Definitions(#[from] Error),
    #[error(transparent)]
    Seed(#[from] seed::SeedError),
    #[error(transparent)]
    Certificates(#[from] PemError),
    #[error(transparent)]
    Peers(#[from] PeersError),
    #[error(transparent)]
    Secret(#[from] SecretError),
    #[error("cannot use the data folder {}: {cause}", folder.display())]
    Node { folder: PathBuf, cause: warren_cluster::StartError },
    #[error(transparent)]
    TokenKeys(#[from] TokenKeysError),
}

pub(crate) struct Server {
    footing: Footing,
    gateway: Gateway,
    links: Links,
    certificates: Option<Arc<Certificates>>,
    listening: Vec<(Protocol, SocketAddr)>,
}

impl Server {
    /// Serves nobody unless every listener can be opened.
    pub(crate) async fn start(settings: &Settings) -> Result<Self, StartError> {
        let certificates = settings.tls.clone().map(Certificates::load).transpose()?.map(Arc::new);
        let verifier = settings.tokens.as_ref().map(tokens::verifier).transpose()?;
        let footing = Footing::open(settings).await?;
        let broker = &footing.broker;
        if let Some(verifier) = verifier {
            broker.set_token_verifier(Arc::new(verifier));
        }
        let listeners = listen(settings, certificates.as_ref())?;

        let gateway =
            Gateway::start(Arc::clone(broker), settings.login_timeout, &settings.allowed_origins);
        let listening: Vec<_> = listeners.iter().map(|it| (it.0, it.1.address())).collect();
        let links =
            Links::start(Arc::clone(broker), listening.iter().map(|it| it.1.port()).collect());
        let api = LazyCell::new(|| {
            api::router(&footing, links.clone(), settings, &listening, certificates.clone())
        });
        if footing.cluster().is_some() {
            // The other nodes' APIs ask it, even if it has no listener.
            LazyCell::force(&api);
        }
        for (protocol, listener) in listeners {
            match protocol {
                Protocol::Amqp | Protocol::Amqps => gateway.serve_tcp::<AmqpSession>(listener),
                Protocol::Mqtt | Protocol::Mqtts => gateway.serve_tcp::<MqttSession>(listener),
                Protocol::Stomp | Protocol::Stomps => gateway.serve_tcp::<StompSession>(listener),
                Protocol::Http | Protocol::Https => {
                    gateway.serve_http(listener, api.clone(), &HTTP_WEBSOCKET_PROTOCOLS)
                }
                Protocol::WebSocket | Protocol::SecureWebSocket => {
                    gateway.serve_websocket(listener, &WEBSOCKET_PROTOCOLS, &WEBSOCKET_FILES)
                }
            }
        }
        Ok(Self { footing, gateway, links, certificates, listening })
    }

    /// The addresses in use, with the real port where the settings asked for any.
    pub(crate) fn listening(&self) -> &[(Protocol, SocketAddr)] {
        &self.listening
    }

    pub(crate) fn broker(&self) -> Arc<Broker> {
        Arc::clone(&self.footing.broker)
    }

    pub(crate) fn certificates(&self) -> Vec<Arc<Certificates>> {
        self.certificates.iter().cloned().chain(self.footing.certificates()).collect()
    }

    pub(crate) fn user_names(&self) -> Vec<Name> {
        self.footing.broker.user_names()
    }

    /// Serves until `end`, or until storage fails, and then stops.
    pub(crate) async fn run_until(
        self,
        end: impl Future,
    ) -> Result<(), Box<dyn std::error::Error>> {
        tokio::select! {
            _ = end => {}
            () = self.footing.failed() => {}
        }
        tracing::info!("shutting down");
        let clients = async {
            // First, while a link can still finish what it has under way.
            self.links.stop().await;
            self.gateway.shut_down().await;
        };
        self.footing.stop(clients).await
    }
}

/// Runs a broker's whole life on a runtime of its own.
pub(crate) fn on_own_runtime<T>(life: impl Future<Output = T>) -> io::Result<T> {
    let runtime =
        runtime::Builder::new_multi_thread().enable_all().thread_name("warren").build()?;
    let outcome = runtime.block_on(life);
    // All that matters is done. A look-up of a name cannot be cancelled, and may take long.
    runtime.shutdown_timeout(LEFT_OVER_TIME_MAX);
    Ok(outcome)
}

fn listen(
    settings: &Settings,
    certificates: Option<&Arc<Certificates>>,
) -> Result<Vec<(Protocol, Listener)>, StartError> {
    let bind = |&(protocol, address): &(Protocol, SocketAddr)| {
        let certificates = certificates.filter(|_| protocol.has_tls()).cloned();
        match Listener::bind(address, certificates, settings.proxies.networks_for(protocol)) {
            Ok(listener) => Ok((protocol, listener)),
            Err(cause) => Err(StartError::Listen { protocol, address, cause }),
        }
    };
    settings.listeners.iter().map(bind).collect()
}
