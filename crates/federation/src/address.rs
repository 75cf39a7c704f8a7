//! Where an end is, as a URI in RabbitMQ's form.

use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use fluent_uri::Iri;
use fluent_uri::pct_enc::{EStr, Encoder};
use serde_json::Value as Json;
use warren_core::{NAME_BYTES_MAX, Name};
use warren_transport::Authorities;

use crate::fields::{Fields, Invalid, Reading, required};

const URI_BYTES_MAX: usize = 16 << 10;
const ADDRESSES_MAX: usize = 32;
const HEARTBEAT_SECONDS: u16 = 10;
const CONNECT_TIME_MAX: Duration = Duration::from_secs(10);
/// RabbitMQ's, which change nothing that matters here.
const IDLE_OPTIONS: [&str; 5] =
    ["channel_max", "customize_hostname_check", "depth", "fail_if_no_peer_cert", "frame_max"];

#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Protocol {
    scheme: &'static str,
    /// Without TLS, and with it.
    ports: [u16; 2],
}

pub(crate) const AMQP: Protocol = Protocol { scheme: "amqp", ports: [5672, 5671] };
pub(crate) const MQTT: Protocol = Protocol { scheme: "mqtt", ports: [1883, 8883] };

/// It is shown without its login and its options.
#[derive(Clone, PartialEq)]
pub(crate) struct Address {
    shown: String,
    pub(crate) vhost: Name,
    /// `None` for this broker.
    pub(crate) server: Option<Server>,
}

#[derive(Clone, PartialEq)]
pub(crate) struct Server {
    pub(crate) host: String,
    pub(crate) port: u16,
    /// A user and its password.
    pub(crate) login: Option<(String, String)>,
    pub(crate) logs_in_by_certificate: bool,
    pub(crate) heartbeat_seconds: u16,
    pub(crate) connect_time_max: Duration,
    pub(crate) tls: Option<Tls>,
}

#[derive(Clone, PartialEq)]
pub(crate) struct Tls {
    pub(crate) authorities: Authorities,
    pub(crate) certificate: Option<PathBuf>,
    pub(crate) key: Option<PathBuf>,
    /// What the server's certificate must be for.
    pub(crate) server_name: String,
}

impl Address {
    pub(crate) fn local(vhost: &Name) -> Self {
        Self { shown: "amqp://".into(), vhost: vhost.clone(), server: None }
    }

    /// One, or a list to try in turn. `vhost` is for those that name none.
    pub(crate) fn read_all(
        fields: &mut Fields,
        field: &str,
        protocol: Protocol,
        vhost: &str,
    ) -> Reading<Vec<Self>> {
        let read = |value: &Json| {
            let text = value.as_str().ok_or("expected a URI, or a list of them".to_owned());
            text.and_then(|it| Self::parse(it, protocol, vhost))
                .map_err(|it| Invalid::new(field, it))
        };
        match required(field, fields.take(field))? {
            Json::Array(all) if (1..=ADDRESSES_MAX).contains(&all.len()) => {
                all.iter().map(read).collect()
            }
            Json::Array(_) => {
                Err(Invalid::new(field, format!("expected 1 to {ADDRESSES_MAX} URIs")))
            }
            one => Ok(vec![read(&one)?]),
        }
    }

    /// Whether both lead to the same vhost of the same broker.
    pub(crate) fn is_same_place(&self, other: &Self) -> bool {
        let [ours, theirs] =
            [self, other].map(|it| it.server.as_ref().map(|it| (&it.host, it.port)));
        self.vhost == other.vhost && ours == theirs
    }

