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
use warren_core::storage::Edit;
use warren_core::{DEFAULT_VHOST, Definition};

use crate::disk::{Access, Disk, File};
use crate::error::{Damage, Error, Result};
use crate::room::Room;

pub(crate) const DEFINITIONS_FILE: &str = "definitions.redb";

const ROWS: TableDefinition<&[u8], &[u8]> = TableDefinition::new("definitions");
/// The last revision and the highest queue id.
const COUNTERS: TableDefinition<(), (u64, u64)> = TableDefinition::new("counters");
/// Starts each row, so that rows can be found in a file that redb cannot open.
const ROW_MARK: &[u8; 4] = b"Wdef";
/// Rows are never read back while the broker runs.
const CACHE_BYTES: usize = 512 << 10;
const COPY_BYTES: usize = 64 << 10;

#[derive(Serialize, Deserialize)]
pub(crate) struct Row {
    /// Tells the row from older copies that the file may still hold.
    revision: u64,
    definition: Definition,
}

#[derive(Debug, Default)]
pub(crate) struct Contents {
    /// Each comes after those that it refers to.
    pub(crate) definitions: Vec<Definition>,
    pub(crate) last_queue_id: u64,
    /// Counts the edits.
    pub(crate) revision: u64,
}

impl Contents {
    /// redb cannot tell if it was replaced by an older copy, or fell back to an older commit.
    pub(crate) fn no_older_than(self, logged: u64) -> Result<Self> {
        if self.revision >= logged {
            return Ok(self);
        }
        Err(damaged(format!("it has revision {}, and the log knows of {logged}", self.revision)))
    }
}

pub(crate) struct Definitions(Database);

impl Definitions {
    /// Makes a new database. Its name is not synced.
    pub(crate) fn create(name: &str, room: &Arc<Room>, contents: Contents) -> Result<()> {
        let file = room.disk().open(name, Access::Create)?;
        let database = Self(open(Backend { file, room: Arc::clone(room) }).map_err(explain)?);
        let edits = contents.definitions.into_iter().map(Edit::Put).collect();
        database
            .write(edits, (contents.revision, contents.last_queue_id))
            .map(drop)
            .map_err(explain)
    }

    /// Writes to the file, so [`Self::inspect`] comes first.
    pub(crate) fn open(room: &Arc<Room>) -> Result<Self> {
        let file = room.disk().require(DEFINITIONS_FILE, Access::Write)?;
        // A process that was killed may have left a commit that is visible, but not yet safe.
        file.sync()?;
        Ok(Self(open(Backend { file, room: Arc::clone(room) }).map_err(explain)?))
    }

    /// Reads a copy, since opening a damaged database could overwrite what a repair needs.
    pub(crate) fn inspect(disk: &dyn Disk) -> Result<Contents> {
        let (file, copy) = (disk.require(DEFINITIONS_FILE, Access::Read)?, InMemoryBackend::new());
        let (len, mut buffer) = (file.len()?, vec![0; COPY_BYTES]);
        copy.set_len(len).map_err(damaged)?;
        for offset in (0..len).step_by(COPY_BYTES) {
            let piece = &mut buffer[..COPY_BYTES.min((len - offset) as usize)];
            file.read_at(piece, offset)?;
            copy.write(offset, piece).map_err(damaged)?;
        }
        open(copy).and_then(|database| read(&database)).map_err(damaged)
    }

    /// The newest whole copy of each row. Rows that were deleted a short while ago may be among
    /// them, and a row may refer to one that is not.
    pub(crate) fn salvage(bytes: &[u8]) -> Vec<Definition> {
        let (mut rows, mut rest) = (vec![], bytes);
        while let Some(start) = memchr::memmem::find(rest, ROW_MARK) {
            // A whole row is passed over, since a client's argument in it may look like one.
            let (row, after) = decode(&rest[start..]).unzip();
            rows.extend(row);
            rest = after.unwrap_or(&rest[start + 1..]);
        }
        rows.sort_by_key(|row| row.revision);
        let by_key = rows.into_iter().map(|row| (key(&row.definition), row.definition));
        by_key.collect::<BTreeMap<_, _>>().into_values().collect()
    }

    /// Returns the new revision.
    pub(crate) fn commit(&self, edits: Vec<Edit>) -> Result<u64> {
        self.write(edits, (0, 0)).map_err(explain)
    }

