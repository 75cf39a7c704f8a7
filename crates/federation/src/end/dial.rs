//! Opening an end.

use std::pin::Pin;
use std::sync::Arc;

use tokio::net::TcpStream;
use tokio::task::spawn_blocking;
use tokio::time::timeout;
use warren_amqp::{AmqpCall, AmqpCaller};
use warren_core::{Author, Broker, GUEST};
use warren_mqtt::{Dialect, MqttCall, MqttCaller};
use warren_transport::{Caller, Complaint, Dialogue, Greeting, Trust};

use super::local::Local;
use super::remote::{Remote, Stream};
use super::{End, Line};
use crate::address::{Address, Server, Tls};
use crate::link::Side;
use crate::plan::LinkId;
use crate::work::{Job, Work};

#[derive(Clone, Copy)]
pub(crate) struct Dialler<'a> {
    pub(crate) broker: &'a Arc<Broker>,
    /// Those that this broker listens on.
    pub(crate) own_ports: &'a [u16],
    pub(crate) id: &'a LinkId,
    pub(crate) work: &'a Work,
    /// Whose rights a local end has.
    pub(crate) author: &'a Author,
}

/// What becomes of a bridge's session in the other broker.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Session {
    AsDefined,
    Ended,
}

impl Dialler<'_> {
    /// At the first of its addresses that works. The error is about all of them.
    pub(crate) async fn open(&self, side: Side, session: Session) -> Result<End, String> {
        let mut failures = vec![];
        for address in &self.work.route.addresses[side as usize] {
            match self.open_at(address, session).await {
                Ok(end) => return Ok(end),
                Err(complaint) => failures.push(format!("{address}: {complaint}")),
            }
        }
        Err(failures.join("; "))
    }

    async fn open_at(&self, address: &Address, session: Session) -> Result<End, Complaint> {
        let Some(server) = &address.server else {
            let local = Local::enter(self.broker, self.author, &address.vhost)?;
            let mut dialogue = Dialogue::default();
            dialogue.greeting =
                Some(Greeting { name: Some(self.broker.name()), ..Greeting::default() });
            return Ok(End::new(Line::Local(Box::new(local)), dialogue, address));
        };
        let Job::Bridge(bridge) = &self.work.route.job else {
            return self
                .call(address, server, |it| {
                    Box::new(AmqpCaller::start(self.amqp_call(address, server), it))
                })
                .await;
        };
        let call = |dialect: Dialect| MqttCall {
            dialect,
            client_id: bridge.client_id.clone(),
            login: server.login.clone(),
            is_clean: bridge.is_clean || session == Session::Ended,
            keep_alive: server.heartbeat_seconds,
            receive_max: self.work.route.terms.prefetch,
            publishes_exactly_once: bridge.publishes_exactly_once(),
        };
        for &dialect in &bridge.dialects {
            match self
                .call(address, server, |it| Box::new(MqttCaller::start(call(dialect), it)))
                .await
            {
                Err(Complaint::WrongVersion) => {}
                // It has just answered that it lacks version 5, so it is there.
                Err(Complaint::HungUp(_))
                    if dialect == Dialect::Bridge && bridge.dialects.len() > 1 => {}
                Err(Complaint::HungUp(text)) => {
                    let hint = "if it lacks this version of MQTT, set 'protocol'";
                    return Err(Complaint::of(format!("{text} before the login; {hint}")));
                }
                other => return other,
            }
        }
        Err(Complaint::WrongVersion)
    }

    fn amqp_call(&self, address: &Address, server: &Server) -> AmqpCall {
        let (user, password) = server.login.clone().unwrap_or((GUEST.into(), String::new()));
        let password = if user == GUEST && password.is_empty() { GUEST.into() } else { password };
        AmqpCall {
            login: (!server.logs_in_by_certificate).then_some((user, password)),
            vhost: address.vhost.clone(),
            name: format!(
                "{} link '{}' of {}",
                self.id.kind.name(),
                self.id.name,
                self.broker.name()
            ),
            heartbeat_seconds: server.heartbeat_seconds,
        }
    }

    async fn call(
        &self,
        address: &Address,
        server: &Server,
        start: impl FnOnce(&mut Dialogue) -> Box<dyn Caller>,
    ) -> Result<End, Complaint> {
        let log_in = async {
            let (stream, mut dialogue) = (self.connect(server).await?, Dialogue::default());
            let line = Line::Remote(Remote::new(start(&mut dialogue), stream));
            let mut end = End::new(line, dialogue, address);
            end.until(|end| end.dialogue.greeting.is_some()).await.map(|()| end)
        };
        let late = || Complaint::of(format!("no login within {:?}", server.connect_time_max));
        timeout(server.connect_time_max, log_in).await.map_err(|_| late())?
    }

    async fn connect(&self, server: &Server) -> Result<Pin<Box<dyn Stream>>, Complaint> {
        server.check_author(self.work.is_by_administrator).map_err(Complaint::of)?;
        let socket =
            TcpStream::connect((&*server.host, server.port)).await.map_err(Complaint::of)?;
        socket.set_nodelay(true).map_err(Complaint::of)?;
        if !self.work.is_by_administrator
            && self.is_own_guest(server, &socket).map_err(Complaint::of)?
        {
            return Err(Complaint::of(
                "only an administrator's link may log in to this broker as its guest",
            ));
        }
        let Some(tls) = server.tls.clone() else { return Ok(Box::pin(socket)) };
        let name = tls.server_name.clone();
        // Each time, so that a renewed certificate is taken up.
        let trust = spawn_blocking(move || load(&tls)).await.map_err(Complaint::of)??;
        Ok(Box::pin(
            trust.connect(&name, socket).await.map_err(|it| Complaint::of(format!("TLS: {it}")))?,
        ))
    }

    /// The guest is trusted for coming from this machine, which the link's author may not.
    fn is_own_guest(&self, server: &Server, socket: &TcpStream) -> std::io::Result<bool> {
        let (peer, user) = (socket.peer_addr()?, server.login.as_ref().map_or("", |it| &it.0));
        let is_guest = user.is_empty() || user.rsplit(':').next() == Some(GUEST);
        Ok(is_guest
            && peer.ip().to_canonical().is_loopback()
            && self.own_ports.contains(&peer.port()))
    }
}

fn load(tls: &Tls) -> Result<Trust, Complaint> {
    let own = tls.certificate.as_deref().map(|it| (it, tls.key.as_deref().unwrap_or(it)));
    Trust::load(&tls.authorities, own).map_err(Complaint::of)
}
