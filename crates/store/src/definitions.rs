//! The definitions that outlive a restart, one row each in a redb database.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::{fmt, io};

use crc32c::crc32c;
use redb::backends::InMemoryBackend;
use redb::{
    BackendError, Database, ReadableDatabase, ReadableTable, StorageBackend, TableDefinition,
};
use serde::{Deserialize, Serialize};
use warren_core::Definition;
use warren_core::storage::Edit;

use crate::disk::{Access, File};
use crate::error::{Damage, Error, Result};
use crate::room::Room;

pub(crate) const DEFINITIONS_FILE: &str = "definitions.redb";

const ROWS: TableDefinition<&[u8], &[u8]> = TableDefinition::new("definitions");
/// The last revision and the highest queue id.
const COUNTERS: TableDefinition<(), (u64, u64)> = TableDefinition::new("counters");
/// Starts each row, so that rows can be found in a file that redb cannot open.
const ROW_MARK: &[u8; 4] = b"Wdef";
/// The rows are read once, at the start.
const CACHE_BYTES: usize = 512 << 10;

#[derive(Serialize, Deserialize)]
struct Row {
    /// Tells the row from older copies that the file may still hold.
    revision: u64,
    definition: Definition,
}

#[derive(Debug, Default)]
pub(crate) struct Contents {
    /// Each comes after those that it refers to.
    pub(crate) definitions: Vec<Definition>,
    pub(crate) last_queue_id: u64,
}

pub(crate) struct Definitions(Database);

impl Definitions {
    /// Makes a new database. Its name is not synced.
    pub(crate) fn create(name: &str, room: &Arc<Room>, contents: Contents) -> Result<()> {
        let file = room.disk().open(name, Access::Create)?;
        let database = Self(open(Backend { file, room: Arc::clone(room) }).map_err(explain)?);
        let edits = contents.definitions.into_iter().map(Edit::Put).collect();
        database.write(edits, contents.last_queue_id).map_err(explain)
    }

    pub(crate) fn open(room: &Arc<Room>) -> Result<(Self, Contents)> {
        let file = room.disk().require(DEFINITIONS_FILE, Access::Write)?;
        if file.len()? == 0 {
            return Err(Damage::at(DEFINITIONS_FILE, 0).into());
        }
        // A process that was killed may have left a commit that is visible, but not yet safe.
        file.sync()?;
        let database = open(Backend { file, room: Arc::clone(room) }).map_err(explain)?;
        let contents = read(&database).map_err(explain)?;
        Ok((Self(database), contents))
    }

    /// Reads a copy, since opening a database writes to it.
    pub(crate) fn inspect(bytes: &[u8]) -> Result<Contents> {
        let copy = InMemoryBackend::new();
        let copied = copy.set_len(bytes.len() as u64).and_then(|()| copy.write(0, bytes));
        copied.map_err(|error| io::Error::other(error.to_string()))?;
        open(copy).and_then(|database| read(&database)).map_err(damaged)
    }

    /// The newest whole copy of each row. Rows that were deleted a short while ago may be among
    /// them, and a row may refer to one that is not.
    pub(crate) fn salvage(bytes: &[u8]) -> Vec<Definition> {
        let starts = memchr::memmem::find_iter(bytes, ROW_MARK);
        let mut rows: Vec<_> = starts.filter_map(|start| decode(&bytes[start..])).collect();
        rows.sort_by_key(|row| row.revision);
        let by_key = rows.into_iter().map(|row| (key(&row.definition), row.definition));
        by_key.collect::<BTreeMap<_, _>>().into_values().collect()
    }

    pub(crate) fn commit(&self, edits: Vec<Edit>) -> Result<()> {
        self.write(edits, 0).map_err(explain)
    }

    fn write(&self, edits: Vec<Edit>, queue_id_min: u64) -> Result<(), redb::Error> {
        let mut transaction = self.0.begin_write()?;
        // With one phase, redb would take damage to the last commit for a crash, and undo it.
        transaction.set_two_phase_commit(true);
        {
            let (mut rows, mut counters) =
                (transaction.open_table(ROWS)?, transaction.open_table(COUNTERS)?);
            let (mut revision, last_queue_id) = counters.get(())?.map_or((0, 0), |it| it.value());
            let mut last_queue_id = last_queue_id.max(queue_id_min);
            for edit in edits {
                match edit {
                    Edit::Put(definition) => {
                        if let Definition::Queue { spec, .. } = &definition {
                            last_queue_id = last_queue_id.max(spec.id.0);
                        }
                        revision += 1;
                        rows.insert(&*key(&definition), &*encode(&Row { revision, definition }))?;
                    }
                    Edit::Delete(definition) => drop(rows.remove(&*key(&definition))?),
                }
            }
            counters.insert((), (revision, last_queue_id))?;
        }
        Ok(transaction.commit()?)
    }
}

