//! What a node needs to reach the others: sockets, perhaps with TLS.

use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use tokio::net::{TcpListener, TcpStream};
use tokio::time::timeout;
use warren_cluster::{Network, Opening, Pending, Stream};
use warren_transport::{Authorities, Certificates, PemError, Trust, spare_last_descriptors};

use crate::settings::ClusterSettings;

/// For storage.
const DESCRIPTORS_SPARED: u64 = 8;
const TLS_HANDSHAKE_TIME_MAX: Duration = Duration::from_secs(5);

#[derive(Debug, thiserror::Error)]
pub(crate) enum PeersError {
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
