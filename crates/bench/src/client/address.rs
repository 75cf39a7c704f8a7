//! Where a broker is, and how to log in there.

use std::fmt;

use percent_encoding::percent_decode_str;
use tokio_tungstenite::tungstenite::http::Uri;
use warren_core::{DEFAULT_VHOST, GUEST};

use crate::{Error, Result};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Protocol {
    Amqp,
    Mqtt,
    Stomp,
    Json,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Address {
    pub protocol: Protocol,
    pub has_tls: bool,
    /// An IPv6 address is in brackets.
    pub host: String,
    pub port: u16,
    pub websocket_path: Option<String>,
    pub user: String,
    pub password: String,
    pub vhost: String,
}

impl Protocol {
    /// Between the words of a key, or the levels of a topic.
    pub(crate) fn separator(self) -> &'static str {
        match self {
            Self::Amqp | Self::Stomp => ".",
            Self::Mqtt | Self::Json => "/",
        }
    }
}

impl Address {
    /// For the guest, in the default vhost, over plain TCP.
    pub fn new(protocol: Protocol, host: String, port: u16) -> Self {
        let (user, password, vhost) = (GUEST.into(), GUEST.into(), DEFAULT_VHOST.into());
        Self { protocol, has_tls: false, host, port, websocket_path: None, user, password, vhost }
    }

    pub(crate) fn parse(text: &str) -> Result<Self> {
        let malformed = || Error::of("a URL is SCHEME://[USER:PASSWORD@]HOST[:PORT][/PATH]");
        let uri: Uri = text.parse().map_err(|_| malformed())?;
        let (scheme, authority) = uri
            .scheme_str()
            .zip(uri.authority())
            .filter(|it| !it.1.host().is_empty())
            .ok_or_else(malformed)?;
        let (login, place) =
            authority.as_str().rsplit_once('@').unwrap_or(("guest:guest", authority.as_str()));
        let (user, password) = login.split_once(':').unwrap_or((login, ""));
        let (protocol, has_tls, is_websocket) = read_scheme(&scheme.to_ascii_lowercase())?;
        let port = match &place[authority.host().len()..] {
            "" => usual_port(protocol, has_tls, is_websocket),
            _ => authority.port_u16().ok_or_else(malformed)?,
        };
        let decode = |part| {
            percent_decode_str(part).decode_utf8().map(String::from).map_err(|_| malformed())
        };
        let path = Some(uri.path()).filter(|&path| path != "/");
        let vhost = path.filter(|_| !is_websocket).map(|path| decode(&path[1..])).transpose()?;
        Ok(Self {
            protocol,
            has_tls,
            host: authority.host().into(),
            port,
            websocket_path: is_websocket.then(|| path.unwrap_or("/ws").into()),
            user: decode(user)?,
            password: decode(password)?,
            vhost: vhost.unwrap_or_else(|| "/".into()),
        })
    }
}

/// With whether it has TLS, and whether it is a WebSocket.
fn read_scheme(scheme: &str) -> Result<(Protocol, bool, bool)> {
    let names = [("amqp", Protocol::Amqp), ("mqtt", Protocol::Mqtt), ("stomp", Protocol::Stomp)];
    let named = names.iter().find_map(|&(name, it)| Some((it, scheme.strip_prefix(name)?)));
    match (named, scheme) {
        (Some((protocol, end @ ("" | "s" | "+ws" | "+wss"))), _) => {
            Ok((protocol, matches!(end, "s" | "+wss"), end.starts_with('+')))
        }
        (_, "ws" | "wss") => Ok((Protocol::Json, scheme == "wss", true)),
        _ => Err(Error::of(format!("unknown scheme '{scheme}'; see warren bench --help"))),
    }
}

fn usual_port(protocol: Protocol, has_tls: bool, is_websocket: bool) -> u16 {
    let ports = match (protocol, is_websocket) {
        (Protocol::Amqp, false) => [5672, 5671],
        (Protocol::Mqtt, false) => [1883, 8883],
        (Protocol::Stomp, false) => [61613, 61614],
        (Protocol::Mqtt, true) => [15675, 15676],
        _ => [15674, 15673],
    };
    ports[usize::from(has_tls)]
}

/// Without the login.
impl fmt::Display for Address {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}:{}", self.host, self.port)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_url_is_read_with_the_usual_parts_filled_in() {
        let cases = [
            ("amqp://h", "Amqp false h:5672 None guest guest /"),
            ("AMQPS://a%40b:p%3Aw:d@h/v%2F1", "Amqp true h:5671 None a@b p:w:d v/1"),
            ("mqtt+ws://[::1]:8/mqtt", "Mqtt false [::1]:8 Some(\"/mqtt\") guest guest /"),
            ("stomp://u@h/", "Stomp false h:61613 None u  /"),
            ("wss://h", "Json true h:15673 Some(\"/ws\") guest guest /"),
        ];
        for (text, expected) in cases {
            let it = Address::parse(text).unwrap();
            let Address { protocol, has_tls, websocket_path, user, password, vhost, .. } = &it;
            let found =
                format!("{protocol:?} {has_tls} {it} {websocket_path:?} {user} {password} {vhost}");
            assert_eq!(found, expected);
        }
    }

    #[test]
    fn a_bad_url_is_refused_without_its_password() {
        for text in ["h:5672", "http://u:secret@h", "amqp://u:secret@h:99999", "amqp://u:secret@"] {
            let error = Address::parse(text).unwrap_err().to_string();
            assert!(!error.contains("secret"), "{error}");
        }
    }
}
