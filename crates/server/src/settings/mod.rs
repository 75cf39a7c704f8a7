//! The settings: what is [`Given`] in a file, variables, flags or a program, checked and typed.

mod cluster;
mod given;
mod limits;
mod listeners;
mod reader;
mod trust;
mod values;

#[cfg(test)]
mod tests;

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use tracing::Level;
use warren_core::Limits;
use warren_http::BodyLimits;
use warren_transport::{AllowedOrigin, TlsSettings};

pub(crate) use self::cluster::ClusterSettings;
pub(crate) use self::given::Given;
pub(crate) use self::listeners::Ports;
pub use self::listeners::Protocol;
use self::reader::Reader;
pub(crate) use self::trust::{KeySource, ProxySettings, TokenSettings};
use self::values::{Secret, filled, one_of, parsed, path, timeout};

/// Each is a key of the file, and in capitals after `WARREN_`, a variable.
#[rustfmt::skip]
const KEYS: &[&str] = &[
    "data_dir", "bind", "amqp", "mqtt", "stomp", "http", "ws",
    "amqps", "mqtts", "stomps", "https", "wss",
    "tls_certificate", "tls_key", "tls_client_ca", "tls_client_certificates", "tls_identity",
    "proxy_protocol_from", "proxy_protocol_listeners", "allowed_origins",
    "jwt_key_files", "jwt_secret", "jwt_jwks_url", "jwt_jwks_ca", "jwt_issuer", "jwt_audience",
    "jwt_scope_prefix", "jwt_scope_claims", "jwt_user_claims",
    "definitions", "vhosts", "admin_user", "admin_password", "password_hashing",
    "max_message_size", "max_header_size", "max_frame_size", "max_nesting", "max_topic_levels",
    "max_connections", "max_channels", "max_subscriptions", "max_transactions",
    "max_transaction_size", "max_request_size", "max_definitions_size",
    "max_memory", "max_retained_size", "min_free_disk", "login_timeout", "consumer_timeout",
    "node", "cluster", "peer", "cluster_secret_file",
    "cluster_tls_certificate", "cluster_tls_key", "cluster_tls_ca",
    "log_level", "log_format",
];

const LOG_FORMATS: [(&str, LogFormat); 2] = [("text", LogFormat::Text), ("json", LogFormat::Json)];

/// A mistake in the settings, with where it was made.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub(crate) struct SettingsError(String);

type Reading<T> = Result<T, SettingsError>;

#[derive(Debug, PartialEq)]
pub(crate) struct Settings {
    pub(crate) data_dir: PathBuf,
    pub(crate) listeners: Vec<(Protocol, SocketAddr)>,
    pub(crate) tls: Option<TlsSettings>,
    pub(crate) proxies: ProxySettings,
    pub(crate) allowed_origins: Vec<AllowedOrigin>,
    pub(crate) tokens: Option<TokenSettings>,
    pub(crate) cluster: Option<ClusterSettings>,
    /// An export to import at every start.
    pub(crate) definitions: Option<PathBuf>,
    /// Besides the default one.
    pub(crate) vhosts: Vec<String>,
    /// Takes the place of the guest.
    pub(crate) admin: Option<Admin>,
    pub(crate) limits: Limits,
    pub(crate) body_limits: BodyLimits,
    /// `None` goes by the volume's size.
    pub(crate) min_free_disk: Option<u64>,
    pub(crate) login_timeout: Duration,
    pub(crate) log_level: Level,
    pub(crate) log_format: LogFormat,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Admin {
    pub(crate) user: String,
    pub(crate) password: Secret,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum LogFormat {
    Text,
    /// One object on each line.
    Json,
}

impl Settings {
    pub(crate) fn read(given: &Given, ports: Ports) -> Reading<Self> {
        Self::from_reader(&mut Reader::new(given), ports)
    }

    /// A settings file with all that is in effect but the secrets, and where each was given.
    pub(crate) fn describe(given: &Given) -> Reading<String> {
        let mut reader = Reader::new(given);
        Self::from_reader(&mut reader, Ports::Usual).map(|_| reader.into_toml())
    }

    fn from_reader(reader: &mut Reader<'_>, ports: Ports) -> Reading<Self> {
        let limits = limits::of_broker(reader)?;
        Ok(Self {
            data_dir: reader.or("data_dir", "warren-data", path)?,
            listeners: listeners::listeners(reader, ports)?,
            tls: trust::tls(reader)?,
            proxies: trust::proxies(reader)?,
            allowed_origins: reader.list("allowed_origins", parsed)?,
            tokens: trust::tokens(reader)?,
            cluster: cluster::cluster(reader, &limits)?,
            definitions: reader.optional("definitions", path)?,
            vhosts: reader.list("vhosts", filled)?,
            admin: admin(reader)?,
            limits,
            body_limits: limits::of_requests(reader)?,
            min_free_disk: limits::free_disk(reader)?,
            login_timeout: reader.or("login_timeout", "10s", timeout)?,
            log_level: reader.or("log_level", "info", parsed)?,
            log_format: reader.or("log_format", "text", one_of(&LOG_FORMATS))?,
        })
    }
}

fn admin(reader: &mut Reader<'_>) -> Reading<Option<Admin>> {
    let given = reader.optional("admin_user", filled)?.zip(reader.password("admin_password")?);
    reader.check_needs(&[("admin_user", "admin_password"), ("admin_password", "admin_user")])?;
    Ok(given.map(|(user, password)| Admin { user, password }))
}
