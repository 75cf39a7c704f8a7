//! The data folder, behind traits that tests can make lose power or run full.

use std::fs::{self, DirBuilder, OpenOptions, TryLockError};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{DirBuilderExt, FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use rustix::io::Errno;

use crate::error::{Damage, Error, Result};

const SECTOR_BYTES: usize = 512;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Access {
    Read,
    Write,
    /// Writes to a file that is new, or emptied.
    Create,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Space {
    pub(crate) free: u64,
    pub(crate) total: u64,
}

/// A flat folder. A change to its names is safe from a power cut once it is synced.
pub(crate) trait Disk: Send + Sync {
    fn open(&self, name: &str, access: Access) -> io::Result<Box<dyn File>>;
    fn rename(&self, from: &str, to: &str) -> io::Result<()>;
    fn remove(&self, name: &str) -> io::Result<()>;
    /// Each file's name and length.
    fn list(&self) -> io::Result<Vec<(String, u64)>>;
    fn sync(&self) -> io::Result<()>;
    fn space(&self) -> io::Result<Space>;

    /// Opens a file whose absence is damage.
    fn require(&self, name: &str, access: Access) -> Result<Box<dyn File>> {
        self.open(name, access).map_err(|error| match error.kind() {
            ErrorKind::NotFound => Damage::Missing(name.into()).into(),
            _ => error.into(),
        })
    }

    fn read(&self, name: &str) -> Result<Vec<u8>> {
        let file = self.require(name, Access::Read)?;
        let mut bytes = vec![0; file.len()? as usize];
        file.read_at(&mut bytes, 0)?;
        Ok(bytes)
    }

    /// After a crash the file has its old content or the new, whole.
    fn replace(&self, name: &str, bytes: &[u8]) -> io::Result<()> {
        let draft = format!("{name}.new");
        let file = self.open(&draft, Access::Create)?;
        file.write_at(bytes, 0).inspect_err(|_| drop(self.remove(&draft)))?;
        file.sync()?;
        self.rename(&draft, name)?;
        self.sync()
    }
}

/// What is written is safe from a power cut once it is synced.
pub(crate) trait File: Send + Sync {
    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()>;
    fn write_at(&self, bytes: &[u8], offset: u64) -> io::Result<()>;
    fn len(&self) -> io::Result<u64>;
    fn set_len(&self, len: u64) -> io::Result<()>;
    fn sync(&self) -> io::Result<()>;
}

/// A folder of the file system, which no other process can use while this exists.
pub(crate) struct Folder(OpenFile);

struct OpenFile {
    file: fs::File,
    path: PathBuf,
    has_zeros_for_bad_sectors: bool,
}

impl Folder {
    pub(crate) fn create(path: &Path) -> Result<Self> {
        let absolute = std::path::absolute(path)?;
        let missing = absolute.ancestors().take_while(|it| !it.exists()).count();
        DirBuilder::new().recursive(true).mode(0o700).create(path)?;
        // A new folder's own name must be safe too.
        for parent in absolute.ancestors().skip(1).take(missing) {
            fs::File::open(parent)?.sync_all()?;
        }
        Self::lock(path)
    }

    pub(crate) fn lock(path: &Path) -> Result<Self> {
        let file = fs::File::open(path)?;
        match file.try_lock() {
            Ok(()) => {
                Ok(Self(OpenFile { file, path: path.into(), has_zeros_for_bad_sectors: false }))
            }
            Err(TryLockError::WouldBlock) => Err(Error::Locked),
            Err(TryLockError::Error(error)) => Err(error.into()),
        }
    }

    /// Makes what the disk cannot read look like any other damage.
    pub(crate) fn with_zeros_for_bad_sectors(self) -> Self {
        Self(OpenFile { has_zeros_for_bad_sectors: true, ..self.0 })
    }
}

impl Disk for Folder {
    fn open(&self, name: &str, access: Access) -> io::Result<Box<dyn File>> {
        let (path, is_new) = (self.0.path.join(name), access == Access::Create);
        let mut options = OpenOptions::new();
        options.read(true).write(access != Access::Read).create(is_new).truncate(is_new);
        let file = options.mode(0o600).open(&path).map_err(failed("open", &path))?;
        Ok(Box::new(OpenFile { file, path, ..self.0 }))
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        let from = self.0.path.join(from);
        fs::rename(&from, self.0.path.join(to)).map_err(failed("rename", &from))
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        let path = self.0.path.join(name);
        fs::remove_file(&path).map_err(failed("remove", &path))
    }

    fn list(&self) -> io::Result<Vec<(String, u64)>> {
        let describe = |entry: io::Result<fs::DirEntry>| {
            let entry = entry?;
            Ok((entry.file_name().to_string_lossy().into_owned(), entry.metadata()?.len()))
        };
        fs::read_dir(&self.0.path)?.map(describe).collect()
    }

    fn sync(&self) -> io::Result<()> {
        self.0.file.sync_all().map_err(|cause| sync_failed(&self.0.path, &cause))
    }

    fn space(&self) -> io::Result<Space> {
        let volume = rustix::fs::fstatvfs(&self.0.file)?;
        let (free, total) = (volume.f_bavail * volume.f_frsize, volume.f_blocks * volume.f_frsize);
        Ok(Space { free, total })
    }
}

impl File for OpenFile {
    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        match self.file.read_exact_at(buffer, offset) {
            Err(error) if Errno::from_io_error(&error) != Some(Errno::IO) => {
                Err(failed("read", &self.path)(error))
            }
            // A read changes nothing, so it can always be tried again.
            Err(error) if !self.has_zeros_for_bad_sectors => {
                Err(io::Error::new(ErrorKind::ResourceBusy, failed("read", &self.path)(error)))
            }
            Err(_) if buffer.len() > SECTOR_BYTES => {
                let (first, second) = buffer.split_at_mut(buffer.len() / 2);
                self.read_at(first, offset)?;
                self.read_at(second, offset + first.len() as u64)
            }
            read => {
                if read.is_err() {
                    buffer.fill(0);
                }
                Ok(())
            }
        }
    }

    fn write_at(&self, bytes: &[u8], offset: u64) -> io::Result<()> {
        self.file.write_all_at(bytes, offset).map_err(failed("write", &self.path))
    }

    fn len(&self) -> io::Result<u64> {
        Ok(self.file.metadata().map_err(failed("measure", &self.path))?.len())
    }

    fn set_len(&self, len: u64) -> io::Result<()> {
        self.file.set_len(len).map_err(failed("resize", &self.path))
    }

    fn sync(&self) -> io::Result<()> {
        self.file.sync_data().map_err(|cause| sync_failed(&self.path, &cause))
    }
}

fn failed(action: &'static str, path: &Path) -> impl FnOnce(io::Error) -> io::Error {
    move |cause| {
        let kind = match Errno::from_io_error(&cause) {
            Some(Errno::MFILE | Errno::NFILE) => ErrorKind::ResourceBusy,
            _ => cause.kind(),
        };
        io::Error::new(kind, format!("cannot {action} {}: {cause}", path.display()))
    }
}

/// Never of a kind that is tried again: the kernel may have dropped the data, and would report
/// the next sync as a success.
fn sync_failed(path: &Path, cause: &io::Error) -> io::Error {
    io::Error::other(format!("cannot sync {}: {cause}", path.display()))
}
