//! A leader's part in bringing its group's seats to what the roster plans.

use std::collections::{BTreeMap, BTreeSet};

use openraft::{BasicNode, ChangeMembers};

use super::{Metrics, Raft, SeatId, look};
use crate::gossip::Leadership;

/// A seat is behind if it lacks the entry at `index`.
pub(crate) fn leadership(metrics: &Metrics, index: u64) -> Leadership {
    let membership = metrics.membership_config.membership();
    let voter_ids = BTreeSet::from_iter(membership.voter_ids());
    let seats = membership.nodes().map(|(&seat, node)| (seat, node.addr.clone()));
    let (voters, learners): (BTreeMap<_, _>, BTreeMap<_, _>) =
        seats.partition(|it| voter_ids.contains(&it.0));
    let matched = metrics.replication.iter().flatten();
    let behind =
        matched.filter(|(_, matched)| matched.is_none_or(|it| it.index < index)).map(|it| *it.0);
    let is_settled = metrics.membership_config == metrics.committed_membership_config
        && membership.get_joint_config().len() == 1
        && learners.is_empty();
    Leadership {
        term: metrics.current_term,
        voters,
        learners,
        behind: behind.collect(),
        is_settled,
    }
}

/// Takes one step. A new seat learns first, and votes only once it has caught up.
pub(crate) async fn reseat(
    raft: &Raft,
    now: &Leadership,
    wanted: &BTreeMap<SeatId, String>,
    is_reached: impl Fn(&str) -> bool,
) {
    let is_seated = |seat| now.voters.contains_key(seat) || now.learners.contains_key(seat);
    let unseated = wanted.iter().filter(|(seat, _)| !is_seated(*seat));
    let unseated = BTreeMap::from_iter(unseated.map(|(&seat, name)| (seat, BasicNode::new(name))));
    let unwanted =
        BTreeSet::from_iter(now.learners.keys().copied().filter(|it| !wanted.contains_key(it)));
    let is_ready = |seat| now.voters.contains_key(seat) || !now.behind.contains(seat);
    // Nothing could be committed, not even the way back, without a majority of the new voters.
    let able = wanted.iter().filter(|(seat, name)| !now.behind.contains(seat) && is_reached(name));
    let has_majority = 2 * able.count() > wanted.len();
    let is_joint = look(raft, |it| it.membership_config.membership().get_joint_config().len() > 1);
    let change = if wanted.is_empty() {
        return;
    } else if !unseated.is_empty() {
        ChangeMembers::AddNodes(unseated)
    } else if !unwanted.is_empty() {
        ChangeMembers::RemoveNodes(unwanted)
    } else if (is_joint || !now.voters.keys().eq(wanted.keys()))
        && wanted.keys().all(is_ready)
        && has_majority
    {
        ChangeMembers::ReplaceAllVoters(wanted.keys().copied().collect())
    } else {
        return;
    };
    if let Err(error) = raft.change_membership(change, false).await {
        tracing::debug!(%error, "a group's seats stay as they are for now");
    }
}
