//! The settings: a TOML file, then `WARREN_*` variables, then flags, each over the one before.

mod cluster;
mod layer;
mod listeners;
mod trust;
mod values;

#[cfg(test)]
mod tests;

use std::ffi::OsString;
use std::fmt;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use tracing::Level;
use warren_core::{Hashing, Limits};
use warren_transport::{AllowedOrigin, TlsSettings};

pub(crate) use self::cluster::ClusterSettings;
use self::layer::Layer;
pub(crate) use self::layer::{Flags, PlaceFlags};
pub(crate) use self::listeners::Protocol;
pub(crate) use self::trust::{KeySource, ProxySettings, TokenSettings};
use self::values::Named;
use crate::log::LogFormat;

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
    pub(crate) password_hashing: Hashing,
    pub(crate) max_message_size: usize,
    /// `None` goes by the machine's memory.
    pub(crate) max_memory: Option<u64>,
    /// `None` goes by the volume's size.
    pub(crate) min_free_disk: Option<u64>,
    pub(crate) login_timeout: Duration,
    /// `None` waits for ever.
    pub(crate) consumer_timeout_ms: Option<u64>,
    pub(crate) log_level: Level,
    pub(crate) log_format: LogFormat,
}

#[derive(Clone, PartialEq)]
pub(crate) struct Admin {
    pub(crate) user: String,
    pub(crate) password: String,
}

impl fmt::Debug for Admin {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Admin").field("user", &self.user).finish_non_exhaustive()
    }
}

impl Named for Hashing {
    const NAMES: &[(&str, Self)] = &[("argon2id", Self::Argon2id), ("sha256", Self::Sha256)];
}

impl Named for LogFormat {
    const NAMES: &[(&str, Self)] = &[("text", Self::Text), ("json", Self::Json)];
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

    fn from_layer(mut layer: Layer) -> Result<Self, SettingsError> {
        let listeners = listeners::listeners(&layer)?;
        let tls = trust::tls(&mut layer)?;
        let proxies = trust::proxies(&mut layer)?;
        let tokens = trust::tokens(&mut layer)?;
        let cluster = cluster::cluster(&mut layer)?;
        let admin = match (layer.admin_user, layer.admin_password) {
            (None, None) => None,
            (Some(user), Some(password)) => Some(Admin { user: user.0.0, password: password.0 }),
            _ => return Err(SettingsError("admin_user and admin_password need each other".into())),
        };
        Ok(Self {
            data_dir: layer.data_dir.map_or(DEFAULT_DATA_DIR.into(), |path| path.0.0),
            listeners,
            tls,
            proxies,
            allowed_origins: layer.allowed_origins.map(|list| list.0).unwrap_or_default(),
            tokens,
            cluster,
            definitions: layer.definitions.map(|path| path.0.0),
            vhosts: layer.vhosts.into_iter().flat_map(|list| list.0).map(|name| name.0).collect(),
            admin,
            password_hashing: layer.password_hashing.map_or(Hashing::Argon2id, |word| word.0.0),
            max_message_size: (layer.max_message_size)
                .map_or(Limits::default().message_bytes_max, |size| size.0.0),
            max_memory: layer.max_memory.map(|size| size.0.0),
            min_free_disk: layer.min_free_disk.map(|size| size.0.0),
            login_timeout: layer.login_timeout.map_or(DEFAULT_LOGIN_TIMEOUT, |time| time.0.0),
            consumer_timeout_ms: (layer.consumer_timeout)
                .map_or(Limits::default().consumer_timeout_ms, |time| time.0.0),
            log_level: layer.log_level.map_or(Level::INFO, |level| level.0),
            log_format: layer.log_format.map_or(LogFormat::Text, |word| word.0.0),
        })
    }
}
