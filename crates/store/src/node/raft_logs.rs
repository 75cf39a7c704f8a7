//! The Raft logs of all of a node's groups, in one database, so that they share its syncs.

use std::ops::Range;
use std::sync::Arc;

use crc32c::crc32c;
use redb::{Database, ReadableDatabase, ReadableTable, TableDefinition};

use crate::definitions::{self, Backend};
use crate::disk::Access;
use crate::error::{Damage, Error, Result};
use crate::room::Room;

pub(super) const FILE: &str = "raft.redb";

/// By log, index and piece. Each value ends with its CRC-32C, since redb checks pages only at a start.
const ENTRIES: TableDefinition<(u64, u64, u32), &[u8]> = TableDefinition::new("entries");
/// A full piece just fits a page of 64 KiB. redb rounds a value up to a power of two, and writes it
/// again with its next neighbour, which would double what a large entry costs.
const PIECE_BYTES: usize = (64 << 10) - 100;
const NOTES: TableDefinition<&str, &[u8]> = TableDefinition::new("notes");

pub struct RaftLogs(Database);

pub enum LogEdit {
    /// The entry is not empty, and its index is free.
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

impl RaftLogs {
    pub(super) fn open(room: &Arc<Room>, is_new: bool) -> Result<Self> {
        let file =
            room.disk().require(FILE, if is_new { Access::Create } else { Access::Write })?;
        // redb would take that for a new database.
        if !is_new && file.len()? == 0 {
            return Err(Damage::at(FILE, 0).into());
        }
        // A process that was killed may have left a commit that is visible, but not yet safe.
        file.sync()?;
        let database = definitions::open(Backend { file, room: Arc::clone(room) });
        let logs = Self(database.map_err(|error| match error {
            redb::Error::Io(error) if !is_bad_content(&error) => error.into(),
            error => damaged(error),
        })?);
        if is_new {
            logs.write(vec![])?;
            room.disk().sync()?;
        }
        Ok(logs)
    }

    /// All or none of the edits are safe when this returns.
    pub fn write(&self, edits: Vec<LogEdit>) -> Result<()> {
        self.try_write(edits).map_err(explain)
    }

    /// Those that it has, up to the one that reaches `bytes_max`.
    pub fn read(&self, log: u64, indexes: Range<u64>, bytes_max: usize) -> Result<Vec<Vec<u8>>> {
        let read = || {
            let table = self.0.begin_read()?.open_table(ENTRIES)?;
            let (mut entries, mut bytes) = (Vec::<Vec<u8>>::new(), 0);
            for row in
                table.range((log, indexes.start, 0)..(log, indexes.end.max(indexes.start), 0))?
            {
                let (key, value) = row?;
                match (key.value().2, unseal(value.value())?) {
                    (0, _) if bytes >= bytes_max => break,
                    (0, first) => entries.push(first.into()),
                    (_, next) => {
                        entries.last_mut().into_iter().for_each(|entry| entry.extend(next))
                    }
                }
                bytes += value.value().len();
            }
            Ok(entries)
        };
        read().map_err(explain)
    }

    pub fn last(&self, log: u64) -> Result<Option<Vec<u8>>> {
        let read = || {
            let table = self.0.begin_read()?.open_table(ENTRIES)?;
            let last = table.range((log, 0, 0)..(log, u64::MAX, 0))?.next_back().transpose()?;
            Ok(last.map(|(key, _)| key.value().1))
        };
        let Some(index) = read().map_err(explain)? else { return Ok(None) };
        Ok(self.read(log, index..index + 1, usize::MAX)?.pop())
    }

    /// Whether any log has an entry.
    pub(super) fn is_used(&self) -> Result<bool> {
        let read = || Ok(self.0.begin_read()?.open_table(ENTRIES)?.first()?.is_some());
        read().map_err(explain)
    }

    pub fn note(&self, name: &str) -> Result<Option<Vec<u8>>> {
        let read = || {
            let table = self.0.begin_read()?.open_table(NOTES)?;
            table.get(name)?.map(|value| unseal(value.value()).map(Vec::from)).transpose()
        };
        read().map_err(explain)
    }

    fn try_write(&self, edits: Vec<LogEdit>) -> Result<(), redb::Error> {
        let mut transaction = self.0.begin_write()?;
        // With one phase, redb would take damage to the last commit for a crash, and undo a vote.
        transaction.set_two_phase_commit(true);
        {
            let (mut entries, mut notes) =
                (transaction.open_table(ENTRIES)?, transaction.open_table(NOTES)?);
            for edit in edits {
                match edit {
                    LogEdit::Append { log, index, entry } => {
                        for (number, piece) in (0..).zip(entry.chunks(PIECE_BYTES)) {
                            seal(
                                piece,
                                entries
                                    .insert_reserve((log, index, number), piece.len() + 4)?
                                    .as_mut(),
                            );
                        }
                    }
                    LogEdit::Remove { log, indexes } => {
                        entries
                            .retain_in((log, indexes.start, 0)..(log, indexes.end, 0), |_, _| {
                                false
                            })?;
                    }
                    LogEdit::Note { name, value: Some(value) } => {
                        seal(&value, notes.insert_reserve(&*name, value.len() + 4)?.as_mut());
                    }
                    LogEdit::Note { name, value: None } => drop(notes.remove(&*name)?),
                }
            }
        }
        Ok(transaction.commit()?)
    }
}

fn seal(value: &[u8], sealed: &mut [u8]) {
    let (start, checksum) = sealed.split_at_mut(value.len());
    start.copy_from_slice(value);
    checksum.copy_from_slice(&crc32c(value).to_le_bytes());
}

fn unseal(sealed: &[u8]) -> Result<&[u8], redb::Error> {
    match sealed.split_last_chunk() {
        Some((value, &checksum)) if crc32c(value).to_le_bytes() == checksum => Ok(value),
        _ => Err(redb::Error::Corrupted("a value has the wrong checksum".into())),
    }
}

/// That is how redb reports a file that is not a database, or is cut short.
fn is_bad_content(error: &std::io::Error) -> bool {
    matches!(error.kind(), std::io::ErrorKind::InvalidData | std::io::ErrorKind::UnexpectedEof)
}

fn explain(error: redb::Error) -> Error {
    match error {
        redb::Error::Io(error) => error.into(),
        redb::Error::Corrupted(_) | redb::Error::TableDoesNotExist(_) => damaged(error),
        error => std::io::Error::other(error).into(),
    }
}

fn damaged(cause: impl ToString) -> Error {
    Damage::Within { file: FILE.into(), cause: cause.to_string() }.into()
}
