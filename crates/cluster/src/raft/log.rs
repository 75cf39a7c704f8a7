//! Raft's logs, in the node's one store for them. Whatever gathers during one sync, of any group,
//! shares the next.

use std::collections::VecDeque;
use std::fmt::Debug;
use std::io;
use std::ops::{Bound, Range, RangeBounds};
use std::sync::Arc;

use openraft::storage::{IOFlushed, RaftLogStorage};
use openraft::type_config::alias::VoteOf;
use openraft::{EntryPayload, LogState, RaftLogReader};
use parking_lot::Mutex;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::sync::{mpsc, oneshot};
use warren_store::{LogEdit, RaftLogs};

use super::{Entry, LogId, SeatId, Types};
use crate::host::Waits;
use crate::node::{decode, encode, encode_with_room, offload};

/// What a follower is sent at once ends with the entry that reaches this.
const READ_BYTES_MAX: usize = 1 << 20;
/// Of a log's newest entries, so much stays in memory after it is stored.
const TAIL_BYTES_MAX: usize = 4 << 20;
/// What an entry counts as besides its proposal.
const ENTRY_BYTES: usize = 512;

#[derive(Clone)]
pub(crate) struct Logs {
    store: Arc<RaftLogs>,
    jobs: mpsc::UnboundedSender<Job>,
    pub(crate) waits: Arc<Waits>,
}

struct Job {
    /// Called on the thread that writes, which so does the encoding too.
    edits: Box<dyn FnOnce() -> Vec<LogEdit> + Send>,
    done: Box<dyn FnOnce(io::Result<()>) + Send>,
}

impl Logs {
    /// Nothing is written unless the future runs. It ends with the error that has ended the store.
    pub(crate) fn new(
        store: RaftLogs,
    ) -> (Self, impl Future<Output = Result<(), warren_store::Error>>) {
        let (store, (jobs, mut waiting)) = (Arc::new(store), mpsc::unbounded_channel::<Job>());
        let logs = Self { store: Arc::clone(&store), jobs, waits: Arc::default() };
        let waits = Arc::clone(&logs.waits);
        let write = async move {
            let mut jobs = vec![];
            while waiting.recv_many(&mut jobs, usize::MAX).await > 0 {
                let (edits, done): (Vec<_>, Vec<_>) =
                    jobs.drain(..).map(|job| (job.edits, job.done)).unzip();
                let store = Arc::clone(&store);
                let write = move || store.write(edits.into_iter().flat_map(|it| it()).collect());
                let written = waits.offload(write).await;
                for done in done {
                    done(
                        written
                            .as_ref()
                            .map(drop)
                            .map_err(|error| io::Error::other(error.to_string())),
                    );
                }
                written?;
            }
            Ok(())
        };
        (logs, write)
    }

    pub(crate) fn get<T: DeserializeOwned>(
        &self,
        name: &str,
    ) -> Result<Option<T>, warren_store::Error> {
        Ok(self.store.note(name).map(|bytes| decode(&bytes)).transpose()?)
    }

    pub(crate) async fn put(&self, name: &str, value: &impl Serialize) -> io::Result<()> {
        self.write(vec![Self::note(name, value)]).await
    }

    pub(crate) fn note(name: &str, value: &impl Serialize) -> LogEdit {
        LogEdit::Note { name: name.into(), value: Some(encode(value)) }
    }

    /// They are stored together, and after all that came before.
    pub(crate) async fn write(&self, edits: Vec<LogEdit>) -> io::Result<()> {
        let (sender, written) = oneshot::channel();
        self.hand_in(Job {
            edits: Box::new(|| edits),
            done: Box::new(|result| drop(sender.send(result))),
        })?;
        written.await.map_err(io::Error::other)?
    }

    fn hand_in(&self, job: Job) -> io::Result<()> {
        self.jobs.send(job).map_err(|_| io::Error::other("the Raft logs are closed"))
    }
}

/// One seat's.
#[derive(Clone)]
pub(crate) struct Log {
    logs: Logs,
    seat: SeatId,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
struct State {
    vote: Option<VoteOf<Types>>,
    /// The newest entries, with all that are not stored yet.
    tail: VecDeque<Entry>,
    tail_bytes: usize,
    unstored: usize,
    /// Since the start of the process.
    appended_bytes: u64,
}

fn weight(entry: &Entry) -> usize {
    ENTRY_BYTES
        + if let EntryPayload::Normal(proposal) = &entry.payload { proposal.bytes() } else { 0 }
}

impl State {
    fn trim(&mut self, bytes_max: usize) {
        while self.tail_bytes > bytes_max
            && self.tail.len() > self.unstored
            && let Some(entry) = self.tail.pop_front()
        {
            self.tail_bytes -= weight(&entry);
        }
    }
}

impl Log {
    pub(crate) fn open(logs: &Logs, seat: SeatId) -> Result<Self, warren_store::Error> {
        let vote = logs.get(&format!("vote {seat}"))?;
        Ok(Self {
            logs: logs.clone(),
            seat,
            state: Arc::new(Mutex::new(State { vote, ..State::default() })),
        })
    }

    pub(crate) fn appended_bytes(&self) -> u64 {
        self.state.lock().appended_bytes
    }

    /// For a log that has fallen idle.
    pub(crate) fn lighten(&self) {
        self.state.lock().trim(0);
    }

    /// The last entry that it has dropped, which its state machine must therefore have.
    pub(crate) fn purged(logs: &Logs, seat: SeatId) -> Result<Option<LogId>, warren_store::Error> {
        logs.get(&format!("purged {seat}"))
    }

