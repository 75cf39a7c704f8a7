//! What an operator sees of the cluster, and asks of it.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use tokio::time::{sleep, timeout};
use warren_core::Shortage;
use warren_core::cluster::{Figures, GROUPS, Home};

use crate::Cluster;
use crate::calls::{Call, Caller};
use crate::node::{Node, offload};
use crate::raft::Proposal;
use crate::roster::{Duty, MEMBERS_MAX, RosterChange};

const CHANGE_TIME_MAX: Duration = Duration::from_secs(10);
const FIGURES_INTERVAL: Duration = Duration::from_secs(1);
const NAME_BYTES_MAX: usize = 63;
const STALLED: &str = "its disk does not answer";

#[derive(Debug)]
pub struct Status {
    pub members: Vec<MemberStatus>,
    /// The definitions' first, and then the data groups.
    pub groups: Vec<GroupStatus>,
    /// Why this node is not ready for clients.
    pub hindrance: Option<&'static str>,
}

#[derive(Debug)]
pub struct MemberStatus {
    pub name: String,
    pub address: String,
    pub health: Health,
    pub shortage: Option<Shortage>,
    /// Why it refuses a link or is refused one, or that its disk does not answer.
    pub problem: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Health {
    Serving,
    /// It is in reach, and takes no clients yet.
    Joining,
    Drained,
    /// Its replicas are moving to the others.
    Leaving,
    Down,
}

#[derive(Debug)]
pub struct GroupStatus {
    pub name: String,
    pub leader: Option<String>,
    /// The nodes that should have it.
    pub planned: Vec<String>,
    /// Those that vote, are in reach and have caught up.
    pub current: Vec<String>,
    /// Whether it has the seats and the leader that it should, as far as they are there.
    pub is_settled: bool,
}

#[derive(Debug, thiserror::Error)]
pub enum AdminError {
    #[error("the cluster has no node {0:?}")]
    NoSuchNode(String),
    #[error("a node's name has 1 to {NAME_BYTES_MAX} letters, digits, '.', '_' or '-'")]
    BadName,
    #[error("an address is HOST:PORT")]
    BadAddress,
    #[error("a cluster has at most {MEMBERS_MAX} nodes")]
    TooMany,
    #[error("that would leave the cluster no node to serve it")]
    LastNode,
    #[error("the node {0:?} is down; start it, or remove it first")]
    OtherIsDown(String),
    #[error("that node is being removed")]
    Leaving,
    #[error("the cluster cannot do that now, since too few of its nodes are in reach")]
    Unavailable,
}

#[derive(Default)]
pub(crate) struct FiguresSource {
    home: Option<Home>,
    through: u64,
    caller: Caller,
}

impl GroupStatus {
    /// Whether too few replicas would be in sync without this node's.
    pub fn needs(&self, name: &str) -> bool {
        let others = self.current.iter().filter(|it| *it != name).count();
        self.planned.iter().any(|it| it == name) && 2 * others <= self.planned.len()
    }
}

impl Cluster {
    pub fn is_short_of_disk(&self) -> bool {
        self.0.bulletin.borrow().shortage == Some(Shortage::Disk)
    }

    pub fn check_member(name: &str, address: &str) -> Result<(), AdminError> {
        let is_plain = |text: &str, more: &str| {
            text.chars().all(|it| it.is_ascii_alphanumeric() || more.contains(it))
        };
        let is_address = |(host, port): (&str, &str)| {
            (1..=255).contains(&host.len())
                && is_plain(host, "._-:[]%")
                && port.parse::<u16>().is_ok()
        };
        match (1..=NAME_BYTES_MAX).contains(&name.len()) && is_plain(name, "._-") {
            false => Err(AdminError::BadName),
            true if !address.rsplit_once(':').is_some_and(is_address) => {
                Err(AdminError::BadAddress)
            }
            true => Ok(()),
        }
    }

