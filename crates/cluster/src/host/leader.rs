//! What a seat does while it leads its group.

use std::io;
use std::panic::AssertUnwindSafe;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use openraft::ServerState;
use openraft::async_runtime::WatchReceiver;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::Hosted;
use crate::gossip::{INTERVAL, Leadership};
use crate::node::Node;
use crate::raft::{Machine, SeatId, is_in_charge, leadership, look, reseat};
use crate::roster::Duty;
use crate::{group, steward};

/// A leader that no majority has answered for so long stops acting as one.
const QUORUM_SILENCE_MAX: Duration = Duration::from_secs(2);
/// How long a site may take to finish, and then its successor to be elected.
const HANDOVER_TIME_MAX: Duration = Duration::from_secs(1);
const RETRY_DELAY: Duration = Duration::from_millis(20);

pub(super) async fn lead_when_elected(
    node: &Arc<Node>,
    hosted: &Hosted,
) -> Result<(), warren_store::Error> {
    let mut role = hosted.raft.server_metrics();
    loop {
        while role.borrow_watched().state != ServerState::Leader {
            if role.changed().await.is_err() {
                let cause = look(&hosted.raft, |it| it.running_state.clone()).err();
                let cause = cause.map(|it| format!(": {it}")).unwrap_or_default();
                return Err(io::Error::other(format!(
                    "Raft has stopped in {}{cause}",
                    hosted.label()
                ))
                .into());
            }
        }
        let Some(term) = look(&hosted.raft, |it| {
            is_in_charge(it, QUORUM_SILENCE_MAX).then_some(it.current_term)
        }) else {
            sleep(RETRY_DELAY).await;
            continue;
        };
        let (claim, abdication) = (Claim(node, hosted.group), CancellationToken::new());
        let deposed = async {
            while look(&hosted.raft, |it| {
                it.current_term == term && is_in_charge(it, QUORUM_SILENCE_MAX)
            }) {
                timeout(INTERVAL, role.changed()).await.ok();
            }
        };
        let work = async {
            let mut serving = pin!(serve(node, hosted, &abdication));
            let heir = tokio::select! {
                heir = oversee(node, hosted) => heir,
                served = &mut serving => return served.map(|()| None),
            };
            abdication.cancel();
            timeout(HANDOVER_TIME_MAX, serving).await.unwrap_or(Ok(())).map(|()| Some(heir))
        };
        let heir = tokio::select! { heir = work => heir?, () = deposed => None };
        drop(claim);
        if let Some(heir) = heir {
            hosted.raft.trigger().transfer_leader(heir).await.ok();
            timeout(HANDOVER_TIME_MAX, role.changed()).await.ok();
        }
    }
}

/// Takes this node's claim to lead a group out of its bulletin.
struct Claim<'a>(&'a Node, Option<usize>);

impl Drop for Claim<'_> {
    fn drop(&mut self) {
        self.0.edit_bulletin(|bulletin| _ = bulletin.leads.remove(&self.1));
    }
}

/// Ends after the abdication, or with an error.
async fn serve(
    node: &Arc<Node>,
    hosted: &Hosted,
    abdication: &CancellationToken,
) -> Result<(), warren_store::Error> {
    let (Some(group), Machine::Group(machine)) = (hosted.group, &hosted.machine) else {
        abdication.run_until_cancelled(steward::steward(node)).await;
        return Ok(());
    };
    let home = || node.bulletin.borrow().home;
    while let Some(during) = abdication.run_until_cancelled(node.until(home)).await {
        let reign = group::reign(node, (group, &hosted.raft, machine), abdication.clone());
        tokio::select! {
            // The next reign starts from the log, so a panic costs no more than a change of leader.
            ended = AssertUnwindSafe(reign).catch_unwind() => ended.unwrap_or(Ok(()))?,
            () = node.until(|| (home() != Some(during)).then_some(())) => {}
        }
        if abdication.is_cancelled() {
            break;
        }
        sleep(RETRY_DELAY).await;
    }
    Ok(())
}

/// Tells the others of the group and sees to its seats, until another seat should lead it.
async fn oversee(node: &Node, Hosted { group, raft, .. }: &Hosted) -> SeatId {
    let (mut changed, mut goal, mut goal_since) = (node.changed.subscribe(), 0, Instant::now());
    loop {
        // A seat keeps up if it has what was committed a round ago.
        let (now, committed) =
            look(raft, |it| (leadership(it, goal), it.last_applied.map_or(0, |it| it.index)));
        if goal_since.elapsed() >= INTERVAL || goal == 0 {
            (goal, goal_since) = (committed, Instant::now());
        }
        node.edit_bulletin(|bulletin| _ = bulletin.leads.insert(*group, now.clone()));
        let wanted = node.roster().seats_of(*group);
        // Without a lease its roster may be an old one.
        if node.has_lease() || group.is_none() {
            timeout(
                QUORUM_SILENCE_MAX,
                reseat(raft, &now, &wanted, |name| {
                    *name == node.settings.name || node.peers.is_reached(name)
                }),
            )
            .await
            .ok();
        }
        let is_at_rest = now.is_settled && now.voters == wanted;
        if let Some(heir) = heir(node, (*group, *raft.node_id()), &now) {
            return heir;
        }
        timeout(if is_at_rest { 2 * INTERVAL } else { 2 * RETRY_DELAY }, changed.changed())
            .await
            .ok();
    }
}

/// The voter that should lead instead: the first in the plan that is fit to.
fn heir(node: &Node, (group, own): (Option<usize>, SeatId), now: &Leadership) -> Option<SeatId> {
    let (roster, bulletins) = (node.roster(), node.bulletins());
    let is_fit = |seat: &SeatId| {
        let is_on_duty = |name| roster.members.get(name).is_some_and(|it| it.duty == Duty::Full);
        let is_there = |name| {
            bulletins
                .get(name)
                .is_some_and(|it| it.home.is_some() && !it.is_leaving && !it.is_stalled)
        };
        now.voters.get(seat).is_some_and(|name| is_on_duty(name) && is_there(name))
            && (*seat == own || !now.behind.contains(seat))
    };
    let planned = group.and_then(|group| roster.plan.seats.get(group));
    let planned = planned.into_iter().flatten().map(|seat| seat.id).filter(|_| node.has_lease());
    planned.chain([own]).chain(now.voters.keys().copied()).find(is_fit).filter(|&seat| seat != own)
}
