//! The seats that this node has: opening them, and keeping their logs short.

mod disk;
mod leader;
mod plan;

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;
use warren_store::Damage;

pub(crate) use self::disk::{Waits, watch_disk};
pub(crate) use self::plan::follow_plan;
use crate::node::{Node, offload};
use crate::raft::{self, Log, Machine, Raft, SeatId, first_meta, look};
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
