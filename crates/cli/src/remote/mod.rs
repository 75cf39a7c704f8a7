//! The broker that a command is about, and the two ways to talk to it.

mod api;
mod login;
mod socket;
mod url;

use std::env;
use std::fmt::Display;
use std::path::PathBuf;
use std::time::Duration;

use warren_core::{DEFAULT_VHOST, GUEST};

pub(crate) use self::api::{Api, Call};
pub(crate) use self::login::secret_from;
use self::login::{Login, LoginFlags};
pub(crate) use self::socket::{Event, Socket};
use self::url::Url;
use crate::failure::{Cause, Failure, Result};

pub const USUAL_URL: &str = "http://127.0.0.1:15672";

/// For making a connection, and for ending one.
const HANDSHAKE_TIME_MAX: Duration = Duration::from_secs(10);

const URL: &str = "WARREN_URL";
const CA: &str = "WARREN_CA";
const VHOST: &str = "WARREN_VHOST";
const USER: &str = "WARREN_USER";
const PASSWORD: &str = "WARREN_PASSWORD";
const TOKEN: &str = "WARREN_TOKEN";
/// Those that decide where a command goes, and as whom.
pub const VARIABLES: [&str; 6] = [URL, CA, VHOST, USER, PASSWORD, TOKEN];

#[derive(clap::Args)]
#[command(next_help_heading = "Broker")]
pub(crate) struct AddressFlags {
    /// Its HTTP listener [env: WARREN_URL] [default: http://127.0.0.1:15672]
    #[arg(long, global = true)]
    url: Option<String>,
    /// PEM file of the authorities to trust, in place of the system's [env: WARREN_CA]
    #[arg(long, global = true, value_name = "FILE")]
    ca: Option<PathBuf>,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Broker")]
pub(crate) struct RemoteFlags {
    #[command(flatten)]
    address: AddressFlags,
    /// [env: WARREN_VHOST] [default: /, and all of them for a list]
    #[arg(long, global = true)]
    vhost: Option<String>,
    #[command(flatten)]
    login: LoginFlags,
}

pub(crate) struct Remote {
    url: Url,
    authorities: Option<PathBuf>,
    login: Login,
    /// Only if one was named.
    pub(crate) chosen_vhost: Option<String>,
}

impl Remote {
    pub(crate) fn new(flags: RemoteFlags) -> Result<Self> {
        let (remote, chosen_vhost) = (Self::at(flags.address)?, or_variable(flags.vhost, VHOST)?);
        Ok(Self { chosen_vhost, login: Login::new(flags.login)?, ..remote })
    }

    /// As the guest, whatever the variables say.
    pub(crate) fn at(flags: AddressFlags) -> Result<Self> {
        Ok(Self {
            url: Url::parse(or_variable(flags.url, URL)?.as_deref().unwrap_or(USUAL_URL))?,
            authorities: or_variable(flags.ca, CA)?,
            chosen_vhost: None,
            login: Login::Password { user: GUEST.into(), password: GUEST.into() },
        })
    }

    pub(crate) fn vhost(&self) -> &str {
        self.chosen_vhost.as_deref().unwrap_or(DEFAULT_VHOST)
    }

    fn unreachable(&self, error: impl Display) -> Failure {
        Cause::Unreachable.saying(format!("cannot reach the broker at {}: {error}", self.url))
    }
}

/// As for the broker's settings, an empty variable counts as not set.
fn or_variable<T: From<String>>(flag: Option<T>, name: &str) -> Result<Option<T>> {
    match (flag, env::var(name)) {
        (Some(value), _) => Ok(Some(value)),
        (None, Ok(text)) => Ok((!text.is_empty()).then(|| text.into())),
        (None, Err(env::VarError::NotPresent)) => Ok(None),
        (None, Err(_)) => Err(Failure::other(format!("{name} is not UTF-8"))),
    }
}
