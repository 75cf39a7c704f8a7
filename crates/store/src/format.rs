//! The file that says which format a data folder has.

use std::io;

use crate::disk::Disk;
use crate::error::{Damage, Error, Result};

/// The newest format, and the one that is written. `docs/storage.md` describes it.
pub(crate) const FORMAT: u32 = 1;
pub(crate) const FORMAT_FILE: &str = "format";

pub(crate) fn write(disk: &dyn Disk) -> io::Result<()> {
    disk.replace(FORMAT_FILE, format!("{FORMAT}\n").as_bytes())
}

pub(crate) fn verify(disk: &dyn Disk) -> Result<()> {
    match String::from_utf8_lossy(&disk.read(FORMAT_FILE)?).trim().parse() {
        Ok(FORMAT) => Ok(()),
        Ok(newer) if newer > FORMAT => Err(Error::Newer(newer)),
        _ => Err(Damage::at(FORMAT_FILE, 0).into()),
    }
}
