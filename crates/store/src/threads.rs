//! Gives each part of the store its thread, and decides when it works.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};
use std::{io, mem};

use parking_lot::{Condvar, Mutex};
use warren_core::storage::{Load, Recovered, Store, StoreError};

use crate::disk::{Disk, Folder};
use crate::error::{Error, Result};
use crate::keeper::Keeper;
use crate::reader::Reader;
use crate::recovery::{self, Parts};
use crate::writer::Writer;
use crate::{Options, Shared};

/// Small enough for a volume of 300 MiB, and large enough for a terabyte of them in one folder.
pub(crate) const SEGMENT_BYTES: u64 = 8 << 20;
/// Free space is looked at this often, and after this much log.
const REVIEW_TIME: Duration = Duration::from_millis(500);
const REVIEW_BYTES: usize = 1 << 20;
/// How long the reserve stays large enough for a large batch.
const LARGE_BATCH_MEMORY_TIME: Duration = Duration::from_secs(5);
/// The keeper rests this long between rounds, and longer for each queue that holds messages.
const REST_TIME: Duration = Duration::from_millis(100);
const REST_TIME_PER_QUEUE: Duration = Duration::from_micros(5);
const READ_RETRY_TIME: Duration = Duration::from_secs(1);

type OnFailure = Box<dyn Fn() + Send + Sync>;

/// An open data folder, with the threads that serve it. Dropping it closes it.
pub struct DataFolder {
    control: Arc<Control>,
    /// The writer first: the others end after it.
    threads: Vec<JoinHandle<()>>,
}

struct Control {
    shared: Arc<Shared>,
    on_failure: OnFailure,
    progress: Mutex<Progress>,
    wrote: Condvar,
    writer_ended: Condvar,
}

#[derive(Default)]
struct Progress {
    has_written: bool,
    has_writer_ended: bool,
    failure: Option<StoreError>,
}

impl DataFolder {
    /// Creates the folder if there is none. `on_failure` is called when nothing more can be stored.
    pub fn open(
        path: &Path,
        options: Options,
        on_failure: impl Fn() + Send + Sync + 'static,
    ) -> Result<(Self, Recovered)> {
        Self::on(Arc::new(Folder::create(path)?), options, SEGMENT_BYTES, Box::new(on_failure))
    }

    pub(crate) fn on(
        disk: Arc<dyn Disk>,
        options: Options,
        segment_bytes: u64,
        on_failure: OnFailure,
    ) -> Result<(Self, Recovered)> {
        let (parts, recovered) = recovery::open(disk, options, segment_bytes)?;
        let Parts { shared, writer, keeper, reader, loads } = parts;
        shared.room.set_patient(true);
        let (progress, wrote, writer_ended) = Default::default();
        let control = Arc::new(Control { shared, on_failure, progress, wrote, writer_ended });
        let mut folder = Self { control, threads: vec![] };
        folder.spawn("log-writer", move |control| control.write(writer))?;
        folder.spawn("log-keeper", move |control| control.keep(keeper))?;
        folder.spawn("log-reader", move |_| read(reader, &loads))?;
        Ok((folder, recovered))
    }

    pub fn store(&self) -> Arc<dyn Store> {
        self.control.shared.intake.clone()
    }

    /// From now on, a write that a full disk holds up fails. For when the broker is to stop.
    pub fn give_up_waiting(&self) {
        self.control.shared.room.set_patient(false);
    }

    /// Writes what is left, and a checkpoint. The error is the one that ended the store.
    pub fn close(mut self) -> Result<(), StoreError> {
        self.stop();
        self.control.progress.lock().failure.take().map_or(Ok(()), Err)
    }

    fn stop(&mut self) {
        self.give_up_waiting();
        self.control.shared.intake.start_closing();
        let mut threads = self.threads.drain(..);
        // Each thread catches its own panic, so there is nothing to learn from joining it.
        drop(threads.next().map(JoinHandle::join));
        self.control.shared.intake.end(StoreError("it is closed".into()));
        self.control.progress.lock().has_writer_ended = true;
        self.control.wrote.notify_one();
        self.control.writer_ended.notify_one();
        threads.for_each(|thread| drop(thread.join()));
    }

