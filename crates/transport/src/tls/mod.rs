//! The broker's certificate, its clients' certificates, and the handshake.

mod failure;
mod identity;
mod pem;
mod trust;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;
use rustls::crypto::{CryptoProvider, ring};
use rustls::server::danger::ClientCertVerifier;
use rustls::server::{NoServerSessionStorage, WebPkiClientVerifier};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{ProtocolVersion, RootCertStore, ServerConfig, ServerConnection};
use tokio::net::TcpStream;
use tokio_rustls::{FallibleAccept, TlsAcceptor};
use warren_core::{Tls, UnixMillis};
use x509_cert::Certificate;
use x509_cert::der::Decode;

pub(crate) use self::failure::ending_for;
pub use self::identity::IdentityField;
use self::identity::distinguished_name;
pub use self::pem::{PemError, PemFile};
pub use self::trust::{Authorities, Trust};

#[derive(Clone, Debug, PartialEq)]
pub struct TlsSettings {
    /// The broker's certificate, and then the rest of its chain.
    pub certificate: PathBuf,
    pub key: PathBuf,
    /// `None` asks no client for a certificate.
    pub clients: Option<ClientCertificates>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct ClientCertificates {
    pub authorities: PathBuf,
    pub are_required: bool,
    /// With `None`, a certificate logs nobody in.
    pub identity: Option<IdentityField>,
}

/// What the files held when they were last in order. All TLS listeners share it.
pub struct Certificates {
    settings: TlsSettings,
    loaded: Mutex<Loaded>,
}

struct Loaded {
    config: Arc<ServerConfig>,
    expiry: Option<UnixMillis>,
}

impl Certificates {
    pub fn load(settings: TlsSettings) -> Result<Self, PemError> {
        Ok(Self { loaded: Mutex::new(configure(&settings)?), settings })
    }

    /// Reads the files again, for the handshakes to come. An error changes nothing.
    pub fn reload(&self) -> Result<(), PemError> {
        let loaded = configure(&self.settings)?;
        *self.loaded.lock() = loaded;
        Ok(())
    }

    /// When the first certificate in the broker's own chain expires.
    pub fn expiry(&self) -> Option<UnixMillis> {
        self.loaded.lock().expiry
    }

    pub fn accept(&self, stream: TcpStream) -> FallibleAccept<TcpStream> {
        let config = Arc::clone(&self.loaded.lock().config);
        TlsAcceptor::from(config).accept(stream).into_fallible()
    }

    pub(crate) fn describe(&self, connection: &ServerConnection) -> Tls {
        let is_latest = connection.protocol_version() == Some(ProtocolVersion::TLSv1_3);
        let cipher = connection.negotiated_cipher_suite().and_then(|it| it.suite().as_str());
        let verified = connection.peer_certificates().and_then(<[_]>::first);
        let parsed = verified.and_then(|der| Certificate::from_der(der).ok());
        let certificate = parsed.as_ref().map(Certificate::tbs_certificate);
        let field = self.settings.clients.as_ref().and_then(|clients| clients.identity);
        Tls {
            version: if is_latest { "tlsv1.3" } else { "tlsv1.2" },
            cipher: cipher.unwrap_or_default().into(),
            identity: certificate.and_then(|it| field?.read(it)).map(Into::into),
            subject: certificate.map(|it| distinguished_name(it.subject()).into()),
            issuer: certificate.map(|it| distinguished_name(it.issuer()).into()),
        }
    }
}

#[expect(
    deprecated,
    reason = "ring lacks post-quantum key exchange, but is small and quick to build"
)]
pub fn crypto_provider() -> Arc<CryptoProvider> {
    ring::default_provider().into()
}

fn configure(settings: &TlsSettings) -> Result<Loaded, PemError> {
    let own = certified_key(&settings.certificate, &settings.key)?;
    let chain = own.cert.iter().filter_map(|der| Certificate::from_der(der).ok());
    let ends = chain.map(|it| it.tbs_certificate().validity().not_after.to_unix_duration());
    let expiry = ends.min().map(|end| UnixMillis(end.as_millis() as u64));
    let verifier = match &settings.clients {
        Some(clients) => client_verifier(clients)?,
        None => WebPkiClientVerifier::no_client_auth(),
    };
    let mut config = ServerConfig::builder_with_provider(crypto_provider())
        .with_safe_default_protocol_versions()
        .expect("ring has cipher suites for the default versions")
        .with_client_cert_verifier(verifier)
        .with_cert_resolver(Arc::new(SingleCertAndKey::from(own)));
    if settings.clients.is_some() {
        // A resumed session is not verified again, and so could outlive its certificate.
        config.session_storage = Arc::new(NoServerSessionStorage {});
        config.send_tls13_tickets = 0;
    }
    Ok(Loaded { config: Arc::new(config), expiry })
}

fn certified_key(certificate: &Path, key: &Path) -> Result<CertifiedKey, PemError> {
    let (chain_file, key_file) = (PemFile::read(certificate)?, PemFile::read(key)?);
    let chain = chain_file.certificates()?;
    let signer = ring::sign::any_supported_type(&key_file.private_key()?).map_err(|_| {
        key_file.error("its key is not RSA of 2048 to 4096 bits, P-256, P-384 or Ed25519")
    })?;
    let certified = CertifiedKey::new(chain, signer);
    match certified.keys_match() {
        Ok(()) => Ok(certified),
        Err(rustls::Error::InconsistentKeys(_)) => Err(key_file.error(format!(
            "its key does not match the first certificate in {}",
            certificate.display()
        ))),
        Err(cause) => {
            Err(chain_file.error(format!("its first certificate is not valid X.509 v3 ({cause})")))
        }
    }
}

fn roots(file: &PemFile) -> Result<RootCertStore, PemError> {
    let mut roots = RootCertStore::empty();
    for certificate in file.certificates()? {
        roots.add(certificate).map_err(|_| file.error("a certificate in it is not valid X.509"))?;
    }
    Ok(roots)
}

fn client_verifier(clients: &ClientCertificates) -> Result<Arc<dyn ClientCertVerifier>, PemError> {
    let file = PemFile::read(&clients.authorities)?;
    let strict =
        WebPkiClientVerifier::builder_with_provider(roots(&file)?.into(), crypto_provider());
    let builder = if clients.are_required { strict } else { strict.allow_unauthenticated() };
    builder.build().map_err(|cause| file.error(cause))
}
