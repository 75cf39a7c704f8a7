//! The data folder of a node of a cluster: the Raft logs of all its groups in one series of files, and a
//! folder for what each of those logs has added up to. `docs/storage.md` describes it.
//!
//! Nothing here has a thread of its own, and most of it waits for the disk.

mod items;
pub(crate) mod raft_logs;
mod replica;
mod transfer;
mod volume;

use std::path::Path;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use warren_core::storage::Recovered;

pub use self::raft_logs::{LogEdit, RaftLogs};
pub use self::replica::{Draft, Replica};
pub use self::transfer::{Chunk, Export, Import};
use self::volume::Directory;
pub(crate) use self::volume::Volume;
use crate::definitions::DEFINITIONS_FILE;
use crate::disk::Disk;
use crate::error::{Damage, Error, Result};
use crate::fold::CHECKPOINT_FILE;
use crate::room::Room;
use crate::segment::SegmentName;
use crate::threads::SEGMENT_BYTES;
use crate::{DataFolder, Options, format, recovery};

const ROOT: &str = "";
/// For the backlogs of the node's own queues, which end with the process.
const SCRATCH_FOLDER: &str = "scratch";
/// With a number. It is the operator's to delete.
const ASIDE_PREFIX: &str = "damaged-";

pub struct NodeFolder {
    volume: Box<dyn Volume>,
    options: Options,
    segment_bytes: u64,
    /// Of the root, which has the reserve.
    room: Arc<Room>,
    rooms: Mutex<Vec<Weak<Room>>>,
}

impl NodeFolder {
    /// Creates the folder if there is none.
    pub fn open(path: &Path, options: Options) -> Result<Self> {
        Self::on(Box::new(Directory::create(path)?), options, SEGMENT_BYTES)
    }

    #[cfg(any(test, feature = "simulation"))]
    pub fn simulated(volume: crate::SimulatedVolume, options: Options) -> Result<Self> {
        Self::on(Box::new(volume), options, 16 << 10)
    }

    fn on(volume: Box<dyn Volume>, options: Options, segment_bytes: u64) -> Result<Self> {
        let room = Arc::new(Room::new(volume.folder(ROOT)?, options.free_bytes_min)?);
        Ok(Self { volume, options, segment_bytes, room, rooms: Mutex::default() })
    }

    /// Until then it is empty or a single broker's, and stays usable as that.
    pub fn is_committed(&self) -> Result<bool> {
        let disk = self.room.disk();
        if recovery::is_new(disk)? {
            return Ok(false);
        }
        match format::verify(disk) {
            Err(Error::OfCluster) => Ok(true),
            format => format.map(|_| false),
        }
    }

    /// What a single broker has left here. Its messages stay in its log.
    pub fn legacy(&self) -> Result<Option<Recovered>> {
        let disk = self.volume.folder(ROOT)?;
        if self.is_committed()? || recovery::is_new(&*disk)? {
            return Ok(None);
        }
        recovery::open(disk, self.options.clone(), self.segment_bytes).map(|it| Some(it.1))
    }

    /// Makes it a node's for good.
    pub fn commit(&self) -> Result<()> {
        Ok(format::write_for_node(self.room.disk())?)
    }

    /// Makes a single broker's log that of a replica. After a crash it can be called again.
    pub fn move_legacy(&self, folder: &str) -> Result<()> {
        let files = self.room.disk().list()?;
        let has = |name| files.iter().any(|file| file.0 == name);
        let segments = SegmentName::among(&files).into_iter().map(|it| it.0.to_string());
        for name in segments.chain(has(CHECKPOINT_FILE).then(|| CHECKPOINT_FILE.into())) {
            self.volume.move_into(&name, folder)?;
        }
        if has(DEFINITIONS_FILE) {
            self.room.disk().remove(DEFINITIONS_FILE)?;
        }
        Ok(())
    }

    /// Empty ones, unless the folder is committed.
    pub fn raft_logs(&self) -> Result<RaftLogs> {
        let is_new = !self.is_committed()?;
        // Entries come only after the format, so these must not be taken for an unfinished start's.
        if is_new && RaftLogs::are_used(&self.room)? {
            return Err(Damage::Missing(format::FORMAT_FILE.into()).into());
        }
        RaftLogs::open(&self.room, is_new, self.segment_bytes)
    }

