//! What the leader of the definitions does for the whole cluster.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep, timeout};
use warren_core::cluster::GROUPS;

use crate::gossip::{INTERVAL, LEASE};
use crate::node::Node;
use crate::placement::replan;
use crate::raft::{Proposal, is_in_charge, look};
use crate::roster::{Duty, Member, Roster, RosterChange};

/// A node that has not been heard from for so long is put out. It is longer than a lease.
const SILENCE_MAX: Duration = Duration::from_secs(2);
/// The same for one that answers, but has applied nothing more for so long although it is behind.
const STALL_TIME_MAX: Duration = Duration::from_secs(30);
/// A leader grants leases only this soon after a majority has answered it. No other can be elected
/// by then.
const AUTHORITY: Duration = Duration::from_millis(700);
/// How long a new cluster waits for the members that it can do without.
const FORMING_TIME: Duration = Duration::from_secs(2);

impl Node {
    pub(crate) fn may_grant_leases(&self) -> bool {
        let hosted = self.hosted.lock().get(&self.disk).cloned();
        hosted.is_some_and(|it| look(&it.raft, |metrics| is_in_charge(metrics, AUTHORITY)))
    }
}

/// For as long as this node leads the definitions. It can be dropped.
pub(crate) async fn steward(node: &Arc<Node>) -> std::convert::Infallible {
    node.peers.all.lock().values_mut().for_each(|peer| peer.is_doomed = false);
    let lease_itself = async {
        loop {
            let (asked, home) = ((Instant::now(), node.now()), node.bulletin.borrow().home);
            if node.may_grant_leases()
                && home.is_some_and(|it| node.roster().member_at(it).is_some())
            {
                node.take_lease(asked);
            }
            timeout(INTERVAL, node.bulletin.subscribe().changed()).await.ok();
        }
    };
    let execute_wills = async {
        loop {
            if !node.has_lease() || !node.broker.execute_wills(node.now()).await {
                timeout(4 * INTERVAL, node.roster.subscribe().changed()).await.ok();
            }
        }
    };
    let keep_roster = async {
        let (mut keeper, mut changed) =
            (Keeper { since: Instant::now(), stalls: BTreeMap::new() }, node.changed.subscribe());
        loop {
            match keeper.next_change(node, &node.roster()) {
                Some(change) => {
                    tracing::debug!(?change, "changing the roster");
                    if node.append(Proposal::Roster(change)).await.is_none() {
                        sleep(INTERVAL).await;
                    }
                }
                None => drop(timeout(INTERVAL / 2, changed.changed()).await),
            }
        }
    };
    tokio::select! { never = lease_itself => never, never = execute_wills => never, never = keep_roster => never }
}

struct Keeper {
    since: Instant,
    /// For each node that is behind, how much it has applied, and since when.
    stalls: BTreeMap<String, (u64, Instant)>,
}

impl Keeper {
    fn next_change(&mut self, node: &Node, roster: &Roster) -> Option<RosterChange> {
        self.expulsion(node, roster)
            .or_else(|| admission(node, roster))
            .or_else(|| loss(node, roster))
            .or_else(|| replan(roster).map(RosterChange::Replan))
            .or_else(|| self.completion(node, roster))
    }

    fn expulsion(&mut self, node: &Node, roster: &Roster) -> Option<RosterChange> {
        let (applied, mut peers) = (*node.applied.borrow(), node.peers.all.lock());
        for (name, member) in roster.members.iter().filter(|(name, _)| **name != node.settings.name)
        {
            let peer = peers.entry(name.clone()).or_default();
            let stall = self.stalls.entry(name.clone()).or_insert((peer.applied, Instant::now()));
            let Some(home) = member.home.filter(|_| {
                peer.applied < applied || peer.heard.is_none_or(|it| it.elapsed() > SILENCE_MAX)
            }) else {
                (peer.is_doomed, *stall) = (false, (peer.applied, Instant::now()));
                continue;
            };
            if stall.0 != peer.applied {
                *stall = (peer.applied, Instant::now());
            }
            let is_silent = peer.heard.is_none_or(|heard| heard.elapsed() > SILENCE_MAX);
            // From here on it gets no lease, and the last leader's have ended.
            peer.is_doomed = is_silent || stall.1.elapsed() > STALL_TIME_MAX;
            if self.since.elapsed() > LEASE
                && (is_silent || stall.1.elapsed() > STALL_TIME_MAX + LEASE)
            {
                tracing::warn!(node = name, "putting a node out of the cluster");
                return Some(RosterChange::PutOut(home));
            }
        }
        None
    }

    /// What is left to say once every group has the seats that the plan gives it.
    fn completion(&self, node: &Node, roster: &Roster) -> Option<RosterChange> {
        let leaver = roster.members.iter().find(|(_, member)| member.duty == Duty::Removed);
        let admitted = roster.members.values().filter(|member| member.disk.is_some()).count();
        let has_enough = admitted == roster.members.len()
            || (2 * admitted > roster.members.len() && self.since.elapsed() > FORMING_TIME);
        let change = match leaver {
            Some((_, Member { home: Some(home), .. })) => RosterChange::PutOut(*home),
            Some((name, _)) => RosterChange::Forget { name: name.clone() },
            None if !roster.is_formed && has_enough => RosterChange::Formed,
            None => return None,
        };
        let is_as_planned = |group| {
            node.leader_of(group)
                .is_some_and(|(_, it)| it.is_settled && it.voters == roster.seats_of(group))
        };
        (0..GROUPS).map(Some).chain([None]).all(is_as_planned).then_some(change)
    }
}

/// For a member that has come with a disk that the roster does not know.
fn admission(node: &Node, roster: &Roster) -> Option<RosterChange> {
    let cluster = node.bulletin.borrow().cluster;
    node.bulletins().into_iter().find_map(|(name, bulletin)| {
        let member = roster.members.get(&name).filter(|member| member.duty != Duty::Removed)?;
        let is_new = bulletin.cluster == cluster && member.disk != Some(bulletin.disk);
        is_new.then_some(RosterChange::Admit { name, disk: bulletin.disk })
    })
}

fn loss(node: &Node, roster: &Roster) -> Option<RosterChange> {
    let (bulletins, mut seats) = (node.bulletins(), roster.plan.seats.iter().flatten());
    let lost =
        seats.find(|seat| bulletins.get(&seat.member).is_some_and(|it| it.lost.contains(&seat.id)));
    lost.map(|seat| RosterChange::GiveUp(seat.id))
}
