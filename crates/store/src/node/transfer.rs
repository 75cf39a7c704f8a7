//! Copying a folder to another node, a piece at a time.

use std::collections::VecDeque;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::disk::{Access, Disk, File};
use crate::error::{Damage, Result};
use crate::recovery::verify;
use crate::room::Room;
use crate::segment::SegmentName;

const CHUNK_BYTES_MAX: u64 = 1 << 20;

#[derive(Serialize, Deserialize)]
pub struct Chunk {
    file: String,
    #[serde(with = "serde_bytes")]
    bytes: Vec<u8>,
}

pub(super) enum Source {
    /// So much of the segment.
    Segment(SegmentName, u64),
    /// It can be read even after it is deleted.
    Open(Box<dyn File>),
    Bytes(Vec<u8>),
}

impl Source {
    fn len(&self) -> Result<u64> {
        Ok(match self {
            Self::Segment(_, len) => *len,
            Self::Open(file) => file.len()?,
            Self::Bytes(bytes) => bytes.len() as u64,
        })
    }
}

pub struct Export {
    room: Arc<Room>,
    files: VecDeque<(String, Source)>,
    /// In the first.
    offset: u64,
    _pin: Arc<()>,
}

impl Export {
    pub(super) fn new(room: Arc<Room>, files: Vec<(String, Source)>, pin: Arc<()>) -> Self {
        Self { room, files: files.into(), offset: 0, _pin: pin }
    }

    /// How much is left of it.
    pub fn bytes(&self) -> Result<u64> {
        self.files.iter().map(|(_, source)| source.len()).sum()
    }

    /// It fails with damage rather than passing that on.
    pub fn next_chunk(&mut self) -> Result<Option<Chunk>> {
        let Some((name, source)) = self.files.front() else { return Ok(None) };
        if let (&Source::Segment(segment, len), 0) = (source, self.offset) {
            verify(self.room.disk(), segment, len)?;
        }
        let len = source.len()?;
        let (start, end) = (self.offset, len.min(self.offset + CHUNK_BYTES_MAX));
        let mut bytes = vec![0; (end - start) as usize];
        match source {
            Source::Segment(..) => {
                self.room.disk().require(name, Access::Read)?.read_at(&mut bytes, start)?
            }
            Source::Open(file) => file.read_at(&mut bytes, start)?,
            Source::Bytes(all) => bytes.copy_from_slice(&all[start as usize..end as usize]),
        }
        let chunk = Chunk { file: name.clone(), bytes };
        self.offset = if end < len { end } else { 0 };
        self.files.pop_front_if(|_| end == len);
        Ok(Some(chunk))
    }
}

pub struct Import {
    disk: Arc<dyn Disk>,
    /// With its name and length.
    current: Option<(Box<dyn File>, String, u64)>,
}

impl Import {
    pub(super) fn new(disk: Arc<dyn Disk>) -> Self {
        Self { disk, current: None }
    }

    pub fn write(&mut self, Chunk { file: name, bytes }: Chunk) -> Result<()> {
        if name.starts_with('.') || name.contains('/') {
            return Err(
                Damage::Within { file: name, cause: "that is no file's name".into() }.into()
            );
        }
        if let Some((whole, ..)) = self.current.take_if(|current| current.1 != name) {
            whole.sync()?;
        }
        let (file, _, len) = match &mut self.current {
            Some(current) => current,
            none => none.insert((self.disk.open(&name, Access::Create)?, name, 0)),
        };
        file.write_at(&bytes, *len)?;
        *len += bytes.len() as u64;
        Ok(())
    }

    pub fn finish(self) -> Result<()> {
        self.current.iter().try_for_each(|(file, ..)| file.sync())?;
        Ok(self.disk.sync()?)
    }
}
