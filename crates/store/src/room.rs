//! Keeping room on the disk, so that acks can be logged and space freed even when it is full.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;

use crate::disk::{Access, Disk, File};
use crate::error::{Result, is_full};
use crate::{Notice, Notify};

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
    notify: Notify,
    reserve: Mutex<Box<dyn File>>,
    reserve_bytes: AtomicU64,
    /// Changes only while the reserve is locked.
    is_short: AtomicBool,
    /// Only while the store is serving. A start or a stop must not hang.
    is_patient: AtomicBool,
}

impl Room {
    pub(crate) fn new(
        disk: Arc<dyn Disk>,
        free_bytes_min: Option<u64>,
        notify: Notify,
    ) -> io::Result<Self> {
        let reserve = match disk.open(RESERVE_FILE, Access::Write) {
            Err(it) if it.kind() == io::ErrorKind::NotFound => {
                disk.open(RESERVE_FILE, Access::Create)
            }
            opened => opened,
        };
        Ok(Self {
            reserve: Mutex::new(reserve?),
            disk,
            free_bytes_min,
            notify,
            reserve_bytes: RESERVE_BYTES_MIN.into(),
            is_short: false.into(),
            is_patient: false.into(),
        })
    }

    pub(crate) fn disk(&self) -> &dyn Disk {
        &*self.disk
    }

    pub(crate) fn is_short(&self) -> bool {
        self.is_short.load(Relaxed)
    }

    /// Has the reserve grow to take a write of this size, and one that waits behind it.
    pub(crate) fn expect(&self, bytes: u64) {
        self.reserve_bytes.fetch_max(RESERVE_BYTES_MAX.min(2 * bytes), Relaxed);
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
            self.set_short(true);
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
                Err(error) if error.is_passing() && self.is_patient() => {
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

    /// Fills the reserve if there is room for it, and decides whether the disk is short.
    pub(crate) fn review(&self) -> io::Result<()> {
        let (reserve, space) = (self.reserve.lock(), self.disk.space()?);
        let share = space.total / VOLUME_SHARE;
        let (len, wanted) = (reserve.len()?, self.reserve_bytes.load(Relaxed).min(share));
        let missing = wanted.saturating_sub(len);
        let is_filled = if missing == 0 {
            if len > wanted {
                reserve.set_len(wanted)?;
            }
            true
        } else {
            space.free > missing && fill(&**reserve, len, wanted)?
        };
        let free_min = self.free_bytes_min.unwrap_or(FREE_BYTES_MIN_MAX.min(share));
        // A shortage ends above where it starts, so that it does not flicker.
        let margin = if self.is_short() { free_min / 8 } else { 0 };
        self.set_short(!is_filled || space.free < free_min.saturating_add(margin + missing));
        Ok(())
    }

    fn set_short(&self, is_short: bool) {
        if self.is_short.swap(is_short, Relaxed) != is_short {
            match is_short {
                true => tracing::warn!("the disk is nearly full: holding publishers"),
                false => tracing::info!("the disk has room again"),
            }
            (self.notify)(Notice::DiskShort(is_short));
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
