//! The Raft logs of all of a node's groups, and a few notes, as one series of edits in append-only
//! files. So all groups share each sync. The oldest file goes once nothing in it is needed, or has
//! been appended again.

mod files;
pub(crate) mod index;

use std::collections::btree_map::{BTreeMap, Entry};
use std::io;
use std::ops::Range;
use std::sync::Arc;

use parking_lot::Mutex;

pub(super) use self::files::PREFIX;
use self::files::{END_FILE, Survey, name};
use self::index::{Index, Item, Place};
use crate::disk::{Access, Disk, File};
use crate::error::{Damage, Result};
use crate::frame::{self, Scanner};
use crate::record::encode;
use crate::room::Room;

/// So many files may be spare, besides as much as is needed, before anything is appended again.
const SPARE_FILES_MAX: u64 = 4;
/// Zeros follow a batch that is smaller than the first, since a sync that need not lengthen its
/// file is quicker.
const SMALL_BATCH_BYTES: usize = 16 << 10;
const PADDING_BYTES: usize = 128 << 10;
const KEPT_BUFFER_BYTES_MAX: usize = 2 << 20;

pub struct RaftLogs {
    room: Arc<Room>,
    file_bytes: u64,
    /// A file is deleted only once nothing here refers to it.
    index: Mutex<Index>,
    /// `None` after a failure.
    writer: Mutex<Option<Writer>>,
}

struct Writer {
    /// Their numbers. The last is open.
    files: Range<u64>,
    file: Box<dyn File>,
    len: u64,
    padded_len: u64,
    end_file: Box<dyn File>,
    buffer: Vec<u8>,
}

#[derive(Clone)]
pub enum LogEdit {
    Append {
        log: u64,
        index: u64,
        entry: Vec<u8>,
    },
    Remove {
        log: u64,
        indexes: Range<u64>,
    },
    /// Such as a vote. `None` removes it.
    Note {
        name: String,
        value: Option<Vec<u8>>,
    },
}

impl LogEdit {
    fn item(&self) -> Item<'_> {
        match *self {
            Self::Append { log, index, ref entry } => Item::Append { log, index, entry },
            Self::Remove { log, ref indexes } => Item::Remove { log, indexes: indexes.clone() },
            Self::Note { ref name, ref value } => Item::Note { name, value: value.as_deref() },
        }
    }
}

impl RaftLogs {
    pub(super) fn open(room: &Arc<Room>, is_new: bool, file_bytes: u64) -> Result<Self> {
        let disk = room.disk();
        if is_new {
            files::create(disk)?;
        }
        let Survey { index, files, len } = files::survey(disk)?;
        let file = disk.require(&name(files.end - 1), Access::Write)?;
        file.set_len(len)?;
        // A process that was killed may have left a batch that is visible, but not yet safe.
        file.sync()?;
        let end_file = disk.require(END_FILE, Access::Write)?;
        let writer = Writer { files, file, len, padded_len: len, end_file, buffer: vec![] };
        Ok(Self {
            room: Arc::clone(room),
            file_bytes,
            index: index.into(),
            writer: Some(writer).into(),
        })
    }

    /// Whether the files in a folder have any entry, or are too damaged to tell.
    pub(super) fn are_used(room: &Room) -> Result<bool> {
        let has_any =
            |(file, len): &(String, u64)| file.starts_with(PREFIX) && file != END_FILE && *len > 0;
        let is_written = room.disk().list()?.iter().any(has_any);
        Ok(is_written && files::survey(room.disk()).map_or(true, |it| !it.index.entries.is_empty()))
    }

    /// The edits are safe when this returns. A crash leaves all of them or none.
    pub fn write(&self, edits: Vec<LogEdit>) -> Result<()> {
        let mut slot = self.writer.lock();
        let mut writer =
            slot.take().ok_or_else(|| io::Error::other("a write to the Raft logs has failed"))?;
        if writer.len >= self.file_bytes {
            writer.start_next_file(&self.room)?;
        }
        let (first_file, moved) = self.choose_first_file(&writer.files);
        let moved = self.read_frames(|_| moved)?;
        let moved = moved.iter().map(|body| postcard::from_bytes(body).map_err(io::Error::other));
        let items = moved.chain(edits.iter().map(|edit| Ok(edit.item())));
        let (mut placed, number) = (vec![], writer.files.end - 1);
        for item in items.chain([Ok(Item::End { first_file })]) {
            let item = item?;
            placed.extend(item.at((number, writer.push(&item))));
        }
        writer.flush(&self.room)?;
        files::write_end(&*writer.end_file, number, writer.len)?;

        let mut index = self.index.lock();
        placed.into_iter().for_each(|edit| index.apply(edit));
        index.live_bytes.retain(|&file, _| file >= first_file);
        drop(index);
        // One by one, so that a crash leaves no gap, in which an entry's removal could have been.
        for spent in std::mem::replace(&mut writer.files.start, first_file)..first_file {
            self.room.disk().remove(&name(spent))?;
            self.room.disk().sync()?;
        }
        *slot = Some(writer);
        Ok(())
    }

