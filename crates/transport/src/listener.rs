//! A listening socket, and what its connections go through before their protocol starts.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::os::fd::AsRawFd;
use std::sync::Arc;
use std::time::Duration;

use ipnet::IpNet;
use rustix::process::{Resource, getrlimit};
use socket2::{SockRef, TcpKeepalive};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::time::{Instant, timeout, timeout_at};
use warren_core::{Arrival, Broker, Locality};

use crate::driver::LINGER_TIME_MAX;
use crate::ending::Ending;
use crate::link::close_gently;
use crate::proxy::{self, Announced};
use crate::socket::Socket;
use crate::tls::{self, Certificates};

/// Room for a fleet of devices that reconnect at once. The kernel caps it at `somaxconn`.
const BACKLOG: u32 = 65_535;
/// Storage needs a few, to deliver from disk and to free it, and so do the other nodes.
const DESCRIPTORS_SPARED: u64 = 16;
/// Finds dead peers among those that agreed on no heartbeat.
const TCP_KEEPALIVE_TIME: Duration = Duration::from_secs(120);

pub struct Listener {
    socket: TcpListener,
    address: SocketAddr,
    certificates: Option<Arc<Certificates>>,
    proxies: Vec<IpNet>,
}

/// What is known of a connection before its client has logged in.
#[derive(Clone)]
pub(crate) struct Visitor {
    pub(crate) arrival: Arrival,
    pub(crate) login_deadline: Instant,
}

/// The steps that one connection has ahead of it.
pub(crate) struct Handshakes {
    has_proxy_header: bool,
    certificates: Option<Arc<Certificates>>,
}

impl Listener {
    /// With `certificates` it speaks TLS. Connections from `proxies` must start with a PROXY header.
    pub fn bind(
        address: SocketAddr,
        certificates: Option<Arc<Certificates>>,
        proxies: Vec<IpNet>,
    ) -> io::Result<Self> {
        let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        socket.set_reuseaddr(true)?;
        // Accepted sockets inherit this.
        let keepalive = TcpKeepalive::new().with_time(TCP_KEEPALIVE_TIME);
        SockRef::from(&socket).set_tcp_keepalive(&keepalive)?;
        socket.bind(address)?;
        let socket = socket.listen(BACKLOG)?;
        Ok(Self { address: socket.local_addr()?, socket, certificates, proxies })
    }

    /// With the real port, where any was asked for.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    pub(crate) async fn accept(&self, protocol: &'static str) -> io::Result<(TcpStream, Arrival)> {
        let (stream, peer) = self.socket.accept().await?;
        spare_last_descriptors(&stream, DESCRIPTORS_SPARED)?;
        // These fail only on a connection that has ended, which a read will show.
        stream.set_nodelay(true).ok();
        let local = match self.address.ip().is_unspecified() {
            true => stream.local_addr().unwrap_or(self.address),
            false => self.address,
        };
        let locality = if is_loopback(peer) { Locality::Local } else { Locality::Remote };
        Ok((stream, Arrival { protocol, is_websocket: false, peer, local, locality, tls: None }))
    }

    /// `None` if the protocol can start at once.
    pub(crate) fn handshakes_for(&self, peer: IpAddr) -> Option<Handshakes> {
        let has_proxy_header = self.proxies.iter().any(|it| it.contains(&peer.to_canonical()));
        let certificates = self.certificates.clone();
        (has_proxy_header || certificates.is_some())
            .then_some(Handshakes { has_proxy_header, certificates })
    }
}

impl Handshakes {
    /// Adds what it learns to the visitor. A failure is reported.
    pub(crate) async fn run(
        self,
        stream: TcpStream,
        visitor: &mut Visitor,
        broker: &Broker,
    ) -> Option<Socket> {
        let (ending, stream) = match self.open(stream, visitor).await {
            Ok(socket) => return Some(socket),
            Err(failure) => failure,
        };
        ending.turn_away(broker, &visitor.arrival);
        // So that the client gets to read a TLS alert.
        timeout(LINGER_TIME_MAX, close_gently(&mut stream?)).await.ok();
        None
    }

    async fn open(
        self,
        mut stream: TcpStream,
        Visitor { arrival, login_deadline }: &mut Visitor,
    ) -> Result<Socket, (Ending, Option<TcpStream>)> {
        if self.has_proxy_header {
            match timeout_at(*login_deadline, proxy::read_header(&mut stream)).await {
                Ok(Ok(announced)) => believe(announced, arrival),
                Ok(Err(ending)) => return Err((ending, Some(stream))),
                Err(_) => return Err((Ending::Late("PROXY header"), None)),
            }
        }
        let Some(certificates) = self.certificates else { return Ok(Socket::Plain(stream)) };
        match timeout_at(*login_deadline, certificates.accept(stream)).await {
            Ok(Ok(stream)) => {
                arrival.tls = Some(Arc::new(certificates.describe(stream.get_ref().1)));
                Ok(Socket::Tls(Box::new(stream)))
            }
            Ok(Err((error, stream))) => Err((tls::ending_for(&error), Some(stream))),
            Err(_) => Err((Ending::Late("TLS handshake"), None)),
        }
    }
}

/// A header never makes a client local: loopback on a proxy's machine is not loopback here.
fn believe(announced: Announced, arrival: &mut Arrival) {
    match announced {
        Announced::Client { peer, local } => {
            (arrival.peer, arrival.local) = (peer, local);
            if !is_loopback(peer) {
                arrival.locality = Locality::Remote;
            }
        }
        Announced::Unknown => arrival.locality = Locality::Remote,
        Announced::Proxy => {}
    }
}

fn is_loopback(address: SocketAddr) -> bool {
    address.ip().to_canonical().is_loopback()
}

/// A new descriptor gets the lowest free number, so refusing the highest keeps those free.
pub fn spare_last_descriptors(accepted: &TcpStream, count: u64) -> io::Result<()> {
    let limit = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
    match accepted.as_raw_fd() as u64 + count < limit {
        true => Ok(()),
        false => Err(io::Error::other(format!("the limit of {limit} open files is reached"))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_proxy_on_another_machine_cannot_announce_a_local_client() {
        let local = Arrival::within_process("test");
        let mut arrival = Arrival { locality: Locality::Remote, ..local };
        believe(Announced::Client { peer: local.peer, local: local.local }, &mut arrival);
        assert_eq!(arrival.locality, Locality::Remote);
    }
}