    /// As this node sees it.
    pub fn status(&self) -> Status {
        let (node, own) = (&self.0, self.0.bulletin.borrow().clone());
        let (roster, bulletins) = (node.newest_roster(), node.bulletins());
        let mut names = Vec::from_iter(roster.members.keys());
        if names.is_empty() {
            names.extend(node.settings.peers.keys().chain([&node.settings.name]));
            names.sort();
        }
        let member = |name: &String| {
            let (bulletin, duty) =
                (bulletins.get(name), roster.members.get(name).map(|it| it.duty));
            let health = match (bulletin, duty) {
                (_, Some(Duty::Removed)) => Health::Leaving,
                (None, _) => Health::Down,
                (_, Some(Duty::Drained)) => Health::Drained,
                (Some(bulletin), _) if bulletin.is_serving => Health::Serving,
                _ => Health::Joining,
            };
            let address = node.address_of(name).unwrap_or_else(|| node.settings.address.clone());
            let stall = bulletin.filter(|it| it.is_stalled).map(|_| STALLED.into());
            let problem =
                node.peers.all.lock().get(name).and_then(|peer| peer.problem.clone()).or(stall);
            MemberStatus {
                name: name.clone(),
                address,
                health,
                shortage: bulletin.and_then(|it| it.shortage),
                problem,
            }
        };
        let members = Vec::from_iter(names.into_iter().map(member));
        let group = |group: Option<usize>| {
            let (planned, (leader, now)) = (roster.seats_of(group), node.leader_of(group).unzip());
            let leader =
                leader.filter(|_| group.is_none_or(|it| node.locate(Home::of_group(it)).is_some()));
            let now = now.unwrap_or_default();
            let current = now
                .voters
                .iter()
                .filter(|it| !now.behind.contains(it.0) && bulletins.contains_key(it.1));
            let current = Vec::from_iter(
                current.filter(|it| planned.contains_key(it.0)).map(|it| it.1.clone()),
            );
            let serves = |name: &&String| {
                members.iter().any(|it| it.name == **name && it.health == Health::Serving)
            };
            let seats = group.and_then(|group| roster.plan.seats.get(group)).into_iter().flatten();
            let best = seats.map(|seat| &seat.member).chain(&leader).find(serves);
            let is_settled = now.is_settled
                && now.voters == planned
                && !roster.wants_rebalance
                && best.is_some()
                && best == leader.as_ref();
            GroupStatus {
                name: crate::host::label(group),
                leader,
                planned: planned.into_values().collect(),
                current,
                is_settled,
            }
        };
        let groups = Vec::from_iter([None].into_iter().chain((0..GROUPS).map(Some)).map(group));
        let hindrance =
            match members.iter().find(|it| it.name == node.settings.name).map(|it| it.health) {
                _ if own.cluster.is_none() => Some("it is waiting for the other nodes"),
                None => Some("it is no member"),
                Some(Health::Drained) => Some("it is drained"),
                Some(Health::Leaving) => Some("it is being removed"),
                _ if own.is_stalled => Some(STALLED),
                _ if own.home.is_none()
                    && node.leader_of(None).is_some()
                    && node.unreached(&roster).next().is_some() =>
                {
                    Some("it is not in touch with every other node")
                }
                _ if !node.has_lease() => Some("it is not in touch with a majority"),
                _ if !own.is_serving => Some("the cluster is still forming"),
                _ if groups.iter().any(|group| group.leader.is_none()) => {
                    Some("a data group has no leader")
                }
                _ => None,
            };
        Status { members, groups, hindrance }
    }

    /// It gets its share of the replicas once it is running. A member gets a new address, and stays.
    pub async fn add(&self, name: &str, address: &str) -> Result<(), AdminError> {
        Self::check_member(name, address)?;
        let roster = self.0.roster();
        if !roster.members.contains_key(name) && roster.members.len() >= MEMBERS_MAX {
            return Err(AdminError::TooMany);
        }
        self.change(RosterChange::Add { name: name.into(), address: address.into() }).await
    }

