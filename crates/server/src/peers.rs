//! What a node needs to reach the others: sockets, perhaps with TLS, and the secret.

use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use tokio::net::{TcpListener, TcpStream};
use tokio::time::timeout;
use warren_cluster::{Network, Opening, Pending, Stream};
use warren_transport::{Authorities, Certificates, PemError, Trust, spare_last_descriptors};

use crate::settings::ClusterSettings;

/// Whoever answers at a peer's address gets a proof to try guesses against.
const SECRET_BYTES_MIN: usize = 16;
const SECRET_FILE_BYTES_MAX: u64 = 4096;
/// For storage.
const DESCRIPTORS_SPARED: u64 = 8;
const TLS_HANDSHAKE_TIME_MAX: Duration = Duration::from_secs(5);

#[derive(Debug, thiserror::Error)]
pub(crate) enum PeersError {
    #[error("cannot use the cluster's secret in {}: {cause}", file.display())]
    Secret { file: PathBuf, cause: io::Error },
    #[error("cannot listen for other nodes on {address}: {cause}")]
    Listen { address: SocketAddr, cause: io::Error },
    #[error(transparent)]
    Certificates(#[from] PemError),
}

pub(crate) struct Sockets {
    listener: TcpListener,
    tls: Option<(Arc<Certificates>, Trust)>,
}

impl Sockets {
    pub(crate) async fn open(settings: &ClusterSettings) -> Result<Self, PeersError> {
        let tls = match &settings.tls {
            Some((own, others)) => Some((
                Arc::new(Certificates::load(own.clone())?),
                Trust::load(&Authorities::File(others.clone()), None)?,
            )),
            None => None,
        };
        let address = settings.listen;
        let listener = TcpListener::bind(address).await;
        Ok(Self { listener: listener.map_err(|cause| PeersError::Listen { address, cause })?, tls })
    }

    pub(crate) fn certificates(&self) -> Option<Arc<Certificates>> {
        self.tls.as_ref().map(|(own, _)| Arc::clone(own))
    }
}

impl Network for Sockets {
    fn accept(&self) -> Pending<'_, io::Result<Opening<'static>>> {
        Box::pin(async {
            let (stream, _) = self.listener.accept().await?;
            spare_last_descriptors(&stream, DESCRIPTORS_SPARED)?;
            Ok(Box::pin(answer(stream, self.certificates())) as _)
        })
    }

    fn connect<'a>(&'a self, address: &'a str) -> Opening<'a> {
        Box::pin(async move {
            let stream = TcpStream::connect(address).await?;
            stream.set_nodelay(true)?;
            let Some((_, trust)) = &self.tls else { return Ok(Box::new(stream) as _) };
            let host = address.rsplit_once(':').map_or(address, |(host, _)| host);
            Ok(Box::new(trust.connect(host, stream).await.map_err(of_tls)?) as _)
        })
    }
}

async fn answer(stream: TcpStream, own: Option<Arc<Certificates>>) -> io::Result<Box<dyn Stream>> {
    stream.set_nodelay(true)?;
    let Some(own) = own else { return Ok(Box::new(stream)) };
    let accepted = timeout(TLS_HANDSHAKE_TIME_MAX, own.accept(stream)).await?;
    Ok(Box::new(accepted.map_err(|(error, _)| of_tls(error))?))
}

fn of_tls(error: io::Error) -> io::Error {
    match error.kind() {
        ErrorKind::InvalidData => {
            let hint = "every node needs TLS, and a certificate for the host in its address";
            io::Error::new(warren_cluster::REFUSAL, format!("TLS has failed ({error}); {hint}"))
        }
        _ => error,
    }
}

/// Without what an editor or `echo` puts around it.
pub(crate) fn read_secret(file: &Path) -> Result<Vec<u8>, PeersError> {
    let read = || {
        let mut bytes = vec![];
        io::copy(
            &mut io::Read::take(std::fs::File::open(file)?, SECRET_FILE_BYTES_MAX + 1),
            &mut bytes,
        )?;
        let secret = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes).trim_ascii();
        let cause = if bytes.len() as u64 > SECRET_FILE_BYTES_MAX {
            format!("it is longer than {SECRET_FILE_BYTES_MAX} bytes")
        } else if bytes.starts_with(b"\xff\xfe") && bytes.get(3) == Some(&0) {
            "it is saved as UTF-16; save it as UTF-8".into()
        } else if secret.is_empty() {
            "it is empty; make one with: openssl rand -hex 32".into()
        } else {
            if secret.len() < SECRET_BYTES_MIN {
                tracing::warn!(
                    "the cluster's secret is short enough to guess; make one with: openssl rand -hex 32"
                );
            }
            // Of a secret that has several lines.
            return Ok(secret.iter().copied().filter(|&byte| byte != b'\r').collect());
        };
        Err(io::Error::other(cause))
    };
    read().map_err(|cause| PeersError::Secret { file: file.into(), cause })
}
