//! What nodes tell each other several times a second, and at once when it changes.
//!
//! The answers of the definitions' leader are also a node's lease. That leader puts a node out only
//! after its lease has ended. So a change need only wait for the nodes that are in, and none that is
//! out routes a message by old bindings.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::mem;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::watch;
use tokio::time::{Instant, sleep};
use warren_core::cluster::Home;
use warren_core::{Shortage, UnixMillis};

use crate::calls::{Call, Caller};
use crate::link::REFUSAL;
use crate::node::Node;
use crate::raft::SeatId;
use crate::roster::{Duty, Roster};

pub(crate) const INTERVAL: Duration = Duration::from_millis(250);
/// A node that does not answer within this is out of reach.
const PATIENCE: Duration = Duration::from_millis(1500);
pub(crate) const LEASE: Duration = Duration::from_millis(1200);
/// How soon the same complaint is logged again.
const COMPLAINT_SPACING: Duration = Duration::from_secs(60);

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Bulletin {
    pub(crate) disk: SeatId,
    pub(crate) address: String,
    pub(crate) cluster: Option<u64>,
    /// Until it is in a cluster.
    pub(crate) candidacy: Option<Candidacy>,
    /// While it is in.
    pub(crate) home: Option<Home>,
    pub(crate) is_serving: bool,
    /// It is stopping, and wants to lead nothing.
    pub(crate) is_leaving: bool,
    /// Its disk does not answer.
    pub(crate) is_stalled: bool,
    pub(crate) shortage: Option<Shortage>,
    /// The seats that the plan gives it, and whose replicas it has set aside.
    pub(crate) lost: BTreeSet<SeatId>,
    /// The data groups whose sites it runs, each with a number that is higher for each later site.
    pub(crate) reigns: BTreeMap<usize, u64>,
    /// The groups that it leads, where the definitions' has no number.
    pub(crate) leads: BTreeMap<Option<usize>, Leadership>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Candidacy {
    /// Those that its settings name, with itself.
    pub(crate) members: BTreeSet<String>,
    /// Whether it has a single broker's data.
    pub(crate) has_data: bool,
    /// Whom it wants to found the cluster.
    pub(crate) backs: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Leadership {
    pub(crate) term: u64,
    /// These two have the names of the seats' nodes.
    pub(crate) voters: BTreeMap<SeatId, String>,
    pub(crate) learners: BTreeMap<SeatId, String>,
    /// Those of either that lack entries which were committed a while ago.
    pub(crate) behind: BTreeSet<SeatId>,
    /// Whether no change of its seats is under way.
    pub(crate) is_settled: bool,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Ping {
    bulletin: Bulletin,
    applied: u64,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Pong {
    ping: Ping,
    /// Whether the roster has the pinger's name.
    is_member: bool,
    grants_lease: bool,
}

#[derive(Clone, Default)]
pub(crate) struct Peer {
    pub(crate) bulletin: Bulletin,
    pub(crate) applied: u64,
    /// Whether it has answered this node's last ping.
    pub(crate) is_reached: bool,
    pub(crate) counts_us_in: bool,
    /// When its last ping came.
    pub(crate) heard: Option<Instant>,
    /// This node leads the definitions, and is putting it out.
    pub(crate) is_doomed: bool,
    /// Why the last link to it was refused.
    pub(crate) problem: Option<String>,
}

#[derive(Default)]
pub(crate) struct Peers {
    pub(crate) all: Mutex<BTreeMap<String, Peer>>,
    /// Says that one has applied more.
    pub(crate) progress: watch::Sender<()>,
    /// This node's, by its monotonic clock and by the one on the wall.
    pub(crate) lease: Mutex<Option<(Instant, UnixMillis)>>,
    complaints: Mutex<BTreeMap<String, Instant>>,
}

impl Peers {
    pub(crate) fn is_reached(&self, name: &str) -> bool {
        self.all.lock().get(name).is_some_and(|peer| peer.is_reached)
    }

    pub(crate) fn complain(&self, node: &str, error: &io::Error) {
        let (reason, mut complaints) = (error.to_string(), self.complaints.lock());
        complaints.retain(|_, logged| logged.elapsed() < COMPLAINT_SPACING);
        if complaints.len() < 64 && !complaints.contains_key(&format!("{node} {reason}")) {
            complaints.insert(format!("{node} {reason}"), Instant::now());
            tracing::error!(node, reason, "a link between nodes was refused");
        }
    }
}

impl Node {
    /// Its own settings go before the roster, unless an operator has moved that node.
    pub(crate) fn address_of(&self, name: &str) -> Option<String> {
        let (roster, given) = (self.newest_roster(), self.settings.peers.get(name));
        let member = roster.members.get(name).filter(|it| it.has_moved || given.is_none());
        let of_caller = || Some(self.peers.all.lock().get(name)?.bulletin.address.clone());
        let known = member.map(|it| &it.address).or(given).cloned();
        known.or_else(|| roster.members.is_empty().then(of_caller).flatten())
    }

    /// The members that are in, and that this node does not reach or hear from.
    pub(crate) fn unreached<'a>(&self, roster: &'a Roster) -> impl Iterator<Item = &'a String> {
        let others = roster
            .members
            .iter()
            .filter(|(name, it)| it.home.is_some() && **name != self.settings.name);
        let is_in_touch =
            |peer: &Peer| peer.is_reached && peer.heard.is_some_and(|it| it.elapsed() < PATIENCE);
        others
            .map(|(name, _)| name)
            .filter(move |name| !self.peers.all.lock().get(*name).is_some_and(is_in_touch))
    }

    /// Its own, and those of the nodes that it reaches.
    pub(crate) fn bulletins(&self) -> BTreeMap<String, Bulletin> {
        let own = (self.settings.name.clone(), self.bulletin.borrow().clone());
        let peers = self.peers.all.lock();
        let reached = peers.iter().filter(|(_, peer)| peer.is_reached);
        reached.map(|(name, peer)| (name.clone(), peer.bulletin.clone())).chain([own]).collect()
    }

    /// Of the nodes whose bulletins claim something, the one whose claim ranks highest.
    pub(crate) fn claimant<Rank: Ord>(
        &self,
        rank: impl Fn(&Bulletin) -> Option<Rank>,
    ) -> Option<(Rank, String)> {
        let own = rank(&self.bulletin.borrow()).map(|rank| (rank, self.settings.name.clone()));
        let peers = self.peers.all.lock();
        let reached = peers.iter().filter(|(_, peer)| peer.is_reached);
        reached
            .filter_map(|(name, peer)| Some((rank(&peer.bulletin)?, name.clone())))
            .chain(own)
            .max()
    }

    pub(crate) fn leader_of(&self, group: Option<usize>) -> Option<(String, Leadership)> {
        let (_, name) = self.claimant(|bulletin| Some(bulletin.leads.get(&group)?.term))?;
        let leadership = self.bulletins().remove(&name)?.leads.remove(&group)?;
        Some((name, leadership))
    }

    pub(crate) fn has_lease(&self) -> bool {
        self.peers.lease.lock().is_some_and(|(end, _)| Instant::now() < end)
    }

    /// For a lease that was asked for at these times.
    pub(crate) fn take_lease(&self, (instant, time): (Instant, UnixMillis)) {
        let had_lease = self.has_lease();
        let end = (instant + LEASE, UnixMillis(time.0 + LEASE.as_millis() as u64));
        *self.peers.lease.lock() = Some(end);
        self.open_gate();
        if !had_lease {
            self.announce();
        }
    }

    pub(crate) fn open_gate(&self) {
        let (roster, own) = (self.roster(), self.bulletin.borrow().shortage);
        let stays =
            |name: &String| roster.members.get(name).is_some_and(|it| it.duty != Duty::Removed);
        let peers = self.peers.all.lock();
        let others = peers.iter().filter(|(name, peer)| peer.is_reached && stays(name));
        let own = own.filter(|_| stays(&self.settings.name));
        let shortages = others.filter_map(|(_, peer)| peer.bulletin.shortage).chain(own);
        let shortage = shortages.max_by_key(|&it| it == Shortage::Disk);
        drop(peers);
        let lease = self.peers.lease.lock().map(|lease| lease.1).unwrap_or_default();
        self.core().gate.renew(lease, shortage);
    }

    fn ping(&self) -> Ping {
        Ping { bulletin: self.bulletin.borrow().clone(), applied: *self.applied.borrow() }
    }

    fn edit_peer(&self, name: &str, edit: impl FnOnce(&mut Peer)) {
        let mut peers = self.peers.all.lock();
        let peer = peers.entry(name.into()).or_default();
        let before = peer.clone();
        edit(peer);
        let has_applied = peer.applied != before.applied;
        let is_news = (&peer.bulletin, peer.is_reached, peer.counts_us_in)
            != (&before.bulletin, before.is_reached, before.counts_us_in);
        drop(peers);
        if has_applied {
            self.peers.progress.send_replace(());
        }
        if is_news {
            self.open_gate();
            self.announce();
        }
    }
}

/// Keeps a task pinging each node that it knows of.
pub(crate) async fn spread(node: Arc<Node>) {
    let mut pinged = BTreeSet::from([node.settings.name.clone()]);
    loop {
        let stranger = || {
            let roster = node.newest_roster();
            // One that has lost its folder, and has no peers in its settings, knows only who calls it.
            let callers = Vec::from_iter(
                node.peers.all.lock().keys().filter(|_| roster.members.is_empty()).cloned(),
            );
            let mut known = node.settings.peers.keys().chain(roster.members.keys()).chain(&callers);
            known.find(|it| !pinged.contains(*it)).cloned()
        };
        let name = node.until(stranger).await;
        pinged.insert(name.clone());
        node.spawn(keep_pinging(Arc::clone(&node), name));
    }
}

async fn keep_pinging(node: Arc<Node>, name: String) {
    let (mut bulletin, mut applied) = (node.bulletin.subscribe(), node.applied.subscribe());
    let (mut caller, mut is_first) = (Caller::default(), true);
    loop {
        bulletin.mark_unchanged();
        applied.mark_unchanged();
        let (asked, call) = ((Instant::now(), node.now()), Call::Ping(Box::new(node.ping())));
        let (was_reached, is_first) = (node.peers.is_reached(&name), mem::take(&mut is_first));
        match caller
            .call::<Pong>((&node, &name), &call, PATIENCE)
            .await
            .and_then(|it| check(&node, it))
        {
            Ok(Pong { ping, is_member, grants_lease }) => {
                node.edit_peer(&name, |peer| {
                    (peer.is_reached, peer.counts_us_in, peer.problem) = (true, is_member, None);
                    // Its own pings say it all in order, unless it does not know of this node.
                    if peer.heard.is_none_or(|heard| heard.elapsed() > PATIENCE) {
                        (peer.bulletin, peer.applied) = (ping.bulletin, ping.applied);
                    }
                });
                if grants_lease {
                    node.take_lease(asked);
                }
                if !was_reached {
                    tracing::info!(node = name, "a node is in reach");
                }
            }
            Err(error) => {
                let problem = (error.kind() == REFUSAL).then(|| error.to_string());
                problem.iter().for_each(|_| node.peers.complain(&name, &error));
                node.edit_peer(&name, |peer| (peer.is_reached, peer.problem) = (false, problem));
                if was_reached {
                    tracing::warn!(node = name, %error, "a node is out of reach");
                } else if is_first {
                    tracing::info!(node = name, %error, "a node is not in reach yet");
                }
                sleep(INTERVAL).await;
                continue;
            }
        }
        tokio::select! {
            () = sleep(INTERVAL) => {}
            _ = bulletin.changed() => {}
            _ = applied.changed() => {}
        }
    }
}

/// Two that were in no cluster at their handshake may since have joined different ones.
fn check(node: &Node, pong: Pong) -> io::Result<Pong> {
    refuse_foreign(node, &pong.ping).map(|()| pong)
}

fn refuse_foreign(node: &Node, ping: &Ping) -> io::Result<()> {
    match ping.bulletin.cluster.zip(node.bulletin.borrow().cluster) {
        Some((theirs, ours)) if theirs != ours => Err(io::ErrorKind::ConnectionReset.into()),
        _ => Ok(()),
    }
}

pub(crate) fn answer(node: &Node, name: &str, ping: Ping) -> io::Result<Pong> {
    refuse_foreign(node, &ping)?;
    let member = node.roster.borrow().members.get(name).map(|member| member.home);
    let is_member = node.newest_roster().members.contains_key(name);
    let is_in = ping.bulletin.home.is_some() && member == Some(ping.bulletin.home);
    let mut grants_lease = is_in && node.may_grant_leases();
    node.edit_peer(name, |peer| {
        (peer.bulletin, peer.applied, peer.heard) =
            (ping.bulletin, ping.applied, Some(Instant::now()));
        grants_lease &= !peer.is_doomed;
    });
    Ok(Pong { ping: node.ping(), is_member, grants_lease })
}
