//! A disk in memory that can lose power, run full and fail.

#![cfg_attr(not(test), expect(dead_code, reason = "a cluster's simulation uses only a part"))]

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::sync::Arc;

use fastrand::Rng;
use parking_lot::{Mutex, MutexGuard};

use crate::disk::{Access, Disk, File, Space};
use crate::error::Result;
use crate::node::Volume;

/// A write reaches the disk in pieces of this size, each whole or not at all.
const SECTOR: usize = 512;
/// The reserve, and the free space to keep, are 64 KiB each.
pub(crate) const VOLUME_BYTES: u64 = 1 << 20;

#[derive(Clone, Default)]
pub(crate) struct SimulatedDisk(Arc<Mutex<State>>);

#[derive(Default)]
pub(crate) struct State {
    inodes: Vec<Inode>,
    names: Names,
    synced_names: Names,
    unsynced_names: Vec<Vec<(String, Option<usize>)>>,
    /// Every call fails once this many more changes or syncs have been asked for.
    pub(crate) life: Option<usize>,
    /// The name of the file that the last of them was for.
    pub(crate) died_at: String,
    /// Less what other programs take.
    pub(crate) capacity: u64,
    /// Syncs of files whose names end so do nothing.
    pub(crate) skips_syncs_of: Option<&'static str>,
    /// The next sync of such a file fails, and the one after claims success, as on Linux.
    pub(crate) fails_sync_of: Option<&'static str>,
    pub(crate) fails_reads: bool,
    pub(crate) bytes_read: u64,
}

type Names = BTreeMap<String, usize>;

#[derive(Default)]
struct Inode {
    bytes: Vec<u8>,
    synced: Vec<u8>,
    unsynced: Vec<Change>,
}

enum Change {
    Write(usize, Vec<u8>),
    Resize(usize),
}

fn write(bytes: &mut Vec<u8>, offset: usize, data: &[u8]) {
    if bytes.len() < offset + data.len() {
        resize(bytes, offset + data.len());
    }
    bytes[offset..][..data.len()].copy_from_slice(data);
}

/// `Vec::resize` is slow in a debug build.
fn resize(bytes: &mut Vec<u8>, len: usize) {
    bytes.truncate(len);
    bytes.extend_from_slice(&vec![0; len - bytes.len()]);
}

impl Change {
    fn apply(&self, bytes: &mut Vec<u8>) {
        match self {
            Self::Write(offset, data) => write(bytes, *offset, data),
            Self::Resize(len) => resize(bytes, *len),
        }
    }

    /// Applies any of a write's sectors. The file may grow although they are lost.
    fn apply_torn(&self, bytes: &mut Vec<u8>, rng: &mut Rng) {
        let Self::Write(start, data) = self else { return self.apply(bytes) };
        let mut done = 0;
        while done < data.len() {
            let piece = &data[done..data.len().min(done + SECTOR - (start + done) % SECTOR)];
            match rng.u8(0..8) {
                0 => {}
                1 => resize(bytes, bytes.len().max(start + done + rng.usize(0..=piece.len()))),
                _ => write(bytes, start + done, piece),
            }
            done += piece.len();
        }
    }
}

impl State {
    fn check_alive(&self) -> io::Result<()> {
        if self.life == Some(0) { Err(io::Error::other("the machine is down")) } else { Ok(()) }
    }

    fn spend_life(&mut self, name: &str) -> io::Result<()> {
        self.check_alive()?;
        self.life = self.life.map(|life| life - 1);
        self.died_at = name.into();
        self.check_alive()
    }

    fn rename(&mut self, edits: Vec<(String, Option<usize>)>) {
        edit_names(&mut self.names, &edits);
        self.unsynced_names.push(edits);
    }

    pub(crate) fn used(&self) -> u64 {
        self.names.values().map(|&inode| self.inodes[inode].bytes.len() as u64).sum()
    }

    fn inode(&self, name: &str) -> io::Result<usize> {
        Ok(*self.names.get(name).ok_or(ErrorKind::NotFound)?)
    }

