//! What is served, and where.

use std::fmt;
use std::net::{IpAddr, SocketAddr};

use super::reader::Reader;
use super::values::{listen, parsed};
use super::{Reading, SettingsError};

/// What a listener speaks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Protocol {
    /// AMQP 0-9-1.
    Amqp,
    /// MQTT 3.1, 3.1.1 and 5.
    Mqtt,
    /// STOMP 1.0 to 1.2.
    Stomp,
    /// The management API, the console and the metrics.
    Http,
    /// JSON, MQTT, STOMP or AMQP over WebSocket.
    WebSocket,
    /// AMQP over TLS. Like those below, it is off unless `tls_certificate` is set.
    Amqps,
    /// MQTT over TLS.
    Mqtts,
    /// STOMP over TLS.
    Stomps,
    /// HTTP over TLS.
    Https,
    /// WebSocket over TLS.
    SecureWebSocket,
}

/// Of the listeners that are given no address.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Ports {
    Usual,
    Free,
}

/// Each name is a key, a flag and the scheme of a URL.
pub(super) const PROTOCOLS: [(&str, Protocol); 10] = [
    ("amqp", Protocol::Amqp),
    ("mqtt", Protocol::Mqtt),
    ("stomp", Protocol::Stomp),
    ("http", Protocol::Http),
    ("ws", Protocol::WebSocket),
    ("amqps", Protocol::Amqps),
    ("mqtts", Protocol::Mqtts),
    ("stomps", Protocol::Stomps),
    ("https", Protocol::Https),
    ("wss", Protocol::SecureWebSocket),
];

impl Protocol {
    fn key(self) -> &'static str {
        PROTOCOLS.iter().find(|it| it.1 == self).expect("every protocol has a name").0
    }

    pub(crate) fn url(self, address: SocketAddr) -> String {
        let is_websocket = matches!(self, Self::WebSocket | Self::SecureWebSocket);
        format!("{}://{address}{}", self.key(), if is_websocket { "/ws" } else { "" })
    }

    pub(crate) fn has_tls(self) -> bool {
        match self {
            Self::Amqp | Self::Mqtt | Self::Stomp | Self::Http | Self::WebSocket => false,
            Self::Amqps | Self::Mqtts | Self::Stomps | Self::Https | Self::SecureWebSocket => true,
        }
    }

    /// RabbitMQ's, so that clients need no change.
    fn usual_ports(self) -> &'static [u16] {
        match self {
            Self::Amqp => &[5672],
            Self::Mqtt => &[1883],
            Self::Stomp => &[61613],
            Self::Http => &[15672],
            Self::WebSocket => &[15674, 15675],
            Self::Amqps => &[5671],
            Self::Mqtts => &[8883],
            Self::Stomps => &[61614],
            Self::Https => &[15671],
            Self::SecureWebSocket => &[15673, 15676],
        }
    }
}

impl fmt::Display for Protocol {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::WebSocket => formatter.write_str("WebSocket"),
            _ => formatter.write_str(&self.key().to_ascii_uppercase()),
        }
    }
}

pub(super) fn listeners(
    reader: &mut Reader<'_>,
    ports: Ports,
) -> Reading<Vec<(Protocol, SocketAddr)>> {
    let (bind, mut listeners) = (reader.or("bind", "127.0.0.1", parsed::<IpAddr>)?, vec![]);
    for (key, protocol) in PROTOCOLS {
        let lacks_certificate = protocol.has_tls() && !reader.has("tls_certificate");
        let numbers = match ports {
            _ if lacks_certificate => &[],
            Ports::Usual => protocol.usual_ports(),
            Ports::Free => &[0],
        };
        let default = numbers.iter().map(|&port| SocketAddr::new(bind, port).to_string().into());
        let given = reader.list_or(key, default.collect(), listen)?;
        let addresses = Vec::from_iter(given.iter().flatten().map(|&address| (protocol, address)));
        if !addresses.is_empty() && addresses.len() < given.len() {
            return Err(reader.blame(key, "it has both an address and 'off'"));
        }
        if !addresses.is_empty() && lacks_certificate {
            return Err(reader.blame(key, "it needs tls_certificate"));
        }
        listeners.extend(addresses);
    }
    match listeners.is_empty() {
        true => Err(SettingsError("every listener is off".into())),
        false => Ok(listeners),
    }
}
