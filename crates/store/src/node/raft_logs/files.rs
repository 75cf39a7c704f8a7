//! The files of the Raft logs: making them, and finding out at a start how far they are whole.

use std::ops::Range;

use super::index::{Index, Item};
use crate::disk::{Access, Disk, File};
use crate::error::{Damage, Result};
use crate::frame::{self, Scanner};
use crate::record::encode;

pub(in crate::node) const PREFIX: &str = "raft.";
/// Says how far the files were synced, or a little less. Without it, a file that has been cut short
/// would pass for one that a crash has torn, and the node would vote without what it has promised.
pub(super) const END_FILE: &str = "raft.end";

pub(super) fn name(number: u64) -> String {
    format!("{PREFIX}{number:010}")
}

pub(super) fn numbers(disk: &dyn Disk) -> Result<Vec<u64>> {
    let files = disk.list()?;
    let mut numbers =
        Vec::from_iter(files.iter().filter_map(|it| it.0.strip_prefix(PREFIX)?.parse().ok()));
    numbers.sort_unstable();
    Ok(numbers)
}

pub(super) fn scan(disk: &dyn Disk, number: u64) -> Result<Scanner> {
    Ok(Scanner::new(disk.require(&name(number), Access::Read)?, number)?)
}

pub(super) fn write_end(file: &dyn File, number: u64, len: u64) -> std::io::Result<()> {
    let mut bytes = vec![];
    // Always as long, so that it takes no more room.
    frame::push(&mut bytes, |body| encode(&[number, len].map(u64::to_le_bytes), body));
    frame::stamp(&mut bytes, 0, 0);
    file.write_at(&bytes, 0)
}

/// `None` if a crash has torn it.
fn read_end(disk: &dyn Disk) -> Result<Option<(u64, u64)>> {
    let mut frames = Scanner::new(disk.require(END_FILE, Access::Read)?, 0)?;
    let words =
        frames.next()?.and_then(|(_, body)| postcard::from_bytes::<[[u8; 8]; 2]>(body?).ok());
    Ok(words.map(|words| words.map(u64::from_le_bytes).into()))
}

pub(super) fn create(disk: &dyn Disk) -> Result<()> {
    numbers(disk)?.into_iter().try_for_each(|number| disk.remove(&name(number)))?;
    disk.open(&name(1), Access::Create)?.sync()?;
    let end = disk.open(END_FILE, Access::Create)?;
    write_end(&*end, 1, 0)?;
    end.sync()?;
    Ok(disk.sync()?)
}

/// What a start has found.
pub(super) struct Survey {
    pub(super) index: Index,
    pub(super) files: Range<u64>,
    /// Of the last file, without its seal or what a crash has torn.
    pub(super) len: u64,
}

pub(super) fn survey(disk: &dyn Disk) -> Result<Survey> {
    // A process that was killed may have left names that are visible, but not yet safe.
    disk.sync()?;
    let (numbers, promised) = (numbers(disk)?, read_end(disk)?.unwrap_or_default());
    let (first, last) =
        (numbers.first().copied().unwrap_or(1), numbers.last().copied().unwrap_or(1));
    let (mut index, mut needed, mut len) = (Index::default(), 1, 0);
    for number in first..=last.max(promised.0) {
        let (mut frames, mut batch, mut is_sealed) = (scan(disk, number)?, vec![], false);
        len = 0;
        while let Some((offsets, Some(body))) = frames.next()? {
            match postcard::from_bytes(body).map_err(|_| Damage::at(name(number), offsets.start))? {
                Item::End { first_file } => {
                    batch.drain(..).for_each(|edit| index.apply(edit));
                    (needed, len) = (first_file, offsets.end);
                }
                Item::Seal => is_sealed = true,
                edit => batch.extend(edit.at((number, offsets))),
            }
        }
        if (number < last && !is_sealed) || (number == promised.0 && len < promised.1) {
            return Err(Damage::at(name(number), len).into());
        }
    }
    if needed < first {
        return Err(Damage::Missing(name(needed)).into());
    }
    Ok(Survey { index, files: first..last + 1, len })
}