    fn parse(text: &str, protocol: Protocol, usual_vhost: &str) -> Result<Self, String> {
        const ENCODE: &str =
            "percent-encode any of @ : / ? # % and space in a user, password or vhost";
        if text.len() > URI_BYTES_MAX {
            return Err(format!("it is longer than the limit of {URI_BYTES_MAX} bytes"));
        }
        let uri = Iri::parse(text.trim())
            .map_err(|error| format!("it is not a URI ({error}); {ENCODE}"))?;
        let (scheme, name) = (uri.scheme().as_str().to_ascii_lowercase(), protocol.scheme);
        let has_tls = scheme.strip_suffix('s') == Some(name);
        let authority = uri.authority().filter(|_| has_tls || scheme == name);
        let authority =
            authority.ok_or_else(|| format!("it must start with {name}:// or {name}s://"))?;
        let (path, query) = (uri.path(), uri.query().unwrap_or(EStr::EMPTY));
        // Or a part of a password would be taken for the host, and shown.
        if uri.has_fragment() || path.as_str().contains('@') || query.as_str().contains('@') {
            return Err(format!("it is ambiguous; {ENCODE}"));
        }
        let vhost = match path.as_str().trim_start_matches('/') {
            "" if path.len() <= 1 => usual_vhost.into(),
            _ if protocol == MQTT => {
                return Err("it can have no path; a vhost goes before the user, with %3A".into());
            }
            _ if path.split('/').count() > 2 => {
                return Err("a slash in a vhost is written %2F".into());
            }
            _ => Name::from(&decode(path)?[1..]),
        };
        if vhost.len() > NAME_BYTES_MAX {
            return Err("its vhost is longer than 255 bytes".into());
        }
        let port = authority.port_to_u16().map_err(|_| "its port is not a number up to 65535")?;
        let (host, shown_port) =
            (authority.host(), port.map(|it| format!(":{it}")).unwrap_or_default());
        let shown = format!("{scheme}://{host}{shown_port}{path}");
        if host.is_empty() {
            let is_local = protocol == AMQP && port.is_none();
            return is_local
                .then_some(Self { shown, vhost, server: None })
                .ok_or("it has no host".into());
        }

        let login = authority.userinfo().map(|both| {
            let (user, password) = both.split_once(':').unwrap_or((both, EStr::EMPTY));
            Ok::<_, String>((decode(user)?, decode(password)?))
        });
        let host = host.trim_matches(['[', ']']).to_owned();
        let tls = has_tls.then(|| Tls {
            authorities: Authorities::System,
            certificate: None,
            key: None,
            server_name: host.clone(),
        });
        let mut server = Server {
            host,
            port: port.unwrap_or(protocol.ports[usize::from(has_tls)]),
            login: login.transpose()?,
            logs_in_by_certificate: false,
            heartbeat_seconds: HEARTBEAT_SECONDS,
            connect_time_max: CONNECT_TIME_MAX,
            tls,
        };
        for option in query.split('&').filter(|it| !it.is_empty()) {
            let (name, value) = option.split_once('=').unwrap_or((option, EStr::EMPTY));
            server
                .set(name.as_str(), decode(value)?)
                .map_err(|it| format!("its option '{name}' {it}"))?;
        }
        if server.tls.as_ref().is_some_and(|tls| tls.key.is_some() && tls.certificate.is_none()) {
            return Err("its option 'keyfile' needs 'certfile'".into());
        }
        Ok(Self { shown, vhost, server: Some(server) })
    }
}