    fn change(&mut self, inode: usize, change: Change) {
        change.apply(&mut self.inodes[inode].bytes);
        self.inodes[inode].unsynced.push(change);
    }
}

fn edit_names(names: &mut Names, edits: &[(String, Option<usize>)]) {
    for (name, inode) in edits {
        match inode {
            Some(inode) => names.insert(name.clone(), *inode),
            None => names.remove(name),
        };
    }
}

impl SimulatedDisk {
    pub(crate) fn new(capacity: u64) -> Self {
        Self(Arc::new(Mutex::new(State { capacity, ..State::default() })))
    }

    pub(crate) fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock()
    }

    /// Of what was not synced, any part survives.
    pub(crate) fn cut_power(&self, rng: &mut Rng) {
        let state = &mut *self.state();
        let percent_kept = [0, 50, 50, 90][rng.usize(..4)];
        for edits in state.unsynced_names.drain(..) {
            if rng.u8(0..100) < percent_kept {
                edit_names(&mut state.synced_names, &edits);
            }
        }
        state.names.clone_from(&state.synced_names);
        for (number, inode) in state.inodes.iter_mut().enumerate() {
            if !state.names.values().any(|&named| named == number) {
                *inode = Inode::default();
            }
            for change in inode.unsynced.drain(..) {
                match (rng.u8(0..100) < percent_kept, rng.bool()) {
                    (true, true) => change.apply(&mut inode.synced),
                    (true, false) => change.apply_torn(&mut inode.synced, rng),
                    (false, _) => {}
                }
            }
            inode.bytes.clone_from(&inode.synced);
        }
    }

    pub(crate) fn files(&self) -> BTreeMap<String, Vec<u8>> {
        let state = self.state();
        let file =
            |(name, &inode): (&String, &usize)| (name.clone(), state.inodes[inode].bytes.clone());
        state.names.iter().map(file).collect()
    }

    pub(crate) fn with_files(files: &BTreeMap<String, Vec<u8>>, capacity: u64) -> Self {
        let disk = Self::new(capacity);
        files.iter().for_each(|(name, bytes)| disk.replace(name, bytes).expect("they fit"));
        disk
    }

    pub(crate) fn flip(&self, name: &str, offset: usize) {
        let mut state = self.state();
        let inode = state.inode(name).expect("it is there");
        let flipped = state.inodes[inode].bytes[offset] ^ 0x10;
        state.change(inode, Change::Write(offset, vec![flipped]));
    }
}

impl Disk for SimulatedDisk {
    fn open(&self, name: &str, access: Access) -> io::Result<Box<dyn File>> {
        let mut state = self.state();
        state.check_alive()?;
        if access == Access::Create {
            state.spend_life(name)?;
            if let Ok(inode) = state.inode(name) {
                state.change(inode, Change::Resize(0));
            } else {
                state.inodes.push(Inode::default());
                let inode = state.inodes.len() - 1;
                state.rename(vec![(name.into(), Some(inode))]);
            }
        }
        Ok(Box::new(SimulatedFile {
            disk: self.clone(),
            name: name.into(),
            inode: state.inode(name)?,
        }))
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        let mut state = self.state();
        state.spend_life(to)?;
        let inode = state.inode(from)?;
        state.rename(vec![(from.into(), None), (to.into(), Some(inode))]);
        Ok(())
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        let mut state = self.state();
        state.spend_life(name)?;
        state.inode(name)?;
        state.rename(vec![(name.into(), None)]);
        Ok(())
    }

    fn list(&self) -> io::Result<Vec<(String, u64)>> {
        let state = self.state();
        state.check_alive()?;
        let len = |inode: usize| state.inodes[inode].bytes.len() as u64;
        Ok(state.names.iter().map(|(name, &inode)| (name.clone(), len(inode))).collect())
    }

    fn sync(&self) -> io::Result<()> {
        let state = &mut *self.state();
        state.spend_life(".")?;
        if state.skips_syncs_of != Some(".") {
            state.synced_names.clone_from(&state.names);
            state.unsynced_names.clear();
        }
        Ok(())
    }

