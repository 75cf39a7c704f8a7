//! A folder with folders in it.

use std::fs;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};

use foldhash::HashMap;
use parking_lot::Mutex;

use crate::disk::{Disk, Folder};
use crate::error::Result;

pub(crate) trait Volume: Send + Sync {
    /// Creates it if there is none. The empty name is that of the volume's own.
    fn folder(&self, name: &str) -> Result<Arc<dyn Disk>>;
    fn folders(&self) -> io::Result<Vec<String>>;
    /// It need not exist.
    fn remove_folder(&self, name: &str) -> io::Result<()>;
    /// Moves a file or a folder of the volume's own, for good.
    fn move_into(&self, name: &str, folder: &str) -> io::Result<()>;
}

pub(super) struct Directory {
    path: PathBuf,
    /// A folder is locked while it is open, so it can be opened only once.
    open: Mutex<HashMap<String, Weak<Folder>>>,
}

impl Directory {
    pub(super) fn create(path: &Path) -> Result<Self> {
        Folder::create(path)?;
        Ok(Self { path: path.into(), open: Mutex::default() })
    }
}

impl Volume for Directory {
    fn folder(&self, name: &str) -> Result<Arc<dyn Disk>> {
        let mut open = self.open.lock();
        open.retain(|_, folder| folder.strong_count() > 0);
        if let Some(folder) = open.get(name).and_then(Weak::upgrade) {
            return Ok(folder);
        }
        let folder = Arc::new(Folder::create(&self.path.join(name))?);
        open.insert(name.into(), Arc::downgrade(&folder));
        Ok(folder)
    }

    fn folders(&self) -> io::Result<Vec<String>> {
        let mut names = vec![];
        for entry in fs::read_dir(&self.path)? {
            let entry = entry?;
            if entry.file_type()?.is_dir() {
                names.push(entry.file_name().to_string_lossy().into_owned());
            }
        }
        Ok(names)
    }

    fn remove_folder(&self, name: &str) -> io::Result<()> {
        self.open.lock().remove(name);
        match fs::remove_dir_all(self.path.join(name)) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
            removed => removed,
        }
    }

    fn move_into(&self, name: &str, folder: &str) -> io::Result<()> {
        let target = self.folder(folder).map_err(io::Error::other)?;
        fs::rename(self.path.join(name), self.path.join(folder).join(name))?;
        target.sync()?;
        fs::File::open(&self.path)?.sync_all()
    }
}
