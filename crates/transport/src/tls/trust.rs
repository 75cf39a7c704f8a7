//! The caller's side of TLS.

use std::io;
use std::path::Path;
use std::sync::Arc;

use rustls::ClientConfig;
use rustls::pki_types::ServerName;
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;

use super::{PemError, PemFile, provider, roots};

/// The authorities that vouch for those whom the broker calls.
pub struct Trust(TlsConnector);

impl Trust {
    pub fn load(authorities: &Path) -> Result<Self, PemError> {
        let config = ClientConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()
            .expect("ring has cipher suites for the default versions")
            .with_root_certificates(roots(&PemFile::read(authorities)?)?)
            .with_no_client_auth();
        Ok(Self(Arc::new(config).into()))
    }

    /// The other side's certificate must be for `host`.
    pub async fn connect(&self, host: &str, stream: TcpStream) -> io::Result<TlsStream<TcpStream>> {
        let name = ServerName::try_from(host.trim_matches(['[', ']']).to_owned());
        self.0.connect(name.map_err(io::Error::other)?, stream).await
    }
}
