//! The three places that settings come from.

use std::ffi::OsString;
use std::fmt::Display;
use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use serde::Deserialize;
use tracing::Level;
use warren_core::Hashing;
use warren_jwt::KeySetUrl;
use warren_transport::{AllowedOrigin, IdentityField};

use super::cluster::Peer;
use super::trust::Demand;
use super::values::{
    Filled, List, Listen, MessageSize, Network, Patience, Secret, Size, Text, Timeout, Word,
};
use super::{Protocol, SettingsError};
use crate::log::LogFormat;

const CLUSTER: &str = "Cluster";

/// The flags that say which broker a command is about.
#[derive(Debug, Default, clap::Args)]
pub(crate) struct PlaceFlags {
    /// A TOML file of settings
    #[arg(long, value_name = "FILE")]
    pub(super) config: Option<PathBuf>,
    /// The broker's own folder [default: warren-data]
    #[arg(long, value_name = "DIR")]
    data_dir: Option<PathBuf>,
}

#[derive(Debug, Default, clap::Args)]
pub(crate) struct Flags {
    #[command(flatten)]
    pub(super) place: PlaceFlags,
    /// The address of every listener that is not given its own [default: 127.0.0.1]
    #[arg(long, value_name = "IP")]
    bind: Option<IpAddr>,
    /// Where to listen for AMQP, or "off"; may be repeated [default port: 5672]
    #[arg(long, value_name = "ADDR:PORT")]
    amqp: Option<Vec<Listen>>,
    /// The same for MQTT [default port: 1883]
    #[arg(long, value_name = "ADDR:PORT")]
    mqtt: Option<Vec<Listen>>,
    /// The same for STOMP [default port: 61613]
    #[arg(long, value_name = "ADDR:PORT")]
    stomp: Option<Vec<Listen>>,
    /// The same for HTTP [default port: 15672]
    #[arg(long, value_name = "ADDR:PORT")]
    http: Option<Vec<Listen>>,
    /// The same for WebSocket [default ports: 15674 and 15675]
    #[arg(long, value_name = "ADDR:PORT")]
    ws: Option<Vec<Listen>>,
    /// A PEM file with the broker's certificate and chain, which opens the TLS listeners
    #[arg(long, value_name = "FILE")]
    tls_certificate: Option<PathBuf>,
    /// A PEM file with its private key [default: the certificate's file]
    #[arg(long, value_name = "FILE")]
    tls_key: Option<PathBuf>,
    /// Where to listen for AMQP over TLS [default port: 5671]
    #[arg(long, value_name = "ADDR:PORT")]
    amqps: Option<Vec<Listen>>,
    /// The same for MQTT over TLS [default port: 8883]
    #[arg(long, value_name = "ADDR:PORT")]
    mqtts: Option<Vec<Listen>>,
    /// The same for STOMP over TLS [default port: 61614]
    #[arg(long, value_name = "ADDR:PORT")]
    stomps: Option<Vec<Listen>>,
    /// The same for HTTP over TLS [default port: 15671]
    #[arg(long, value_name = "ADDR:PORT")]
    https: Option<Vec<Listen>>,
    /// The same for WebSocket over TLS [default ports: 15673 and 15676]
    #[arg(long, value_name = "ADDR:PORT")]
    wss: Option<Vec<Listen>>,
    /// A RabbitMQ or Warren export of definitions to import at the start
    #[arg(long, value_name = "FILE")]
    definitions: Option<PathBuf>,
    /// This broker's name in its cluster
    #[arg(long, value_name = "NAME", help_heading = CLUSTER)]
    node: Option<String>,
    /// Where to listen for the other nodes
    #[arg(long, value_name = "ADDR:PORT", help_heading = CLUSTER)]
    cluster: Option<Listen>,
    /// Another node, and where it listens for nodes; may be repeated
    #[arg(long, value_name = "NAME=HOST:PORT", help_heading = CLUSTER)]
    peer: Option<Vec<Peer>>,
    /// A file with the secret that all nodes share
    #[arg(long, value_name = "FILE", help_heading = CLUSTER)]
    cluster_secret_file: Option<PathBuf>,
    /// A PEM file with this node's certificate, which puts TLS between the nodes
    #[arg(long, value_name = "FILE", help_heading = CLUSTER)]
    cluster_tls_certificate: Option<PathBuf>,
    /// A PEM file with its private key [default: the certificate's file]
    #[arg(long, value_name = "FILE", help_heading = CLUSTER)]
    cluster_tls_key: Option<PathBuf>,
    /// A PEM file with the authorities of the other nodes' certificates
    #[arg(long, value_name = "FILE", help_heading = CLUSTER)]
    cluster_tls_ca: Option<PathBuf>,
}

/// Each row is a key of the file, and in capitals after `WARREN_`, a variable.
macro_rules! keys {
    ($($key:ident: $type:ty,)*) => {
        /// What one place says.
        #[derive(Default, Deserialize)]
        #[serde(deny_unknown_fields)]
        pub(super) struct Layer {
            $(pub(super) $key: Option<$type>,)*
        }

        impl Layer {
            /// Looks up only the variables that it knows, and so ignores all others.
            pub(super) fn from_variables(
                variable: &impl Fn(&str) -> Option<OsString>,
            ) -> Result<Self, SettingsError> {
                Ok(Self { $($key: read_variable(stringify!($key), variable)?,)* })
            }

            pub(super) fn over(self, lower: Self) -> Self {
                Self { $($key: self.$key.or(lower.$key),)* }
            }
        }
    };
}