impl Server {
    /// The files that the broker can read include its own key.
    pub(crate) fn check_author(&self, is_administrator: bool) -> Result<(), &'static str> {
        let names_file = self.tls.as_ref().is_some_and(|tls| {
            tls.certificate.is_some() || matches!(tls.authorities, Authorities::File(_))
        });
        match names_file && !is_administrator {
            true => Err("only an administrator's link may name a file, such as a certificate"),
            false => Ok(()),
        }
    }

    fn set(&mut self, option: &str, value: String) -> Result<(), &'static str> {
        // One that would be ignored is an error, since whoever set it believes that it protects them.
        let tls = self.tls.as_mut().ok_or("needs TLS");
        match (option, value.to_ascii_lowercase().as_str()) {
            ("heartbeat", text) => {
                self.heartbeat_seconds = text.parse().map_err(|_| "must be seconds, up to 65535")?
            }
            ("connection_timeout", text) => {
                let millis: u32 =
                    text.parse().ok().filter(|&it| it > 0).ok_or("must be milliseconds")?;
                self.connect_time_max = Duration::from_millis(millis.into());
            }
            ("auth_mechanism", "external") => self.logs_in_by_certificate = tls.map(|_| true)?,
            ("auth_mechanism", "plain" | "amqplain") => {}
            ("auth_mechanism", _) => return Err("must be plain or external"),
            ("verify", "verify_peer") => tls.map(drop)?,
            ("verify", "verify_none") => {
                tls.into_iter().for_each(|it| it.authorities = Authorities::Nobody)
            }
            ("verify", _) => return Err("must be verify_peer or verify_none"),
            ("cacertfile", _) => match &mut tls?.authorities {
                Authorities::Nobody => {}
                authorities => *authorities = Authorities::File(value.into()),
            },
            ("certfile", _) => tls?.certificate = Some(value.into()),
            ("keyfile", _) => tls?.key = Some(value.into()),
            ("server_name_indication", "disable") => {}
            ("server_name_indication", _) => tls?.server_name = value,
            _ if IDLE_OPTIONS.contains(&option) => {}
            _ => return Err("is unknown"),
        }
        Ok(())
    }
}

impl fmt::Display for Address {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.shown)
    }
}

fn decode<E: Encoder>(part: &EStr<E>) -> Result<String, String> {
    let text = part.decode().to_string().ok().map(String::from);
    text.filter(|it| !it.contains('\0')).ok_or("a part of it is not UTF-8, or holds a NUL".into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_uri_gives_its_parts_and_is_shown_without_its_login() {
        let address =
            Address::parse("AMQPS://é%40:p%2F:w@[::1]/a%2Fb?heartbeat=3", AMQP, "/").unwrap();
        assert_eq!((address.to_string(), &*address.vhost), ("amqps://[::1]/a%2Fb".into(), "a/b"));
        let Server { host, port, login, heartbeat_seconds, .. } = address.server.unwrap();
        assert_eq!((&*host, port, heartbeat_seconds), ("::1", 5671, 3));
        assert_eq!(login, Some(("é@".into(), "p/:w".into())));
    }

    #[test]
    fn one_without_a_host_is_this_broker() {
        for (text, vhost) in [
            ("amqp://", "usual"),
            ("amqp:///", "usual"),
            ("amqp:///%2f", "/"),
            ("amqp://ann@/v", "v"),
        ] {
            let address = Address::parse(text, AMQP, "usual").unwrap();
            assert_eq!((address.server.is_none(), &*address.vhost), (true, vhost), "{text}");
        }
    }

    #[test]
    fn no_error_repeats_a_password() {
        let cases = [
            ("amqp://u:12/s3cret@h", "ambiguous"),
            ("amqp://u:12?s3cret@h", "ambiguous"),
            ("amqp://u:12#s3cret@h", "ambiguous"),
            ("amqp://u:s3cret/x@h", "not a URI"),
            ("amqp://u:s3cret@x@h", "not a URI"),
            ("amqp://u:s3cret%ff@h", "not UTF-8"),
            ("http://u:s3cret@h", "must start with amqp://"),
            ("u:s3cret@h", "must start with amqp://"),
            ("amqp://u:s3cret@h:70000", "port"),
            ("amqp://u:s3cret@h//", "%2F"),
            ("amqps://h?password=s3cret", "'password' is unknown"),
            ("amqp://h?cacertfile=s3cret", "needs TLS"),
        ];
        for (text, expected) in cases {
            let error = Address::parse(text, AMQP, "/").err().unwrap();
            assert!(error.contains(expected) && !error.contains("s3cret"), "{text}: {error}");
        }
    }
}
