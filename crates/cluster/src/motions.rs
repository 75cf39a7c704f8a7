//! Bringing this node's motions to the definitions' leader, and waiting until every node has them.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::time::timeout;
use warren_core::cluster::{Decision, Home, Sitting};

use crate::calls::{Call, Caller};
use crate::node::{Node, encode};
use crate::raft::Proposal;

/// How long a proposal may take before it is made again.
pub(crate) const PROPOSAL_PATIENCE: Duration = Duration::from_secs(1);
pub(crate) const RETRY_DELAY: Duration = Duration::from_millis(25);

/// One sitting is proposed at a time, so motions keep their order. Any number wait for the others.
pub(crate) async fn bring_motions(node: &Node, home: Home) -> Infallible {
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
