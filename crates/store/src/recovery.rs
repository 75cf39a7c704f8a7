//! Opening a data folder, however the last process left it.

use std::sync::{Arc, mpsc};

use foldhash::{HashMap, HashSet};
use parking_lot::Mutex;
use warren_core::storage::{Load, Recovered};
use warren_core::{DEFAULT_VHOST, Definition, Encoding, QueueId};

use crate::catalog::Catalog;
use crate::definitions::{Contents, DEFINITIONS_FILE, Definitions};
use crate::disk::{Access, Disk};
use crate::error::{Damage, Error, Result};
use crate::fold::Fold;
use crate::format::{self, FORMAT, FORMAT_FILE};
use crate::index::Index;
use crate::intake::Intake;
use crate::keeper::Keeper;
use crate::reader::Reader;
use crate::record::Event;
use crate::room::Room;
use crate::segment::{OpenSegment, Position, SegmentName};
use crate::writer::Writer;
use crate::{Options, Shared};

/// How many of the newest sealed segments a start reads through. Damage in older ones is found
/// when they are read, so that a start takes no longer with a large backlog.
const SEGMENTS_VERIFIED: usize = 8;

/// A store whose parts do nothing until they are called.
pub(crate) struct Parts {
    pub(crate) shared: Arc<Shared>,
    pub(crate) writer: Writer,
    pub(crate) keeper: Keeper,
    pub(crate) reader: Reader,
    pub(crate) loads: mpsc::Receiver<Load>,
}

pub(crate) fn open(
    disk: Arc<dyn Disk>,
    options: Options,
    segment_bytes: u64,
) -> Result<(Parts, Recovered)> {
    let is_new = is_new(&*disk)?;
    let is_outdated = !is_new && format::verify(&*disk)? < FORMAT;
    let room = Arc::new(Room::new(Arc::clone(&disk), options.free_bytes_min)?);
    if is_new {
        initialise(&room)?;
    }
    let mut log = Survey::of(&*disk)?;
    let contents = Definitions::inspect(&*disk)?.no_older_than(log.fold.revision)?;
    if is_outdated {
        room.draw_on_reserve(format::write)?;
    }
    let definitions = Definitions::open(&room)?;
    let (mut recovered, events) = restart(&mut log.fold, contents);
    let mut parts = log.open(room, Some(definitions), options.encodings.clone(), segment_bytes)?;
    events.into_iter().for_each(|event| parts.shared.intake.append_event(event));

    recovered.encodings = options.encodings;
    for id in Vec::from_iter(vhosts(&recovered.definitions).map(QueueId::of_retained)) {
        if let Some(kept) = recovered.queues.remove(&id) {
            recovered.retained.insert(id, parts.reader.read_all(id, &kept.sequences)?);
        }
    }
    Ok((parts, recovered))
}

/// A log that has been found whole, and not yet changed.
pub(crate) struct Survey {
    fold: Fold,
    files: Vec<(SegmentName, u64)>,
    end: Position,
    open_index: Index,
    spent: Vec<SegmentName>,
    unsaved_bytes: u64,
}

impl Survey {
    pub(crate) fn of(disk: &dyn Disk) -> Result<Self> {
        // A process that was killed may have left names that are visible, but not yet safe.
        disk.sync()?;
        let mut fold = Fold::read_checkpoint(disk)?;
        let files = SegmentName::among(&disk.list()?);
        let end = find_end(disk, fold.position, &files)?;
        let mut spent = vec![];
        let unsaved_bytes = fold.replay(disk, end, &mut spent)?;
        verify_sealed(disk, &fold, &files)?;
        let open_index = verify(disk, end.segment(), end.offset)?;
        Ok(Self { fold, files, end, open_index, spent, unsaved_bytes })
    }

    pub(crate) fn open(
        self,
        room: Arc<Room>,
        definitions: Option<Definitions>,
        encodings: Vec<&'static Encoding>,
        segment_bytes: u64,
    ) -> Result<Parts> {
        let Self { fold, files, end, open_index, spent, unsaved_bytes } = self;
        let segment = cut_torn_tail(room.disk(), end)?;
        let (sender, loads) = mpsc::channel();
        let intake = Arc::new(Intake::new(fold.last_sequence, sender, Arc::clone(&room)));
        let (sealed, last_sequence) = (fold.segments.clone(), fold.last_sequence);
        let catalog = Mutex::new(Catalog { sealed, end, open_index, last_sequence });
        let shared = Arc::new(Shared { intake, catalog, room, segment_bytes });

        let needed: HashSet<_> = fold.segments.iter().map(|it| &it.name).chain(&spent).collect();
        let is_left_over = |it: &SegmentName| it.number < end.number && !needed.contains(it);
        let doomed = files.iter().map(|file| file.0).filter(is_left_over).collect();
        Ok(Parts {
            writer: Writer::new(Arc::clone(&shared), definitions, segment),
            keeper: Keeper::new(Arc::clone(&shared), fold, unsaved_bytes, spent, doomed),
            reader: Reader::new(Arc::clone(&shared), encodings),
            shared,
            loads,
        })
    }
}

/// Also true of a folder whose first start was cut short: the format is written last.
pub(crate) fn is_new(disk: &dyn Disk) -> Result<bool> {
    let files = disk.list()?;
    let is_unused = |&(name, len): &(SegmentName, u64)| name.number == 1 && len == 0;
    Ok(files.iter().all(|(name, _)| name != FORMAT_FILE)
        && SegmentName::among(&files).iter().all(is_unused)
        && !Fold::read_checkpoint(disk).is_ok_and(|fold| fold.position > Fold::new().position))
}