fn open(backend: impl StorageBackend) -> Result<Database, redb::Error> {
    let mut builder = Database::builder();
    builder.set_cache_size(CACHE_BYTES).set_check_integrity_on_open(true);
    Ok(builder.create_with_backend(backend)?)
}

fn read(database: &Database) -> Result<Contents, redb::Error> {
    let transaction = database.begin_read()?;
    let last_queue_id = transaction.open_table(COUNTERS)?.get(())?.map_or(0, |it| it.value().1);
    let mut definitions = vec![];
    for entry in transaction.open_table(ROWS)?.iter()? {
        let unreadable = || redb::Error::Corrupted("a row cannot be read".into());
        definitions.push(decode(entry?.1.value()).ok_or_else(unreadable)?.definition);
    }
    Ok(Contents { definitions, last_queue_id })
}

fn explain(error: redb::Error) -> Error {
    use io::ErrorKind::{InvalidData, UnexpectedEof};
    match error {
        redb::Error::Io(error) if !matches!(error.kind(), InvalidData | UnexpectedEof) => {
            error.into()
        }
        other => damaged(other),
    }
}

fn damaged(cause: redb::Error) -> Error {
    Damage::Within { file: DEFINITIONS_FILE.into(), cause: cause.to_string() }.into()
}

/// A definition's identity. The first number puts it after those that it refers to.
fn key(definition: &Definition) -> Vec<u8> {
    let key = match definition {
        Definition::Vhost(name) => rmp_serde::to_vec(&(0, name)),
        Definition::User(user) => rmp_serde::to_vec(&(1, &user.name)),
        Definition::Exchange { vhost, spec } => rmp_serde::to_vec(&(2, (vhost, &spec.name))),
        Definition::Queue { vhost, spec } => rmp_serde::to_vec(&(3, (vhost, &spec.name))),
        Definition::Binding { vhost, binding, .. } => rmp_serde::to_vec(&(4, (vhost, binding))),
    };
    key.expect("a vector takes any value")
}

fn encode(row: &Row) -> Vec<u8> {
    let body = rmp_serde::to_vec_named(row).expect("a vector takes any value");
    let (len, checksum) = ((body.len() as u32).to_le_bytes(), crc32c(&body).to_le_bytes());
    [&ROW_MARK[..], &len, &checksum, &body].concat()
}

fn decode(bytes: &[u8]) -> Option<Row> {
    let (len, rest) = bytes.strip_prefix(ROW_MARK)?.split_first_chunk()?;
    let (checksum, rest) = rest.split_first_chunk()?;
    let body = rest.get(..u32::from_le_bytes(*len) as usize)?;
    (crc32c(body).to_le_bytes() == *checksum).then(|| rmp_serde::from_slice(body).ok())?
}

/// redb takes no more work after an error, so a full disk is waited out below it.
struct Backend {
    file: Box<dyn File>,
    room: Arc<Room>,
}

impl Backend {
    fn insist(&self, work: impl Fn() -> io::Result<()>) -> Result<(), BackendError> {
        match self.room.insist(|| Ok(self.room.draw_on_reserve(|_| work())?)) {
            Ok(()) => Ok(()),
            Err(Error::Io(error)) => Err(error.into()),
            Err(other) => Err(io::Error::other(other).into()),
        }
    }
}

impl fmt::Debug for Backend {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(DEFINITIONS_FILE)
    }
}

impl StorageBackend for Backend {
    fn len(&self) -> Result<u64, BackendError> {
        Ok(self.file.len()?)
    }

    fn read(&self, offset: u64, out: &mut [u8]) -> Result<(), BackendError> {
        Ok(self.file.read_at(out, offset)?)
    }

    fn set_len(&self, len: u64) -> Result<(), BackendError> {
        self.insist(|| self.file.set_len(len))
    }

    fn sync_data(&self) -> Result<(), BackendError> {
        Ok(self.file.sync()?)
    }

    fn write(&self, offset: u64, data: &[u8]) -> Result<(), BackendError> {
        self.insist(|| self.file.write_at(data, offset))
    }
}
