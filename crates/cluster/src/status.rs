//! What an operator sees of the cluster.

use warren_core::Shortage;
use warren_core::cluster::{GROUPS, Home};

use crate::Cluster;
use crate::node::Node;
use crate::roster::Duty;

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

impl GroupStatus {
    /// Whether too few replicas would be in sync without this node's.
    pub fn needs(&self, name: &str) -> bool {
        let others = self.current.iter().filter(|it| *it != name).count();
        self.planned.iter().any(|it| it == name) && 2 * others <= self.planned.len()
    }
}

impl Cluster {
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

    pub fn is_short_of_disk(&self) -> bool {
        self.0.bulletin.borrow().shortage == Some(Shortage::Disk)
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
}

impl Node {
    pub(crate) fn others(&self) -> Vec<(String, Home)> {
        let others = self.bulletins().into_iter().filter(|(name, _)| *name != self.settings.name);
        others.filter_map(|(name, bulletin)| Some((name, bulletin.home?))).collect()
    }
}