fn initialise(room: &Arc<Room>) -> Result<()> {
    let disk = room.disk();
    match Definitions::inspect(disk) {
        Err(Error::Damage(_)) => Definitions::create(DEFINITIONS_FILE, room, Contents::default())?,
        // A database that somebody has copied here alone is not to be overwritten.
        whole => drop((whole?, Definitions::open(room)?)),
    }
    start_log(room)?;
    Ok(format::write(disk)?)
}

pub(crate) fn start_log(room: &Room) -> Result<()> {
    let mut fold = Fold::new();
    OpenSegment::create(fold.position.segment(), room)?;
    Ok(fold.write_checkpoint(room.disk()).map(drop)?)
}

/// Where the log ends, once what a crash tore is cut off. Only what follows the last `Synced`
/// record can be torn. A fault before that is damage, for the replay to find.
pub(crate) fn find_end(
    disk: &dyn Disk,
    checkpoint: Position,
    files: &[(SegmentName, u64)],
) -> Result<Position> {
    let written = files.iter().filter(|(name, len)| name.generation == 0 && *len > 0);
    let number = written.map(|(name, _)| name.number).fold(checkpoint.number, u64::max);
    let mut end = checkpoint.max(Position::start_of(number));
    let mut records = end.segment().open(disk)?;
    records.seek(end.offset..u64::MAX);
    let mut is_torn = false;
    while let Some((offsets, record)) = records.next()? {
        match record.map(|record| record.head) {
            None => is_torn = true,
            Some(head) => match head.event {
                // It too is written only when all before it is synced.
                Event::Sealed(_) if !is_torn => return Ok(Position::start_of(number + 1)),
                Event::Synced => (end.offset, is_torn) = (offsets.end, false),
                _ if is_torn || head.is_followed => {}
                _ => end.offset = offsets.end,
            },
        }
    }
    Ok(end)
}

fn verify_sealed(disk: &dyn Disk, fold: &Fold, files: &[(SegmentName, u64)]) -> Result<()> {
    let lengths: HashMap<_, _> = files.iter().copied().collect();
    for segment in &fold.segments {
        match lengths.get(&segment.name) {
            None => return Err(Damage::Missing(segment.name.to_string()).into()),
            Some(&len) if len < segment.len() => return Err(Damage::at(segment.name, len).into()),
            Some(_) => {}
        }
    }
    let mut newest = fold.segments.iter().rev().take(SEGMENTS_VERIFIED);
    newest.try_for_each(|segment| verify(disk, segment.name, segment.len()).map(drop))
}

/// Reads a segment through, and returns its index.
pub(crate) fn verify(disk: &dyn Disk, name: SegmentName, len: u64) -> Result<Index> {
    let (mut records, mut index) = (name.open(disk)?, Index::default());
    records.seek(0..len);
    while let Some((offsets, record)) = records.next()? {
        let record = record.ok_or_else(|| Damage::at(name, offsets.start))?;
        if let Some(sequence) = record.sequence() {
            index.add(sequence, offsets);
        }
    }
    if records.file_len() < len {
        return Err(Damage::at(name, records.file_len()).into());
    }
    Ok(index)
}

fn cut_torn_tail(disk: &dyn Disk, end: Position) -> Result<OpenSegment> {
    let name = end.segment();
    let file = disk.require(&name.to_string(), Access::Write)?;
    let bytes = end.torn_bytes(&*file)?;
    if bytes > 0 {
        tracing::warn!(file = %name, offset = end.offset, bytes, "cutting off a torn tail");
    }
    if file.len()? > end.offset {
        file.set_len(end.offset)?;
    }
    // A process that was killed may have left records, or a seal, that are not yet safe.
    if end.offset == 0
        && let Ok(previous) =
            disk.open(&SegmentName::original(end.number - 1).to_string(), Access::Write)
    {
        previous.sync()?;
    }
    file.sync()?;
    Ok(OpenSegment::new(name, file, end.offset))
}

/// Returns what a restart leaves, and the records for what it ends. The keeper will apply those to
/// the fold once more, which changes nothing.
fn restart(fold: &mut Fold, contents: Contents) -> (Recovered, Vec<Event<'static>>) {
    let Contents { definitions, last_queue_id, .. } = contents;
    fold.apply(Event::Restarted);
    let mut events = vec![Event::Restarted];
    let built_in =
        vhosts(&definitions).flat_map(|it| [QueueId::of_retained(it), QueueId::of_delayed(it)]);
    let defined: HashSet<_> =
        definitions.iter().filter_map(Definition::queue_id).chain(built_in).collect();
    for (id, _) in fold.queues.extract_if(|id, _| !defined.contains(id)) {
        events.push(Event::Dropped(id));
    }
    let queues = fold.queues.iter().map(|(&id, queue)| (id, queue.kept.clone())).collect();
    (Recovered { definitions, queues, last_queue_id, ..Recovered::default() }, events)
}

pub(crate) fn vhosts(definitions: &[Definition]) -> impl Iterator<Item = &str> {
    let named = definitions.iter().filter_map(|definition| match definition {
        Definition::Vhost(name) => Some(name.as_str()).filter(|&name| name != DEFAULT_VHOST),
        _ => None,
    });
    let has_default = !definitions.contains(&Definition::NoDefaultVhost);
    named.chain(has_default.then_some(DEFAULT_VHOST))
}
