//! Starting a node, and stopping it.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::watch;
use tokio::time::timeout;
use warren_core::{Broker, Limits};
use warren_store::{Damage, Error, NodeFolder};

use crate::calls::Caller;
use crate::gossip::Bulletin;
use crate::host::{self, ROSTER_NOTE, SEATS_NOTE, Seats};
use crate::node::{Node, offload, random};
use crate::raft::{Logs, Machine, Proposal, SeatId};
use crate::roster::RosterChange;
use crate::{Cluster, Network, Settings, calls, founding, gossip, member};

pub(crate) const IDENTITY_NOTE: &str = "identity";
/// For each of the steps with which a node leaves in good order.
const FAREWELL_TIME_MAX: Duration = Duration::from_millis(1500);

#[derive(Serialize, Deserialize)]
pub(crate) struct Identity {
    pub(crate) name: String,
    pub(crate) disk: SeatId,
    pub(crate) cluster: u64,
}

#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error(transparent)]
    Store(#[from] Error),
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error(transparent)]
    Definitions(#[from] warren_core::Error),
    #[error("it belongs to the node {0:?}")]
    OtherName(String),
    #[error(
        "it has a single broker's data, and the cluster has been founded without that; give this node an empty folder"
    )]
    HasData,
    #[error("only one node can bring data to a new cluster, and these have some: {}", .0.join(", "))]
    SeveralHaveData(Vec<String>),
}

type Machines = Vec<(SeatId, Option<usize>, Machine)>;

impl Cluster {
    /// Returns once the folder is checked, and finds the others meanwhile. A damaged folder is set
    /// aside, if there are peers to rebuild it from.
    pub async fn start(
        settings: Settings,
        folder: NodeFolder,
        limits: Limits,
        network: Box<dyn Network>,
    ) -> Result<Self, StartError> {
        let (settings, folder, network) =
            (Arc::new(settings), Arc::new(folder), Arc::from(network));
        let (node, machines) = match open(&settings, &folder, limits, &network).await {
            Err(StartError::Store(Error::Damage(damage)))
                if !settings.peers.is_empty() && folder.is_committed()? =>
            {
                let aside = folder.set_aside()?;
                tracing::error!(%damage, aside, "the data is damaged and set aside; the other nodes will rebuild it");
                open(&settings, &folder, limits, &network).await?
            }
            opened => opened?,
        };
        let legacy = folder.legacy()?;
        folder.set_patient(true);
        node.spawn(calls::listen(Arc::clone(&node)));
        node.spawn(gossip::spread(Arc::clone(&node)));
        let host = Arc::clone(&node);
        node.spawn(async move {
            run(&host, machines, legacy).await.unwrap_or_else(|error| host.fail(error));
        });
        Ok(Self(node))
    }

    /// Its clients should be gone. It first hands its groups to others, as far as that is quick.
    pub async fn stop(&self) -> Result<(), Error> {
        let node = &self.0;
        node.folder.set_patient(false);
        let home = node.bulletin.borrow().home.filter(|_| node.failure.get().is_none());
        node.edit_bulletin(|bulletin| bulletin.is_leaving = true);
        if let Some(home) = home {
            timeout(FAREWELL_TIME_MAX, node.core().agenda.flush()).await.ok();
            let has_heirs =
                || node.bulletins().values().any(|it| it.home.is_some() && !it.is_leaving);
            let is_relieved =
                || (node.bulletin.borrow().leads.is_empty() || !has_heirs()).then_some(());
            timeout(FAREWELL_TIME_MAX, node.until(is_relieved)).await.ok();
            let leave = async {
                while has_heirs()
                    && node
                        .propose(
                            &mut Caller::default(),
                            Proposal::Roster(RosterChange::PutOut(home)),
                        )
                        .await
                        .is_none()
                {
                    tokio::time::sleep(Duration::from_millis(25)).await;
                }
            };
            timeout(FAREWELL_TIME_MAX, leave).await.ok();
        }
        node.stopping.cancel();
        node.tasks.close();
        node.tasks.wait().await;
        node.broker.withdraw();
        let hosted = std::mem::take(&mut *node.hosted.lock());
        for hosted in hosted.values() {
            timeout(FAREWELL_TIME_MAX, hosted.raft.shutdown()).await.ok();
            if let Machine::Group(machine) = &hosted.machine {
                machine.sync().await?;
            }
        }
        node.scratch.lock().take();
        Ok(())
    }
}

