//! Wires the core, the adapters and the listeners together.

use std::cell::LazyCell;
use std::future::poll_fn;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;

use tokio::sync::Notify;
use warren_amqp::AmqpSession;
use warren_core::storage::StoreError;
use warren_core::{Broker, Change, Error, Limits, Name};
use warren_mqtt::MqttSession;
use warren_stomp::StompSession;
use warren_store::{DataFolder, Options};
use warren_transport::{
    Certificates, Gateway, Listener, PemError, PublicFile, WebSocketProtocol, wall_time,
};
use warren_ws_json::JsonSession;

use crate::check::FolderError;
use crate::settings::{Protocol, Settings};
use crate::tokens::TokenKeysError;
use crate::{api, memory, seed, tokens};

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
    TokenKeys(#[from] TokenKeysError),
}

pub(crate) struct Server {
    broker: Arc<Broker>,
    folder: DataFolder,
    failure: Arc<Notify>,
    gateway: Gateway,
    certificates: Option<Arc<Certificates>>,
    listening: Vec<(Protocol, SocketAddr)>,
}

impl Server {
    /// Serves nobody unless every listener can be opened.
    pub(crate) async fn start(settings: &Settings) -> Result<Self, StartError> {
        let certificates = settings.tls.clone().map(Certificates::load).transpose()?.map(Arc::new);
        let verifier = settings.tokens.as_ref().map(tokens::verifier).transpose()?;
        let failure = Arc::new(Notify::new());
        let failed = Arc::clone(&failure);
        let notify = move || failed.notify_one();
        let (folder, recovered) = DataFolder::open(&settings.data_dir, options(settings), notify)
            .map_err(|cause| FolderError::new(&settings.data_dir, cause))?;
        let broker = Broker::recover(limits(settings), folder.store(), recovered, wall_time())?;
        if let Some(verifier) = verifier {
            broker.set_token_verifier(Arc::new(verifier));
        }
        seed::apply(&broker, settings).await?;
        broker.apply(Change::SetSecret(broker.secret()))?;
        // Or a crash could bring back a password that a client has seen replaced.
        let (store, settled) = (folder.store(), folder.store().define(vec![]).ticket);
        poll_fn(|cx| store.poll_synced(settled, cx.waker())).await.map_err(Error::Store)?;
        let listeners = listen(settings, certificates.as_ref())?;

        let gateway =
            Gateway::start(Arc::clone(&broker), settings.login_timeout, &settings.allowed_origins);
        let listening: Vec<_> = listeners.iter().map(|it| (it.0, it.1.address())).collect();
        let api =
            LazyCell::new(|| api::router(&broker, settings, &listening, certificates.clone()));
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
        Ok(Self { broker, folder, failure, gateway, certificates, listening })
    }

    /// The addresses in use, with the real port where the settings asked for any.
    pub(crate) fn listening(&self) -> &[(Protocol, SocketAddr)] {
        &self.listening
    }

    pub(crate) fn broker(&self) -> Arc<Broker> {
        Arc::clone(&self.broker)
    }

    pub(crate) fn certificates(&self) -> Option<Arc<Certificates>> {
        self.certificates.clone()
    }

    pub(crate) fn user_names(&self) -> Vec<Name> {
        self.broker.user_names()
    }

    /// Returns if storage fails: after a failed sync, only a restart can tell what is stored.
    pub(crate) async fn failed(&self) {
        self.failure.notified().await;
    }

    pub(crate) async fn stop(self) -> Result<(), StoreError> {
        self.folder.give_up_waiting();
        self.gateway.shut_down().await;
        self.folder.close()
    }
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

fn options(settings: &Settings) -> Options {
    let encodings: [&[_]; 6] = [
        &warren_core::ENCODINGS,
        &warren_amqp::ENCODINGS,
        &warren_http::ENCODINGS,
        &warren_mqtt::ENCODINGS,
        &warren_stomp::ENCODINGS,
        &warren_ws_json::ENCODINGS,
    ];
    Options { encodings: encodings.concat(), free_bytes_min: settings.min_free_disk }
}

fn limits(settings: &Settings) -> Limits {
    let budget = settings.max_memory.or_else(memory::default_budget);
    let usual = Limits::default();
    let memory_bytes_max =
        budget.and_then(|it| it.try_into().ok()).unwrap_or(usual.memory_bytes_max);
    let (message_bytes_max, consumer_timeout_ms) =
        (settings.max_message_size, settings.consumer_timeout_ms);
    let hashing = settings.password_hashing;
    Limits { message_bytes_max, memory_bytes_max, consumer_timeout_ms, hashing, ..usual }
}
