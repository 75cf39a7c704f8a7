//! Keeping room on the disk, so that acks can be logged and space freed even when it is full.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU64, Ordering::Relaxed};
use std::task::{Poll, Waker};
use std::time::Duration;

use parking_lot::Mutex;

use crate::disk::{Access, Disk, File, Space};
use crate::error::{Result, is_full};
use crate::wakers::Wakers;

/// Holds nothing. It is given up, bit by bit, when another program has filled the disk.
const RESERVE_FILE: &str = "reserve";
const RESERVE_BYTES_MIN: u64 = 8 << 20;
const RESERVE_BYTES_MAX: u64 = 128 << 20;
/// Small, since whoever filled the disk may take what is left of it.
const FIRST_DRAW_BYTES: u64 = 32 << 10;
const FREE_BYTES_MIN_MAX: u64 = 128 << 20;
/// Neither the reserve nor the default for free space takes more than this part of a volume.
const VOLUME_SHARE: u64 = 16;
const RETRY_TIME: Duration = Duration::from_millis(100);

pub(crate) struct Room {
    disk: Arc<dyn Disk>,
    free_bytes_min: Option<u64>,
    reserve: Mutex<Box<dyn File>>,
    /// The reserve grows to take these.
    batch_bytes: AtomicU64,
    checkpoint_bytes: AtomicU64,
    /// How much more may be handed in, as the last review found, less what has been since.
    headroom: AtomicI64,
    /// Those who found too little. The headroom grows only under this lock.
    waiting: Mutex<Wakers>,
    is_short: AtomicBool,
    /// Only while the store is serving. A start or a stop must not hang.
    is_patient: AtomicBool,
}

/// What is kept free on a volume of this size, unless the options say otherwise.
pub fn usual_free_bytes_min(volume_bytes: u64) -> u64 {
    FREE_BYTES_MIN_MAX.min(volume_bytes / VOLUME_SHARE)
}