    fn write(&self, edits: Vec<Edit>, first_counters: (u64, u64)) -> Result<u64, redb::Error> {
        let mut transaction = self.0.begin_write()?;
        // With one phase, redb would take damage to the last commit for a crash, and undo it.
        transaction.set_two_phase_commit(true);
        let revision = {
            let (mut rows, mut counters) =
                (transaction.open_table(ROWS)?, transaction.open_table(COUNTERS)?);
            let (mut revision, mut last_queue_id) =
                counters.get(())?.map_or(first_counters, |it| it.value());
            for edit in edits {
                revision += 1;
                match edit {
                    Edit::Put(definition) => {
                        last_queue_id =
                            last_queue_id.max(definition.queue_id().unwrap_or_default().0);
                        rows.insert(&*key(&definition), &*encode(&Row { revision, definition }))?;
                    }
                    Edit::Delete(definition) => drop(rows.remove(&*key(&definition))?),
                }
            }
            counters.insert((), (revision, last_queue_id))?;
            revision
        };
        transaction.commit()?;
        Ok(revision)
    }
}

fn open(backend: impl StorageBackend) -> Result<Database, redb::Error> {
    let mut builder = Database::builder();
    builder.set_cache_size(CACHE_BYTES).set_check_integrity_on_open(true);
    Ok(builder.create_with_backend(backend)?)
}

fn read(database: &Database) -> Result<Contents, redb::Error> {
    let transaction = database.begin_read()?;
    let (revision, last_queue_id) =
        transaction.open_table(COUNTERS)?.get(())?.map_or((0, 0), |it| it.value());
    let mut definitions = vec![];
    for entry in transaction.open_table(ROWS)?.iter()? {
        let unreadable = || redb::Error::Corrupted("a row cannot be read".into());
        definitions.push(decode(entry?.1.value()).ok_or_else(unreadable)?.0.definition);
    }
    Ok(Contents { definitions, last_queue_id, revision })
}

fn explain(error: redb::Error) -> Error {
    if let redb::Error::Io(error) = error { error.into() } else { damaged(error) }
}

fn damaged(cause: impl ToString) -> Error {
    Damage::Within { file: DEFINITIONS_FILE.into(), cause: cause.to_string() }.into()
}

/// A definition's identity. The first number puts it after those that it refers to.
fn key(definition: &Definition) -> Vec<u8> {
    let key = match definition {
        Definition::Vhost(name) => rmp_serde::to_vec(&(0, name)),
        Definition::NoDefaultVhost => rmp_serde::to_vec(&(0, DEFAULT_VHOST)),
        Definition::FormerUser(user) => rmp_serde::to_vec(&(1, &user.name)),
        Definition::User(user) => rmp_serde::to_vec(&(1, &user.name)),
        Definition::Exchange { vhost, spec } => rmp_serde::to_vec(&(2, (vhost, &spec.name))),
        Definition::Queue { vhost, spec } => rmp_serde::to_vec(&(3, (vhost, &spec.name))),
        Definition::Binding { vhost, binding, .. } => rmp_serde::to_vec(&(4, (vhost, binding))),
        Definition::Session { vhost, spec } => rmp_serde::to_vec(&(5, (vhost, &spec.name))),
        Definition::Secret(_) => rmp_serde::to_vec(&(6, ())),
        Definition::Settings { vhost, .. } => rmp_serde::to_vec(&(7, vhost)),
        Definition::Permission { vhost, user, .. } => rmp_serde::to_vec(&(8, (vhost, user))),
        Definition::TopicPermission { vhost, user, permission } => {
            rmp_serde::to_vec(&(9, (vhost, user, &permission.exchange)))
        }
        Definition::Policy { vhost, policy } => {
            rmp_serde::to_vec(&(10, (vhost, policy.kind, &policy.name)))
        }
        Definition::Parameter { vhost, parameter } => {
            rmp_serde::to_vec(&(11, (vhost, &parameter.component, &parameter.name)))
        }
        Definition::GlobalParameter(parameter) => rmp_serde::to_vec(&(12, &parameter.name)),
    };
    key.expect("a vector takes any value")
}

fn encode(row: &Row) -> Vec<u8> {
    let body = rmp_serde::to_vec_named(row).expect("a vector takes any value");
    let (len, checksum) = ((body.len() as u32).to_le_bytes(), crc32c(&body).to_le_bytes());
    [&ROW_MARK[..], &len, &checksum, &body].concat()
}

/// Also returns what follows the row.
fn decode(bytes: &[u8]) -> Option<(Row, &[u8])> {
    let (len, rest) = bytes.strip_prefix(ROW_MARK)?.split_first_chunk()?;
    let (checksum, rest) = rest.split_first_chunk()?;
    let (body, rest) = rest.split_at_checked(u32::from_le_bytes(*len) as usize)?;
    let row = (crc32c(body).to_le_bytes() == *checksum).then(|| rmp_serde::from_slice(body))?;
    Some((row.ok()?, rest))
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
