//! The file that says which format a data folder has.

use std::io;

use crate::disk::Disk;
use crate::error::{Damage, Error, Result};

/// The one that a single broker writes. `docs/storage.md` describes it. Each only adds
/// to the one before, so an older folder needs nothing but the new number.
pub(crate) const FORMAT: u32 = 5;
/// That of a node of a cluster.
pub(crate) const NODE_FORMAT: u32 = 4;
pub(crate) const FORMAT_FILE: &str = "format";

pub(crate) fn write(disk: &dyn Disk) -> io::Result<()> {
    disk.replace(FORMAT_FILE, format!("{FORMAT}\n").as_bytes())
}

pub(crate) fn write_for_node(disk: &dyn Disk) -> io::Result<()> {
    disk.replace(FORMAT_FILE, format!("{NODE_FORMAT}\n").as_bytes())
}

/// Returns the format of a single broker's folder.
pub(crate) fn verify(disk: &dyn Disk) -> Result<u32> {
    match String::from_utf8_lossy(&disk.read(FORMAT_FILE)?).trim().parse() {
        Ok(NODE_FORMAT) => Err(Error::OfCluster),
        Ok(format @ 1..=FORMAT) => Ok(format),
        Ok(newer) if newer > FORMAT => Err(Error::Newer(newer)),
        _ => Err(Damage::at(FORMAT_FILE, 0).into()),
    }
}
