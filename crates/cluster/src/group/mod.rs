//! A data group's state machine: its replica on this node, to which each committed entry adds records.

mod log;
mod reign;

use std::io;
use std::sync::Arc;

use openraft::EntryPayload;
use openraft::type_config::alias::StoredMembershipOf;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use warren_core::cluster::Watermarks;
use warren_store::{Export, NodeFolder, Replica};

pub(crate) use self::log::GroupLog;
pub(crate) use self::reign::reign;
use crate::host::folder_note;
use crate::node::{decode, encode, offload};
use crate::raft::{Building, Entry, Logs, Meta, Proposal, SeatId, Types};

/// A sync starts when so much is unwritten, once the last is over. Otherwise the host sees to it.
const UNWRITTEN_BYTES_MAX: usize = 3 << 20;

#[derive(Clone)]
pub(crate) struct Machine {
    files: Arc<NodeFolder>,
    logs: Logs,
    seat: SeatId,
    state: Arc<Mutex<State>>,
    syncing: Arc<tokio::sync::Mutex<()>>,
}

struct State {
    replica: Arc<Replica>,
    folder: String,
    mark: Mark,
    needs_tidying: bool,
}

/// What the replica stores with each group of records, by the names of its fields.
#[derive(Clone, Default, Serialize, Deserialize)]
struct Mark {
    meta: Meta,
    reign: u64,
    serial: u64,
    /// How much of the definitions its leaders had applied.
    definitions: u64,
    watermarks: Watermarks,
}

fn read_mark(bytes: Option<Vec<u8>>) -> io::Result<Mark> {
    bytes.map_or(Ok(Mark::default()), |bytes| decode(&bytes))
}

impl Machine {
    /// It waits for the disk. A founder's replica gets its `first` mark if it has none.
    pub(crate) fn open(
        (files, logs): (&Arc<NodeFolder>, &Logs),
        (seat, folder): (SeatId, String),
        first: Option<Meta>,
    ) -> Result<Self, warren_store::Error> {
        let replica = files.replica(&folder, false)?;
        let mut mark = read_mark(replica.mark()?)?;
        if let Some(meta) = first.filter(|_| mark.meta.last_log_id.is_none()) {
            mark.meta = meta;
            replica.apply(&[], encode(&mark));
            replica.sync()?;
        }
        let state = State { replica: Arc::new(replica), folder, mark, needs_tidying: true };
        Ok(Self {
            files: Arc::clone(files),
            logs: logs.clone(),
            seat,
            state: Arc::new(Mutex::new(state)),
            syncing: Arc::default(),
        })
    }

    fn replica(&self) -> Arc<Replica> {
        Arc::clone(&self.state.lock().replica)
    }

    pub(crate) fn meta(&self) -> Meta {
        self.state.lock().mark.meta.clone()
    }

    pub(crate) async fn apply(&self, entries: Vec<Entry>) -> io::Result<Vec<bool>> {
        let (counted, unwritten) = {
            let State { replica, mark, needs_tidying, .. } = &mut *self.state.lock();
            let drafts = Vec::from_iter(entries.into_iter().map(|entry| mark.apply(entry)));
            *needs_tidying = true;
            let counting = Vec::from_iter(drafts.iter().flatten().map(|draft| &draft[..]));
            (drafts.iter().map(Option::is_some).collect(), replica.apply(&counting, encode(mark)))
        };
        if unwritten > UNWRITTEN_BYTES_MAX {
            let (machine, turn) = (self.clone(), Arc::clone(&self.syncing).lock_owned().await);
            // After a failure, the host's next one fails too.
            tokio::spawn(async move {
                let _turn = turn;
                machine
                    .sync()
                    .await
                    .unwrap_or_else(|error| tracing::error!(%error, "cannot write to a replica"));
            });
        }
        Ok(counted)
    }

    pub(crate) async fn sync(&self) -> Result<(), warren_store::Error> {
        let replica = self.replica();
        self.logs.waits.offload(move || replica.sync()).await
    }

    pub(crate) async fn tidy(&self) -> Result<(), warren_store::Error> {
        if std::mem::take(&mut self.state.lock().needs_tidying) {
            let replica = self.replica();
            let tidy = async |replica: Arc<Replica>| {
                self.sync().await?;
                offload(move || replica.tidy()).await
            };
            let tidied = tidy(Arc::clone(&replica)).await;
            let mut state = self.state.lock();
            // Its files are gone if a snapshot has replaced it meanwhile.
            if Arc::ptr_eq(&state.replica, &replica) {
                state.needs_tidying |= tidied?;
            }
        }
        Ok(())
    }

    /// The replica is its own snapshot, once it is synced.
    pub(crate) async fn start_snapshot(&self) -> Building {
        let (meta, replica) = (self.meta(), self.replica());
        Box::new(move || {
            Box::pin(async move {
                offload(move || replica.sync()).await.map(|()| meta).map_err(io::Error::other)
            })
        })
    }

    pub(crate) async fn install(
        &self,
        _: &Meta,
        folder: String,
        replica: Option<Box<Replica>>,
    ) -> io::Result<()> {
        let replica = Arc::<Replica>::from(replica.ok_or(io::ErrorKind::InvalidInput)?);
        let reader = Arc::clone(&replica);
        let mark = read_mark(offload(move || reader.mark()).await.map_err(io::Error::other)?)?;
        self.logs.put(&folder_note(self.seat), &folder).await?;
        let old = std::mem::replace(
            &mut *self.state.lock(),
            State { replica, folder, mark, needs_tidying: true },
        );
        let files = Arc::clone(&self.files);
        // What stays is deleted at the next start.
        offload(move || files.remove(&old.folder)).await.ok();
        Ok(())
    }

    pub(crate) async fn export(&self) -> io::Result<Option<(Meta, Export)>> {
        let replica = self.replica();
        let (mark, export) = offload(move || replica.export()).await.map_err(io::Error::other)?;
        Ok(Some((read_mark(mark)?.meta, export)).filter(|(meta, _)| meta.last_log_id.is_some()))
    }
}

impl Mark {
    /// Returns the records that the entry adds, if it counts.
    fn apply(&mut self, Entry { log_id, payload }: Entry) -> Option<bytes::Bytes> {
        self.meta.last_log_id = Some(log_id);
        match payload {
            EntryPayload::Normal(Proposal::Begin) => {
                (self.reign, self.serial) = (log_id.index, 0);
                Some(Replica::restart().into())
            }
            EntryPayload::Normal(Proposal::Records {
                reign,
                serial,
                definitions,
                watermarks,
                frames,
            }) if (reign, serial) == (self.reign, self.serial + 1) => {
                (self.serial, self.definitions, self.watermarks) =
                    (serial, definitions, watermarks);
                Some(frames)
            }
            EntryPayload::Membership(membership) => {
                self.meta.last_membership =
                    StoredMembershipOf::<Types>::new(Some(log_id), membership);
                None
            }
            EntryPayload::Blank | EntryPayload::Normal(_) => None,
        }
    }
}