keys! {
    data_dir: Text<Filled<PathBuf>>,
    bind: Text<IpAddr>,
    amqp: List<Listen>,
    mqtt: List<Listen>,
    stomp: List<Listen>,
    http: List<Listen>,
    ws: List<Listen>,
    amqps: List<Listen>,
    mqtts: List<Listen>,
    stomps: List<Listen>,
    https: List<Listen>,
    wss: List<Listen>,
    tls_certificate: Text<Filled<PathBuf>>,
    tls_key: Text<Filled<PathBuf>>,
    tls_client_ca: Text<Filled<PathBuf>>,
    tls_client_certificates: Text<Word<Demand>>,
    tls_identity: Text<Word<Option<IdentityField>>>,
    proxy_protocol_from: List<Network>,
    proxy_protocol_listeners: List<Word<Protocol>>,
    allowed_origins: List<AllowedOrigin>,
    jwt_key_files: List<Filled<PathBuf>>,
    jwt_secret: Secret,
    jwt_jwks_url: Text<KeySetUrl>,
    jwt_jwks_ca: Text<Filled<PathBuf>>,
    jwt_audience: Text<Filled<String>>,
    jwt_issuer: Text<Filled<String>>,
    jwt_scope_prefix: Text<String>,
    jwt_scope_claims: List<Filled<String>>,
    jwt_user_claims: List<Filled<String>>,
    definitions: Text<Filled<PathBuf>>,
    vhosts: List<Filled<String>>,
    admin_user: Text<Filled<String>>,
    admin_password: Secret,
    password_hashing: Text<Word<Hashing>>,
    max_message_size: Text<MessageSize>,
    max_memory: Text<Size>,
    min_free_disk: Text<Size>,
    login_timeout: Text<Timeout>,
    consumer_timeout: Text<Patience>,
    node: Text<Filled<String>>,
    cluster: Text<Listen>,
    peer: List<Peer>,
    cluster_secret_file: Text<Filled<PathBuf>>,
    cluster_tls_certificate: Text<Filled<PathBuf>>,
    cluster_tls_key: Text<Filled<PathBuf>>,
    cluster_tls_ca: Text<Filled<PathBuf>>,
    log_level: Text<Level>,
    log_format: Text<Word<LogFormat>>,
}

impl From<PlaceFlags> for Flags {
    fn from(place: PlaceFlags) -> Self {
        Self { place, ..Self::default() }
    }
}

impl From<Flags> for Layer {
    fn from(flags: Flags) -> Self {
        Self {
            data_dir: flags.place.data_dir.map(Filled).map(Text),
            bind: flags.bind.map(Text),
            amqp: flags.amqp.map(List),
            mqtt: flags.mqtt.map(List),
            stomp: flags.stomp.map(List),
            http: flags.http.map(List),
            ws: flags.ws.map(List),
            amqps: flags.amqps.map(List),
            mqtts: flags.mqtts.map(List),
            stomps: flags.stomps.map(List),
            https: flags.https.map(List),
            wss: flags.wss.map(List),
            tls_certificate: flags.tls_certificate.map(Filled).map(Text),
            tls_key: flags.tls_key.map(Filled).map(Text),
            definitions: flags.definitions.map(Filled).map(Text),
            node: flags.node.map(Filled).map(Text),
            cluster: flags.cluster.map(Text),
            peer: flags.peer.map(List),
            cluster_secret_file: flags.cluster_secret_file.map(Filled).map(Text),
            cluster_tls_certificate: flags.cluster_tls_certificate.map(Filled).map(Text),
            cluster_tls_key: flags.cluster_tls_key.map(Filled).map(Text),
            cluster_tls_ca: flags.cluster_tls_ca.map(Filled).map(Text),
            ..Self::default()
        }
    }
}

impl Layer {
    pub(super) fn from_file(path: &Path) -> Result<Self, SettingsError> {
        let name = path.display();
        let text = std::fs::read_to_string(path).map_err(|cause| {
            SettingsError(format!("cannot read the settings file {name}: {cause}"))
        })?;
        toml::from_str(&text).map_err(|error| {
            let before = &text[..text.floor_char_boundary(error.span().map_or(0, |it| it.start))];
            let line = 1 + before.matches('\n').count();
            // Only the key is quoted, since the value may be a secret.
            let whole_line =
                text.lines().nth(line - 1).unwrap_or_default().trim_start_matches('\u{feff}');
            let key = match whole_line.split_once('=') {
                Some((key, _)) => format!("{}: ", key.trim()),
                None if whole_line.starts_with('[') => format!("{}: ", whole_line.trim()),
                None => String::new(),
            };
            // The list of all keys would bury the mistake.
            let cause = error.message().split(", expected one of").next().unwrap_or_default();
            SettingsError(format!("{name}, line {line}: {key}{cause}"))
        })
    }
}

/// An empty variable counts as not set, as templates for containers often leave them so.
fn read_variable<T: FromStr<Err: Display>>(
    key: &str,
    variable: &impl Fn(&str) -> Option<OsString>,
) -> Result<Option<T>, SettingsError> {
    let name = format!("WARREN_{}", key.to_ascii_uppercase());
    let Some(value) = variable(&name).filter(|value| !value.is_empty()) else { return Ok(None) };
    let text = value.to_str().ok_or_else(|| SettingsError(format!("{name} is not UTF-8")))?;
    text.parse().map(Some).map_err(|cause| SettingsError(format!("{name}: {cause}")))
}