    /// The first that is needed once what is returned with it has been appended again.
    fn choose_first_file(&self, files: &Range<u64>) -> (u64, Vec<Place>) {
        let (index, open) = (self.index.lock(), files.end - 1);
        let first = index.live_bytes.iter().find(|it| *it.1 > 0).map_or(open, |it| *it.0);
        let needed = index.live_bytes.values().sum::<u64>().div_ceil(self.file_bytes);
        match open - first > 2 * needed + SPARE_FILES_MAX {
            true => (first + 1, index.places_in(first)),
            false => (first, vec![]),
        }
    }

    /// Those that it has, up to the one that reaches `bytes_max`.
    pub fn read(
        &self,
        log: u64,
        Range { start, end }: Range<u64>,
        bytes_max: usize,
    ) -> Result<Vec<Vec<u8>>> {
        let places = |index: &Index| {
            let (all, mut bytes) = (index.entries.range((log, start)..(log, end.max(start))), 0);
            let is_wanted = |(_, frame): &&Place| {
                let before = bytes;
                bytes += (frame.end - frame.start) as usize;
                before < bytes_max
            };
            all.map(|(_, place)| place).take_while(is_wanted).cloned().collect()
        };
        let entry = |body: Vec<u8>| match postcard::from_bytes(&body) {
            Ok(Item::Append { entry, .. }) => Ok(entry.into()),
            _ => Err(io::Error::other("the index of the Raft logs is wrong").into()),
        };
        self.read_frames(places)?.into_iter().map(entry).collect()
    }

    pub fn last(&self, log: u64) -> Result<Option<Vec<u8>>> {
        let last =
            self.index.lock().entries.range((log, 0)..(log, u64::MAX)).next_back().map(|it| it.0.1);
        Ok(last
            .map(|index| self.read(log, index..index + 1, usize::MAX))
            .transpose()?
            .and_then(|mut it| it.pop()))
    }

    pub fn note(&self, name: &str) -> Option<Vec<u8>> {
        self.index.lock().notes.get(name).map(|(value, _)| value.clone())
    }

    fn read_frames(&self, choose: impl FnOnce(&Index) -> Vec<Place>) -> Result<Vec<Vec<u8>>> {
        let (index, mut scanners) = (self.index.lock(), BTreeMap::<u64, Scanner>::new());
        let places = choose(&index);
        // A file that is open can be read after it is deleted.
        for &(number, _) in &places {
            if let Entry::Vacant(entry) = scanners.entry(number) {
                entry.insert(files::scan(self.room.disk(), number)?);
            }
        }
        drop(index);
        let mut bodies = vec![];
        for (number, frame) in places {
            let scanner = scanners.get_mut(&number).expect("it was opened above");
            scanner.seek(frame.clone());
            let body = scanner.next()?.and_then(|(_, body)| body);
            bodies.push(body.ok_or_else(|| Damage::at(name(number), frame.start))?.into());
        }
        Ok(bodies)
    }
}

impl Writer {
    /// Returns where its frame will be.
    fn push(&mut self, item: &Item<'_>) -> Range<u64> {
        let start = self.len + self.buffer.len() as u64;
        frame::push(&mut self.buffer, |body| encode(item, body));
        start..self.len + self.buffer.len() as u64
    }

    fn flush(&mut self, room: &Room) -> Result<()> {
        let (start, end) = (self.len, self.len + self.buffer.len() as u64);
        frame::stamp(&mut self.buffer, self.files.end - 1, start);
        if end > self.padded_len && self.buffer.len() < SMALL_BATCH_BYTES {
            self.buffer.resize(PADDING_BYTES, 0);
        }
        let write = || Ok(room.draw_on_reserve(|_| self.file.write_at(&self.buffer, start))?);
        // The kernel may go on showing bytes that it failed to store, to the next process too.
        room.insist(write)
            .and_then(|()| Ok(self.file.sync()?))
            .inspect_err(|_| drop(self.file.set_len(start)))?;
        (self.len, self.padded_len) = (end, self.padded_len.max(start + self.buffer.len() as u64));
        self.buffer.clear();
        self.buffer.shrink_to(KEPT_BUFFER_BYTES_MAX);
        Ok(())
    }

    fn start_next_file(&mut self, room: &Room) -> Result<()> {
        self.push(&Item::Seal);
        // Nothing will follow it.
        self.padded_len = u64::MAX;
        self.flush(room)?;
        let create = |disk: &dyn Disk| disk.open(&name(self.files.end), Access::Create);
        self.file = room.insist(|| Ok(room.draw_on_reserve(create)?))?;
        room.disk().sync()?;
        (self.files.end, self.len, self.padded_len) = (self.files.end + 1, 0, 0);
        Ok(())
    }
}
