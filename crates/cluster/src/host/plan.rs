//! Making and deleting seats as the roster plans.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::{ROSTER_NOTE, ROUND_TIME, SEATS_NOTE, Seats, folder_note, label, open_replica, seat};
use crate::node::{Node, offload, random};
use crate::raft::{Log, Logs, SeatId};
use tokio::time::timeout;
use warren_store::{Damage, LogEdit, NodeFolder};

/// Makes and deletes seats.
pub(crate) async fn follow_plan(node: &Arc<Node>) -> Result<(), warren_store::Error> {
    let mut seats: Seats = node.logs.get(SEATS_NOTE)?.unwrap_or_default();
    let (mut roster, mut stored) = (node.roster.subscribe(), None);
    loop {
        let newest = node.newest_roster.lock().clone();
        if stored.replace(newest.0) != Some(newest.0) {
            node.logs.put(ROSTER_NOTE, &newest).await?;
        }
        let damaged = node.damaged.lock().pop_first();
        if let Some((id, damage)) = damaged {
            seats.groups.remove(&id);
            retire(node, id, &seats, Some(damage)).await?;
            continue;
        }
        let plan = roster.borrow_and_update().plan.clone();
        let planned = plan
            .seats
            .iter()
            .enumerate()
            .flat_map(|(group, it)| it.iter().map(move |seat| (seat, group)));
        let own = BTreeMap::from_iter(
            planned.filter(|it| it.0.disk == node.disk).map(|it| (it.0.id, it.1)),
        );
        for (&id, &group) in own.range(seats.last + 1..) {
            let (files, folder) =
                (Arc::clone(&node.folder), NodeFolder::folder_of(&label(Some(group)), random()));
            let note = Logs::note(&folder_note(id), &folder);
            offload(move || files.replica(&folder, true).map(drop)).await?;
            seats.groups.insert(id, group);
            seats.last = id;
            node.logs.write(vec![note, Logs::note(SEATS_NOTE, &seats)]).await?;
            seat(node, (id, Some(group), open_replica(node, id, false).await?)).await?;
        }
        let is_given_up = |&(&id, &group): &(&SeatId, &usize)| {
            let is_done = |it: crate::gossip::Leadership| {
                it.is_settled && it.voters.keys().eq(roster.borrow().seats_of(Some(group)).keys())
            };
            id <= plan.last_seat
                && !own.contains_key(&id)
                && node.leader_of(Some(group)).is_some_and(|it| is_done(it.1))
        };
        if let Some((&id, _)) = seats.groups.iter().find(is_given_up).filter(|_| node.has_lease()) {
            seats.groups.remove(&id);
            retire(node, id, &seats, None).await?;
            continue;
        }
        let lost = own.into_keys().filter(|id| !seats.groups.contains_key(id)).collect();
        node.edit_bulletin(|bulletin| bulletin.lost = lost);
        timeout(ROUND_TIME, roster.changed()).await.ok();
    }
}

pub(super) async fn retire(
    node: &Node,
    seat: SeatId,
    rest: &Seats,
    damage: Option<Damage>,
) -> Result<(), warren_store::Error> {
    let hosted = node.hosted.lock().remove(&seat);
    if let Some(hosted) = hosted {
        hosted.retired.cancel();
        hosted.raft.shutdown().await.ok();
    }
    let (files, folder) = (Arc::clone(&node.folder), node.folder_in_use(seat)?);
    if let Some((damage, folder)) = damage.zip(folder.clone()) {
        let files = Arc::clone(&files);
        let aside = offload(move || files.set_replica_aside(&folder)).await?;
        tracing::error!(%damage, aside, "a replica is damaged and set aside; the other nodes will rebuild it");
    }
    let mut edits = Log::erasure(seat);
    edits.extend([
        Logs::note(SEATS_NOTE, rest),
        LogEdit::Note { name: folder_note(seat), value: None },
    ]);
    node.logs.write(edits).await?;
    // What stays is deleted at the next start.
    offload(move || folder.iter().try_for_each(|folder| files.remove(folder))).await.ok();
    Ok(())
}
