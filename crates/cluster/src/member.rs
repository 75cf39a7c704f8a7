//! A node's stays in the cluster: it joins, serves for as long as it has leases, and joins again.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use tokio::time::{Instant, sleep, timeout};
use warren_core::cluster::Home;

use crate::calls::Caller;
use crate::carrier;
use crate::gossip::INTERVAL;
use crate::motions::{PROPOSAL_PATIENCE, RETRY_DELAY, bring_motions};
use crate::node::{Node, random};
use crate::raft::Proposal;
use crate::roster::{Duty, Member, RosterChange};
use crate::site::Reception;

/// A node that has had no lease for so long closes its clients.
const ISOLATION_TIME_MAX: Duration = Duration::from_secs(4);
/// Of two nodes that have been out of touch for so long, although both are in, one leaves.
const ESTRANGEMENT_TIME_MAX: Duration = Duration::from_secs(4);

pub(crate) async fn take_part(node: Arc<Node>) {
    let mut has_just_started = true;
    loop {
        let home = join(&node, has_just_started).await;
        has_just_started = false;
        let in_use = node.in_use.read().await;
        tracing::info!("this node is in the cluster");
        let site = node.broker.join(home);
        let carry = carrier::carry_all(&node, site.office(), None);
        let reception = Reception::open(&node, home, site);
        node.edit_bulletin(|bulletin| bulletin.home = Some(home));
        let reason = tokio::select! {
            reason = stay(&node, home) => reason,
            never = reception.serve() => match never {},
            never = carry => match never {},
            never = bring_motions(&node, home) => match never {},
        };
        node.broker.withdraw();
        node.edit_bulletin(|bulletin| (bulletin.home, bulletin.is_serving) = (None, false));
        *node.peers.lease.lock() = None;
        drop(in_use);
        if node.bulletin.borrow().is_leaving {
            return;
        }
        tracing::warn!(reason, "this node is out of the cluster, and closes its clients");
        // The leader may still hear it, and then would not do this itself.
        let leave = Proposal::Roster(RosterChange::PutOut(home));
        timeout(PROPOSAL_PATIENCE, node.propose(&mut Caller::default(), leave)).await.ok();
    }
}

async fn join(node: &Node, has_just_started: bool) -> Home {
    let (name, disk, mut join, mut caller) =
        (&node.settings.name, node.disk, random(), Caller::default());
    loop {
        match node.roster().members.get(name).filter(|member| member.join == join) {
            Some(Member { home: Some(home), .. }) => return *home,
            Some(_) => join = random(),
            None => {}
        }
        // Every change waits for the nodes that are in, so it catches up first.
        let leader = node.leader_of(None).map(|(leader, _)| leader);
        let theirs = leader.map(|it| node.peers.all.lock().get(&it).map_or(0, |peer| peer.applied));
        let is_admitted = node
            .roster()
            .members
            .get(name)
            .is_some_and(|it| it.disk == Some(disk) && it.duty != Duty::Removed);
        let is_in_touch = node.unreached(&node.roster()).next().is_none();
        if let Some(index) =
            theirs.filter(|_| is_admitted && is_in_touch && !node.is_replacing.load(SeqCst))
            && timeout(INTERVAL, node.until_applied(index)).await.is_ok()
        {
            let change = RosterChange::Join { name: name.clone(), disk, join, has_just_started };
            if let Some(index) = node.propose(&mut caller, Proposal::Roster(change)).await {
                timeout(PROPOSAL_PATIENCE, node.until_applied(index)).await.ok();
                if node.roster().members.get(name).is_some_and(|member| member.join == join) {
                    continue;
                }
            }
        }
        sleep(2 * RETRY_DELAY).await;
    }
}

/// Lets clients come while it may, and returns why the stay is over.
async fn stay(node: &Node, home: Home) -> &'static str {
    let mut last_in_touch = Instant::now();
    let (mut last_lease, mut changed) = (Instant::now(), node.changed.subscribe());
    loop {
        let roster = node.roster();
        let Some((_, member)) = roster.member_at(home) else { return "the others have put it out" };
        if node.is_replacing.load(SeqCst) {
            return "its definitions are too far behind";
        }
        if node.has_lease() {
            last_lease = Instant::now();
        } else if last_lease.elapsed() > ISOLATION_TIME_MAX {
            return "it cannot reach a majority";
        }
        let leader = node.leader_of(None).map(|(leader, _)| leader);
        let prevails =
            |other: &String| leader.as_ref() == Some(other) || *other < node.settings.name;
        let is_leader = leader.as_ref() == Some(&node.settings.name);
        if is_leader || !node.has_lease() || !node.unreached(&roster).any(prevails) {
            last_in_touch = Instant::now();
        } else if last_in_touch.elapsed() > ESTRANGEMENT_TIME_MAX {
            return "it is not in touch with every other node";
        }
        let was_serving = node.bulletin.borrow().is_serving;
        let is_serving = node.is_open.load(SeqCst)
            && roster.is_formed
            && member.duty == Duty::Full
            && (was_serving || node.has_lease());
        if is_serving != was_serving {
            node.broker.set_serving(is_serving);
            node.edit_bulletin(|bulletin| bulletin.is_serving = is_serving);
        }
        timeout(INTERVAL, changed.changed()).await.ok();
    }
}
