//! Wires the core, the adapters and the listeners together.

use std::io;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use warren_amqp::AmqpSession;
use warren_core::{Broker, Change, Limits, PasswordHash, User};
use warren_mqtt::MqttSession;
use warren_stomp::StompSession;
use warren_transport::{Gateway, WebSocketProtocol, listen};
use warren_ws_json::JsonSession;

use crate::settings::{Protocol, Settings};

static WEBSOCKET_PROTOCOLS: [WebSocketProtocol; 4] = [
    WebSocketProtocol::of::<MqttSession>(&["mqtt", "mqttv3.1"], b"\x10"),
    WebSocketProtocol::of::<StompSession>(&["v12.stomp", "v11.stomp", "v10.stomp", "stomp"], b"CS"),
    WebSocketProtocol::of::<AmqpSession>(&["amqp"], b"A"),
    WebSocketProtocol::of::<JsonSession>(&["warren.json.v1"], b"{"),
];

#[derive(Debug, thiserror::Error)]
pub(crate) enum StartError {
    #[error("cannot write to the data folder {path}: {cause}")]
    DataFolder { path: PathBuf, cause: io::Error },
    #[error("cannot listen for {protocol} on {address}: {cause}")]
    Listen { protocol: Protocol, address: SocketAddr, cause: io::Error },
    #[error(transparent)]
    Definitions(#[from] warren_core::Error),
}

pub(crate) struct Server {
    gateway: Gateway,
    listening: Vec<(Protocol, SocketAddr)>,
}

impl Server {
    /// Serves nobody unless every listener can be opened.
    pub(crate) fn start(settings: &Settings) -> Result<Self, StartError> {
        prepare_data_folder(&settings.data_dir)
            .map_err(|cause| StartError::DataFolder { path: settings.data_dir.clone(), cause })?;
        let broker = new_broker(settings)?;
        let mut listeners = vec![];
        for &(protocol, address) in &settings.listeners {
            let opened = listen(address).and_then(|it| Ok((protocol, it.local_addr()?, it)));
            listeners.push(opened.map_err(|cause| StartError::Listen {
                protocol,
                address,
                cause,
            })?);
        }

        let gateway = Gateway::new(Arc::clone(&broker), settings.login_timeout);
        let mut listening = vec![];
        for (protocol, address, listener) in listeners {
            match protocol {
                Protocol::Amqp => gateway.serve_tcp::<AmqpSession>(listener),
                Protocol::Mqtt => gateway.serve_tcp::<MqttSession>(listener),
                Protocol::Stomp => gateway.serve_tcp::<StompSession>(listener),
                Protocol::Http => {
                    gateway.serve_http(listener, warren_http::router(Arc::clone(&broker)))
                }
                Protocol::WebSocket => gateway.serve_websocket(listener, &WEBSOCKET_PROTOCOLS),
            }
            listening.push((protocol, address));
        }
        Ok(Self { gateway, listening })
    }

    /// The addresses in use, with the real port where the settings asked for any.
    pub(crate) fn listening(&self) -> &[(Protocol, SocketAddr)] {
        &self.listening
    }

    pub(crate) async fn stop(self) {
        self.gateway.shut_down().await;
    }
}

fn prepare_data_folder(path: &Path) -> io::Result<()> {
    std::fs::create_dir_all(path)?;
    tempfile::tempfile_in(path).map(drop)
}

fn new_broker(settings: &Settings) -> Result<Arc<Broker>, warren_core::Error> {
    let broker = Broker::in_memory(Limits {
        message_bytes_max: settings.max_message_size,
        ..Limits::default()
    });
    for vhost in &settings.vhosts {
        broker.apply(Change::AddVhost(vhost.into()))?;
    }
    broker.apply(Change::PutUser(match &settings.admin {
        Some(admin) => User {
            name: admin.user.as_str().into(),
            password: PasswordHash::of(admin.password.as_bytes()),
            local_only: false,
        },
        None => User::guest(),
    }))?;
    Ok(broker)
}
