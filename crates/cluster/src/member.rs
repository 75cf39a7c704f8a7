//! A node's stays in the cluster: it joins, serves for as long as it has leases, and joins again.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::time::{Instant, sleep, timeout};
use warren_core::cluster::{Decision, Home, Sitting};

use crate::calls::{Call, Caller};
use crate::carrier;
use crate::gossip::INTERVAL;
use crate::node::{Node, encode, random};
use crate::raft::Proposal;
use crate::roster::{Duty, Member, RosterChange};
use crate::site::Reception;

/// A node that has had no lease for so long closes its clients.
const ISOLATION_TIME_MAX: Duration = Duration::from_secs(4);
/// Of two nodes that have been out of touch for so long, although both are in, one leaves.
const ESTRANGEMENT_TIME_MAX: Duration = Duration::from_secs(4);
/// How long a proposal may take before it is made again.
const PROPOSAL_PATIENCE: Duration = Duration::from_secs(1);
const RETRY_DELAY: Duration = Duration::from_millis(25);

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

/// One sitting is proposed at a time, so motions keep their order. Any number wait for the others.
async fn bring_motions(node: &Node, home: Home) -> Infallible {
    let (concluding, mut decided) =
        tokio::sync::mpsc::unbounded_channel::<(Sitting, Vec<Decision>, u64)>();
    let propose = async {
        let mut caller = Caller::default();
        let mut serial = 0;
        loop {
            let (mut sitting, mut decisions) = (node.core().agenda.next_sitting().await, vec![]);
            if !sitting.motions.is_empty() {
                serial += 1;
                let bytes = sitting.motions.iter().map(|motion| encode(motion).len()).sum();
                let motions = std::mem::take(&mut sitting.motions).into();
                decisions = decide(
                    node,
                    &mut caller,
                    Proposal::Motions { from: home, serial, motions, bytes },
                    serial,
                )
                .await;
            }
            concluding.send((sitting, decisions, node.applying.load(SeqCst))).ok();
        }
    };
    let conclude = async {
        let mut waiting = FuturesUnordered::new();
        loop {
            tokio::select! {
                Some((sitting, decisions, index)) = decided.recv() => waiting.push(async move {
                    node.until_all_have(index).await;
                    sitting.conclude(decisions);
                }),
                Some(()) = waiting.next() => {}
            }
        }
    };
    tokio::select! { never = propose => never, never = conclude => never }
}

async fn decide(
    node: &Node,
    caller: &mut Caller,
    proposal: Proposal,
    serial: u64,
) -> Vec<Decision> {
    let mut applied = node.applied.subscribe();
    let outcome = async {
        loop {
            if let Some((_, decisions)) = node.decisions.lock().take().filter(|it| it.0 == serial) {
                return decisions;
            }
            applied.changed().await.ok();
        }
    };
    let mut outcome = std::pin::pin!(outcome);
    loop {
        let patience = match node.propose(caller, proposal.clone()).await {
            Some(_) => PROPOSAL_PATIENCE,
            None => RETRY_DELAY,
        };
        if let Ok(decisions) = timeout(patience, &mut outcome).await {
            return decisions;
        }
    }
}

impl Node {
    /// Returns the index of its entry, if that is known to be committed and to count.
    pub(crate) async fn propose(&self, caller: &mut Caller, proposal: Proposal) -> Option<u64> {
        let (_, leader) = self.claimant(|bulletin| Some(bulletin.leads.get(&None)?.term))?;
        if leader == self.settings.name {
            return self.append(proposal).await;
        }
        caller.call((self, &leader), &Call::Propose(proposal), 2 * PROPOSAL_PATIENCE).await.ok()?
    }

    pub(crate) async fn append(&self, proposal: Proposal) -> Option<u64> {
        let hosted = self.hosted.lock().get(&self.disk).cloned()?;
        let written =
            timeout(2 * PROPOSAL_PATIENCE, hosted.raft.client_write(proposal)).await.ok()?.ok()?;
        written.data.then_some(written.log_id.index)
    }

    /// Ends when every node that is in has applied this entry of the definitions.
    pub(crate) async fn until_all_have(&self, index: u64) {
        self.until_applied(index).await;
        let (mut progress, mut roster) = (self.peers.progress.subscribe(), self.roster.subscribe());
        loop {
            let applied = BTreeMap::from_iter(
                self.peers.all.lock().iter().map(|it| (it.0.clone(), it.1.applied)),
            );
            let has_it =
                |name: &String| *name == self.settings.name || applied.get(name) >= Some(&index);
            if self
                .roster()
                .members
                .iter()
                .all(|(name, member)| member.home.is_none() || has_it(name))
            {
                return;
            }
            tokio::select! { _ = progress.changed() => {}, _ = roster.changed() => {} }
        }
    }
}
