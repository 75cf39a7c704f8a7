//! A folder with one file of checksummed values, for the snapshot of a cluster's definitions.

use std::sync::Arc;

use super::NodeFolder;
use super::transfer::{Export, Source};
use crate::disk::Access;
use crate::error::{Damage, Result};
use crate::frame::{self, Scanner};

const FILE: &str = "snapshot";
const WRITE_BYTES: usize = 1 << 20;
/// The first byte of each frame. The last frame shows that the file is not cut short.
const ITEM: u8 = 1;
const END: u8 = 0;

impl NodeFolder {
    pub fn write_items(&self, folder: &str, items: impl Iterator<Item = Vec<u8>>) -> Result<()> {
        let disk = self.volume.folder(folder)?;
        let (file, mut frames, mut len) = (disk.open(FILE, Access::Create)?, vec![], 0);
        for (kind, item) in items.map(|item| (ITEM, item)).chain([(END, vec![])]) {
            frame::push(&mut frames, |body| body.extend([kind].into_iter().chain(item)));
            if frames.len() >= WRITE_BYTES || kind == END {
                frame::stamp(&mut frames, 0, len);
                self.room.insist(|| Ok(file.write_at(&frames, len)?))?;
                len += frames.len() as u64;
                frames.clear();
            }
        }
        file.sync()?;
        Ok(disk.sync()?)
    }

    /// `take` returns `None` for an item that makes no sense.
    pub fn read_items(
        &self,
        folder: &str,
        mut take: impl FnMut(&[u8]) -> Option<()>,
    ) -> Result<()> {
        let mut frames = Scanner::new(self.volume.folder(folder)?.require(FILE, Access::Read)?, 0)?;
        loop {
            let len = frames.file_len();
            match frames.next()? {
                Some((_, Some([END]))) => return Ok(()),
                Some((_, Some([ITEM, item @ ..]))) if take(item).is_some() => {}
                other => return Err(Damage::at(FILE, other.map_or(len, |it| it.0.start)).into()),
            }
        }
    }

    pub fn export_items(&self, folder: &str) -> Result<Export> {
        let file = self.volume.folder(folder)?.require(FILE, Access::Read)?;
        let files = vec![(FILE.into(), Source::Open(file))];
        Ok(Export::new(Arc::clone(&self.room), files, Arc::default()))
    }
}