    /// It is a member until its replicas are elsewhere.
    pub async fn remove(&self, name: &str) -> Result<(), AdminError> {
        let down = Vec::from_iter(
            self.status().members.into_iter().filter(|it| it.health == Health::Down),
        );
        match down.first() {
            Some(other)
                if down.iter().all(|it| it.name != name)
                    && self.0.roster().members.contains_key(name) =>
            {
                Err(AdminError::OtherIsDown(other.name.clone()))
            }
            _ => self.set_duty(name, Duty::Removed).await,
        }
    }

    /// It closes its clients and hands on its groups, until it starts again or this is undone.
    pub async fn drain(&self, name: &str, is_drained: bool) -> Result<(), AdminError> {
        self.set_duty(name, if is_drained { Duty::Drained } else { Duty::Full }).await
    }

    pub async fn rebalance(&self) -> Result<(), AdminError> {
        self.change(RosterChange::Rebalance).await
    }

    async fn set_duty(&self, name: &str, duty: Duty) -> Result<(), AdminError> {
        let roster = self.0.roster();
        let member = roster.members.get(name).ok_or_else(|| AdminError::NoSuchNode(name.into()))?;
        let mut others = roster.members.iter().filter(|(other, _)| *other != name);
        if member.duty == Duty::Removed && duty != Duty::Removed {
            Err(AdminError::Leaving)
        } else if duty != Duty::Full
            && !others.any(|(_, it)| it.home.is_some() && it.duty == Duty::Full)
        {
            Err(AdminError::LastNode)
        } else {
            self.change(RosterChange::SetDuty { name: name.into(), duty }).await
        }
    }

    async fn change(&self, change: RosterChange) -> Result<(), AdminError> {
        let (node, mut caller) = (&self.0, Caller::default());
        let made = async {
            loop {
                match node.propose(&mut caller, Proposal::Roster(change.clone())).await {
                    Some(index) => return node.until_applied(index).await,
                    None => sleep(Duration::from_millis(100)).await,
                }
            }
        };
        timeout(CHANGE_TIME_MAX, made).await.map_err(|_| AdminError::Unavailable)
    }

    /// The other nodes that are in the cluster, and in reach.
    pub fn others(&self) -> Vec<String> {
        self.0.others().into_iter().map(|(name, _)| name).collect()
    }

    /// The node on which the queues of a home work now.
    pub fn node_of(&self, home: Home) -> Option<String> {
        self.0.locate(home).map(|(_, name)| name)
    }

    /// The nodes that should have a data group.
    pub fn replicas(&self, group: usize) -> Vec<String> {
        self.0.roster().seats_of(Some(group)).into_values().collect()
    }

    /// Fetches the figures of the queues that have changed on other nodes.
    pub async fn refresh_figures(&self) {
        self.0.refresh_figures().await;
    }
}

impl Node {
    fn others(&self) -> Vec<(String, Home)> {
        let others = self.bulletins().into_iter().filter(|(name, _)| *name != self.settings.name);
        others.filter_map(|(name, bulletin)| Some((name, bulletin.home?))).collect()
    }

    pub(crate) async fn figures_since(self: &Arc<Self>, number: u64) -> io::Result<Figures> {
        let node = Arc::clone(self);
        offload(move || Ok(node.core().figures_since(number))).await
    }

    async fn refresh_figures(&self) {
        let (mut sources, others) = (self.figures.lock().await, self.others());
        sources.retain(|name, source| {
            others.contains(&(name.clone(), source.home.unwrap_or_default()))
        });
        for (name, home) in others {
            sources.entry(name).or_default().home = Some(home);
        }
        let fetch = async |(name, source): (&String, &mut FiguresSource)| {
            let call = Call::Figures { since: source.through };
            if let Ok(figures) =
                source.caller.call::<Figures>((self, name), &call, FIGURES_INTERVAL).await
            {
                source.through = figures.through;
                self.core().learn_figures(figures);
            }
        };
        join_all(Vec::from_iter(sources.iter_mut().map(fetch))).await;
    }
}

/// For rates, and so that dead letters wait for a full queue on another node.
pub(crate) async fn keep_figures_fresh(node: Arc<Node>) {
    loop {
        sleep(FIGURES_INTERVAL).await;
        node.refresh_figures().await;
    }
}
