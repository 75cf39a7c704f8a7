//! The settings: a TOML file, then `WARREN_*` variables, then flags, each over the one before.

mod layer;
mod values;

#[cfg(test)]
mod tests;

use std::ffi::OsString;
use std::fmt;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::time::Duration;

use tracing::Level;
use warren_core::Limits;

use self::layer::Layer;
pub(crate) use self::layer::{Flags, PlaceFlags};
use self::values::{List, Listen};

const DEFAULT_DATA_DIR: &str = "warren-data";
const DEFAULT_LOGIN_TIMEOUT: Duration = Duration::from_secs(10);

/// A mistake in the settings, with where it was made.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub(crate) struct SettingsError(String);

#[derive(Debug, PartialEq)]
pub(crate) struct Settings {
    pub(crate) data_dir: PathBuf,
    pub(crate) listeners: Vec<(Protocol, SocketAddr)>,
    /// Besides the default one.
    pub(crate) vhosts: Vec<String>,
    /// Takes the place of the guest.
    pub(crate) admin: Option<Admin>,
    pub(crate) max_message_size: usize,
    /// `None` goes by the machine's memory.
    pub(crate) max_memory: Option<u64>,
    /// `None` goes by the volume's size.
    pub(crate) min_free_disk: Option<u64>,
    pub(crate) login_timeout: Duration,
    /// `None` waits for ever.
    pub(crate) consumer_timeout_ms: Option<u64>,
    pub(crate) log_level: Level,
}

#[derive(PartialEq)]
pub(crate) struct Admin {
    pub(crate) user: String,
    pub(crate) password: String,
}

impl fmt::Debug for Admin {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Admin").field("user", &self.user).finish_non_exhaustive()
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Protocol {
    Amqp,
    Mqtt,
    Stomp,
    Http,
    WebSocket,
}

impl Protocol {
    /// RabbitMQ's, so that clients need no change.
    fn default_ports(self) -> &'static [u16] {
        match self {
            Self::Amqp => &[5672],
            Self::Mqtt => &[1883],
            Self::Stomp => &[61613],
            Self::Http => &[15672],
            Self::WebSocket => &[15674, 15675],
        }
    }
}

impl fmt::Display for Protocol {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Self::Amqp => "AMQP",
            Self::Mqtt => "MQTT",
            Self::Stomp => "STOMP",
            Self::Http => "HTTP",
            Self::WebSocket => "WebSocket",
        })
    }
}

impl Settings {
    pub(crate) fn load(
        flags: Flags,
        variable: impl Fn(&str) -> Option<OsString>,
    ) -> Result<Self, SettingsError> {
        let named = variable("WARREN_CONFIG").filter(|path| !path.is_empty()).map(PathBuf::from);
        let file =
            flags.place.config.clone().or(named).map(|path| Layer::from_file(&path)).transpose()?;
        let variables = Layer::from_variables(&variable)?;
        Self::from_layer(Layer::from(flags).over(variables).over(file.unwrap_or_default()))
    }

    fn from_layer(layer: Layer) -> Result<Self, SettingsError> {
        let bind = layer.bind.map_or(Ipv4Addr::LOCALHOST.into(), |bind| bind.0);
        let mut listeners = vec![];
        for (protocol, given) in [
            (Protocol::Amqp, layer.amqp),
            (Protocol::Mqtt, layer.mqtt),
            (Protocol::Stomp, layer.stomp),
            (Protocol::Http, layer.http),
            (Protocol::WebSocket, layer.ws),
        ] {
            listeners
                .extend(addresses(protocol, given, bind)?.into_iter().map(|it| (protocol, it)));
        }
        if listeners.is_empty() {
            return Err(SettingsError("every listener is off".into()));
        }
        let admin = match (layer.admin_user, layer.admin_password) {
            (None, None) => None,
            (Some(user), Some(password)) => Some(Admin { user: user.0.0, password: password.0 }),
            _ => return Err(SettingsError("admin_user and admin_password need each other".into())),
        };
        Ok(Self {
            data_dir: layer.data_dir.map_or(DEFAULT_DATA_DIR.into(), |path| path.0.0),
            listeners,
            vhosts: layer.vhosts.into_iter().flat_map(|list| list.0).map(|name| name.0).collect(),
            admin,
            max_message_size: (layer.max_message_size)
                .map_or(Limits::default().message_bytes_max, |size| size.0.0),
            max_memory: layer.max_memory.map(|size| size.0.0),
            min_free_disk: layer.min_free_disk.map(|size| size.0.0),
            login_timeout: layer.login_timeout.map_or(DEFAULT_LOGIN_TIMEOUT, |time| time.0.0),
            consumer_timeout_ms: (layer.consumer_timeout)
                .map_or(Limits::default().consumer_timeout_ms, |time| time.0.0),
            log_level: layer.log_level.map_or(Level::INFO, |level| level.0),
        })
    }
}

fn addresses(
    protocol: Protocol,
    given: Option<List<Listen>>,
    bind: IpAddr,
) -> Result<Vec<SocketAddr>, SettingsError> {
    let Some(List(given)) = given else {
        return Ok(protocol.default_ports().iter().map(|&port| (bind, port).into()).collect());
    };
    let addresses: Vec<_> = given.iter().filter_map(|listen| listen.0).collect();
    if !addresses.is_empty() && addresses.len() < given.len() {
        return Err(SettingsError(format!("{protocol} is given both an address and 'off'")));
    }
    Ok(addresses)
}
