//! Carries an office's orders to their sites, wherever those are now, and the reports back.

use std::convert::Infallible;
use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout, timeout_at};
use warren_core::cluster::{Home, Office, Order, Report};

use crate::calls::Call;
use crate::group::GroupLog;
use crate::link::Link;
use crate::node::Node;
use crate::site::{KEEPALIVE, SILENCE_MAX};

/// Those who wait for a home that is out of reach for so long are told.
const PATIENCE: Duration = Duration::from_secs(10);
const RETRY_DELAY: Duration = Duration::from_millis(25);

struct Carrier {
    node: Arc<Node>,
    office: Arc<Office>,
    to: Home,
    /// That of the office's group, if it has one.
    log: Option<Arc<GroupLog>>,
    deadline: Instant,
}

pub(crate) async fn carry_all(
    node: &Arc<Node>,
    office: Arc<Office>,
    log: Option<Arc<GroupLog>>,
) -> Infallible {
    let mut carriers = JoinSet::new();
    loop {
        let to = tokio::select! {
                    to = office.next_destination() => to,
                    Some(ended) = carriers.join_next() => {
                        if let Some(panic) = ended.err().and_then(|it| it.try_into_panic().ok()) {
        std::panic::resume_unwind(panic);
        }
                        continue;
                    }
                };
        let deadline = Instant::now() + PATIENCE;
        let (node, office, log) = (Arc::clone(node), Arc::clone(&office), log.clone());
        carriers.spawn(Carrier { node, office, to, log, deadline }.run());
    }
}

impl Node {
    /// The node that has a home, if it is in reach, and what tells one stay there from the next.
    pub(crate) fn locate(&self, home: Home) -> Option<(u64, String)> {
        match home.group() {
            Some(group) => self.claimant(|bulletin| bulletin.reigns.get(&group).copied()),
            None => self.claimant(|bulletin| (bulletin.home == Some(home)).then_some(0)),
        }
    }
}

impl Carrier {
    async fn run(mut self) {
        let (node, to) = (Arc::clone(&self.node), self.to);
        // The roster may be behind the broker, which has a queue of that node's.
        node.until_applied(node.applying.load(SeqCst)).await;
        let is_gone = || to.group().is_none() && node.roster.borrow().member_at(to).is_none();
        if node.locate(to).is_none() {
            self.office.cut(to);
        }
        while !is_gone() {
            let found =
                node.until(|| if is_gone() { Some(None) } else { node.locate(to).map(Some) });
            if let Ok(Some(place)) = timeout_at(self.deadline, found).await {
                // A leader that is only slow to answer pings keeps its connections.
                let has_moved = || match node.locate(to) {
                    None if to.group().is_some() => None,
                    now => (now.as_ref() != Some(&place) || is_gone()).then_some(()),
                };
                tokio::select! {
                    _ = self.connect(&place.1) => {}
                    () = node.until(has_moved) => {}
                }
                self.office.cut(to);
                sleep(RETRY_DELAY).await;
            }
            if self.deadline <= Instant::now() {
                self.office.give_up(to);
                self.deadline = Instant::now() + PATIENCE;
            }
        }
        self.office.forget(to);
    }

    /// Ends with the connection.
    async fn connect(&mut self, name: &str) -> io::Result<()> {
        let Self { node, office, to, log, deadline } = self;
        let (from, to) = (office.home(), *to);
        let next_orders = async |patience| {
            let orders = timeout(patience, office.next_orders(to)).await.unwrap_or_default();
            if let Some(log) = log.as_ref().filter(|_| !orders.is_empty()) {
                log.settled().await;
            }
            orders
        };
        if name == node.settings.name {
            let (entrance, mut reports) = node.enter(from, to).ok_or(io::ErrorKind::NotFound)?;
            let _lasting = Lasting(deadline);
            let outward = async {
                loop {
                    entrance.send(next_orders(Duration::MAX).await).await?
                }
            };
            let inward = async {
                while let Some(reports) = reports.recv().await {
                    office.receive(to, reports);
                }
            };
            return tokio::select! { ended = outward => ended, () = inward => Ok(()) };
        }
        let Link { mut reader, mut writer, .. } = Link::dial(node, name).await?;
        writer.write(&Call::Site { from, to }).await?;
        writer.write(&(node.applying.load(SeqCst), Vec::<Order>::new())).await?;
        reader.read::<Vec<Report>>(SILENCE_MAX).await?;
        let _lasting = Lasting(deadline);
        let outward = async {
            loop {
                let orders = next_orders(KEEPALIVE).await;
                writer.write(&(node.applying.load(SeqCst), orders)).await?;
            }
        };
        let inward = async {
            loop {
                office.receive(to, reader.read(SILENCE_MAX).await?)
            }
        };
        tokio::select! { ended = outward => ended, ended = inward => ended }
    }
}

/// Starts the patience anew when a connection that was made ends.
struct Lasting<'a>(&'a mut Instant);

impl Drop for Lasting<'_> {
    fn drop(&mut self) {
        *self.0 = Instant::now() + PATIENCE;
    }
}
