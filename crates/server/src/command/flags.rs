//! The settings that have flags. Each field is named as its key, and is read with the other keys.

use std::env;
use std::error::Error;
use std::path::PathBuf;

use serde::Serialize;

use crate::settings::Given;

const CLUSTER: &str = "Cluster";

/// The flags that say which broker a command is about.
#[derive(Debug, Default, clap::Args, Serialize)]
pub(crate) struct PlaceFlags {
    /// A TOML file of settings
    #[arg(long, value_name = "FILE")]
    #[serde(skip)]
    config: Option<PathBuf>,
    /// The broker's own folder [default: warren-data]
    #[arg(long, value_name = "DIR")]
    data_dir: Option<String>,
}

#[derive(Debug, Default, clap::Args, Serialize)]
pub(crate) struct Flags {
    #[command(flatten)]
    #[serde(flatten)]
    place: PlaceFlags,
    /// The address of every listener that is not given its own [default: 127.0.0.1]
    #[arg(long, value_name = "IP")]
    bind: Option<String>,
    /// Where to listen for AMQP, or "off"; may be repeated [default port: 5672]
    #[arg(long, value_name = "ADDR:PORT")]
    amqp: Option<Vec<String>>,
    /// The same for MQTT [default port: 1883]
    #[arg(long, value_name = "ADDR:PORT")]
    mqtt: Option<Vec<String>>,
    /// The same for STOMP [default port: 61613]
    #[arg(long, value_name = "ADDR:PORT")]
    stomp: Option<Vec<String>>,
    /// The same for HTTP [default port: 15672]
    #[arg(long, value_name = "ADDR:PORT")]
    http: Option<Vec<String>>,
    /// The same for WebSocket [default ports: 15674 and 15675]
    #[arg(long, value_name = "ADDR:PORT")]
    ws: Option<Vec<String>>,
    /// A PEM file with the broker's certificate and chain, which opens the TLS listeners
    #[arg(long, value_name = "FILE")]
    tls_certificate: Option<String>,
    /// A PEM file with its private key [default: the certificate's file]
    #[arg(long, value_name = "FILE")]
    tls_key: Option<String>,
    /// Where to listen for AMQP over TLS [default port: 5671]
    #[arg(long, value_name = "ADDR:PORT")]
    amqps: Option<Vec<String>>,
    /// The same for MQTT over TLS [default port: 8883]
    #[arg(long, value_name = "ADDR:PORT")]
    mqtts: Option<Vec<String>>,
    /// The same for STOMP over TLS [default port: 61614]
    #[arg(long, value_name = "ADDR:PORT")]
    stomps: Option<Vec<String>>,
    /// The same for HTTP over TLS [default port: 15671]
    #[arg(long, value_name = "ADDR:PORT")]
    https: Option<Vec<String>>,
    /// The same for WebSocket over TLS [default ports: 15673 and 15676]
    #[arg(long, value_name = "ADDR:PORT")]
    wss: Option<Vec<String>>,
    /// A RabbitMQ or Warren export of definitions to import at the start
    #[arg(long, value_name = "FILE")]
    definitions: Option<String>,
    /// This broker's name in its cluster
    #[arg(long, value_name = "NAME", help_heading = CLUSTER)]
    node: Option<String>,
    /// Where to listen for the other nodes
    #[arg(long, value_name = "ADDR:PORT", help_heading = CLUSTER)]
    cluster: Option<String>,
    /// Another node, and where it listens for nodes; may be repeated
    #[arg(long, value_name = "NAME=HOST:PORT", help_heading = CLUSTER)]
    peer: Option<Vec<String>>,
    /// A file with the secret that all nodes share
    #[arg(long, value_name = "FILE", help_heading = CLUSTER)]
    cluster_secret_file: Option<String>,
    /// A PEM file with this node's certificate, which puts TLS between the nodes
    #[arg(long, value_name = "FILE", help_heading = CLUSTER)]
    cluster_tls_certificate: Option<String>,
    /// A PEM file with its private key [default: the certificate's file]
    #[arg(long, value_name = "FILE", help_heading = CLUSTER)]
    cluster_tls_key: Option<String>,
    /// A PEM file with the authorities of the other nodes' certificates
    #[arg(long, value_name = "FILE", help_heading = CLUSTER)]
    cluster_tls_ca: Option<String>,
}

impl From<PlaceFlags> for Flags {
    fn from(place: PlaceFlags) -> Self {
        Self { place, ..Self::default() }
    }
}

impl Flags {
    /// The file, then the variables, then the flags.
    pub(super) fn with_other_settings(self) -> Result<Given, Box<dyn Error>> {
        let named = env::var_os("WARREN_CONFIG").filter(|path| !path.is_empty()).map(PathBuf::from);
        let mut given = Given::default();
        if let Some(path) = self.place.config.as_ref().or(named.as_ref()) {
            given.add_file(path)?;
        }
        given.add_variables(|name| env::var_os(name))?;
        given.add_flags(toml::Table::try_from(self)?)?;
        Ok(given)
    }
}
