//! The seats that this node has: opening them, making and deleting them as the roster plans, and
//! keeping their logs short.

mod disk;
mod leader;

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use warren_store::{Damage, LogEdit, NodeFolder};

pub(crate) use self::disk::{Waits, watch_disk};
use crate::node::{Node, offload, random};
use crate::raft::{self, Log, Logs, Machine, Raft, SeatId, first_meta, look};
use crate::{definitions, group};

pub(crate) const SEATS_NOTE: &str = "seats";
pub(crate) const ROSTER_NOTE: &str = "roster";
const ROUND_TIME: Duration = Duration::from_millis(500);
/// A log is cut after each so many bytes, to between one and two times that.
const DATA_LOG_BYTES: u64 = 8 << 20;
/// Its snapshot takes longer.
const DEFINITIONS_LOG_BYTES: u64 = 32 << 20;
/// A log may grow to so many times that for a seat that is catching up.
const CATCH_UP_FACTOR: u64 = 64;

pub(crate) struct Hosted {
    /// `None` for the definitions.
    pub(crate) group: Option<usize>,
    pub(crate) raft: Raft,
    pub(crate) machine: Machine,
    log: Log,
    retired: CancellationToken,
}

/// The seats that it has in data groups.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Seats {
    pub(crate) groups: BTreeMap<SeatId, usize>,
    /// No seat up to this one is ever made again.
    pub(crate) last: SeatId,
    /// Whether it has founded the cluster, and so the first seat of each group.
    pub(crate) is_founder: bool,
}

pub(crate) fn folder_note(seat: SeatId) -> String {
    format!("folder {seat}")
}

pub(crate) fn label(group: Option<usize>) -> String {
    group.map_or(definitions::LABEL.into(), |group| format!("group-{group}"))
}

impl Hosted {
    pub(crate) fn label(&self) -> String {
        label(self.group)
    }
}

impl Node {
    pub(crate) fn folder_in_use(
        &self,
        seat: SeatId,
    ) -> Result<Option<String>, warren_store::Error> {
        self.logs.get(&folder_note(seat))
    }
}

/// Checks all that the node has stored, before any of it can vote.
pub(crate) async fn open_machines(
    node: &Arc<Node>,
) -> Result<Vec<(SeatId, Option<usize>, Machine)>, warren_store::Error> {
    let seats: Seats = node.logs.get(SEATS_NOTE)?.unwrap_or_default();
    let mut machines =
        vec![(node.disk, None, Machine::Definitions(definitions::Machine::open(node).await?))];
    for (&seat, &group) in &seats.groups {
        let is_first = seats.is_founder && seat <= warren_core::cluster::GROUPS as u64;
        match open_replica(node, seat, is_first).await {
            Err(warren_store::Error::Damage(damage)) if node.can_rebuild(seat) => {
                drop(node.damaged.lock().insert(seat, damage))
            }
            opened => machines.push((seat, Some(group), opened?)),
        }
    }
    let in_use: Vec<_> = seats
        .groups
        .keys()
        .chain([&node.disk])
        .map(|&seat| node.folder_in_use(seat))
        .collect::<Result<_, _>>()?;
    let files = Arc::clone(&node.folder);
    offload(move || {
        let mut left_over =
            files.folders()?.into_iter().filter(|it| !in_use.contains(&Some(it.clone())));
        left_over.try_for_each(|folder| files.remove(&folder))
    })
    .await?;
    Ok(machines)
}

async fn open_replica(
    node: &Arc<Node>,
    seat: SeatId,
    is_first: bool,
) -> Result<Machine, warren_store::Error> {
    let missing = || Damage::Missing(format!("the name of the folder of seat {seat}"));
    let (host, folder) = (Arc::clone(node), node.folder_in_use(seat)?.ok_or_else(missing)?);
    let first = is_first.then(|| first_meta(seat, &node.settings.name));
    let (file, purged) = (folder.clone(), Log::purged(&node.logs, seat)?);
    let machine =
        offload(move || group::Machine::open((&host.folder, &host.logs), (seat, folder), first))
            .await?;
    match machine.meta().last_log_id < purged {
        true => Err(Damage::Within { file, cause: "its newest records are gone".into() }.into()),
        false => Ok(Machine::Group(machine)),
    }
}

pub(crate) async fn seat(
    node: &Arc<Node>,
    (seat, group, machine): (SeatId, Option<usize>, Machine),
) -> io::Result<()> {
    let log = Log::open(&node.logs, seat).map_err(io::Error::other)?;
    let raft = raft::start(node, seat, log.clone(), machine.clone()).await?;
    if look(&raft, |metrics| metrics.membership_config.voter_ids().eq([seat])) {
        raft.trigger().elect(false).await.map_err(io::Error::other)?;
    }
    let hosted = Arc::new(Hosted { group, raft, machine, log, retired: CancellationToken::new() });
    node.hosted.lock().insert(seat, Arc::clone(&hosted));
    let (host, retired) = (Arc::clone(node), hosted.retired.clone());
    node.spawn(async move {
        let work = async {
            tokio::try_join!(leader::lead_when_elected(&host, &hosted), keep(&host, &hosted))
        };
        // The work of a retired seat fails, since its Raft has shut down.
        if let Some(Err(error)) = retired.run_until_cancelled(work).await
            && !retired.is_cancelled()
        {
            host.fail_in(seat, error);
        }
    });
    Ok(())
}

/// Tidies a seat's replica, and cuts its log.
async fn keep(
    node: &Node,
    Hosted { group, raft, machine, log, .. }: &Hosted,
) -> Result<(), warren_store::Error> {
    let step = if group.is_some() { DATA_LOG_BYTES } else { DEFINITIONS_LOG_BYTES };
    // The first step is short, since the last process may have left most of one.
    let (mut saved_at, mut cut_at, mut bytes) = (None, 0, 0);
    loop {
        sleep(ROUND_TIME).await;
        look(raft, |metrics| metrics.running_state.clone()).map_err(io::Error::other)?;
        if let Machine::Group(machine) = machine {
            machine.tidy().await?;
        }
        if std::mem::replace(&mut bytes, log.appended_bytes()) == bytes {
            log.lighten();
        }
        if bytes < saved_at.map_or(step / 8, |at| at + step) {
            continue;
        }
        let is_awaited = |index| {
            let now = look(raft, |metrics| raft::leadership(metrics, index));
            now.behind
                .iter()
                .filter_map(|it| now.voters.get(it).or(now.learners.get(it)))
                .any(|it| node.peers.is_reached(it))
        };
        let saved = look(raft, |metrics| metrics.snapshot.map(|it| it.index));
        if let Some(index) =
            saved.filter(|&it| bytes - cut_at > CATCH_UP_FACTOR * step || !is_awaited(it))
        {
            raft.trigger().purge_log(index).await.ok();
            cut_at = bytes;
        }
        raft.trigger().snapshot().await.ok();
        saved_at = Some(bytes);
    }
}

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

async fn retire(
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