/// A node that is in no cluster yet has no machines.
async fn open(
    settings: &Arc<Settings>,
    folder: &Arc<NodeFolder>,
    limits: Limits,
    network: &Arc<dyn Network>,
) -> Result<(Arc<Node>, Option<Machines>), StartError> {
    let (logs, write_logs) = Logs::new(folder.raft_logs()?);
    let identity = match logs.get::<Identity>(IDENTITY_NOTE)? {
        Some(identity) if identity.name != settings.name => {
            return Err(StartError::OtherName(identity.name));
        }
        None if folder.is_committed()? => {
            return Err(Error::from(Damage::Missing("the node's identity".into())).into());
        }
        identity => identity,
    };
    // The seats of data groups are counted from 1.
    let disk = identity.as_ref().map_or_else(|| random() | 1 << 63, |identity| identity.disk);
    let (failures, mut failure) = watch::channel(());
    let scratch = folder.scratch(move || failures.send_replace(()))?;
    let broker =
        Broker::for_cluster(limits, scratch.store(), folder.encodings(), (settings.clock)());
    let bulletin = Bulletin {
        disk,
        address: settings.address.clone(),
        cluster: identity.as_ref().map(|it| it.cluster),
        ..Bulletin::default()
    };
    let node = Arc::new(Node {
        settings: Arc::clone(settings),
        broker,
        network: Arc::clone(network),
        folder: Arc::clone(folder),
        scratch: Some(scratch).into(),
        newest_roster: Mutex::new(logs.get(ROSTER_NOTE)?.unwrap_or_default()),
        logs,
        disk,
        bulletin: watch::Sender::new(bulletin),
        peers: Default::default(),
        roster: Default::default(),
        applied: Default::default(),
        applying: Default::default(),
        decisions: Default::default(),
        hosted: Default::default(),
        damaged: Default::default(),
        doors: Default::default(),
        thrones: Default::default(),
        in_use: Default::default(),
        is_replacing: Default::default(),
        is_open: Default::default(),
        answerer: Default::default(),
        figures: Default::default(),
        changed: Default::default(),
        failure: Default::default(),
        tasks: Default::default(),
        stopping: Default::default(),
    });
    let machines = match identity {
        Some(_) => Some(open_machines(&node).await?),
        None => None,
    };
    // Not among its tasks: Raft needs its logs until it has shut down.
    let host = Arc::downgrade(&node);
    tokio::spawn(async move {
        let reason = tokio::select! {
            Err(error) = write_logs => error.to_string(),
            Ok(()) = failure.changed() => "the store of its own queues has failed".into(),
            else => return,
        };
        host.upgrade().inspect(|node| node.fail(reason));
    });
    Ok((node, machines))
}

async fn open_machines(node: &Arc<Node>) -> Result<Machines, Error> {
    let seats: Seats = node.logs.get(SEATS_NOTE)?.unwrap_or_default();
    let first = seats.groups.iter().find(|(_, group)| **group == 0).filter(|_| seats.is_founder);
    if let Some(folder) = first.map(|(&seat, _)| node.folder_in_use(seat)).transpose()?.flatten() {
        let files = Arc::clone(&node.folder);
        offload(move || files.move_legacy(&folder)).await?;
    }
    host::open_machines(node).await
}

async fn run(
    node: &Arc<Node>,
    machines: Option<Machines>,
    legacy: Option<warren_core::storage::Recovered>,
) -> Result<(), StartError> {
    let machines = match machines {
        Some(machines) => machines,
        None => {
            let cluster =
                founding::find_cluster(node, legacy, !node.folder.has_been_set_aside()?).await?;
            node.edit_bulletin(|bulletin| {
                (bulletin.cluster, bulletin.candidacy) = (Some(cluster), None)
            });
            open_machines(node).await?
        }
    };
    for machine in machines {
        host::seat(node, machine).await?;
    }
    node.spawn(host::watch_disk(Arc::clone(node)));
    node.spawn(member::take_part(Arc::clone(node)));
    node.spawn(crate::figures::keep_figures_fresh(Arc::clone(node)));
    Ok(host::follow_plan(node).await?)
}
