//! The address of a broker's HTTP listener.

use std::fmt;

use ureq::http::Uri;

use crate::failure::{Failure, Result};

pub(super) struct Url {
    pub(super) has_tls: bool,
    /// An IPv6 address is in brackets.
    pub(super) host: String,
    pub(super) port: u16,
    /// What a proxy puts before the broker's paths.
    pub(super) prefix: String,
}

impl Url {
    /// No error repeats the text, which may hold a password.
    pub(super) fn parse(text: &str) -> Result<Self> {
        if text.contains('@') {
            return Err(Failure::other(
                "the URL must not hold a login; use --user, and WARREN_PASSWORD or --password-file",
            ));
        }
        let malformed = || Failure::other("the URL must be http[s]://HOST[:PORT][/PREFIX]");
        let uri: Uri = text.parse().map_err(|_| malformed())?;
        let (has_tls, usual_port) = match uri.scheme_str() {
            Some("http") => (false, 80),
            Some("https") => (true, 443),
            _ => return Err(malformed()),
        };
        let place = uri.authority().filter(|it| !it.host().is_empty() && uri.query().is_none());
        let place = place.ok_or_else(malformed)?;
        let port = match place.as_str() == place.host() {
            true => usual_port,
            false => place.port_u16().ok_or_else(malformed)?,
        };
        let prefix = uri.path().trim_end_matches('/').into();
        Ok(Self { has_tls, host: place.host().into(), port, prefix })
    }
}

impl fmt::Display for Url {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { has_tls, host, port, prefix } = self;
        write!(formatter, "{}://{host}:{port}{prefix}", if *has_tls { "https" } else { "http" })
    }
}