    fn space(&self) -> io::Result<Space> {
        let state = self.state();
        state.check_alive()?;
        Ok(Space { free: state.capacity.saturating_sub(state.used()), total: VOLUME_BYTES })
    }
}

struct SimulatedFile {
    disk: SimulatedDisk,
    name: String,
    inode: usize,
}

impl File for SimulatedFile {
    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        let mut state = self.disk.state();
        state.check_alive()?;
        if state.fails_reads {
            return Err(io::Error::other("the cable is loose"));
        }
        state.bytes_read += buffer.len() as u64;
        let bytes =
            state.inodes[self.inode].bytes.get(offset as usize..offset as usize + buffer.len());
        buffer.copy_from_slice(bytes.ok_or(ErrorKind::UnexpectedEof)?);
        Ok(())
    }

    fn write_at(&self, bytes: &[u8], offset: u64) -> io::Result<()> {
        let mut state = self.disk.state();
        state.spend_life(&self.name)?;
        let len = state.inodes[self.inode].bytes.len() as u64;
        let room = (len + state.capacity.saturating_sub(state.used())).saturating_sub(offset);
        let fitting = &bytes[..bytes.len().min(room as usize)];
        state.change(self.inode, Change::Write(offset as usize, fitting.into()));
        if fitting.len() < bytes.len() { Err(ErrorKind::StorageFull.into()) } else { Ok(()) }
    }

    fn len(&self) -> io::Result<u64> {
        let state = self.disk.state();
        state.check_alive()?;
        Ok(state.inodes[self.inode].bytes.len() as u64)
    }

    fn set_len(&self, len: u64) -> io::Result<()> {
        let mut state = self.disk.state();
        state.spend_life(&self.name)?;
        state.change(self.inode, Change::Resize(len as usize));
        Ok(())
    }

    fn sync(&self) -> io::Result<()> {
        let state = &mut *self.disk.state();
        state.spend_life(&self.name)?;
        let Inode { synced, unsynced, .. } = &mut state.inodes[self.inode];
        if state.fails_sync_of.take_if(|end| self.name.ends_with(*end)).is_some() {
            unsynced.clear();
            return Err(io::Error::other("the disk is on fire"));
        }
        if !state.skips_syncs_of.is_some_and(|end| self.name.ends_with(end)) {
            unsynced.drain(..).for_each(|change| change.apply(synced));
        }
        Ok(())
    }
}

/// The folders of one node of a cluster. One that is made or removed is so at once for good.
#[derive(Clone, Default)]
pub struct SimulatedVolume(Arc<Mutex<BTreeMap<String, SimulatedDisk>>>);

impl SimulatedVolume {
    /// Of its own folder, so many more calls that change anything succeed.
    #[cfg(test)]
    pub(crate) fn fail_after(&self, calls: usize) {
        self.0.lock()[""].state().life = Some(calls);
    }

    /// Returns what the next process finds. Whatever still works on this one has no effect on that.
    pub fn after_power_cut(&self, seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        let survivor = |(name, disk): (&String, &SimulatedDisk)| {
            let doomed = SimulatedDisk(Arc::new(Mutex::new(std::mem::take(&mut *disk.state()))));
            disk.state().life = Some(0);
            doomed.state().life = None;
            doomed.cut_power(&mut rng);
            (name.clone(), doomed)
        };
        Self(Arc::new(Mutex::new(self.0.lock().iter().map(survivor).collect())))
    }
}

impl Volume for SimulatedVolume {
    fn folder(&self, name: &str) -> Result<Arc<dyn Disk>> {
        let mut folders = self.0.lock();
        let disk = folders.entry(name.into()).or_insert_with(|| SimulatedDisk::new(1 << 30));
        Ok(Arc::new(disk.clone()))
    }

    fn folders(&self) -> io::Result<Vec<String>> {
        Ok(self.0.lock().keys().filter(|name| !name.is_empty()).cloned().collect())
    }

    fn remove_folder(&self, name: &str) -> io::Result<()> {
        self.0.lock().remove(name);
        Ok(())
    }

    fn move_into(&self, _: &str, _: &str) -> io::Result<()> {
        Err(ErrorKind::Unsupported.into())
    }
}
