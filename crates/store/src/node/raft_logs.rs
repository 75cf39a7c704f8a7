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

/// By log and index. Each value ends with its CRC-32C, since redb checks pages only at a start.
const ENTRIES: TableDefinition<(u64, u64), &[u8]> = TableDefinition::new("entries");
const NOTES: TableDefinition<&str, &[u8]> = TableDefinition::new("notes");

pub struct RaftLogs(Database);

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
            let (table, mut entries, mut bytes) =
                (self.0.begin_read()?.open_table(ENTRIES)?, vec![], 0);
            for row in table.range((log, indexes.start)..(log, indexes.end.max(indexes.start)))? {
                bytes += entries.push_mut(unseal(row?.1.value())?).len();
                if bytes >= bytes_max {
                    break;
                }
            }
            Ok(entries)
        };
        read().map_err(explain)
    }

    pub fn last(&self, log: u64) -> Result<Option<Vec<u8>>> {
        let read = || {
            let table = self.0.begin_read()?.open_table(ENTRIES)?;
            let last = table.range((log, 0)..=(log, u64::MAX))?.next_back().transpose()?;
            last.map(|(_, value)| unseal(value.value())).transpose()
        };
        read().map_err(explain)
    }

    pub fn note(&self, name: &str) -> Result<Option<Vec<u8>>> {
        let read = || {
            let table = self.0.begin_read()?.open_table(NOTES)?;
            table.get(name)?.map(|value| unseal(value.value())).transpose()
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
                        entries.insert((log, index), &*seal(entry))?;
                    }
                    LogEdit::Remove { log, indexes } => {
                        entries
                            .retain_in((log, indexes.start)..(log, indexes.end), |_, _| false)?;
                    }
                    LogEdit::Note { name, value: Some(value) } => {
                        notes.insert(&*name, &*seal(value))?;
                    }
                    LogEdit::Note { name, value: None } => drop(notes.remove(&*name)?),
                }
            }
        }
        Ok(transaction.commit()?)
    }
}

fn seal(mut value: Vec<u8>) -> Vec<u8> {
    value.extend(crc32c(&value).to_le_bytes());
    value
}

fn unseal(sealed: &[u8]) -> Result<Vec<u8>, redb::Error> {
    match sealed.split_last_chunk() {
        Some((value, &checksum)) if crc32c(value).to_le_bytes() == checksum => Ok(value.into()),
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