impl Room {
    pub(crate) fn new(disk: Arc<dyn Disk>, free_bytes_min: Option<u64>) -> io::Result<Self> {
        let reserve = match disk.open(RESERVE_FILE, Access::Write) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                disk.open(RESERVE_FILE, Access::Create)
            }
            opened => opened,
        };
        let room = Self {
            reserve: Mutex::new(reserve?),
            disk,
            free_bytes_min,
            batch_bytes: 0.into(),
            checkpoint_bytes: 0.into(),
            headroom: 0.into(),
            waiting: Mutex::default(),
            is_short: false.into(),
            is_patient: false.into(),
        };
        room.assess(room.disk.space()?, 0);
        Ok(room)
    }

    pub(crate) fn disk(&self) -> &dyn Disk {
        &*self.disk
    }

    pub(crate) fn is_short(&self) -> bool {
        self.is_short.load(Relaxed)
    }

    pub(crate) fn headroom(&self) -> u64 {
        self.headroom.load(Relaxed).try_into().unwrap_or(0)
    }

    /// Whether this much more may be handed in. If not, wakes `waker` when there is more room.
    #[inline]
    pub(crate) fn poll(&self, bytes: usize, waker: &Waker) -> Poll<()> {
        let fits = || bytes as i64 <= self.headroom.load(Relaxed);
        if fits() {
            return Poll::Ready(());
        }
        let mut waiting = self.waiting.lock();
        if fits() {
            return Poll::Ready(());
        }
        waiting.add(waker);
        Poll::Pending
    }

    #[inline]
    pub(crate) fn take(&self, bytes: usize) {
        self.headroom.fetch_sub(bytes as i64, Relaxed);
    }

    pub(crate) fn plan_for_batch(&self, bytes: u64) {
        self.batch_bytes.fetch_max(bytes, Relaxed);
    }

    pub(crate) fn forget_batches(&self) {
        self.batch_bytes.store(0, Relaxed);
    }

    pub(crate) fn plan_for_checkpoint(&self, bytes: u64) {
        self.checkpoint_bytes.store(bytes, Relaxed);
    }

    /// Repeats `work` for as long as it finds the disk full and there is reserve to give up.
    pub(crate) fn draw_on_reserve<T>(
        &self,
        mut work: impl FnMut(&dyn Disk) -> io::Result<T>,
    ) -> io::Result<T> {
        let mut step = FIRST_DRAW_BYTES;
        loop {
            let error = match work(self.disk()) {
                Err(error) if is_full(&error) => error,
                done => return done,
            };
            let reserve = self.reserve.lock();
            self.set_headroom(None);
            match reserve.len()? {
                0 => return Err(error),
                len => reserve.set_len(len.saturating_sub(step))?,
            }
            step = step.saturating_add(step / 2);
        }
    }

    /// Repeats `work` for as long as its failure may pass, if the room is patient.
    pub(crate) fn insist<T>(&self, mut work: impl FnMut() -> Result<T>) -> Result<T> {
        let mut has_warned = false;
        loop {
            match work() {
                Err(error) if error.may_pass() && self.is_patient() => {
                    if !std::mem::replace(&mut has_warned, true) {
                        tracing::warn!(%error, "storage waits until it can write");
                    }
                    std::thread::sleep(RETRY_TIME);
                }
                done => return done,
            }
        }
    }

    pub(crate) fn set_patient(&self, is_patient: bool) {
        self.is_patient.store(is_patient, Relaxed);
    }

    pub(crate) fn is_patient(&self) -> bool {
        self.is_patient.load(Relaxed)
    }

    /// Fills the reserve if there is room for it, and works out the headroom that is left after
    /// the bytes that wait to be written.
    pub(crate) fn review(&self, unwritten: impl FnOnce() -> usize) -> io::Result<()> {
        let (reserve, space) = (self.reserve.lock(), self.disk.space()?);
        // One batch may be stuck, with another behind it.
        let planned = 2 * (self.batch_bytes.load(Relaxed) + self.checkpoint_bytes.load(Relaxed));
        let wanted = planned.clamp(RESERVE_BYTES_MIN, RESERVE_BYTES_MAX);
        let (len, wanted) = (reserve.len()?, wanted.min(space.total / VOLUME_SHARE));
        let missing = wanted.saturating_sub(len);
        if len > wanted {
            reserve.set_len(wanted)?;
        }
        if missing == 0 || (space.free > missing && fill(&**reserve, len, wanted)?) {
            self.assess(Space { free: space.free - missing, ..space }, unwritten());
        } else {
            self.set_headroom(None);
        }
        Ok(())
    }

    /// For a room that keeps no reserve.
    pub(crate) fn look(&self) -> io::Result<()> {
        self.disk.space().map(|space| self.assess(space, 0))
    }

    fn assess(&self, space: Space, unwritten: usize) {
        if space.total == 0 {
            // The file system does not say. Writes that fail will.
            return self.set_headroom(Some(i64::MAX));
        }
        let usual = usual_free_bytes_min(space.total);
        let headroom = space.free.saturating_sub(self.free_bytes_min.unwrap_or(usual));
        // A shortage ends above where it starts, so that it does not flicker.
        let least = if self.is_short() { usual / 8 } else { usual / 16 };
        let left = i64::try_from(headroom).unwrap_or(i64::MAX) - unwritten as i64;
        self.set_headroom((headroom >= least).then_some(left));
    }

    /// `None` if the disk is short.
    fn set_headroom(&self, headroom: Option<i64>) {
        match (self.is_short.swap(headroom.is_none(), Relaxed), headroom) {
            (false, None) => tracing::warn!("the disk is nearly full: holding publishers"),
            (true, Some(_)) => tracing::info!("the disk has room again"),
            _ => {}
        }
        let mut waiting = self.waiting.lock();
        let before = self.headroom.swap(headroom.unwrap_or(0), Relaxed);
        if headroom > Some(before) {
            waiting.wake_all();
        }
    }
}

/// Writes zeros, since not every file system can allocate without. Returns whether they fit.
fn fill(file: &dyn File, from: u64, to: u64) -> io::Result<bool> {
    let zeros = vec![0; 256 << 10];
    for offset in (from..to).step_by(zeros.len()) {
        match file.write_at(&zeros[..zeros.len().min((to - offset) as usize)], offset) {
            Err(error) if is_full(&error) => return file.set_len(from).map(|()| false),
            written => written?,
        }
    }
    Ok(true)
}