    /// Leaves the folder as good as empty, and returns where all that it had is now.
    pub fn set_aside(&self) -> Result<String> {
        let aside = self.next_aside()?;
        let mut files = Vec::from_iter(self.room.disk().list()?.into_iter().map(|file| file.0));
        files.retain(|name| is_ours(name) || name.starts_with(raft_logs::PREFIX));
        // Last, so that a crash leaves it damaged rather than half empty.
        for name in files.iter().map(String::as_str).chain([format::FORMAT_FILE]) {
            self.volume.move_into(name, &aside)?;
        }
        Ok(aside)
    }

    /// The same for one replica.
    pub fn set_replica_aside(&self, folder: &str) -> Result<String> {
        let aside = self.next_aside()?;
        // It may be what is missing.
        self.volume.folder(folder)?;
        self.volume.move_into(folder, &aside)?;
        Ok(aside)
    }

    fn next_aside(&self) -> Result<String> {
        let folders = self.volume.folders()?;
        let mut names = (1..).map(|number| format!("{ASIDE_PREFIX}{number}"));
        Ok(names.find(|name| !folders.contains(name)).expect("there are enough numbers"))
    }

    /// Whether so much can be stored without making the disk short.
    pub fn has_room_for(&self, bytes: u64) -> Result<bool> {
        self.room.review(|| 0)?;
        Ok(bytes <= self.room.headroom())
    }

    pub fn has_been_set_aside(&self) -> Result<bool> {
        Ok(self.volume.folders()?.iter().any(|name| name.starts_with(ASIDE_PREFIX)))
    }

    pub fn encodings(&self) -> &[&'static warren_core::Encoding] {
        &self.options.encodings
    }

    /// An empty store. `on_failure` is called when nothing more can be put there.
    pub fn scratch(&self, on_failure: impl Fn() + Send + Sync + 'static) -> Result<DataFolder> {
        self.remove(SCRATCH_FOLDER)?;
        let (disk, options) = (self.volume.folder(SCRATCH_FOLDER)?, self.options.clone());
        DataFolder::on(disk, options, self.segment_bytes, Box::new(on_failure)).map(|it| it.0)
    }

    /// Makes the folder's log if it has none, and `may_be_new`.
    pub fn replica(&self, folder: &str, may_be_new: bool) -> Result<Replica> {
        let room = self.room_in(folder)?;
        if may_be_new && !room.disk().list()?.iter().any(|file| file.0 == CHECKPOINT_FILE) {
            recovery::start_log(&room)?;
        }
        let replica =
            Replica::open(Arc::clone(&room), self.options.encodings.clone(), self.segment_bytes)?;
        room.set_patient(true);
        Ok(replica)
    }

    /// For a folder that is to be a copy of an [`Export`].
    pub fn import(&self, folder: &str) -> Result<Import> {
        self.remove(folder)?;
        Ok(Import::new(self.volume.folder(folder)?))
    }

    /// Those of Raft groups, which are named by [`Self::folder_of`].
    pub fn folders(&self) -> Result<Vec<String>> {
        Ok(self.volume.folders()?.into_iter().filter(|name| is_ours(name)).collect())
    }

    pub fn folder_of(group: &str, number: u64) -> String {
        format!("{group}.{number:016x}")
    }

    pub fn remove(&self, folder: &str) -> Result<()> {
        Ok(self.volume.remove_folder(folder)?)
    }

    /// Also fills the reserve.
    pub fn is_short(&self) -> Result<bool> {
        self.room.review(|| 0)?;
        Ok(self.room.is_short())
    }

    /// Whether a write that finds the disk full waits for room, rather than failing.
    pub fn set_patient(&self, is_patient: bool) {
        self.room.set_patient(is_patient);
        self.rooms.lock().iter().flat_map(Weak::upgrade).for_each(|it| it.set_patient(is_patient));
    }

    fn room_in(&self, folder: &str) -> Result<Arc<Room>> {
        let disk: Arc<dyn Disk> = self.volume.folder(folder)?;
        let room = Arc::new(Room::new(disk, self.options.free_bytes_min)?);
        let mut rooms = self.rooms.lock();
        rooms.retain(|room| room.strong_count() > 0);
        rooms.push(Arc::downgrade(&room));
        Ok(room)
    }
}

fn is_ours(folder: &str) -> bool {
    let is_number = |text: &str| text.len() == 16 && u64::from_str_radix(text, 16).is_ok();
    folder.rsplit_once('.').is_some_and(|(_, number)| is_number(number))
}