    fn spawn(
        &mut self,
        name: &str,
        work: impl FnOnce(&Control) -> Result<()> + Send + 'static,
    ) -> io::Result<()> {
        let control = Arc::clone(&self.control);
        let run = move || match catch_unwind(AssertUnwindSafe(|| work(&control))) {
            Ok(Ok(())) => {}
            // What it could not write was never acknowledged.
            Ok(Err(error)) if error.may_pass() && !control.shared.room.is_patient() => {
                tracing::warn!(%error, "storage stops without writing all that it was given");
                control.shared.intake.end(StoreError(error.to_string().into()));
            }
            Ok(Err(error)) => control.fail(StoreError(error.to_string().into())),
            Err(_) => control.fail(StoreError("one of its threads panicked".into())),
        };
        self.threads.push(std::thread::Builder::new().name(name.into()).spawn(run)?);
        Ok(())
    }
}

impl Drop for DataFolder {
    fn drop(&mut self) {
        self.stop();
    }
}

impl Control {
    fn write(&self, mut writer: Writer) -> Result<()> {
        let Shared { intake, room, .. } = &*self.shared;
        let (mut reviewed, mut bytes_since) = (Instant::now(), REVIEW_BYTES);
        let mut last_large = reviewed;
        loop {
            let goes_on = intake.wait_for_work(REVIEW_TIME);
            let bytes = writer.write_batch()?;
            if !goes_on {
                return writer.finish();
            }
            bytes_since += bytes;
            if bytes >= REVIEW_BYTES {
                last_large = Instant::now();
            } else if last_large.elapsed() >= LARGE_BATCH_MEMORY_TIME {
                room.forget_batches();
            }
            if bytes_since >= REVIEW_BYTES || reviewed.elapsed() >= REVIEW_TIME {
                room.insist(|| Ok(room.review(|| intake.unwritten_bytes())?))?;
                (reviewed, bytes_since) = (Instant::now(), 0);
            }
            if bytes > 0 || room.is_short() {
                self.progress.lock().has_written = true;
                self.wrote.notify_one();
            }
        }
    }

    fn keep(&self, mut keeper: Keeper) -> Result<()> {
        let (mut has_more, mut is_held_up) = (true, false);
        loop {
            let rest = REST_TIME + REST_TIME_PER_QUEUE.mul_f64(keeper.queue_count() as f64);
            let mut progress = self.progress.lock();
            let is_idle = |it: &mut Progress| !has_more && !it.has_written && !it.has_writer_ended;
            self.wrote.wait_while(&mut progress, is_idle);
            if !has_more || is_held_up {
                self.writer_ended.wait_while_for(&mut progress, |it| !it.has_writer_ended, rest);
            }
            match (progress.has_writer_ended, &progress.failure) {
                (_, Some(_)) => return Ok(()),
                (true, None) => break,
                (false, None) => progress.has_written = false,
            }
            drop(progress);
            match keeper.tidy(&|| self.progress.lock().has_writer_ended) {
                Err(error) if error.may_pass() => {
                    if !mem::replace(&mut is_held_up, true) {
                        tracing::warn!(%error, "space cannot be won back for now");
                    }
                    has_more = true;
                }
                tidied => (has_more, is_held_up) = (tidied?, false),
            }
        }
        keeper.finish()
    }

    fn fail(&self, error: StoreError) {
        self.shared.intake.end(error.clone());
        self.progress.lock().failure.get_or_insert(error);
        (self.on_failure)();
    }
}

/// A load that the disk refuses is tried again for ever, since its messages may well be whole.
fn read(mut reader: Reader, loads: &Receiver<Load>) -> Result<(), Error> {
    let (mut failed, mut retry_at) = (vec![], Instant::now());
    loop {
        let next = match failed.is_empty() {
            true => loads.recv().map_err(RecvTimeoutError::from),
            false => loads.recv_timeout(retry_at.saturating_duration_since(Instant::now())),
        };
        if matches!(next, Err(RecvTimeoutError::Disconnected)) {
            return Ok(());
        }
        let is_due = !failed.is_empty() && retry_at <= Instant::now();
        let again = if is_due { mem::take(&mut failed) } else { vec![] };
        for load in again.into_iter().chain(next) {
            match reader.read(&load) {
                Ok(loaded) => (load.loaded)(loaded),
                Err(error) => {
                    if failed.is_empty() {
                        tracing::error!(%error, "messages cannot be read, and wait");
                        retry_at = Instant::now() + READ_RETRY_TIME;
                    }
                    failed.push(load);
                }
            }
        }
    }
}