    /// What deletes all that it has stored.
    pub(crate) fn erasure(seat: SeatId) -> Vec<LogEdit> {
        let notes = ["vote", "purged"]
            .map(|it| LogEdit::Note { name: format!("{it} {seat}"), value: None });
        notes.into_iter().chain([LogEdit::Remove { log: seat, indexes: 0..u64::MAX }]).collect()
    }

    async fn read(
        &self,
        Range { start, end }: Range<u64>,
        bytes_max: usize,
    ) -> io::Result<Vec<Entry>> {
        let (stored_end, in_tail) = {
            let tail = &self.state.lock().tail;
            let first = tail.front().map_or(u64::MAX, |entry| entry.log_id.index);
            let (wanted, mut bytes) = (tail.iter().skip(start.saturating_sub(first) as usize), 0);
            let mut in_tail = vec![];
            for entry in wanted.take_while(|entry| entry.log_id.index < end) {
                if bytes >= bytes_max {
                    break;
                }
                bytes += weight(in_tail.push_mut(entry.clone()));
            }
            (first.min(end), in_tail)
        };
        if start >= stored_end {
            return Ok(in_tail);
        }
        let (store, seat) = (Arc::clone(&self.logs.store), self.seat);
        let mut entries: Vec<Entry> = offload(move || {
            let entries =
                store.read(seat, start..stored_end, bytes_max).map_err(io::Error::other)?;
            entries.iter().map(|bytes| decode(bytes)).collect::<io::Result<_>>()
        })
        .await?;
        if entries.last().is_none_or(|last| last.log_id.index + 1 == stored_end) {
            entries.extend(in_tail);
        }
        Ok(entries)
    }
}

impl RaftLogReader<Types> for Log {
    async fn try_get_log_entries<Indexes>(&mut self, indexes: Indexes) -> io::Result<Vec<Entry>>
    where
        Indexes: RangeBounds<u64> + Clone + Debug + Send,
    {
        let start = match indexes.start_bound() {
            Bound::Included(&index) => index,
            Bound::Excluded(index) => index + 1,
            Bound::Unbounded => 0,
        };
        let end = match indexes.end_bound() {
            Bound::Included(index) => index.saturating_add(1),
            Bound::Excluded(&index) => index,
            Bound::Unbounded => u64::MAX,
        };
        self.read(start..end, usize::MAX).await
    }

    async fn limited_get_log_entries(&mut self, start: u64, end: u64) -> io::Result<Vec<Entry>> {
        self.read(start..end, READ_BYTES_MAX).await
    }

    async fn read_vote(&mut self) -> io::Result<Option<VoteOf<Types>>> {
        Ok(self.state.lock().vote)
    }
}

impl RaftLogStorage<Types> for Log {
    type LogReader = Self;

    async fn get_log_state(&mut self) -> io::Result<LogState<Types>> {
        let purged = Self::purged(&self.logs, self.seat).map_err(io::Error::other)?;
        let stored = self.logs.store.last(self.seat).map_err(io::Error::other)?;
        let stored =
            stored.map(|bytes| decode::<Entry>(&bytes)).transpose()?.map(|entry| entry.log_id);
        let last = self.state.lock().tail.back().map(|entry| entry.log_id).or(stored);
        Ok(LogState { last_purged_log_id: purged, last_log_id: last.or(purged) })
    }

    async fn get_log_reader(&mut self) -> Self {
        self.clone()
    }

    async fn save_vote(&mut self, vote: &VoteOf<Types>) -> io::Result<()> {
        self.logs.put(&format!("vote {}", self.seat), vote).await?;
        self.state.lock().vote = Some(*vote);
        Ok(())
    }

    async fn append<Entries>(
        &mut self,
        entries: Entries,
        flushed: IOFlushed<Types>,
    ) -> io::Result<()>
    where
        Entries: IntoIterator<Item = Entry, IntoIter: Send> + Send,
    {
        let (entries, log, shared) = (Vec::from_iter(entries), self.seat, Arc::clone(&self.state));
        let (count, bytes, mut state) =
            (entries.len(), entries.iter().map(weight).sum::<usize>(), self.state.lock());
        state.tail.extend(entries.iter().cloned());
        (state.tail_bytes, state.unstored) = (state.tail_bytes + bytes, state.unstored + count);
        state.appended_bytes += bytes as u64;
        drop(state);
        let edit = move |entry: &Entry| LogEdit::Append {
            log,
            index: entry.log_id.index,
            entry: encode_with_room(entry, weight(entry)),
        };
        let done = move |result: io::Result<()>| {
            let mut state = shared.lock();
            state.unstored -= if result.is_ok() { count } else { 0 };
            state.trim(TAIL_BYTES_MAX);
            drop(state);
            flushed.io_completed(result);
        };
        self.logs.hand_in(Job {
            edits: Box::new(move || entries.iter().map(edit).collect()),
            done: Box::new(done),
        })
    }

    async fn truncate_after(&mut self, last: Option<LogId>) -> io::Result<()> {
        let indexes = last.map_or(0, |last| last.index + 1)..u64::MAX;
        self.logs.write(vec![LogEdit::Remove { log: self.seat, indexes }]).await?;
        self.state.lock().trim(0);
        Ok(())
    }

    async fn purge(&mut self, last: LogId) -> io::Result<()> {
        let purged = Logs::note(&format!("purged {}", self.seat), &last);
        self.logs
            .write(vec![LogEdit::Remove { log: self.seat, indexes: 0..last.index + 1 }, purged])
            .await?;
        self.state.lock().trim(0);
        Ok(())
    }
}
